//! Decides when a feed's tables are compared with their source, and records the result.
//!
//! Besides the request and the schedule, three things start a comparison of some tables: a table
//! has no capture, the stream has left it *unconfirmed*, or its last comparison left differences.
//! [`passes`] runs one comparison, and [`table`] does the work on each table.

pub(crate) mod comparison;
mod cooldown;
mod passes;
mod table;
mod tally;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{SubsecRound, Utc};
use tokio::sync::Mutex as AsyncMutex;
use tokio_util::sync::CancellationToken;
use towpath_node::commands::ReplySender;
use towpath_runtime::time::{Instant, sleep};
use towpath_runtime::{Backoff, Periodic, jitter, lock};
use towpath_wire::ShareKind;
use towpath_wire::command::Verification;

use self::comparison::{ComparisonContext, ComparisonTrigger, RowComparison};
use self::tally::{RowTally, TableResult};
use super::subscription_restarted;
use crate::sink::database::target::ConcurrentWrites;
use crate::state::feed_record::FeedRecord;

/// How often tables with `capture = "none"` are compared, unless `verify_every` is shorter.
const UNCAPTURED_INTERVAL: Duration = Duration::from_secs(60);
/// Repeated comparisons of large tables leave their databases alone for nine tenths of the time.
const COOLDOWN_FACTOR: u32 = 9;
const UNCAPTURED_SCHEDULE: Periodic = Periodic::every(UNCAPTURED_INTERVAL)
    .with_cooldown(COOLDOWN_FACTOR)
    .delayed();
/// The first pause before the tables that a comparison has left different are compared again.
const RECHECK_DELAY: Duration = Duration::from_secs(30);
/// When the feed looks whether such a comparison is due.
const RECHECK_SCHEDULE: Periodic = Periodic::every(RECHECK_DELAY).delayed();
/// The pause grows, so that a difference that stays costs less and less.
const RECHECK_BACKOFF: Backoff = Backoff::new(RECHECK_DELAY, Duration::from_secs(365 * 86_400));

/// The tables that were left different, and when they are to be compared again.
struct DifferingTables {
    names: Vec<String>,
    rechecks: u32,
    due_at: Instant,
}

impl DifferingTables {
    fn new(names: Vec<String>) -> Self {
        Self {
            names,
            rechecks: 0,
            due_at: Instant::now() + RECHECK_DELAY,
        }
    }
}

pub(crate) struct RowVerifier {
    context: ComparisonContext,
    record: FeedRecord,
    /// Held during a comparison, so that only one runs at a time.
    running: AsyncMutex<()>,
    stopped: CancellationToken,
}

impl RowVerifier {
    pub(crate) fn new(context: ComparisonContext, record: FeedRecord) -> Self {
        Self {
            context,
            record,
            running: Default::default(),
            stopped: CancellationToken::new(),
        }
    }

    /// Ends any verification on request. That runs in the command's task, which does not stop with
    /// the subscription.
    pub(crate) fn stop(&self) {
        self.stopped.cancel();
    }

    pub(crate) async fn verify_on_request(
        &self,
        repair: bool,
        replies: &ReplySender,
    ) -> Result<Verification> {
        let verifying = self.verify(ComparisonTrigger::Request, repair, Some(replies));
        let finished = self.stopped.run_until_cancelled(verifying).await;
        finished.with_context(subscription_restarted)?
    }

    pub(crate) async fn verify_on_schedule(&self) -> Result<Verification> {
        self.verify_as_configured(ComparisonTrigger::Schedule).await
    }

    /// The task that follows the tables with `capture = "none"`, whose changes no stream brings.
    pub(crate) async fn run_for_uncaptured(self: Arc<Self>) -> Result<()> {
        if self
            .verify_every()
            .is_none_or(|interval| interval <= UNCAPTURED_INTERVAL)
        {
            return Ok(());
        }
        UNCAPTURED_SCHEDULE
            .run(move || self.clone().compare_uncaptured())
            .await
    }

    async fn compare_uncaptured(self: Arc<Self>) -> Result<()> {
        if self.context.view.lock().has_uncaptured {
            self.verify_as_configured(ComparisonTrigger::Uncaptured)
                .await?;
        }
        Ok(())
    }

    /// The task that compares again the tables that were left different. What prevented a repair
    /// may go away, or the stream may fix the rows, and only a comparison can show that.
    pub(crate) async fn run_for_differing(self: Arc<Self>) -> Result<()> {
        if self.verify_every().is_none() {
            return Ok(());
        }
        let known = Arc::new(AsyncMutex::new(DifferingTables::new(Vec::new())));
        RECHECK_SCHEDULE
            .run(move || self.clone().recheck_if_due(known.clone()))
            .await
    }

    async fn recheck_if_due(
        self: Arc<Self>,
        known: Arc<AsyncMutex<DifferingTables>>,
    ) -> Result<()> {
        let mut known = known.lock().await;
        let names = Vec::from_iter(self.context.view.lock().differing.keys().cloned());
        let began = Instant::now();
        if names != known.names {
            *known = DifferingTables::new(names);
        } else if !names.is_empty() && began >= known.due_at {
            self.verify_as_configured(ComparisonTrigger::Differing)
                .await?;
            known.rechecks += 1;
            let pause = RECHECK_BACKOFF.delay_after(known.rechecks);
            known.due_at = Periodic::every(pause)
                .with_cooldown(COOLDOWN_FACTOR)
                .next_run(began);
        }
        Ok(())
    }

