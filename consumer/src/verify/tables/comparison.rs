//! What one comparison of tables works with, and how it shares the writer with the run loop.
//!
//! A comparison borrows the feed's writer for one step at a time, so the stream goes on meanwhile.
//! The writer notes which rows the stream touches, and the comparison leaves those alone.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::{MappedMutexGuard, MutexGuard};
use towpath_config::SubscriptionMode;
use towpath_node::commands::ReplySender;
use towpath_runtime::lock;
use towpath_runtime::time::sleep;
use towpath_wire::{Cause, cause};

use super::cooldown::ComparisonCooldowns;
use crate::feed::session::ProducerSession;
use crate::sink::database::pool::TargetConnector;
use crate::sink::database::target::{ConcurrentWrites, MappedTable, PendingComparison};
use crate::sink::row_sink::TableAltered;
use crate::tables::query::RowQueries;
use crate::tables::refused::RefusedRows;
use crate::tables::view::SharedRowView;
use crate::tables::writer::{RowWriter, RowWriterSlot};
use crate::verify::show_progress;

/// The parts of a feed that its comparisons need.
pub(crate) struct ComparisonContext {
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedRowView>,
    pub(crate) queries: RowQueries,
    pub(crate) connector: Arc<TargetConnector>,
    pub(crate) refused: Arc<RefusedRows>,
    pub(crate) writer: Arc<RowWriterSlot>,
    pub(crate) cooldowns: Mutex<ComparisonCooldowns>,
}

/// Why a comparison is made. That decides which tables it covers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ComparisonTrigger {
    /// `towpath verify`, or the approval of a share.
    Request,
    Schedule,
    /// The tables with `capture = "none"`.
    Uncaptured,
    /// The tables that their last comparison left different.
    Differing,
    /// The tables whose changes the stream could not bring, as after a TRUNCATE.
    Unconfirmed,
}

impl ComparisonTrigger {
    pub(crate) fn covers_all_tables(self) -> bool {
        matches!(self, Self::Request | Self::Schedule)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RowComparison<'a> {
    pub(crate) context: &'a ComparisonContext,
    pub(crate) trigger: ComparisonTrigger,
    pub(crate) repair: bool,
    pub(crate) replies: Option<&'a ReplySender>,
    /// The rows that the stream has changed since the current pass began.
    pub(crate) touched: &'a Arc<Mutex<ConcurrentWrites>>,
}

impl<'a> RowComparison<'a> {
    /// Waits until the tables are ready and loaded, and has the writer note the touched rows from
    /// now on. Returns all tables, and those that are unconfirmed.
    pub(crate) async fn begin_pass(
        self,
    ) -> Result<(Vec<Arc<MappedTable>>, Vec<PendingComparison>)> {
        let session = &self.context.session;
        loop {
            let view = self.context.view.lock().clone();
            if let Some(why) = session
                .broker_problem()
                .or(view.halted.clone())
                .or(session.unanswered())
            {
                bail!(why);
            }
            ensure!(
                !view.is_retired,
                cause!("share-not-expected", "the share is no longer expected")
            );
            if view.is_open
                && !view.is_loading()
                && let Ok(mut writer) = self.any_writer().await
                && !writer.is_outdated
            {
                match self.catch_up(&mut writer).await {
                    Err(error) if error.is::<TableAltered>() => {
                        tracing::info!("{}: {error}", session.feed_name);
                        writer.mark_outdated();
                    }
                    Err(error) => return Err(error),
                    Ok(())
                        if writer.target.next_load().is_some()
                            || writer.target.has_pending_rollups() => {}
                    Ok(()) => {
                        *lock(self.touched) = ConcurrentWrites::default();
                        writer.touched = Arc::downgrade(self.touched);
                        return Ok((
                            writer.target.tables().to_vec(),
                            writer.target.pending_comparisons(),
                        ));
                    }
                }
            }
            self.show_progress("waiting for the first load", 0, 0);
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Before all tables are compared, this also makes sure that the feed knows all their columns.
    /// Fails if the sink cannot be compared.
    async fn catch_up(self, writer: &mut RowWriter) -> Result<()> {
        writer.target.require_database()?;
        if self.trigger.covers_all_tables() {
            writer.review_source().await?;
            writer.review_target().await?;
        }
        if let Some(table) = writer.target.tables().first().cloned() {
            writer.catch_up_with_source(table.name()).await?;
        }
        Ok(())
    }

    /// Borrows the writer that the pass began with. Fails if that has been replaced since.
    pub(crate) async fn writer(self) -> Result<MappedMutexGuard<'a, RowWriter>> {
        let writer = self.any_writer().await?;
        ensure!(writer.reports_to(self.touched), interrupted());
        Ok(writer)
    }

    async fn any_writer(self) -> Result<MappedMutexGuard<'a, RowWriter>> {
        let slot = self.context.writer.lock().await;
        MutexGuard::try_map(slot, Option::as_mut)
            .ok()
            .with_context(interrupted)
    }

    pub(crate) fn is_mirror(self) -> bool {
        self.context.session.subscription.mode == SubscriptionMode::Mirror
    }

    pub(crate) fn show_progress(self, doing: &str, done: u64, total: u64) {
        show_progress(
            self.replies,
            &self.context.session.feed_name,
            doing,
            done,
            total,
        );
    }
}

fn interrupted() -> Cause {
    cause!(
        "subscription-interrupted",
        "the subscription was interrupted meanwhile; try again"
    )
}
