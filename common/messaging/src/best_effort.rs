//! Publishes messages that may be lost, without making their senders wait.

use tokio::sync::{mpsc, oneshot};
use towpath_bus::SharedBus;
use towpath_runtime::Scope;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::Frame;

use crate::refusal_backoff::RefusalBackoff;

/// While the broker is away, this many messages are kept, and later ones are dropped.
const MAX_QUEUED: usize = 256;
const MAX_PUBLISHED_AT_ONCE: usize = 64;

pub(crate) struct BestEffortQueue(mpsc::Sender<QueuedSend>);

enum QueuedSend {
    Frame(Frame),
    /// Dropped once everything before it has been published.
    Barrier(oneshot::Sender<()>),
}

impl BestEffortQueue {
    pub(crate) fn start(bus: SharedBus, scope: &Scope) -> Self {
        let (sender, queued) = mpsc::channel(MAX_QUEUED);
        scope.spawn(publish_queued(bus, queued));
        Self(sender)
    }

    pub(crate) fn push(&self, frame: Frame) {
        let _ = self.0.try_send(QueuedSend::Frame(frame));
    }

    /// Waits until the frames that are queued now have been published or given up.
    pub(crate) async fn flush(&self) {
        let (barrier, passed) = oneshot::channel();
        let _ = self.0.send(QueuedSend::Barrier(barrier)).await;
        let _ = passed.await;
    }
}

async fn publish_queued(bus: SharedBus, mut queued: mpsc::Receiver<QueuedSend>) {
    let mut backoff = RefusalBackoff::default();
    let mut batch = Vec::new();
    while queued.recv_many(&mut batch, MAX_PUBLISHED_AT_ONCE).await > 0 {
        let mut frames = Vec::new();
        let mut barriers = Vec::new();
        for entry in batch.drain(..) {
            match entry {
                QueuedSend::Frame(frame) => frames.push(frame),
                QueuedSend::Barrier(barrier) => barriers.push(barrier),
            }
        }
        publish(&bus, &frames, &mut backoff).await;
        drop(barriers);
    }
}

async fn publish(bus: &SharedBus, frames: &[Frame], backoff: &mut RefusalBackoff) {
    loop {
        bus.connected().await;
        let Err(error) = bus.publish(frames).await else {
            return;
        };
        let Some(delay) = backoff.next_delay(Instant::now()) else {
            tracing::debug!("messages were lost: {error}");
            return;
        };
        sleep(delay).await;
    }
}
