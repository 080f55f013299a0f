//! Keeps the node's directory up to date from its queue, where the newest waits even while the
//! monitor is away.
//!
//! The newest directory is never acknowledged, so it stays in the queue. A node or a monitor that is
//! restored from a backup finds it there, and does not go back to what was approved at that time.
//!
//! These messages bypass the usual gate: a directory has its own signature, and a barrier does no harm.

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use towpath_bus::{Ack, Delivery, DeliveryStream};
use towpath_runtime::jitter;
use towpath_runtime::time::{Instant, timeout};
use towpath_wire::trust::SignedDirectory;
use towpath_wire::{Body, Message, Queue, decode};

use crate::messenger::Messenger;
use crate::trust::DirectoryReplica;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long without a delivery, the node sends what its queue lacks.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// RabbitMQ closes a channel that holds a delivery for 30 minutes. So the held delivery is replaced
/// by a copy before then.
const MAX_HOLD_TIME: Duration = Duration::from_secs(20 * 60);
/// A large directory may take long on a thin link, and must not be sent again meanwhile.
const COPY_COOLDOWN: Duration = Duration::from_secs(120);

/// Reads the node's directory queue. On a node that has joined no monitor, this returns at once.
pub async fn follow_directory(messenger: Messenger) -> Result<()> {
    let trust = messenger.trust();
    let Some(monitor) = trust.monitor() else {
        return Ok(());
    };
    loop {
        let deliveries = messenger
            .consume(&Queue::directory(messenger.node(), monitor))
            .await?;
        let outcome = DirectoryQueue::new(&messenger).read(deliveries).await;
        trust.directory.set_queue_is_read(false);
        outcome?;
    }
}

/// The state of reading the queue during one connection.
struct DirectoryQueue<'a> {
    messenger: &'a Messenger,
    replica: &'a DirectoryReplica,
    /// A message from the node to itself. When it comes back, all that was waiting has been read.
    barrier: Message,
    held: Option<HeldDirectory>,
    next_copy_at: Instant,
}

/// The unacknowledged delivery of the newest directory.
struct HeldDirectory {
    ack: Ack,
    directory: SignedDirectory,
    since: Instant,
}

impl<'a> DirectoryQueue<'a> {
    fn new(messenger: &'a Messenger) -> Self {
        Self {
            messenger,
            replica: &messenger.trust().directory,
            barrier: to_itself(messenger, Body::Barrier),
            held: None,
            next_copy_at: Instant::now(),
        }
    }

    async fn read(mut self, mut deliveries: DeliveryStream) -> Result<()> {
        try_to_send(self.messenger, &self.barrier).await?;
        loop {
            match timeout(jitter(IDLE_TIMEOUT), deliveries.next()).await {
                Ok(Some(delivery)) => self.receive(delivery).await,
                Ok(None) => return Ok(()),
                Err(_) => self.send_what_is_missing().await?,
            }
        }
    }

    async fn receive(&mut self, delivery: Delivery) {
        match decode(&delivery.frame) {
            Ok(Message {
                body: Body::Directory(directory),
                ..
            }) => {
                if let Err(error) = self.replica.receive(directory.clone()).await {
                    tracing::debug!("{error:#}");
                }
                if self.replica.view().signed.as_ref() == Some(&directory) {
                    let newer = HeldDirectory {
                        ack: delivery.ack,
                        directory,
                        since: Instant::now(),
                    };
                    if let Some(older) = self.held.replace(newer) {
                        older.ack.done();
                    }
                    return;
                }
            }
            // The monitor sends the same kind of message when it has news for this node alone.
            Ok(Message {
                body: Body::Barrier,
                id,
                ..
            }) => {
                if id == self.barrier.id {
                    self.replica.set_queue_is_read(true);
                }
                self.replica.registration_due.notify_one();
            }
            _ => {}
        }
        delivery.ack.done();
    }

    /// Sends the barrier until it is back, and after that a copy of the newest directory if the
    /// queue needs one.
    async fn send_what_is_missing(&mut self) -> Result<()> {
        if !self.replica.is_queue_read() {
            return try_to_send(self.messenger, &self.barrier).await;
        }
        let Some(newest) = self.replica.view().signed.clone() else {
            return Ok(());
        };
        let is_fresh =
            |held: &HeldDirectory| held.directory == newest && held.since.elapsed() < MAX_HOLD_TIME;
        if self.held.as_ref().is_some_and(is_fresh) || Instant::now() < self.next_copy_at {
            return Ok(());
        }
        self.next_copy_at = Instant::now() + COPY_COOLDOWN;
        try_to_send(
            self.messenger,
            &to_itself(self.messenger, Body::Directory(newest)),
        )
        .await
    }
}

fn to_itself(messenger: &Messenger, body: Body) -> Message {
    messenger.message(Some(messenger.node().clone()), body)
}

/// An overloaded broker takes no messages, but still delivers them. So this gives up soon, lets the
/// reading go on, and is repeated later.
async fn try_to_send(messenger: &Messenger, message: &Message) -> Result<()> {
    let frame = messenger.frame(message)?;
    let _ = timeout(PUBLISH_TIMEOUT, messenger.bus().publish(&[frame])).await;
    Ok(())
}
