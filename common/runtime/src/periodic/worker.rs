//! Runs scheduled work as the tasks of an apalis worker.
//!
//! The worker's backend is a [`Timetable`], which hands out one task whenever a run is due. apalis's
//! own cron backend does not fit: it loses runs that were missed, lets runs overlap, and keeps its
//! own clock, which a test cannot pause. The work is boxed, so that the worker is compiled only once.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use apalis_core::backend::finalize::Ephemeral;
use apalis_core::backend::{Backend, BackendConfig};
use apalis_core::layers::Identity;
use apalis_core::task::Task;
use apalis_core::task::builder::TaskBuilder;
use apalis_core::task::task_id::RandomId;
use apalis_core::worker::builder::WorkerBuilder;
use apalis_core::worker::context::WorkerContext;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use crate::mutex::lock;
use crate::time::{Instant, sleep};

type ScheduledWork = Box<dyn FnMut() -> BoxFuture<'static, Result<()>> + Send>;
/// Gives the pause that follows a run, from the time that the run took.
type PauseRule = Box<dyn Fn(Duration) -> Duration + Send>;

/// The argument of a task: a run is due.
struct DueRun {
    /// Tells the timetable how long to pause. If this is dropped instead, the timetable ends.
    next_pause: oneshot::Sender<Duration>,
}

/// An apalis backend that hands out the next task only when the last one has succeeded.
struct Timetable(BoxStream<'static, DueRun>);

/// Runs `work` after `first_pause`, and then again and again. Returns its first error.
pub(super) fn run(
    first_pause: Duration,
    pause_after: PauseRule,
    work: ScheduledWork,
) -> BoxFuture<'static, Result<()>> {
    let work = Mutex::new(work);
    let pause_after = Arc::new(Mutex::new(pause_after));
    // apalis would log a task's error and go on, so the error leaves the worker by this channel.
    let (report_failure, mut failures) = mpsc::unbounded_channel();
    let handler = move |due: DueRun| {
        let began = Instant::now();
        let running = lock(&work)();
        let pause_after = pause_after.clone();
        let report_failure = report_failure.clone();
        async move {
            match running.await {
                Ok(()) => _ = due.next_pause.send(lock(&pause_after)(began.elapsed())),
                Err(error) => _ = report_failure.send(error),
            }
        }
    };
    let worker = WorkerBuilder::new("periodic").backend(Timetable::new(first_pause));
    let running = worker.build(handler).run().boxed();
    Box::pin(async move {
        tokio::select! {
            Some(error) = failures.recv() => Err(error),
            stopped = running => Ok(stopped?),
        }
    })
}

impl Timetable {
    fn new(first_pause: Duration) -> Self {
        let (first, pause) = oneshot::channel();
        let _ = first.send(first_pause);
        let runs = stream::unfold(pause, |pause| async {
            sleep(pause.await.ok()?).await;
            let (next_pause, pause) = oneshot::channel();
            Some((DueRun { next_pause }, pause))
        });
        Self(runs.boxed())
    }
}

impl Backend for Timetable {
    type Task = Task<DueRun>;
    type Error = Infallible;

    fn poll_ready(&mut self, _: &mut Context, _: &WorkerContext) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn poll_next(
        &mut self,
        context: &mut Context,
        _: &WorkerContext,
    ) -> Poll<Option<Result<Self::Task, Infallible>>> {
        let due = std::task::ready!(self.0.poll_next_unpin(context));
        Poll::Ready(due.map(|due| Ok(TaskBuilder::new(due).build())))
    }

    fn poll_close(&mut self, _: &mut Context, _: &WorkerContext) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }
}

impl BackendConfig for Timetable {
    type Args = DueRun;
    type Id = RandomId;
    type Kind = Ephemeral;
    type Config = ();
    type Layer = Identity;

    fn config(&self) -> &() {
        &()
    }

    fn middleware(&mut self, _: &mut WorkerContext) -> Identity {
        Identity::new()
    }
}
