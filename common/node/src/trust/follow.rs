//! Keeps the node's directory up to date from its queue, where the newest waits even while the monitor is away.

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use towpath_wire::{Body, Message, Queue, decode};

use super::Trust;
use crate::Post;

impl Post {
    /// Nothing here is checked as other messages are: a directory has its own signature, and a nudge can do no harm.
    pub(crate) async fn follow_directory(self) -> Result<()> {
        let trust = self.trust();
        let Some(monitor) = trust.monitor().filter(|monitor| **monitor != trust.node) else { return Ok(()) };
        loop {
            trust.is_current.send_replace(false);
            let mut deliveries = self.consume(&Queue::directory(&trust.node, monitor)).await?;
            // When a nudge to itself comes back, the node has read all that was waiting.
            let (mark, mut is_due) =
                (Message::new(trust.node.clone(), Some(trust.node.clone()), Body::Nudge), true);
            loop {
                if std::mem::take(&mut is_due) && !trust.is_current() {
                    // An overloaded broker takes no mark, but still delivers what the node could relieve it of.
                    let sent =
                        timeout(Duration::from_secs(5), self.bus().publish(&[self.frame(&mark)?])).await;
                    trust
                        .is_current
                        .send_if_modified(|is_current| sent.is_err() && !std::mem::replace(is_current, true));
                }
                let Ok(next) = timeout(Duration::from_secs(2), deliveries.next()).await else {
                    is_due = true;
                    continue;
                };
                let Some(delivery) = next else { break };
                match decode(&delivery.frame) {
                    Ok(Message { body: Body::Directory(signed), .. }) => {
                        if let Err(error) = trust.adopt(signed).await {
                            tracing::debug!("{error:#}");
                        }
                    }
                    Ok(Message { body: Body::Nudge, id, .. }) => {
                        trust.is_current.send_if_modified(|is_current| {
                            id == mark.id && !std::mem::replace(is_current, true)
                        });
                        trust.nudged.notify_one();
                    }
                    _ => {}
                }
                delivery.ack.done();
            }
        }
    }
}

impl Trust {
    pub(crate) async fn until_current(&self) {
        let _ = self.is_current.subscribe().wait_for(|is_current| *is_current).await;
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
