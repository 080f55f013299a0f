//! Runs blocking calls on their own threads, and notices those that hang.
//!
//! A call to a disk cannot be cancelled, and a large file may rightly take hours, so a call has no
//! deadline. It counts as stalled while its thread has not run at all for [`STALLED_AFTER`].
//! `status` then names the task that made the call.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use towpath_platform::process::{ThreadActivity, ThreadProbe};
use towpath_wire::{Cause, cause};

use crate::mutex::lock;
use crate::time::{Instant, sleep};

const STALLED_AFTER: Duration = Duration::from_secs(30);
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
/// A scope with this many stalled calls starts no more, so that one hung disk cannot use up the
/// threads of the whole node.
const MAX_STALLED: usize = 8;

tokio::task_local! {
    static CALLER: BlockingCaller;
}

thread_local! {
    static THREAD: Arc<BlockingThread> = Arc::new(BlockingThread {
        probe: ThreadProbe::current(),
        is_waiting: AtomicBool::new(false),
    });
}

/// The blocking calls of the process that have not returned, by their ids.
static CALLS: Mutex<BTreeMap<u64, BlockingCall>> = Mutex::new(BTreeMap::new());

/// Runs work that blocks on a thread meant for that. If the work hangs, `status` says so.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    blocking_for(BlockingCaller::current(), work).await
}

pub(crate) async fn blocking_for<T: Send + 'static>(
    caller: Option<BlockingCaller>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, result) = oneshot::channel();
    run_registered(caller, Box::new(move || _ = sender.send(work()))).await;
    result.await.expect("the work has returned")
}

