//! The announcer for Towpath's own protocol.
//!
//! It publishes notices as changes enter the journal. It also publishes a *head* every few seconds,
//! which says how far the journal is published. From a head, a subscriber learns that it has missed
//! a notice, or that the share is halted.
//!
//! `files` and `rows` build the notices for the two kinds of journal.

pub(crate) mod files;
pub(crate) mod rows;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryFutureExt;
use tokio::sync::watch;
use towpath_node::Node;
use towpath_runtime::stall_in_scope;
use towpath_runtime::time::{Instant, timeout, timeout_at};
use towpath_wire::{Body, Cause, ShareHead, ShareId, cause};

use super::announcer::Announcer;

/// The longest time between two heads.
const HEAD_INTERVAL: Duration = Duration::from_secs(5);
/// After this long without a change, a head is published early. It lets subscribers know that they
/// have everything.
const IDLE_HEAD_DELAY: Duration = Duration::from_millis(500);

/// A journal, of files or of rows, as the native announcer needs it.
#[async_trait]
pub(super) trait NoticeJournal: Send + Sync {
    /// Watches the `seq` at which the journal ends.
    fn watch_end(&self) -> watch::Receiver<u64>;

    /// The `seq` up to which the broker has confirmed all notices.
    fn published(&self) -> u64;

    /// Builds a head for the journal up to `seq`.
    fn head(&self, seq: u64) -> ShareHead;

    /// Publishes some of the changes after [`Self::published`], and advances that in memory.
    async fn publish_next(&self) -> Result<()>;

    /// Stores [`Self::published`], so that a restart does not publish those changes again.
    async fn save_published(&self) -> Result<()>;
}

pub(super) struct NativeAnnouncer<J> {
    node: Arc<Node>,
    share: ShareId,
    journal: J,
}

#[async_trait]
impl<J: NoticeJournal> Announcer for NativeAnnouncer<J> {
    fn task_name(&self) -> Cause {
        cause!("task-announcing", "announcing {share}", share = self.share)
    }

    async fn run(&self) -> Result<()> {
        loop {
            // A head makes subscribers send requests, so those must be able to arrive first.
            self.node.until_answering().await;
            self.node.messenger.bus().connected().await;
            let Err(error) = self.announce_while_connected().await;
            self.node.messenger.unless_disconnected(error).await?;
        }
    }
}

impl<J: NoticeJournal> NativeAnnouncer<J> {
    pub(super) fn new(node: Arc<Node>, share: ShareId, journal: J) -> Self {
        Self {
            node,
            share,
            journal,
        }
    }

    async fn announce_while_connected(&self) -> Result<Infallible> {
        let mut end = self.journal.watch_end();
        loop {
            let published = self.journal.published();
            let mut head = self.head(published);
            let withheld = self.node.trust.why_withheld(&head.share);
            head.halted = withheld.clone().or(head.halted);
            self.node.messenger.announce([Body::Head(head)]).await?;
            if withheld.is_some() {
                // No data of an approved share leaves until the node's directory is current.
                let _ = timeout(HEAD_INTERVAL, self.node.trust.directory.until_current()).await;
                continue;
            }
            self.publish_until_head_is_due(&mut end).await?;
            if self.journal.published() > published {
                self.journal.save_published().await?;
            }
        }
    }

    fn head(&self, seq: u64) -> ShareHead {
        let mut head = self.journal.head(seq);
        head.halted = head.halted.or_else(stall_in_scope);
        // Anybody can read a head, so a share that needs approval does not reveal the reason.
        if head.halted.is_some() && self.node.trust.protects(&head.share) {
            head.halted = Some(cause!("see-own-status", "its own `status` says why"));
        }
        head
    }

    async fn publish_until_head_is_due(&self, end: &mut watch::Receiver<u64>) -> Result<()> {
        let deadline = Instant::now() + HEAD_INTERVAL;
        let mut next_head = deadline;
        while Instant::now() < next_head {
            let has_unpublished = end
                .wait_for(|&end| end > self.journal.published())
                .map_ok(drop);
            if timeout_at(next_head, has_unpublished).await.is_err() {
                break;
            }
            self.journal.publish_next().await?;
            next_head = deadline.min(Instant::now() + IDLE_HEAD_DELAY);
        }
        Ok(())
    }
}
