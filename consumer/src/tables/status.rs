//! The facts that `towpath status` shows for a feed of rows.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use towpath_wire::{Cause, OverdueItem, cause};

use super::view::RowFeedView;
use super::writer::RowWriterParts;
use crate::feed::condition::{FailedJobExamples, FeedCondition};
use crate::feed::session::ProducerSession;

pub(crate) async fn condition(parts: &RowWriterParts) -> Result<FeedCondition> {
    let RowWriterParts {
        session,
        connector,
        refused,
        ..
    } = parts;
    let view = parts.view.lock().clone();
    let halted = view.halted.clone().or_else(|| connector.watchdog.stall());
    let jobs = refused.jobs.backlog().await?;
    let stored_verification = parts.record.verification().await?;
    let last_verification = view.partial_verification.clone().or(stored_verification);
    let waiting_for = waiting_for(session, &view);
    let failed_jobs = FailedJobExamples::read(&[&refused.jobs]).await?;

    let lag = if view.has_unwritten() {
        session.age_of_change(view.lag())
    } else {
        Duration::ZERO
    };
    let mut delays = Vec::new();
    if lag >= OverdueItem::REPORT_DELAY {
        delays.push(lag_problem(lag));
    }
    delays.extend(view.overdue_work());
    if last_verification
        .as_ref()
        .is_none_or(|last| last.remaining == 0)
    {
        delays.extend(differing_problem(&view));
    }
    let may_be_behind = !view.is_open || view.must_query || view.is_querying;
    Ok(FeedCondition {
        location: connector.settings.database.to_string(),
        halted,
        waiting_for,
        delays,
        is_first_sync: view.is_loading() || view.offset.is_none(),
        is_behind: may_be_behind || !view.unconfirmed.is_empty(),
        checkpoint: view.seq(),
        head: view.head.max(view.seq()),
        jobs,
        failed_jobs,
        unwritten: view.batches_behind(),
        lag_seconds: lag.max(view.load_age()).as_secs(),
        last_verification,
        known_differences: view.differing.values().sum(),
        saved: parts.view.saved_rows.load(Relaxed),
        received_bytes: session.meter.received_bytes(),
        notes: view.notes,
        ..FeedCondition::default()
    })
}

fn waiting_for(session: &ProducerSession, view: &RowFeedView) -> Vec<Cause> {
    let has_answered = session.last_message_at().is_some();
    let mut reasons = Vec::from_iter(session.why_disconnected(has_answered));
    // A halted share gives the same reason when it refuses a query, and once is enough.
    if let Some(why) = &view.source_halted
        && session.unanswered().is_none()
    {
        reasons.push(session.halted_problem(why));
    }
    reasons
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
