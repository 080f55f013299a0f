//! What a feed says about itself: to `status`, and in progress messages to its producer.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use tokio::time::Instant;
use towpath_node::lock;
use towpath_store::{Backlog, now};
use towpath_wire::{
    Body, Epoch, Progress,
    status::{SubscriptionState, SubscriptionStatus},
};

use super::{Feed, standing::Standing};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);
/// A producer sends a head every five seconds.
const SILENCE: Duration = Duration::from_secs(30);

/// What the feed's task last knew.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) standing: Standing,
    pub(super) head: u64,
    pub(super) asking: bool,
    /// The backlog has not been empty since the first listing.
    pub(super) first_sync: bool,
    /// Why the last request got no answer.
    pub(super) unanswered: Option<String>,
    pub(super) heard_at: Option<Instant>,
    /// Why the producer has halted the share.
    pub(super) halted: Option<String>,
    /// Files are kept that the producer no longer lists.
    pub(super) spared: bool,
    /// From the last answer. `None` until there is one.
    pub(super) server: Option<Server>,
}

#[derive(Clone)]
pub(super) struct Server {
    pub(super) epoch: Epoch,
    pub(super) url: Option<String>,
    pub(super) pin: Option<String>,
}

/// Reports progress, and tidies up, soon after something happened and now and then otherwise.
#[derive(Default)]
pub(super) struct Reporter {
    stirred: bool,
    /// When the last report was made, and how long that took.
    last: Option<(Instant, Duration)>,
    sent: Option<(Instant, Progress)>,
}

impl Reporter {
    pub(super) fn stir(&mut self) {
        self.stirred = true;
    }

    pub(super) async fn tick(&mut self, feed: &Arc<Feed>, standing: &Standing, idle: bool) -> Result<()> {
        // Counting a huge backlog must not take up the feed's time.
        let pause =
            |took: Duration| if self.stirred { PROGRESS_EVERY.min(took * 20) } else { PROGRESS_EVERY };
        if self.last.is_some_and(|(at, took)| at.elapsed() < pause(took)) {
            return Ok(());
        }
        let (began, backlog) = (Instant::now(), feed.jobs.backlog().await?);
        lock(&feed.view).first_sync &= !standing.started || backlog.jobs > 0;
        let progress = Progress {
            share: feed.share.share.clone(),
            subscription: feed.common.settings.id(),
            position: standing.position.clone(),
            backlog: backlog.jobs,
            parked: backlog.parked,
            ended: false,
        };
        let post = &feed.common.node.post;
        let is_news =
            self.sent.as_ref().is_none_or(|(at, sent)| *sent != progress || at.elapsed() >= PROGRESS_EVERY);
        if is_news && post.bus().status().connected {
            post.tell(&feed.share.source, Body::Progress(progress.clone()));
            self.sent = Some((began, progress));
        }
        self.stirred = feed.tidy(backlog, idle).await;
        self.last = Some((began, began.elapsed()));
        Ok(())
    }
}

impl Feed {
    pub(crate) async fn status(&self) -> Result<SubscriptionStatus> {
        // In this order, a job cannot slip between a position that covers it and a count that does not.
        let view = lock(&self.view).clone();
        let (backlog, last_verify) = (self.jobs.backlog().await?, self.records.verification().await?);
        let position = view.standing.position.as_ref().map_or(0, |position| position.seq);
        let head = view.head.max(view.standing.heard).max(position);
        let cut_off = self.cut_off(&view);
        let state = match &backlog {
            _ if cut_off.is_some() => SubscriptionState::Waiting,
            Backlog { failing: 1.., .. } => SubscriptionState::Retrying,
            _ if !view.standing.started || (view.first_sync && backlog.jobs > 0) => {
                SubscriptionState::FirstSync
            }
            _ if backlog.jobs > 0 || position < head || view.asking || view.standing.doubts => {
                SubscriptionState::Syncing
            }
            Backlog { parked: 1.., .. } => SubscriptionState::Parked,
            _ => SubscriptionState::InSync,
        };

        let mut problems = Vec::from_iter(cut_off);
        problems.extend(
            view.halted.map(|why| format!("{} has halted the share: {:.500}", self.share.source, why)),
        );
        if view.spared {
            problems.push(format!(
                "{} has lost its journal and lists no file; nothing is removed until it does",
                self.share.source
            ));
        }
        if let Some((file, why)) = self.jobs.last_failure(false).await? {
            problems.push(format!("{} being retried, such as {file}: {why}", backlog.failing));
        }
        if let Some((file, why)) = self.jobs.last_failure(true).await? {
            problems
                .push(format!("{} parked, such as {file}: {why}; see `towpath parked list`", backlog.parked));
        }
        if let Some(check) = last_verify.as_ref().filter(|check| check.remaining > 0) {
            problems.push(format!(
                "the last verification left {} different; run `towpath verify --repair`",
                check.remaining
            ));
        }
        Ok(SubscriptionStatus {
            name: self.common.settings.id(),
            from: self.share.to_string(),
            path: self.folder.display().to_string(),
            state,
            problems,
            position,
            head,
            backlog: backlog.jobs,
            backlog_bytes: backlog.bytes,
            lag_seconds: backlog.oldest.map_or(0, |oldest| (now() - oldest).max(0) as u64 / 1000),
            parked: backlog.parked,
            saved: self.saved.load(Relaxed),
            received_bytes: self.received_bytes.load(Relaxed),
            last_verify,
        })
    }

    /// Why the feed cannot know whether it has everything.
    pub(super) fn cut_off(&self, view: &View) -> Option<String> {
        let source = &self.share.source;
        match view.heard_at.map(|at| at.elapsed()) {
            _ if !self.common.node.post.bus().status().connected => {
                Some("the broker is not connected".into())
            }
            _ if view.unanswered.is_some() => view.unanswered.clone(),
            Some(silent) if silent > SILENCE => Some(format!(
                "{source} has said nothing for {} s; check that it is running",
                silent.as_secs()
            )),
            _ => view.server.is_none().then(|| format!("{source} has not answered yet")),
        }
    }
}
