//! The run loop of a feed of rows: opens a writer, keeps it going, and explains why it has failed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{MappedMutexGuard, MutexGuard};
use towpath_messaging::RequestError;
use towpath_runtime::time::{Instant, sleep_until};
use towpath_sql::{DatabaseStalled, PermissionDenied};
use towpath_wire::{Cause, RequestRefusal, cause};

use super::retry::retry;
use super::writer::{RowWriter, RowWriterParts, RowWriterSlot};
use crate::sink::row_sink::TableAltered;

/// An idle feed makes sure this often that it has missed nothing.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(20);

/// Opens a writer in `slot`, and runs it until it fails.
pub(crate) async fn run(parts: &Arc<RowWriterParts>, slot: &RowWriterSlot) -> Result<Infallible> {
    let RowWriterParts {
        view,
        session,
        refused,
        ..
    } = &**parts;
    let writer = RowWriter::open(parts.clone()).await?;
    *slot.lock().await = Some(writer);
    let mut retries = refused.scheduler();
    let mut idle_check_at = Instant::now() + IDLE_CHECK_INTERVAL;
    loop {
        let commits_before = view.commits.load(Relaxed);
        let mut writer = lock_writer(slot).await?;
        let is_busy = writer.step().await?;
        let review_at = writer.review_at();
        drop(writer);
        if !is_busy || view.commits.load(Relaxed) != commits_before {
            view.signals.note_success();
            if view.lock().halted.take().is_some() {
                tracing::info!("{} goes on", session.feed_name);
            }
        }
        // Retries wait until the feed has caught up. A refused row may need one that is yet to
        // come.
        if is_busy && (view.lock().is_loading() || view.is_behind()) {
            continue;
        }
        retries.start_due().await?;
        let due = tokio::select! {
            biased;
            due = retries.finished() => due,
            () = std::future::ready(()), if is_busy => continue,
            () = view.work_available.notified() => continue,
            () = sleep_until(idle_check_at.min(review_at)) => Vec::new(),
        };
        let mut writer = lock_writer(slot).await?;
        if !due.is_empty() {
            let jobs = due.into_iter().map(|(job, _)| job).collect();
            retry(&mut writer, refused, jobs).await?;
        } else if idle_check_at <= Instant::now() {
            writer.check_offset().await?;
            let is_silent = session
                .last_message_at()
                .is_none_or(|at| at.elapsed() > IDLE_CHECK_INTERVAL);
            view.lock().must_query |= is_silent;
            idle_check_at = Instant::now() + IDLE_CHECK_INTERVAL;
        }
    }
}

async fn lock_writer(slot: &RowWriterSlot) -> Result<MappedMutexGuard<'_, RowWriter>> {
    MutexGuard::try_map(slot.lock().await, Option::as_mut)
        .ok()
        .with_context(|| cause!("writer-closed", "it is closed"))
}

/// Shows a failure in the log and the status. `failures` counts the ones before it in a row.
pub(crate) fn report_failure(parts: &RowWriterParts, error: &anyhow::Error, failures: u32) {
    let RowWriterParts {
        view,
        session,
        connector,
        ..
    } = parts;
    match error.downcast_ref() {
        Some(RequestError::Refused(_, RequestRefusal { gone: true, .. }))
            if session.is_wildcard_match() =>
        {
            view.signals.set_retired(true);
            return;
        }
        Some(_) => return session.note_unanswered(Cause::from_display(error)),
        None => connector.pool.clear(),
    }
    let why = if error.is::<PermissionDenied>() {
        cause!(
            "advice-grant",
            "{why}; `towpath check` gives the GRANT",
            why = error
        )
    } else {
        Cause::of(error)
    };
    // A first failure may only be an old connection, and an altered table only needs a new writer.
    let is_probably_temporary = (failures == 0 && !error.is::<DatabaseStalled>())
        || (failures < 3 && error.is::<TableAltered>());
    if is_probably_temporary {
        tracing::info!("{}: {why}", session.feed_name);
        return;
    }
    let previous = view.lock().halted.replace(why.clone());
    if previous.as_ref() != Some(&why) {
        tracing::error!("{} is halted: {why}", session.feed_name);
    }
}
