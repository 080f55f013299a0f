//! Publishes the outbox in order, and says now and then how far that has come.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout_at};
use towpath_wire::Body;

use super::{BROKER, Outbox, Row, WAKER, note_reader};
use crate::{Node, RefusalBackoff, crash};

/// A head shows a monitor that the last messages have not reached it. It also says that no others wait to be published.
const HEAD_EVERY: Duration = Duration::from_secs(10);
/// The bytes that are published, and confirmed, together.
const ROUND: usize = 1 << 20;

pub(crate) struct Sender {
    node: Arc<Node>,
    refusals: RefusalBackoff,
    head_at: Instant,
    /// After a restart, the messages after this `seq` are published again.
    saved: u64,
}

impl Sender {
    pub(crate) async fn run(node: Arc<Node>) -> Result<()> {
        let mut added = node.store.listen(WAKER);
        let saved = node.outbox.sent();
        let mut sender = Self {
            node,
            refusals: RefusalBackoff::default(),
            head_at: Instant::now(),
            saved,
        };
        loop {
            // A head makes a monitor ask, so it must not go out before the node can answer.
            sender.node.until_answering().await;
            added.mark_unchanged();
            let rows = sender
                .node
                .outbox
                .after(sender.node.outbox.sent(), ROUND)
                .await?;
            if !rows.is_empty() {
                sender.publish(&rows).await?;
                continue;
            }
            if sender.head_at <= Instant::now() {
                sender.send_head().await?;
            }
            let _ = timeout_at(sender.head_at, added.changed()).await;
        }
    }

    async fn publish(&mut self, rows: &[Row]) -> Result<()> {
        let Some(last) = rows.last() else {
            return Ok(());
        };
        let Node {
            messenger: post,
            outbox,
            ..
        } = &*self.node;
        crash::point("outbox-committed");
        loop {
            post.bus().connected().await;
            let frames = rows.iter().filter_map(|row| {
                let frames = outbox
                    .message(row)
                    .and_then(|message| post.trust().outbox_frames(&message));
                frames
                    .inspect_err(|why| {
                        tracing::debug!("a message of the outbox is left out: {why:#}")
                    })
                    .ok()
            });
            let Err(error) = post.bus().publish(&Vec::from_iter(frames.flatten())).await else {
                break;
            };
            if post.unless_disconnected(error.into()).await.is_ok() {
                continue;
            }
            // One queue that refuses must not hold up the others. A monitor asks for what it lacks.
            let Some(pause) = self.refusals.next_delay(std::time::Instant::now()) else {
                break;
            };
            sleep(pause).await;
        }
        outbox.0.sent.send_replace(last.seq);
        Ok(())
    }

    async fn send_head(&mut self) -> Result<()> {
        let Node {
            messenger: post,
            outbox,
            ..
        } = &*self.node;
        let sent = outbox.sent();
        self.head_at = Instant::now() + HEAD_EVERY;
        // The next head makes up for one that is lost.
        let _ = post
            .send(None, Body::OutboxHead(outbox.0.epochs.mark(sent)))
            .await;
        if std::mem::replace(&mut self.saved, sent) != sent {
            outbox.save_sent().await?;
        }
        Ok(())
    }
}

impl Outbox {
    fn sent(&self) -> u64 {
        *self.0.sent.borrow()
    }

    /// Waits until the broker has all that is committed by now.
    pub(crate) async fn flush(&self) -> Result<()> {
        let last = self.last_seq().await?;
        Ok(self
            .0
            .sent
            .subscribe()
            .wait_for(|sent| *sent >= last)
            .await
            .map(drop)?)
    }

    pub(crate) async fn save_sent(&self) -> Result<()> {
        self.0
            .store
            .commit([note_reader(BROKER, self.sent())])
            .await
            .map(drop)
    }
}
