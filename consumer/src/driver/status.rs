//! Makes a feed's entry in `towpath status` from the facts that the feed gives.

use towpath_wire::status::{SubscriptionState, SubscriptionStatus};
use towpath_wire::{Cause, cause};

use super::settings::DriverSettings;
use crate::feed::condition::FeedCondition;

pub(super) fn describe(settings: &DriverSettings, feed: FeedCondition) -> SubscriptionStatus {
    SubscriptionStatus {
        name: settings.subscription.clone(),
        from: settings.share.to_string(),
        kind: settings.kind,
        state: state(&feed),
        problems: problems(&feed),
        differences: left_by_verification(&feed).max(feed.known_differences),
        path: feed.location,
        notes: feed.notes,
        checkpoint: feed.checkpoint,
        head: feed.head,
        backlog: feed.jobs.jobs + feed.unwritten,
        backlog_bytes: feed.backlog_bytes,
        lag_seconds: feed.lag_seconds,
        retrying: feed.jobs.failing,
        parked: feed.jobs.parked,
        saved: feed.saved,
        received_bytes: feed.received_bytes,
        via_broker: feed.via_broker,
        last_verify: feed.last_verification,
    }
}

/// The first state that applies, from the most serious on.
fn state(feed: &FeedCondition) -> SubscriptionState {
    if feed.halted.is_some() {
        SubscriptionState::Halted
    } else if !feed.waiting_for.is_empty() {
        SubscriptionState::Waiting
    } else if feed.is_first_sync {
        SubscriptionState::FirstSync
    } else if feed.jobs.failing > 0 {
        SubscriptionState::Retrying
    } else if feed.is_behind || feed.jobs.jobs + feed.unwritten > 0 {
        SubscriptionState::Syncing
    } else if feed.jobs.parked > 0 {
        SubscriptionState::Parked
    } else {
        SubscriptionState::InSync
    }
}

/// The problems, from the most serious on.
fn problems(feed: &FeedCondition) -> Vec<Cause> {
    let mut problems = Vec::from_iter(feed.halted.clone());
    problems.extend_from_slice(&feed.waiting_for);
    problems.extend_from_slice(&feed.warnings);
    if let Some((item, why)) = feed.failed_jobs.retried.clone() {
        problems.push(cause!(
            "items-retrying",
            "{count} being retried, such as {item}: {why}",
            count = feed.jobs.failing,
            item,
            why
        ));
    }
    if let Some((item, why)) = feed.failed_jobs.parked.clone() {
        problems.push(cause!(
            "items-parked",
            "{count} parked, such as {item}: {why}; see `towpath parked list`",
            count = feed.jobs.parked,
            item,
            why
        ));
    }
    let count = left_by_verification(feed);
    if count > 0 {
        problems.push(cause!(
            "verification-left-differences",
            "the last verification left {count} different; run `towpath verify --repair`",
            count
        ));
    }
    problems.extend_from_slice(&feed.delays);
    problems
}

fn left_by_verification(feed: &FeedCondition) -> u64 {
    let last = feed.last_verification.as_ref();
    last.map_or(0, |last| last.remaining)
}