    /// The task that compares the unconfirmed tables. It always repairs, because it does the work
    /// that the stream could not do.
    pub(crate) async fn run_for_unconfirmed(self: Arc<Self>) -> Result<()> {
        let ComparisonContext {
            view,
            session,
            cooldowns,
            ..
        } = &self.context;
        loop {
            view.comparison_needed.notified().await;
            while let tables @ [_, ..] = &view.unconfirmed_tables()[..] {
                if tables
                    .iter()
                    .all(|table| lock(cooldowns).is_active(table, Instant::now()))
                {
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
                if let Some(why) = self
                    .verify(ComparisonTrigger::Unconfirmed, true, None)
                    .await?
                    .error
                {
                    // These two failures are in the feed's status already. Any other fails this
                    // task, so that it is reported too.
                    let is_reported = !view.lock().is_open || session.unanswered().is_some();
                    ensure!(is_reported, why);
                    sleep(jitter(Duration::from_secs(1))).await;
                }
            }
        }
    }

    fn verify_every(&self) -> Option<Duration> {
        self.context.session.subscription.verify_every
    }

    /// Verifies, and repairs if the subscription has `repair`.
    async fn verify_as_configured(&self, trigger: ComparisonTrigger) -> Result<Verification> {
        self.verify(trigger, self.context.session.subscription.repair, None)
            .await
    }

    async fn verify(
        &self,
        trigger: ComparisonTrigger,
        repair: bool,
        replies: Option<&ReplySender>,
    ) -> Result<Verification> {
        let _running = self.running.lock().await;
        let session = &self.context.session;
        let touched = Arc::default();
        let comparison = RowComparison {
            context: &self.context,
            trigger,
            repair,
            replies,
            touched: &touched,
        };
        let (tally, error) = match passes::run(comparison).await {
            Ok(tally) => (tally, None),
            Err(error) => (RowTally::default(), Some(error.into())),
        };
        self.log(trigger, &tally);
        let verification = Verification {
            subscription: session.subscription.id(),
            share: session.share.clone(),
            at: Utc::now().trunc_subsecs(3),
            kind: ShareKind::Rows,
            compared: tally.rows,
            found: tally.found,
            remaining: tally.remaining,
            uncaptured: tally.uncaptured,
            extra: Some(tally.differences.extra),
            differences: tally.differences.named.clone(),
            scope: Default::default(),
            notes: Vec::new(),
            error,
        };
        self.save(&verification, &tally).await?;
        if verification.error.is_none() {
            self.mark_compared(&tally.tables, &touched).await?;
        }
        // A repair removes a row without knowing its key at the source, and so cannot end its job.
        // The next try of that job does.
        if repair && tally.found > 0 && tally.remaining == 0 {
            self.context.refused.retry_parked().await?;
        }
        Ok(verification)
    }

    fn log(&self, trigger: ComparisonTrigger, tally: &RowTally) {
        let name = &self.context.session.feed_name;
        let is_unexpected = trigger.covers_all_tables() && tally.found > tally.uncaptured;
        if tally.remaining > 0 || is_unexpected {
            tracing::warn!(
                "{}: verification found {} different, and left {}",
                name,
                tally.found,
                tally.remaining
            );
        } else if tally.found > 0 {
            tracing::debug!(
                "{}: verification found {} different, and left none",
                name,
                tally.found
            );
        }
    }

    /// Stores the result. A comparison that failed, or left out a table, must not hide what the
    /// last complete one found, unless it has repaired exactly that.
    async fn save(&self, verification: &Verification, tally: &RowTally) -> Result<()> {
        let view = &self.context.view;
        let differing = view.lock().differing.clone();
        let was_compared = |name: &String| tally.tables.iter().any(|result| result.table == *name);
        let has_repaired_all = !differing.is_empty()
            && differing.keys().all(was_compared)
            && verification.remaining == 0;
        if tally.covers_all_tables {
            self.record.save_verification(verification).await?;
        } else if has_repaired_all && let Some(mut last) = self.record.verification().await? {
            last.remaining = 0;
            self.record.save_verification(&last).await?;
        }
        if tally.covers_all_tables || has_repaired_all {
            view.lock().partial_verification = None;
        } else if verification.remaining > 0 {
            view.lock().partial_verification = Some(verification.clone());
        }
        Ok(())
    }

    /// Records in the target that the tables were compared. This comes after [`Self::save`], so
    /// that the feed does not count as in sync before the result shows.
    async fn mark_compared(
        &self,
        results: &[TableResult],
        touched: &Arc<Mutex<ConcurrentWrites>>,
    ) -> Result<()> {
        let ComparisonContext {
            view,
            connector,
            writer,
            ..
        } = &self.context;
        let mut slot = writer.lock().await;
        let Some(writer) = slot.as_mut().filter(|writer| writer.reports_to(touched)) else {
            return Ok(());
        };
        let mut connection = connector.connect().await?;
        for result in results {
            writer
                .target
                .require_database_mut()?
                .finish_comparison(
                    &mut connection.db,
                    &result.table,
                    result.cleared_requests,
                    result.remaining,
                    result.has_extra,
                )
                .await?;
            // If the table is still unconfirmed, that has come up since the comparison began.
            if result.cleared_requests > 0
                && let Some(since) = view.lock().unconfirmed.get_mut(&result.table)
            {
                *since = Instant::now();
            }
        }
        connection.release();
        view.update_from(&writer.target);
        Ok(())
    }
}
