//! Publishes the batches in a table share's journal as native notices.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::watch;
use towpath_node::Node;
use towpath_runtime::crash;
use towpath_wire::{Body, ShareHead, ShareId, ShareKind};

use super::NoticeJournal;
use crate::tables::health::TableHealthCell;
use crate::tables::journal::{BatchLimits, RowJournal};

/// How much is published, and confirmed, together.
const PUBLISH_LIMITS: BatchLimits = BatchLimits {
    total_bytes: 2 << 20,
    max_inline_bytes: 512 << 10,
};

/// The parts of a table share from which its notices are made.
pub(crate) struct RowNotices {
    pub(crate) node: Arc<Node>,
    pub(crate) id: ShareId,
    pub(crate) journal: Arc<RowJournal>,
    pub(crate) health: Arc<TableHealthCell>,
}

#[async_trait]
impl NoticeJournal for RowNotices {
    fn watch_end(&self) -> watch::Receiver<u64> {
        self.journal.watch_end()
    }

    fn published(&self) -> u64 {
        self.journal.published()
    }

    fn head(&self, seq: u64) -> ShareHead {
        ShareHead {
            share: self.id.share.clone(),
            kind: ShareKind::Rows,
            epoch: self.journal.end().epoch,
            seq,
            halted: self.health.get().halted,
            delayed: false,
        }
    }

    async fn publish_next(&self) -> Result<()> {
        let end = self.journal.end().seq;
        let batches = self
            .journal
            .batches_after(self.published(), end, PUBLISH_LIMITS)
            .await?;
        let last_seq = batches.last().map_or(end, |batch| batch.offset.seq);
        let notices = batches.into_iter().map(Body::Rows);
        self.node.messenger.announce(notices).await?;
        crash::point("rows-published");
        self.journal.set_published(last_seq);
        Ok(())
    }

    async fn save_published(&self) -> Result<()> {
        self.journal.save_published().await
    }
}
