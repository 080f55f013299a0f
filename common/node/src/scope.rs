//! Tasks that stop together, and start again when they fail.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use towpath_wire::{Backoff, Cause, cause};

use crate::{
    lock,
    stalls::{Caller, Stalls, blocking_for},
};

const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A task counts as well again when it has run twice as long as it took to fail, but within these limits.
const RECOVERY: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(25)];
/// A task that fails in the same way again within this time is missing a deadline, and has not been well in between.
const LONGEST_TRY: Duration = Duration::from_secs(150);

/// A task is stopped by dropping it wherever it waits. It must survive that as it would a crash.
#[derive(Clone, Default)]
pub struct Scope {
    stopped: CancellationToken,
    tasks: TaskTracker,
    /// By task, for the whole node.
    failures: Arc<Mutex<BTreeMap<Cause, Cause>>>,
    /// That of the share, subscription or mailbox whose tasks these are.
    name: Arc<str>,
    stalls: Arc<Stalls>,
}

impl Scope {
    /// A scope that stops with this one, or earlier.
    pub(crate) fn child(&self, name: &str) -> Self {
        Self {
            stopped: self.stopped.child_token(),
            tasks: TaskTracker::new(),
            failures: self.failures.clone(),
            name: name.into(),
            stalls: Arc::default(),
        }
    }

    /// Describes a call to a disk that hangs in this scope, if there is one.
    pub fn stall(&self) -> Option<Cause> {
        self.stalls.first()
    }

    /// Counts the blocking calls of `work` as this scope's, under `name`. Those of a supervised task count by themselves.
    pub fn attribute<F: Future, N: Into<Cause>>(
        &self,
        name: N,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F, N> {
        Caller {
            name: Arc::new(name.into()),
            stalls: self.stalls.clone(),
        }
        .run(work)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks
            .spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task on a copy of `state` until it succeeds. While it keeps failing, `status` shows
    /// why under `name`.
    pub fn supervise<S, F>(
        &self,
        name: impl Into<Cause>,
        state: &S,
        start: impl Fn(S) -> F + Send + 'static,
    ) where
        S: Clone + Send + 'static,
        F: Future<Output = Result<()>> + Send,
    {
        let state = state.clone();
        let record = Record {
            name: name.into(),
            failures: self.failures.clone(),
        };
        self.spawn(self.attribute(record.name.clone(), async move {
            let mut last_failure = None;
            let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
            let mut recovery = RECOVERY[0];
            loop {
                let since = Instant::now();
                let mut task = Box::pin(AssertUnwindSafe(start(state.clone())).catch_unwind());
                let ended = match timeout(recovery, &mut task).await {
                    Ok(ended) => ended,
                    Err(_) => {
                        record.clear();
                        task.await
                    }
                };
                let Err(error) = ended.unwrap_or_else(|_| {
                    Err(anyhow!(cause!(
                        "bug-in-task",
                        "it met a bug; the log has more"
                    )))
                }) else {
                    return;
                };
                let why = Cause::of(&error);
                let is_repeated = last_failure.replace(why.clone()).as_ref() == Some(&why);
                record.set(why);
                // One that had been well for long says nothing about how soon it would fail again.
                recovery = Some(since.elapsed() * 2)
                    .filter(|twice| *twice <= RECOVERY[1])
                    .unwrap_or_default()
                    .max(RECOVERY[0]);
                if is_repeated && since.elapsed() < LONGEST_TRY {
                    recovery = recovery.max(since.elapsed() + RECOVERY[0]);
                }
                if since.elapsed() > LONGEST_PAUSE {
                    backoff.reset();
                }
                sleep(backoff.next_delay()).await;
            }
        }));
    }

    /// Like [`crate::blocking`], for work that changes files: [`Self::stop`] waits for it, so that it
    /// cannot overlap with a successor.
    pub async fn blocking_write<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let token = self.tasks.token();
        let caller = Caller::current()
            .filter(|caller| Arc::ptr_eq(&caller.stalls, &self.stalls))
            .unwrap_or_else(|| Caller {
                name: cause!("task-writing-for", "writing for {name}", name = self.name).into(),
                stalls: self.stalls.clone(),
            });
        blocking_for(Some(caller), move || (work(), token).0).await
    }

    pub(crate) async fn stop(&self) {
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub(crate) fn failures(&self) -> Vec<Cause> {
        lock(&self.failures)
            .iter()
            .map(|(task, why)| why.with_subject(task))
            .collect()
    }
}

/// One task's line among the failures. It goes when the task does.
struct Record {
    name: Cause,
    failures: Arc<Mutex<BTreeMap<Cause, Cause>>>,
}

impl Record {
    fn set(&self, why: Cause) {
        if lock(&self.failures)
            .insert(self.name.clone(), why.clone())
            .as_ref()
            != Some(&why)
        {
            tracing::warn!("{}: {why}", self.name);
        }
    }

    fn clear(&self) {
        lock(&self.failures).remove(&self.name);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_fails_or_panics_is_shown_and_started_again() {
        let (scope, (starts, mut started)) =
            (Scope::default(), tokio::sync::mpsc::unbounded_channel());
        let (count, inside) = (Mutex::new(0), scope.clone());
        scope.supervise("task", &(), move |()| {
            *lock(&count) += 1;
            let count = *lock(&count);
            starts.send(inside.failures()).unwrap();
            async move {
                assert_ne!(count, 2, "the second run panics");
                if count == 1 {
                    Err(anyhow!("cause").context("effect"))
                } else {
                    std::future::pending().await
                }
            }
        });
        assert_eq!(started.recv().await.unwrap(), [""; 0]);
        assert_eq!(started.recv().await.unwrap(), ["task: effect: cause"]);
        assert_eq!(
            started.recv().await.unwrap(),
            ["task: it met a bug; the log has more"]
        );
        scope.stop().await;
        assert_eq!(scope.failures(), [""; 0]);
    }
}
