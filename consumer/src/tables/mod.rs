//! The feed of a share of tables.
//!
//! Notices wait in the `inbox`, and what is missing there is got by `ask`. The `writer` commits rows
//! together with their position, and `park`s those that are refused. `run` keeps it going, and a
//! `check` borrows it between two steps.

mod ask;
mod check;
mod cooldown;
mod inbox;
mod park;
mod pool;
mod receipts;
mod report;
mod run;
mod verify;
mod writer;

use std::sync::{Arc, Mutex, atomic::AtomicU64};

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use towpath_bus::Ack;
use towpath_config::IntoTables;
use towpath_node::{commands::Replies, lock};
use towpath_sql::{Watchdog, target::RowId};
use towpath_store::Jobs;
use towpath_wire::{Body, ShareId, cause, command::Verification, status::SubscriptionStatus};

use crate::{
    feed::{self, FeedRecord, RunningFeed},
    line::ProducerSession,
    subscription::SubscriptionContext,
};
use cooldown::ComparisonCooldowns;
use inbox::RowInbox;
pub(crate) use pool::ConnectionPool;
use pool::PooledConnection;
pub(crate) use receipts::receipt_for_job;
use report::RowFeedView;
use writer::RowWriter;

pub(crate) struct RowFeed {
    session: Arc<ProducerSession>,
    into: Arc<IntoTables>,
    pool: Arc<ConnectionPool>,
    record: FeedRecord,
    jobs: Jobs<RowId>,
    inbox: Mutex<RowInbox>,
    view: Mutex<RowFeedView>,
    /// `None` while the tables are not ready.
    writer: tokio::sync::Mutex<Option<RowWriter>>,
    verifying: tokio::sync::Mutex<()>,
    cooldowns: Mutex<ComparisonCooldowns>,
    /// There may be something to write, to report or to compare, or the share is to be given up.
    wake: Notify,
    stirred: Notify,
    doubting: Notify,
    retiring: Notify,
    stopped: CancellationToken,
    commits: AtomicU64,
    saved: AtomicU64,
    watchdog: Watchdog,
}

/// The rest of its standing is in its database.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct RowCheckpoint {
    retired: bool,
}

impl RowFeed {
    pub(crate) async fn start(
        common: SubscriptionContext,
        into: Arc<IntoTables>,
        pool: Arc<ConnectionPool>,
        share: ShareId,
    ) -> Result<Arc<Self>> {
        let record = FeedRecord::open(&common, &share).await?;
        let RowCheckpoint { retired } = record.checkpoint().await?.unwrap_or_default();
        let ([jobs, _], line) = (
            feed::owners(&common.node.store, &common.settings.id(), &share),
            ProducerSession::new(&common, &share),
        );
        let (
            inbox,
            view,
            writer,
            verifying,
            wake,
            stirred,
            doubting,
            retiring,
            stopped,
            commits,
            saved,
        ) = Default::default();
        let feed = Arc::new(Self {
            session: line,
            into,
            pool,
            record,
            jobs,
            inbox,
            view,
            writer,
            verifying,
            cooldowns: Mutex::default(),
            wake,
            stirred,
            doubting,
            retiring,
            stopped,
            commits,
            saved,
            watchdog: Watchdog::default(),
        });
        lock(&feed.view).is_retired = retired && common.settings.from.exact().is_none();

        let (scope, name, closing) = (&common.scope, feed.name(), StopGuard(feed.clone()));
        scope.spawn(async move {
            let _closing = closing;
            std::future::pending().await
        });
        scope.supervise(
            cause!("task-saving", "saving {feed}", feed = name),
            &feed,
            run::run,
        );
        scope.supervise(
            cause!("task-reporting", "reporting on {feed}", feed = name),
            &feed,
            Self::report_progress,
        );
        scope.supervise(
            cause!("task-verifying", "verifying {feed}", feed = name),
            &feed,
            Self::verify_on_schedule,
        );
        scope.supervise(
            cause!(
                "task-following-uncaptured",
                "following the uncaptured tables of {feed}",
                feed = name
            ),
            &feed,
            Self::verify_uncaptured,
        );
        scope.supervise(
            cause!(
                "task-comparing-differences",
                "comparing what differs in {feed}",
                feed = name
            ),
            &feed,
            Self::verify_differing,
        );
        scope.supervise(
            cause!(
                "task-comparing-tables",
                "comparing the tables of {feed}",
                feed = name
            ),
            &feed,
            Self::verify_doubted,
        );
        Ok(feed)
    }

    fn name(&self) -> String {
        feed::feed_name(&self.session.common.settings.id(), &self.session.share)
    }

    async fn lease(&self) -> Result<PooledConnection<'_>> {
        let mut lease = self.pool.lease(&self.into.database).await?;
        lease.db.watch_with(&self.watchdog);
        Ok(lease)
    }
}

/// When the subscription stops, this ends a verification by hand, and parts the feed from its writer, which holds it.
struct StopGuard(Arc<RowFeed>);

impl Drop for StopGuard {
    fn drop(&mut self) {
        let feed = self.0.clone();
        feed.stopped.cancel();
        tokio::spawn(async move { *feed.writer.lock().await = None });
    }
}

#[async_trait]
impl RunningFeed for RowFeed {
    async fn deliver(&self, body: Body, ack: Ack) {
        self.session.note_message();
        match body {
            Body::Rows(rows) => {
                self.session
                    .throttle(rows.tables.as_ref().map_or(0, |tables| tables.len()))
                    .await;
                let seq = rows.mark.seq;
                // In this order, the writer never hears of a batch that it cannot find yet.
                lock(&self.inbox).push(rows, ack);
                lock(&self.view).note_announced(seq);
            }
            Body::Head(head) => {
                let mut view = lock(&self.view);
                view.must_ask |= view
                    .position
                    .as_ref()
                    .is_some_and(|position| position.epoch != head.epoch);
                view.note_announced(head.seq);
                self.session.note_head(&head);
                view.source_halted = head.halted;
                ack.done();
            }
            _ => ack.done(),
        }
        lock(&self.view).is_retired = false;
        self.wake.notify_one();
    }

    async fn catch_up(&self) {
        lock(&self.view).must_ask = true;
        self.wake.notify_one();
    }

    async fn retire(&self) {
        lock(&self.view).is_retired = true;
        self.retiring.notify_one();
    }

    fn is_retired(&self) -> bool {
        lock(&self.view).is_retired
    }

    async fn verify_on_request(
        self: Arc<Self>,
        repair: bool,
        replies: &Replies,
    ) -> Result<Verification> {
        self.verify_all(repair, replies).await
    }

    async fn status(&self) -> Result<SubscriptionStatus> {
        self.report().await
    }
}
