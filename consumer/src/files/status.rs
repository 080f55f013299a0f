//! The facts that `towpath status` shows for a feed of files.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use towpath_config::DownloadVia;
use towpath_wire::{Cause, Name, cause};

use super::lag;
use super::parts::FileFeedParts;
use super::view::{FileFeedView, ProducerInfo};
use crate::feed::condition::{FailedJobExamples, FeedCondition};

pub(crate) async fn condition(feed: &FileFeedParts) -> Result<FeedCondition> {
    let FileFeedParts { state, session, .. } = feed;
    // The view is read before the jobs. Otherwise a job could be missed that was added after the
    // count, with an offset that covers it.
    let view = feed.view.lock().clone();
    let jobs = state.downloads.backlog().await? + state.hook_calls.backlog().await?;
    let last_verification = state.feed.verification().await?;
    let waiting_for = waiting_for(feed, &view);
    let failed_jobs = FailedJobExamples::read(&[&state.downloads, &state.hook_calls]).await?;
    let lag = lag::measure(state, session, &jobs, view.overdue.as_ref()).await?;

    let checkpoint = &view.checkpoint;
    let mut warnings = view.health.problems.clone();
    if checkpoint.deletes_withheld {
        warnings.push(deletes_withheld(&session.share.source));
    }
    let has_first_files = !checkpoint.first_listing_done || (view.is_first_sync && jobs.jobs > 0);
    let is_behind = checkpoint.seq() < view.known_head()
        || view.is_catching_up
        || checkpoint.has_unconfirmed
        || view.overdue.is_some()
        || view.linked_at.is_some();
    Ok(FeedCondition {
        location: feed.sink.location(),
        waiting_for,
        warnings,
        delays: lag.problems,
        // A file that fails matters more to the operator than that the first sync goes on.
        is_first_sync: has_first_files && jobs.failing == 0,
        is_behind,
        checkpoint: checkpoint.seq(),
        head: view.known_head(),
        backlog_bytes: jobs.bytes,
        jobs,
        failed_jobs,
        lag_seconds: lag.seconds,
        last_verification,
        saved: feed.view.saved_files.load(Relaxed),
        received_bytes: session.meter.received_bytes(),
        via_broker: why_via_broker(feed, &view),
        notes: view.health.notes,
        ..FeedCondition::default()
    })
}

fn waiting_for(feed: &FileFeedParts, view: &FileFeedView) -> Vec<Cause> {
    let session = &feed.session;
    let disconnected = if feed.settings.source.is_towpath {
        session.why_disconnected(view.producer.is_some())
    } else {
        // Other producers send no heads, so their silence means nothing.
        session.unanswered()
    };
    let mut reasons = Vec::from_iter(disconnected);
    if let Some(why) = &view.source_halted {
        reasons.push(session.halted_problem(why));
    }
    reasons.extend(view.health.unavailable.clone());
    reasons
}

/// Why content comes over the broker, if it does.
fn why_via_broker(feed: &FileFeedParts, view: &FileFeedView) -> Option<String> {
    if feed.settings.into.via == DownloadVia::Broker {
        return Some("the subscription has via = \"broker\"".into());
    }
    if let Some(ProducerInfo { url: None, .. }) = view.producer {
        let why = "the share has via = \"broker\", or needs approval and its producer has no TLS";
        return Some(why.into());
    }
    feed.router.fallback_reason().map(|why| why.to_string())
}

fn deletes_withheld(node: &Name) -> Cause {
    cause!(
        "source-lost-track",
        "{node} has lost track of this subscription, and most files are missing from its new list. They are kept \
        here; if they are meant to go, run `towpath verify --repair`",
        node
    )
}
