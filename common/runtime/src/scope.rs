//! Groups of tasks that stop together, and that are started again when they fail.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towpath_wire::{Cause, cause};

use crate::backoff::Backoff;
use crate::mutex::lock;
use crate::periodic::Periodic;
use crate::stalls::{BlockingCaller, ScopeStalls, blocking_for};
use crate::time::{Instant, sleep, timeout};

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(400);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(10);
/// The limits of [`recovery_time`].
const MIN_RECOVERY: Duration = Duration::from_secs(3);
const MAX_RECOVERY: Duration = Duration::from_secs(25);
/// A task that fails in the same way again within this time is taken to be running into a deadline
/// each time, and not to have been healthy in between.
const MAX_FAILING_RUN: Duration = Duration::from_secs(150);

/// The last error of each task that is failing, by the task's name.
type FailingTasks = Arc<Mutex<BTreeMap<Cause, Cause>>>;

/// Starts one run of a supervised task.
type TaskStarter = Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send>;

/// The tasks of a node, or of one of its shares, subscriptions or mailboxes.
///
/// A task is stopped by dropping it wherever it waits. It must survive that as it would a crash.
#[derive(Clone, Default)]
pub struct Scope {
    stopped: CancellationToken,
    tasks: TaskTracker,
    /// Shared by all scopes of the node.
    failing: FailingTasks,
    /// The name of the share, subscription or mailbox. It is empty for the node's own scope.
    name: Arc<str>,
    stalls: Arc<ScopeStalls>,
}

impl Scope {
    /// Makes a scope that stops with this one, or earlier.
    pub fn child(&self, name: &str) -> Self {
        Self {
            stopped: self.stopped.child_token(),
            tasks: TaskTracker::new(),
            failing: self.failing.clone(),
            name: name.into(),
            stalls: Arc::default(),
        }
    }

    /// Runs a task once, until it ends or the scope stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(task.boxed());
    }

    /// Boxing keeps tokio's task machinery from being compiled once for each task of the program.
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        self.tasks
            .spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task on a clone of `state`, and starts it again after each error or panic, until it
    /// succeeds. While it keeps failing, `status` shows why under `name`.
    pub fn supervise<S, F>(
        &self,
        name: impl Into<Cause>,
        state: &S,
        start: impl Fn(S) -> F + Send + 'static,
    ) where
        S: Clone + Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let state = state.clone();

        let start = move || run_catching_panic(start(state.clone())).boxed();
        self.spawn_supervised(name.into(), Box::new(start));
    }

    fn spawn_supervised(&self, name: Cause, start: TaskStarter) {
        let health = TaskHealth {
            name: name.clone(),
            failing: self.failing.clone(),
        };
        self.spawn(self.attribute(name, restart_until_done(health, start)));
    }

    /// Runs `work` on a clone of `state` whenever `schedule` says so. After an error, the schedule
    /// starts again as a [supervised](Self::supervise) task does.
    pub fn repeat<S, F>(
        &self,
        name: impl Into<Cause>,
        schedule: Periodic,
        state: &S,
        work: impl Fn(S) -> F + Clone + Send + 'static,
    ) where
        S: Clone + Send + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.supervise(name, state, move |state| {
            let work = work.clone();
            schedule.run(move || work(state.clone()))
        });
    }

    /// Counts the blocking calls of `work` as this scope's, under `name`. A supervised task needs no
    /// such call.
    pub fn attribute<F: Future, N: Into<Cause>>(
        &self,
        name: N,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F, N> {
        self.caller(name.into()).run(work)
    }

    /// Like [`blocking`](crate::blocking), for work that changes files. [`Self::stop`] waits for the
    /// work, so that it cannot overlap with that of the scope which replaces this one.
    pub async fn blocking_write<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let caller = match BlockingCaller::current() {
            Some(caller) if Arc::ptr_eq(&caller.stalls, &self.stalls) => caller,
            _ => self.caller(cause!(
                "task-writing-for",
                "writing for {name}",
                name = self.name
            )),
        };
        let token = self.tasks.token();
        let tracked = move || {
            let result = work();
            drop(token);
            result
        };
        blocking_for(Some(caller), tracked).await
    }

    /// Drops the scope's tasks, and waits until they and their blocking writes have ended.
    pub async fn stop(&self) {
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Describes a call to a disk that hangs in this scope, if there is one.
    pub fn stall(&self) -> Option<Cause> {
        self.stalls.first()
    }

    /// Describes the failing tasks of the whole node.
    pub fn failures(&self) -> Vec<Cause> {
        lock(&self.failing)
            .iter()
            .map(|(task, why)| why.with_subject(task))
            .collect()
    }

    fn caller(&self, name: Cause) -> BlockingCaller {
        BlockingCaller {
            name: Arc::new(name),
            stalls: self.stalls.clone(),
        }
    }
}

