//! What a feed says about itself: to `status`, and in progress messages to its producer.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use tokio::time::Instant;
use towpath_config::Via;
use towpath_node::lock;
use towpath_store::{Backlog, now};
use towpath_wire::{
    Body, Collected, Epoch, Progress,
    status::{SubscriptionState, SubscriptionStatus},
};

use super::{Feed, SEQ, fetch::Detour, standing::Standing};

const PROGRESS_EVERY: Duration = Duration::from_secs(10);
/// How many of the files that it lacks a progress message names.
const MOST_LACKING: u32 = 100;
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
    pub(super) detour: Option<Detour>,
    /// The backlog of the feed's group at the producer.
    pub(super) outstanding: Option<u64>,
    /// Something has happened since the last report.
    stirred: bool,
    /// From the last answer. `None` until there is one.
    pub(super) server: Option<Server>,
}

#[derive(Clone)]
pub(super) struct Server {
    pub(super) epoch: Epoch,
    pub(super) url: Option<String>,
    pub(super) pin: Option<String>,
    pub(super) holds: bool,
}

/// Reports progress, and tidies up, soon after something happened and now and then otherwise.
#[derive(Default)]
pub(super) struct Reporter {
    /// When the last report was made, and how long that took.
    last: Option<(Instant, Duration)>,
    sent: Option<(Instant, Progress)>,
}

impl Reporter {
    pub(super) async fn tick(&mut self, feed: &Arc<Feed>, standing: &Standing, idle: bool) -> Result<()> {
        // Counting a huge backlog must not take up the feed's time.
        let stirred = lock(&feed.view).stirred;
        let pause = |took: Duration| if stirred { PROGRESS_EVERY.min(took * 20) } else { PROGRESS_EVERY };
        if self.last.is_some_and(|(at, took)| at.elapsed() < pause(took)) {
            return Ok(());
        }
        lock(&feed.view).stirred = false;
        let (began, downloads) = (Instant::now(), feed.jobs.backlog().await?);
        let backlog = downloads.clone() + feed.hooks.backlog().await?;
        lock(&feed.view).first_sync &= !standing.started || backlog.jobs > 0;
        if standing.started && downloads.jobs == 0 {
            lock(&feed.common.node.filled).insert(feed.common.settings.id());
        }
        let progress = Progress {
            share: feed.share.share.clone(),
            subscription: feed.common.settings.id(),
            position: standing.position.clone(),
            backlog: backlog.jobs,
            parked: backlog.parked,
            collected: feed.collected(standing).await?,
            ended: false,
        };
        let post = &feed.common.node.post;
        let is_news =
            self.sent.as_ref().is_none_or(|(at, sent)| *sent != progress || at.elapsed() >= PROGRESS_EVERY);
        if is_news && post.bus().status().connected {
            post.tell(&feed.share.source, Body::Progress(progress.clone()));
            self.sent = Some((began, progress));
        }
        if feed.tidy(downloads, idle).await {
            feed.stir();
        }
        self.last = Some((began, began.elapsed()));
        Ok(())
    }
}

impl Feed {
    /// Has the next tick report, and tidy up.
    pub(super) fn stir(&self) {
        lock(&self.view).stirred = true;
    }

    pub(crate) fn is_retired(&self) -> bool {
        lock(&self.view).standing.retired
    }

    /// What the producer need no longer hold for this feed. A parked file may yet be retried.
    async fn collected(&self, standing: &Standing) -> Result<Option<Collected>> {
        let holds = lock(&self.view).server.as_ref().is_some_and(|server| server.holds);
        let Some(position) = standing.position.as_ref().filter(|_| holds && self.is_collector()) else {
            return Ok(self.is_collector().then(Collected::default));
        };
        let mut lacking = self.jobs.lowest(SEQ, false, MOST_LACKING + 1).await?;
        let first_unnamed = (lacking.len() > MOST_LACKING as usize).then(|| lacking.pop()).flatten();
        Ok(Some(Collected {
            upto: first_unnamed.map_or(position.seq, |seq| position.seq.min(seq.saturating_sub(1))),
            lacking,
        }))
    }

    /// Why content comes over the broker, if it does.
    fn via_broker(&self, view: &View) -> Option<String> {
        match &view.server {
            _ if self.common.settings.via == Via::Broker => {
                Some("the subscription has via = \"broker\"".into())
            }
            Some(Server { url: None, .. }) => Some("the share has via = \"broker\"".into()),
            _ => view.detour.as_ref().map(|detour| detour.why.clone()),
        }
    }

    pub(crate) async fn status(&self) -> Result<SubscriptionStatus> {
        // In this order, a job cannot slip between a position that covers it and a count that does not.
        let view = lock(&self.view).clone();
        let backlog = self.jobs.backlog().await? + self.hooks.backlog().await?;
        let (last_verify, via_broker) = (self.records.verification().await?, self.via_broker(&view));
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

        let advice = self
            .common
            .settings
            .from
            .exact()
            .map_or(format!("; if it is gone for good, run `towpath forget {}`", self.share), |_| {
                String::new()
            });
        let is_connected = self.common.node.post.bus().status().connected;
        let mut problems = Vec::from_iter(cut_off.map(|why| if is_connected { why + &advice } else { why }));
        problems.extend(
            view.halted.map(|why| format!("{} has halted the share: {:.500}", self.share.source, why)),
        );
        if view.standing.spared {
            problems.push(format!(
                "{} has lost track of this subscription, and most files are missing from its new list. They are kept \
                here; if they are meant to go, run `towpath verify --repair`",
                self.share.source
            ));
        }
        let last_failure = async |parked| {
            anyhow::Ok(self.jobs.last_failure(parked).await?.or(self.hooks.last_failure(parked).await?))
        };
        if let Some((file, why)) = last_failure(false).await? {
            problems.push(format!("{} being retried, such as {file}: {why}", backlog.failing));
        }
        if let Some((file, why)) = last_failure(true).await? {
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
            via_broker,
            last_verify,
        })
    }

    /// Why the feed cannot know whether it has everything.
    fn cut_off(&self, view: &View) -> Option<String> {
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
