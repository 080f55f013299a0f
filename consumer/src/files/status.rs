//! What `towpath status` shows for a feed of files.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use towpath_config::DownloadVia;
use towpath_store::JobBacklog;
use towpath_wire::status::{SubscriptionState, SubscriptionStatus};
use towpath_wire::{Cause, Name, ShareKind, cause};

use super::lag;
use super::router::ContentRouter;
use super::settings::FileFeedSettings;
use super::view::{FileFeedView, ProducerInfo, SharedFileView};
use crate::feed::problems::job_problems;
use crate::feed::session::ProducerSession;
use crate::state::file_state::FileState;

pub(crate) struct FileStatusReader<'a> {
    pub(crate) settings: &'a FileFeedSettings,
    pub(crate) state: &'a FileState,
    pub(crate) session: &'a ProducerSession,
    pub(crate) view: &'a SharedFileView,
    pub(crate) router: &'a ContentRouter,
}

impl FileStatusReader<'_> {
    pub(crate) async fn status(&self, location: String) -> Result<SubscriptionStatus> {
        let Self {
            settings,
            state,
            session,
            ..
        } = *self;
        // The view is read before the jobs. Otherwise a job could be missed that was added after
        // the count, with an offset that covers it.
        let view = self.view.lock().clone();
        let backlog = state.downloads.backlog().await? + state.hook_calls.backlog().await?;
        let last_verify = state.feed.verification().await?;
        let disconnected = if settings.is_sr3() {
            // Sarracenia sends no heads, so its silence means nothing.
            session.unanswered()
        } else {
            session.why_disconnected(view.producer.is_some())
        };
        let feed_state = subscription_state(&view, &backlog, disconnected.is_some());

        let mut problems = Vec::from_iter(disconnected);
        problems.extend(
            view.source_halted
                .as_ref()
                .map(|why| session.halted_problem(why)),
        );
        problems.extend(view.health.unavailable.clone());
        problems.extend(view.health.problems.clone());
        if view.checkpoint.deletes_withheld {
            problems.push(deletes_withheld(&settings.share.source));
        }
        let job_sets = [&state.downloads, &state.hook_calls];
        problems.extend(job_problems(&job_sets, &backlog, last_verify.as_ref()).await?);
        let lag = lag::measure(state, session, &backlog, view.overdue.as_ref()).await?;
        problems.extend(lag.problems);

        Ok(SubscriptionStatus {
            name: settings.subscription.id(),
            from: settings.share.to_string(),
            kind: ShareKind::Files,
            path: location,
            state: feed_state,
            problems,
            checkpoint: view.checkpoint.seq(),
            head: view.known_head(),
            backlog: backlog.jobs,
            backlog_bytes: backlog.bytes,
            lag_seconds: lag.seconds,
            retrying: backlog.failing,
            parked: backlog.parked,
            differences: last_verify.as_ref().map_or(0, |last| last.remaining),
            saved: self.view.saved_files.load(Relaxed),
            received_bytes: session.meter.received_bytes(),
            via_broker: self.why_via_broker(&view),
            notes: view.health.notes,
            last_verify,
        })
    }

    /// Why content comes over the broker, if it does.
    fn why_via_broker(&self, view: &FileFeedView) -> Option<String> {
        if self.settings.into.via == DownloadVia::Broker {
            return Some("the subscription has via = \"broker\"".into());
        }
        if let Some(ProducerInfo { url: None, .. }) = view.producer {
            let why =
                "the share has via = \"broker\", or needs approval and its producer has no TLS";
            return Some(why.into());
        }
        self.router.fallback_reason().map(|why| why.to_string())
    }
}

/// The first state that applies, from the most serious on.
fn subscription_state(
    view: &FileFeedView,
    backlog: &JobBacklog,
    is_disconnected: bool,
) -> SubscriptionState {
    let checkpoint = &view.checkpoint;
    let is_blocked =
        is_disconnected || view.source_halted.is_some() || view.health.unavailable.is_some();
    let is_behind = checkpoint.seq() < view.known_head()
        || view.is_catching_up
        || checkpoint.has_unconfirmed
        || view.overdue.is_some();
    if is_blocked {
        SubscriptionState::Waiting
    } else if backlog.failing > 0 {
        SubscriptionState::Retrying
    } else if !checkpoint.first_listing_done || (view.is_first_sync && backlog.jobs > 0) {
        SubscriptionState::FirstSync
    } else if is_behind || backlog.jobs > 0 || view.linked_at.is_some() {
        SubscriptionState::Syncing
    } else if backlog.parked > 0 {
        SubscriptionState::Parked
    } else {
        SubscriptionState::InSync
    }
}

fn deletes_withheld(node: &Name) -> Cause {
    cause!(
        "source-lost-track",
        "{node} has lost track of this subscription, and most files are missing from its new list. They are kept \
        here; if they are meant to go, run `towpath verify --repair`",
        node
    )
}