async fn run_catching_panic(task: impl Future<Output = Result<()>>) -> Result<()> {
    let ended = AssertUnwindSafe(task).catch_unwind().await;
    ended.unwrap_or_else(|_panic| {
        Err(anyhow!(cause!(
            "bug-in-task",
            "it met a bug; the log has more"
        )))
    })
}

async fn restart_until_done(health: TaskHealth, start: TaskStarter) {
    let mut backoff = Backoff::new(FIRST_RESTART_DELAY, MAX_RESTART_DELAY);
    let mut recovery = MIN_RECOVERY;
    let mut last_error = None;
    loop {
        let began = Instant::now();
        let mut task = start();
        let ended = match timeout(recovery, &mut task).await {
            Ok(ended) => ended,
            Err(_) => {
                health.clear();
                task.await
            }
        };
        let Err(error) = ended else { return };
        let why = Cause::of(&error);
        let is_repeated = last_error.as_ref() == Some(&why);
        last_error = Some(why.clone());
        health.set(why);

        let ran_for = began.elapsed();
        recovery = recovery_time(ran_for, is_repeated);
        if ran_for > MAX_RESTART_DELAY {
            backoff.reset();
        }
        sleep(backoff.next_delay()).await;
    }
}

/// How long a restarted task must run to count as healthy again: twice as long as it took to fail.
/// A task that had run for long says nothing about how soon it would fail again.
fn recovery_time(ran_for: Duration, is_repeated: bool) -> Duration {
    let mut recovery = MIN_RECOVERY;
    if ran_for * 2 <= MAX_RECOVERY {
        recovery = recovery.max(ran_for * 2);
    }
    if is_repeated && ran_for < MAX_FAILING_RUN {
        recovery = recovery.max(ran_for + MIN_RECOVERY);
    }
    recovery
}

/// One task's entry among the [`FailingTasks`]. The entry goes when the task is dropped.
struct TaskHealth {
    name: Cause,
    failing: FailingTasks,
}

impl TaskHealth {
    /// Logs the error unless it is the one that is shown already.
    fn set(&self, why: Cause) {
        let shown = lock(&self.failing).insert(self.name.clone(), why.clone());
        if shown.as_ref() != Some(&why) {
            tracing::warn!("{}: {why}", self.name);
        }
    }

    fn clear(&self) {
        lock(&self.failing).remove(&self.name);
    }
}

impl Drop for TaskHealth {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_fails_or_panics_is_shown_and_started_again() {
        let scope = Scope::default();
        let (starts, mut started) = tokio::sync::mpsc::unbounded_channel();
        let count = Mutex::new(0);
        scope.supervise("task", &scope, move |scope| {
            *lock(&count) += 1;
            let count = *lock(&count);
            starts.send(scope.failures()).unwrap();
            async move {
                match count {
                    1 => Err(anyhow!("cause").context("effect")),
                    2 => panic!("the second run panics"),
                    _ => std::future::pending().await,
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

    #[tokio::test(start_paused = true)]
    async fn scheduled_work_that_fails_is_shown_until_it_succeeds() {
        let scope = Scope::default();
        let has_room = Arc::new(Mutex::new(false));
        scope.repeat("trimming", Periodic::DAILY, &has_room, async |has_room| {
            anyhow::ensure!(*lock(&has_room), "the disk is full");
            Ok(())
        });
        sleep(Duration::from_secs(60)).await;
        assert_eq!(scope.failures(), ["trimming: the disk is full"]);
        *lock(&has_room) = true;
        sleep(MAX_RESTART_DELAY + MIN_RECOVERY * 2).await;
        assert_eq!(scope.failures(), [""; 0]);
    }
}
