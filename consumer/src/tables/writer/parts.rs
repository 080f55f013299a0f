//! What a writer works with, and the one place that chooses its sink.

use std::sync::Arc;

use anyhow::Result;
use towpath_config::SubscriptionMode;
use towpath_wire::{ShareId, StreamOffset};

use crate::feed::session::ProducerSession;
use crate::sink::database::pool::TargetConnector;
use crate::sink::database::target::{DatabaseSink, TargetSettings};
use crate::sink::row_sink::BoxedRowSink;
use crate::state::feed_record::FeedRecord;
use crate::tables::query::RowQueries;
use crate::tables::receipts::RowReceipts;
use crate::tables::refused::RefusedRows;
use crate::tables::view::SharedRowView;

/// What a writer works with. These outlive it, and serve its successor.
pub(crate) struct RowWriterParts {
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) record: FeedRecord,
    pub(crate) view: Arc<SharedRowView>,
    pub(crate) queries: RowQueries,
    pub(crate) connector: Arc<TargetConnector>,
    pub(crate) receipts: RowReceipts,
    pub(crate) refused: Arc<RefusedRows>,
}

impl RowWriterParts {
    /// Opens the feed's sink for `tables`, which is the source's description of its tables at
    /// `offset`. `running` has the subscription and share of each feed of the node.
    pub(super) async fn open_sink(
        &self,
        running: &[(String, ShareId)],
        tables: &[u8],
        offset: &StreamOffset,
    ) -> Result<BoxedRowSink> {
        let session = &self.session;
        let subscription = session.subscription.id();
        let settings = TargetSettings {
            node: &session.node.name,
            subscription: &subscription,
            share: &session.share,
            into: &self.connector.settings,
            is_mirror: session.subscription.mode == SubscriptionMode::Mirror,
            state_created_at: self.record.created_at,
            running,
            folder: &session.node.state_dir,
        };
        let sink = DatabaseSink::open(self.connector.clone(), settings, tables, offset).await?;
        Ok(Box::new(sink))
    }
}
