//! Keeps the node's directory up to date from its queue, where the newest waits even while the monitor is away.
//!
//! The newest directory is never acknowledged, so it stays in the queue. A node or monitor that is restored from a
//! backup finds it there, and does not go back to what was approved at the time of the backup.

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, timeout};
use towpath_bus::{Ack, DeliveryStream};
use towpath_wire::{Body, Message, Queue, decode, jitter, trust::SignedDirectory};

use super::Trust;
use crate::Messenger;

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
/// After so long without a delivery, the node sends what its queue lacks.
const LULL: Duration = Duration::from_secs(2);
/// RabbitMQ closes a channel that holds a delivery for 30 minutes. So the delivery is replaced by a copy before that.
const REPLACE_AFTER: Duration = Duration::from_secs(20 * 60);
/// A large directory may take long on a thin link, and must not be sent again meanwhile.
const COPY_EVERY: Duration = Duration::from_secs(120);

/// The delivery of the newest directory.
struct Held {
    ack: Ack,
    directory: SignedDirectory,
    since: Instant,
}

impl Messenger {
    /// Nothing here is checked as other messages are: a directory has its own signature, and a nudge can do no harm.
    pub(crate) async fn follow_directory(self) -> Result<()> {
        let trust = self.trust();
        let Some(monitor) = trust.monitor() else {
            return Ok(());
        };
        loop {
            let deliveries = self
                .consume(&Queue::directory(&trust.node, monitor))
                .await?;
            let outcome = self.read_directories(deliveries).await;
            trust.has_read_queue.send_replace(false);
            outcome?;
        }
    }

    async fn read_directories(&self, mut deliveries: DeliveryStream) -> Result<()> {
        let trust = self.trust();
        // When this nudge to itself comes back, the node has read all that was waiting.
        let barrier = trust.to_itself(Body::Barrier);
        let mut held = None::<Held>;
        let mut copy_at = Instant::now();
        self.try_to_send(&barrier).await?;
        loop {
            let Ok(next) = timeout(jitter(LULL), deliveries.next()).await else {
                let newest = trust.view().signed.clone();
                let is_held = held.as_ref().is_some_and(|held| {
                    Some(&held.directory) == newest.as_ref() && held.since.elapsed() < REPLACE_AFTER
                });
                if !*trust.has_read_queue.borrow() {
                    self.try_to_send(&barrier).await?;
                } else if let Some(newest) =
                    newest.filter(|_| !is_held && copy_at <= Instant::now())
                {
                    copy_at = Instant::now() + COPY_EVERY;
                    self.try_to_send(&trust.to_itself(Body::Directory(newest)))
                        .await?;
                }
                continue;
            };
            let Some(delivery) = next else { return Ok(()) };
            match decode(&delivery.frame) {
                Ok(Message {
                    body: Body::Directory(directory),
                    ..
                }) => {
                    if let Err(error) = trust.receive(directory.clone()).await {
                        tracing::debug!("{error:#}");
                    }
                    if trust.view().signed.as_ref() == Some(&directory) {
                        let newer = Held {
                            ack: delivery.ack,
                            directory,
                            since: Instant::now(),
                        };
                        if let Some(older) = held.replace(newer) {
                            older.ack.done();
                        }
                        continue;
                    }
                }
                Ok(Message {
                    body: Body::Barrier,
                    id,
                    ..
                }) => {
                    if id == barrier.id {
                        trust.has_read_queue.send_replace(true);
                    }
                    trust.registration_due.notify_one();
                }
                _ => {}
            }
            delivery.ack.done();
        }
    }

    /// An overloaded broker takes nothing, but still delivers. So this does not wait long, and is repeated.
    async fn try_to_send(&self, message: &Message) -> Result<()> {
        let _ = timeout(PUBLISH_TIMEOUT, self.bus().publish(&[self.frame(message)?])).await;
        Ok(())
    }
}

impl Trust {
    fn to_itself(&self, body: Body) -> Message {
        Message::new(self.node.clone(), Some(self.node.clone()), body)
    }

    /// Waits until the node has read the directories that waited in its queue when it connected.
    pub(crate) async fn until_queue_is_read(&self) {
        let _ = self
            .has_read_queue
            .subscribe()
            .wait_for(|has_read| *has_read)
            .await;
    }

    /// Waits until [`Self::is_current`].
    pub async fn until_current(&self) {
        while !self.is_current() {
            self.until_queue_is_read().await;
            let _ = self.unmerged.subscribe().wait_for(Option::is_none).await;
        }
    }

    pub(crate) async fn keep_saving_serials(self: std::sync::Arc<Self>) -> Result<()> {
        while self.identity.is_some() {
            sleep(Duration::from_secs(5)).await;
            self.save_serials().await?;
        }
        Ok(())
    }

    pub(crate) async fn save_serials(&self) -> Result<()> {
        self.replays.save(&self.store).await
    }
}
