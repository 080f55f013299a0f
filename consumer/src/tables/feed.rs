//! Builds the parts of a feed of rows, and connects them to the subscription.
//!
//! Only the run loop is given the whole [`RowFeed`].

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use towpath_bus::Ack;
use towpath_config::TableDestinationConfig;
use towpath_node::commands::ReplySender;
use towpath_wire::command::Verification;
use towpath_wire::status::SubscriptionStatus;
use towpath_wire::{Body, RowNotice, ShareHead, ShareId};

use super::pool::TargetConnector;
use super::query::RowQueries;
use super::receipts::RowReceipts;
use super::refused::RefusedRows;
use super::status::RowStatusReader;
use super::view::SharedRowView;
use super::writer::{RowWriterParts, RowWriterSlot};
use crate::feed::RunningFeed;
use crate::feed::context::SubscriptionContext;
use crate::feed::session::ProducerSession;
use crate::state::feed_record::{FeedRecord, feed_jobs};
use crate::verify::tables::RowVerifier;
use crate::verify::tables::comparison::ComparisonContext;

pub(crate) struct RowFeed {
    pub(crate) parts: Arc<RowWriterParts>,
    pub(crate) writer: Arc<RowWriterSlot>,
    pub(crate) verifier: Arc<RowVerifier>,
}

/// The part of the feed's checkpoint that is in the node's state. Its offset is in the target
/// database, where it is committed together with the rows.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RowCheckpoint {
    pub(crate) retired: bool,
}

impl RowFeed {
    pub(crate) async fn open(
        context: &SubscriptionContext,
        into: Arc<TableDestinationConfig>,
        share: ShareId,
    ) -> Result<Self> {
        let node = &context.node;
        let record =
            FeedRecord::open(&node.store, &node.state_dir, &context.settings, &share).await?;
        let checkpoint: RowCheckpoint = record.checkpoint().await?.unwrap_or_default();
        let session = ProducerSession::new(context, &share);
        let view = Arc::new(SharedRowView::default());
        view.lock().is_retired = checkpoint.retired && session.is_wildcard_match();

        let queries = RowQueries {
            session: session.clone(),
            view: view.clone(),
        };
        let connector = Arc::new(TargetConnector::new(context.pool.clone(), into));
        let receipts = RowReceipts {
            session: session.clone(),
            record: record.clone(),
        };
        let [jobs, _no_hook_calls] = feed_jobs(&node.store, &context.settings.id(), &share);
        let refused = Arc::new(RefusedRows {
            store: node.store.clone(),
            feed_name: session.feed_name.clone(),
            jobs,
            receipts: receipts.clone(),
        });
        let writer = Arc::new(RowWriterSlot::default());
        let comparisons = ComparisonContext {
            session: session.clone(),
            view: view.clone(),
            queries: queries.clone(),
            connector: connector.clone(),
            refused: refused.clone(),
            writer: writer.clone(),
            cooldowns: Default::default(),
        };
        let verifier = Arc::new(RowVerifier::new(comparisons, record.clone()));
        let parts = Arc::new(RowWriterParts {
            session,
            record,
            view,
            queries,
            connector,
            receipts,
            refused,
        });
        Ok(Self {
            parts,
            writer,
            verifier,
        })
    }

    async fn take_rows(&self, rows: RowNotice, ack: Ack) {
        let RowWriterParts { session, view, .. } = &*self.parts;
        session
            .meter
            .throttle(rows.tables.as_ref().map_or(0, |tables| tables.len()))
            .await;
        let seq = rows.offset.seq;
        // In this order, the writer never learns of a batch that it cannot find yet.
        view.inbox().push(rows, ack);
        view.lock().note_announced(seq);
    }

    fn take_head(&self, head: ShareHead) {
        let mut view = self.parts.view.lock();
        if view
            .offset
            .as_ref()
            .is_some_and(|offset| offset.epoch != head.epoch)
        {
            view.must_query = true;
        }
        view.note_announced(head.seq);
        self.parts.session.note_head(&head);
        view.source_halted = head.halted;
    }
}

#[async_trait]
impl RunningFeed for RowFeed {
    async fn deliver(&self, body: Body, ack: Ack) {
        self.parts.session.note_message();
        match body {
            Body::Rows(rows) => self.take_rows(rows, ack).await,
            Body::Head(head) => {
                self.take_head(head);
                ack.done();
            }
            _ => ack.done(),
        }
        self.parts.view.lock().is_retired = false;
        self.parts.view.work_available.notify_one();
    }

    async fn catch_up(&self) {
        self.parts.view.lock().must_query = true;
        self.parts.view.work_available.notify_one();
    }

    async fn retire(&self) {
        self.parts.view.lock().is_retired = true;
        self.parts.view.retiring.notify_one();
    }

    fn is_retired(&self) -> bool {
        self.parts.view.lock().is_retired
    }

    async fn verify_on_request(&self, repair: bool, replies: &ReplySender) -> Result<Verification> {
        self.verifier.verify_on_request(repair, replies).await
    }

    async fn status(&self) -> Result<SubscriptionStatus> {
        let parts = &*self.parts;
        let reader = RowStatusReader {
            session: &parts.session,
            record: &parts.record,
            view: &parts.view,
            connector: &parts.connector,
            jobs: &parts.refused.jobs,
        };
        reader.status().await
    }
}
