//! Notices blocking calls that hang.
//!
//! A call to a disk cannot be cancelled, and a large file may rightly take hours. So a call has no deadline. It counts
//! as stalled while its thread has not run at all for [`STALLED_AFTER`], and `status` then names the task that made it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::time::sleep;
use towpath_wire::{Cause, cause};

use crate::lock;

const STALLED_AFTER: Duration = Duration::from_secs(30);
const INSPECT_EVERY: Duration = Duration::from_secs(2);
/// With this many stalled calls, a scope starts no more. One hung disk must not use up the threads of the whole node.
const MAX_STALLED: usize = 8;

tokio::task_local! {
    static CALLER: Caller;
}

thread_local! {
    /// The kernel's account of how much this thread has run.
    static RUN_TIME_FILE: Option<Arc<Path>> = std::fs::read_link("/proc/thread-self")
        .ok()
        .map(|thread| PathBuf::from("/proc").join(thread).join("schedstat").into());
    /// Whether this thread is in [`waiting_for_input`].
    static IS_WAITING: Arc<AtomicBool> = Arc::default();
}

/// The blocking calls of the process that have not returned, by their ids.
static CALLS: Mutex<BTreeMap<u64, Call>> = Mutex::new(BTreeMap::new());

/// The task on whose behalf blocking calls are made.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) name: Arc<Cause>,
    pub(crate) stalls: Arc<Stalls>,
}

/// The stalled calls of one scope: the text for `status`, by the id of the call.
#[derive(Default)]
pub(crate) struct Stalls(Mutex<BTreeMap<u64, Cause>>);

struct Call {
    caller: Option<Caller>,
    /// `None` until the call has a thread.
    run_time_file: Option<Arc<Path>>,
    run_time: Option<Vec<u8>>,
    is_waiting: Arc<AtomicBool>,
    progressed_at: Instant,
    is_stalled: bool,
}

/// Keeps a call among [`CALLS`]. It belongs to the thread, since the call goes on if its caller stops waiting.
struct Registration(u64);

/// Runs work that blocks on a thread meant for that. If the work hangs, `status` says so.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    blocking_for(Caller::current(), work).await
}

pub(crate) async fn blocking_for<T: Send + 'static>(
    caller: Option<Caller>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    while caller
        .as_ref()
        .is_some_and(|caller| lock(&caller.stalls.0).len() >= MAX_STALLED)
    {
        sleep(INSPECT_EVERY).await;
    }
    let registration = Registration::new(caller);
    let registered = move || {
        registration.note_thread();
        work()
    };
    match tokio::task::spawn_blocking(registered).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The process is ending.
        Err(_) => std::future::pending().await,
    }
}

/// Lets blocking work wait for something other than a disk, such as the next piece of a download. That is no stall.
pub fn waiting_for_input<T>(wait: impl FnOnce() -> T) -> T {
    IS_WAITING.with(|is_waiting| {
        is_waiting.store(true, Relaxed);
        let input = wait();
        is_waiting.store(false, Relaxed);
        input
    })
}

/// Describes a stalled call in the scope of the task that asks, if there is one.
pub fn stall_in_scope() -> Option<Cause> {
    Caller::current()?.stalls.first()
}

/// Describes the stalled calls of the whole node.
pub(crate) fn all() -> Vec<Cause> {
    let mut texts = Vec::from_iter(
        lock(&CALLS)
            .values()
            .filter(|call| call.is_stalled)
            .map(Call::describe),
    );
    texts.sort();
    texts.dedup();
    texts
}

pub(crate) async fn keep_inspecting() {
    loop {
        sleep(INSPECT_EVERY).await;
        // The log is written after the lock is released, as the log's disk may hang too.
        for text in inspect(Instant::now()) {
            tracing::warn!("{text}");
        }
    }
}

/// Updates which calls are stalled, and describes those that have just become so.
fn inspect(now: Instant) -> Vec<Cause> {
    let mut news = Vec::new();
    for (id, call) in lock(&CALLS).iter_mut() {
        let run_time = call
            .run_time_file
            .as_ref()
            .and_then(|file| std::fs::read(file).ok());
        if run_time != call.run_time || call.is_waiting.load(Relaxed) {
            call.run_time = run_time;
            call.progressed_at = now;
        }
        let is_stalled = now.saturating_duration_since(call.progressed_at) >= STALLED_AFTER;
        if is_stalled && !call.is_stalled {
            news.push(call.describe());
        }
        call.is_stalled = is_stalled;
        if let Some(caller) = &call.caller {
            let mut stalls = lock(&caller.stalls.0);
            if is_stalled {
                stalls.insert(*id, call.describe());
            } else {
                stalls.remove(id);
            }
        }
    }
    news.dedup();
    news
}

impl Caller {
    pub(crate) fn current() -> Option<Self> {
        CALLER.try_with(Self::clone).ok()
    }

    pub(crate) fn run<F: Future>(self, task: F) -> impl Future<Output = F::Output> {
        CALLER.scope(self, task)
    }
}

impl Stalls {
    pub(crate) fn first(&self) -> Option<Cause> {
        lock(&self.0).values().next().cloned()
    }
}

impl Call {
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

impl Registration {
    fn new(caller: Option<Caller>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let call = Call {
            caller,
            run_time_file: None,
            run_time: None,
            is_waiting: Arc::default(),
            progressed_at: Instant::now(),
            is_stalled: false,
        };
        lock(&CALLS).insert(id, call);
        Self(id)
    }

    fn note_thread(&self) {
        let file = RUN_TIME_FILE.with(Clone::clone);
        if let Some(call) = lock(&CALLS).get_mut(&self.0) {
            call.run_time_file = file;
            call.is_waiting = IS_WAITING.with(Arc::clone);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let call = lock(&CALLS).remove(&self.0);
        if let Some(Call {
            caller: Some(caller),
            is_stalled: true,
            ..
        }) = call
        {
            lock(&caller.stalls.0).remove(&self.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::Scope;

    #[tokio::test]
    async fn a_call_that_hangs_is_named_until_it_returns_and_one_that_works_or_waits_for_input_is_not()
     {
        let (hanging, working, waiting) = (Scope::default(), Scope::default(), Scope::default());
        let (unblock, blocked) = mpsc::channel::<()>();
        let (finish, unfinished) = mpsc::channel::<()>();
        let hang = hanging.attribute("watching a.b", blocking(move || blocked.recv()));
        let work = move || while unfinished.recv_timeout(Duration::from_millis(1)).is_err() {};
        let work = working.attribute("hashing", blocking(work));
        let (_source, input) = mpsc::channel::<()>();
        let wait = waiting.attribute(
            "downloading",
            blocking(move || waiting_for_input(|| input.recv())),
        );
        // The calls outlive the callers that stop waiting for them.
        let _ = tokio::time::timeout(Duration::from_millis(1), async {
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
            panic!("{:?}", all());
        };
        inspect_until(&|| {
            hanging.stall().is_some() && working.stall().is_none() && waiting.stall().is_none()
        })
        .await;
        assert!(
            all()
                .iter()
                .any(|text| text.starts_with("watching a.b: a disk has not answered"))
        );
        assert_eq!(
            hanging
                .attribute("announcing", async { stall_in_scope() })
                .await,
            hanging.stall()
        );
        unblock.send(()).unwrap();
        finish.send(()).unwrap();
        inspect_until(&|| hanging.stall().is_none()).await;
    }
}
