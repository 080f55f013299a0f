//! Builds the parts of a feed of rows, and makes a [`Feed`] of them.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_bus::Ack;
use towpath_config::TableDestinationConfig;
use towpath_node::commands::ReplySender;
use towpath_wire::command::Verification;
use towpath_wire::{Body, RowNotice, ShareHead};

use super::query::RowQueries;
use super::receipts::RowReceipts;
use super::refused::RefusedRows;
use super::view::SharedRowView;
use super::writer::{RowWriterParts, RowWriterSlot};
use super::{progress, run, status};
use crate::feed::condition::{FeedCondition, FeedProgress};
use crate::feed::context::SubscriptionContext;
use crate::feed::session::ProducerSession;
use crate::feed::signals::FeedSignals;
use crate::feed::{Feed, RetirementRules};
use crate::sink::database::pool::TargetConnector;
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
struct RowCheckpoint {
    retired: bool,
}

impl RowFeed {
    pub(crate) async fn open(
        context: &SubscriptionContext,
        into: Arc<TableDestinationConfig>,
        session: Arc<ProducerSession>,
    ) -> Result<Self> {
        let node = &context.node;
        let share = session.share.clone();
        let record = FeedRecord::open(
            &node.store,
            &node.state_dir,
            &context.settings,
            &share,
            context.source.has_listing(),
        )
        .await?;
        let checkpoint: RowCheckpoint = record.checkpoint().await?.unwrap_or_default();
        let view = Arc::new(SharedRowView::default());
        let is_retired = checkpoint.retired && session.is_wildcard_match();
        view.lock().is_retired = is_retired;
        view.signals.set_retired(is_retired);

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
impl Feed for RowFeed {
    fn signals(&self) -> &FeedSignals {
        &self.parts.view.signals
    }

    /// Every write needs the producer, so a retired feed has nothing to do.
    fn retirement_rules(&self) -> RetirementRules {
        RetirementRules {
            pauses_run: true,
            ends_with_notice: true,
        }
    }

    async fn run(&self) -> Result<Infallible> {
        run::run(&self.parts, &self.writer).await
    }

    async fn close(&self) {
        *self.writer.lock().await = None;
        self.parts.view.inbox().set_open(false);
        self.parts.view.lock().is_open = false;
    }

    fn report_failure(&self, error: anyhow::Error, earlier_failures: u32) -> Result<()> {
        run::report_failure(&self.parts, &error, earlier_failures);
        Ok(())
    }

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
        self.parts.view.work_available.notify_one();
    }

    async fn catch_up(&self) {
        self.parts.view.lock().must_query = true;
        self.parts.view.work_available.notify_one();
    }

    async fn save_retired(&self, is_retired: bool) -> Result<()> {
        let RowWriterParts { view, record, .. } = &*self.parts;
        if view.lock().is_retired != is_retired {
            let checkpoint = RowCheckpoint {
                retired: is_retired,
            };
            record.save_checkpoint(&checkpoint).await?;
            view.lock().is_retired = is_retired;
        }
        Ok(())
    }

    async fn progress(&self) -> Result<Option<FeedProgress>> {
        let RowWriterParts { view, refused, .. } = &*self.parts;
        progress::measure(view, refused).await.map(Some)
    }

    async fn condition(&self) -> Result<FeedCondition> {
        status::condition(&self.parts).await
    }

    async fn verified_at(&self) -> Result<DateTime<Utc>> {
        self.parts.record.verified_at().await
    }

    async fn verify_on_schedule(&self) -> Result<Verification> {
        self.verifier.verify_on_schedule().await
    }

    async fn verify_on_request(&self, repair: bool, replies: &ReplySender) -> Result<Verification> {
        self.verifier.verify_on_request(repair, replies).await
    }
}
