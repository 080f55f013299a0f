//! What `towpath status` shows for a feed of rows.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use towpath_store::{JobBacklog, JobTable};
use towpath_wire::status::{SubscriptionState, SubscriptionStatus};
use towpath_wire::{Cause, OverdueItem, ShareKind, cause};

use super::pool::TargetConnector;
use super::view::{RowFeedView, SharedRowView};
use crate::feed::problems::job_problems;
use crate::feed::session::ProducerSession;
use crate::sink::database::target::RowId;
use crate::state::feed_record::FeedRecord;

pub(crate) struct RowStatusReader<'a> {
    pub(crate) session: &'a ProducerSession,
    pub(crate) record: &'a FeedRecord,
    pub(crate) view: &'a SharedRowView,
    pub(crate) connector: &'a TargetConnector,
    pub(crate) jobs: &'a JobTable<RowId>,
}

impl RowStatusReader<'_> {
    pub(crate) async fn status(&self) -> Result<SubscriptionStatus> {
        let session = self.session;
        let mut view = self.view.lock().clone();
        view.halted = view.halted.or_else(|| self.connector.watchdog.stall());
        let backlog = self.jobs.backlog().await?;
        let stored_verification = self.record.verification().await?;
        let last_verify = view.partial_verification.clone().or(stored_verification);
        let disconnected = session.why_disconnected(session.last_message_at().is_some());
        let state = subscription_state(&view, &backlog, disconnected.is_some());

        let mut problems = Vec::from_iter(view.halted.clone());
        problems.extend(disconnected);
        // A halted share gives the same reason when it refuses a query, and once is enough.
        if let Some(why) = &view.source_halted
            && session.unanswered().is_none()
        {
            problems.push(session.halted_problem(why));
        }
        problems.extend(job_problems(&[self.jobs], &backlog, last_verify.as_ref()).await?);
        let lag = if view.has_unwritten() {
            session.age_of_change(view.lag())
        } else {
            Duration::ZERO
        };
        if lag >= OverdueItem::REPORT_DELAY {
            problems.push(lag_problem(lag));
        }
        problems.extend(view.overdue_work());
        let verified_different = last_verify.as_ref().map_or(0, |last| last.remaining);
        if verified_different == 0 {
            problems.extend(differing_problem(&view));
        }

        Ok(SubscriptionStatus {
            name: session.subscription.id(),
            from: session.share.to_string(),
            kind: ShareKind::Rows,
            path: self.connector.settings.database.to_string(),
            state,
            problems,
            notes: view.notes.clone(),
            checkpoint: view.seq(),
            head: view.head.max(view.seq()),
            backlog: view.batches_behind() + backlog.jobs,
            lag_seconds: lag.max(view.load_age()).as_secs(),
            retrying: backlog.failing,
            parked: backlog.parked,
            differences: verified_different.max(view.differing.values().sum()),
            saved: self.view.saved_rows.load(Relaxed),
            received_bytes: session.meter.received_bytes(),
            last_verify,
            ..SubscriptionStatus::default()
        })
    }
}

/// The first state that applies, from the most serious on.
fn subscription_state(
    view: &RowFeedView,
    backlog: &JobBacklog,
    is_disconnected: bool,
) -> SubscriptionState {
    let may_be_behind = !view.is_open || view.must_query || view.is_querying;
    let has_work = !view.unconfirmed.is_empty() || view.batches_behind() + backlog.jobs > 0;
    if view.halted.is_some() {
        SubscriptionState::Halted
    } else if is_disconnected || view.source_halted.is_some() {
        SubscriptionState::Waiting
    } else if view.is_loading() || view.offset.is_none() {
        SubscriptionState::FirstSync
    } else if backlog.failing > 0 {
        SubscriptionState::Retrying
    } else if may_be_behind || has_work {
        SubscriptionState::Syncing
    } else if backlog.parked > 0 {
        SubscriptionState::Parked
    } else {
        SubscriptionState::InSync
    }
}

fn lag_problem(lag: Duration) -> Cause {
    cause!(
        "rows-have-waited",
        "rows have waited {seconds} s to be written; see that the database and the link to it keep up",
        seconds = lag.as_secs()
    )
}

fn differing_problem(view: &RowFeedView) -> Option<Cause> {
    let (table, count) = view.differing.first_key_value()?;
    Some(cause!(
        "comparison-left-differences",
        "the last comparison of {table} left {count} different; run `towpath verify --repair`",
        table,
        count
    ))
}