/// Taking boxed work keeps tokio's task machinery from being compiled once for each call.
async fn run_registered(caller: Option<BlockingCaller>, work: Box<dyn FnOnce() + Send>) {
    while caller
        .as_ref()
        .is_some_and(|caller| caller.stalls.count() >= MAX_STALLED)
    {
        sleep(INSPECTION_INTERVAL).await;
    }
    let registration = CallRegistration::new(caller);
    let registered = move || {
        registration.bind_to_this_thread();
        work();
    };
    match tokio::task::spawn_blocking(registered).await {
        Ok(()) => {}
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// Lets blocking work wait for something other than a disk, such as the next piece of a download,
/// without counting as stalled.
pub fn waiting_for_input<T>(wait: impl FnOnce() -> T) -> T {
    THREAD.with(|thread| {
        thread.is_waiting.store(true, Relaxed);
        let input = wait();
        thread.is_waiting.store(false, Relaxed);
        input
    })
}

/// Describes a stalled call in the scope of the calling task, if there is one.
pub fn stall_in_scope() -> Option<Cause> {
    BlockingCaller::current()?.stalls.first()
}

/// Describes the stalled calls of the whole process.
pub fn all_stalls() -> Vec<Cause> {
    let calls = lock(&CALLS);
    let stalled = calls.values().filter(|call| call.is_stalled);
    let mut texts = Vec::from_iter(stalled.map(BlockingCall::describe));
    texts.sort();
    texts.dedup();
    texts
}

/// Inspects the blocking calls again and again. No call counts as stalled unless this runs.
pub async fn watch_for_stalls() {
    loop {
        sleep(INSPECTION_INTERVAL).await;
        // The log is written after the lock is released, since the log's disk may hang too.
        for text in inspect(Instant::now()) {
            tracing::warn!("{text}");
        }
    }
}

/// Updates which calls are stalled, and describes those that have just become so.
fn inspect(now: Instant) -> Vec<Cause> {
    let mut newly_stalled = Vec::new();
    for (id, call) in lock(&CALLS).iter_mut() {
        let was_stalled = call.is_stalled;
        call.update(now);
        if call.is_stalled && !was_stalled {
            newly_stalled.push(call.describe());
        }
        if let Some(caller) = &call.caller {
            caller
                .stalls
                .set(*id, call.is_stalled.then(|| call.describe()));
        }
    }
    newly_stalled.dedup();
    newly_stalled
}

/// The task on whose behalf blocking calls are made.
#[derive(Clone)]
pub(crate) struct BlockingCaller {
    pub(crate) name: Arc<Cause>,
    pub(crate) stalls: Arc<ScopeStalls>,
}

impl BlockingCaller {
    pub(crate) fn current() -> Option<Self> {
        CALLER.try_with(Self::clone).ok()
    }

    /// Runs `task` with this as its [current](Self::current) caller.
    pub(crate) fn run<F: Future>(self, task: F) -> impl Future<Output = F::Output> {
        CALLER.scope(self, task)
    }
}

/// The stalled calls of one scope: the text for `status`, by the id of the call.
#[derive(Default)]
pub(crate) struct ScopeStalls(Mutex<BTreeMap<u64, Cause>>);

impl ScopeStalls {
    pub(crate) fn first(&self) -> Option<Cause> {
        lock(&self.0).values().next().cloned()
    }

    fn count(&self) -> usize {
        lock(&self.0).len()
    }

    fn set(&self, call: u64, stall: Option<Cause>) {
        match stall {
            Some(text) => lock(&self.0).insert(call, text),
            None => lock(&self.0).remove(&call),
        };
    }
}

struct BlockingThread {
    probe: Option<ThreadProbe>,
    /// Whether the thread is in [`waiting_for_input`].
    is_waiting: AtomicBool,
}

struct BlockingCall {
    caller: Option<BlockingCaller>,
    /// `None` while the call waits for a thread.
    thread: Option<Arc<BlockingThread>>,
    activity: Option<ThreadActivity>,
    progressed_at: Instant,
    is_stalled: bool,
}

impl BlockingCall {
    fn update(&mut self, now: Instant) {
        if let Some(thread) = &self.thread {
            let activity = thread.probe.as_ref().and_then(ThreadProbe::read);
            if activity != self.activity || thread.is_waiting.load(Relaxed) {
                self.activity = activity;
                self.progressed_at = now;
            }
        }
        self.is_stalled = now - self.progressed_at >= STALLED_AFTER;
    }

    fn describe(&self) -> Cause {
        let task = match &self.caller {
            Some(caller) => Cause::clone(&caller.name),
            None => cause!("task-file-access", "reading or writing a file"),
        };
        cause!(
            "disk-stalled",
            "{task}: a disk has not answered for over {seconds} s; check the disk, or the server that it is mounted from",
            task,
            seconds = STALLED_AFTER.as_secs()
        )
    }
}

/// Keeps a call among the [`CALLS`]. The call's thread owns this, since the call goes on even if its
/// caller stops waiting.
struct CallRegistration(u64);

impl CallRegistration {
    fn new(caller: Option<BlockingCaller>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let call = BlockingCall {
            caller,
            thread: None,
            activity: None,
            progressed_at: Instant::now(),
            is_stalled: false,
        };
        lock(&CALLS).insert(id, call);
        Self(id)
    }

    fn bind_to_this_thread(&self) {
        let thread = THREAD.with(Arc::clone);
        if let Some(call) = lock(&CALLS).get_mut(&self.0) {
            call.thread = Some(thread);
        }
    }
}

impl Drop for CallRegistration {
    fn drop(&mut self) {
        let call = lock(&CALLS).remove(&self.0);
        if let Some(caller) = call
            .filter(|call| call.is_stalled)
            .and_then(|call| call.caller)
        {
            caller.stalls.set(self.0, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::Scope;
    use crate::time::timeout;

    #[tokio::test]
    async fn only_a_call_that_hangs_is_named_and_only_until_it_returns() {
        let [hanging, working, waiting] = [(); 3].map(|()| Scope::default());
        let (unblock, blocked) = mpsc::channel::<()>();
        let hang = hanging.attribute("watching a.b", blocking(move || blocked.recv()));
        let (finish, finished) = mpsc::channel::<()>();
        let work = move || while finished.recv_timeout(Duration::from_millis(1)).is_err() {};
        let work = working.attribute("hashing", blocking(work));
        let (_source, input) = mpsc::channel::<()>();
        let wait = blocking(move || waiting_for_input(|| input.recv()));
        let wait = waiting.attribute("downloading", wait);
        // The calls outlive the callers that stop waiting for them.
        let _ = timeout(Duration::from_millis(1), async {
            tokio::join!(hang, work, wait)
        })
        .await;

        let mut now = Instant::now();
        let mut inspect_until = async |holds: &dyn Fn() -> bool| {
            for _ in 0..3000 {
                sleep(Duration::from_millis(20)).await;
                now += STALLED_AFTER;
                inspect(now);
                if holds() {
                    return;
                }
            }
            panic!("{:?}", all_stalls());
        };
        let stalled = || [&hanging, &working, &waiting].map(|scope| scope.stall().is_some());
        inspect_until(&|| stalled() == [true, false, false]).await;
        let expected = "watching a.b: a disk has not answered";
        assert!(all_stalls().iter().any(|text| text.starts_with(expected)));
        let seen_by_sibling = hanging
            .attribute("announcing", async { stall_in_scope() })
            .await;
        assert_eq!(seen_by_sibling, hanging.stall());

        unblock.send(()).unwrap();
        finish.send(()).unwrap();
        inspect_until(&|| hanging.stall().is_none()).await;
    }
}
