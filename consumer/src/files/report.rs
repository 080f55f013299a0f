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
    Body, Cause, Collected, Epoch, Kind, Progress, cause,
    status::{SubscriptionState, SubscriptionStatus},
};

use super::{
    FileFeed, SEQ_JSON_PATH, fetch::BrokerFallback, lag::OverdueChange, standing::FileCheckpoint,
    survey::SinkHealth,
};
use crate::feed;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// How many of the files that it lacks a progress message names.
const MAX_MISSING_NAMED: u32 = 100;

/// What the feed's task last knew.
#[derive(Clone, Default)]
pub(super) struct FileFeedView {
    pub(super) checkpoint: FileCheckpoint,
    pub(super) head: u64,
    pub(super) is_catching_up: bool,
    /// Some file of the first listing has yet to be saved.
    pub(super) first_sync: bool,
    /// When that listing was first seen to have ended.
    listed_at: Option<i64>,
    pub(super) overdue: Option<OverdueChange>,
    /// Why the producer has halted the share.
    pub(super) halted: Option<Cause>,
    pub(super) detour: Option<BrokerFallback>,
    /// The backlog of the feed's group at the producer.
    pub(super) outstanding: Option<u64>,
    pub(super) survey: SinkHealth,
    /// While any file may be a link to another: when the last sign of a rename came.
    pub(super) linked_at: Option<Instant>,
    /// Something has happened since the last report.
    stirred: bool,
    /// From the last answer. `None` until there is one.
    pub(super) server: Option<ProducerInfo>,
}

#[derive(Clone)]
pub(super) struct ProducerInfo {
    pub(super) epoch: Epoch,
    pub(super) url: Option<String>,
    pub(super) pin: Option<String>,
    pub(super) holds: bool,
}

/// Reports progress, and tidies up, soon after something happened and now and then otherwise.
#[derive(Default)]
pub(super) struct FileReporter {
    /// When the last report was made, and how long that took.
    last: Option<(Instant, Duration)>,
    sent: Option<(Instant, Progress)>,
}

impl FileReporter {
    pub(super) async fn tick(
        &mut self,
        feed: &Arc<FileFeed>,
        standing: &FileCheckpoint,
        idle: bool,
    ) -> Result<()> {
        // Counting a huge backlog must not take up the feed's time.
        let stirred = lock(&feed.view).stirred;
        let pause = |took: Duration| {
            if stirred {
                PROGRESS_INTERVAL.min(took * 20)
            } else {
                PROGRESS_INTERVAL
            }
        };
        if self
            .last
            .is_some_and(|(at, took)| at.elapsed() < pause(took))
        {
            return Ok(());
        }
        lock(&feed.view).stirred = false;
        let (began, downloads) = (Instant::now(), feed.downloads.backlog().await?);
        let backlog = downloads.clone() + feed.hook_calls.backlog().await?;
        if standing.started {
            let mut view = lock(&feed.view);
            let listed_at = *view.listed_at.get_or_insert_with(now);
            view.first_sync &= backlog.oldest.is_some_and(|oldest| oldest <= listed_at);
        }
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
        let is_news = self
            .sent
            .as_ref()
            .is_none_or(|(at, sent)| *sent != progress || at.elapsed() >= PROGRESS_INTERVAL);
        if is_news && post.bus().status().connected {
            post.tell(&feed.share.source, Body::Progress(progress.clone()));
            self.sent = Some((began, progress));
        }
        feed.survey().await;
        let is_away = lock(&feed.view).survey.disk_away.is_some();
        if is_away || feed.tidy(downloads, idle).await {
            feed.request_report();
        }
        self.last = Some((began, began.elapsed()));
        Ok(())
    }
}

impl FileFeed {
    /// Has the next tick report, and tidy up.
    pub(super) fn request_report(&self) {
        lock(&self.view).stirred = true;
    }

    /// What the producer need no longer hold for this feed. A parked file may yet be retried.
    async fn collected(&self, standing: &FileCheckpoint) -> Result<Option<Collected>> {
        let holds = lock(&self.view)
            .server
            .as_ref()
            .is_some_and(|server| server.holds);
        let Some(position) = standing
            .position
            .as_ref()
            .filter(|_| holds && self.is_collector())
        else {
            return Ok(self.is_collector().then(Collected::default));
        };
        let mut lacking = self
            .downloads
            .lowest(SEQ_JSON_PATH, false, MAX_MISSING_NAMED + 1)
            .await?;
        let first_unnamed = (lacking.len() > MAX_MISSING_NAMED as usize)
            .then(|| lacking.pop())
            .flatten();
        Ok(Some(Collected {
            upto: first_unnamed.map_or(position.seq, |seq| position.seq.min(seq.saturating_sub(1))),
            lacking: lacking.into_iter().collect(),
        }))
    }

    /// Why content comes over the broker, if it does.
    fn via_broker(&self, view: &FileFeedView) -> Option<String> {
        match &view.server {
            _ if self.into.via == Via::Broker => {
                Some("the subscription has via = \"broker\"".into())
            }
            Some(ProducerInfo { url: None, .. }) => Some(
                "the share has via = \"broker\", or needs approval and its producer has no TLS"
                    .into(),
            ),
            _ => view.detour.as_ref().map(|detour| detour.why.to_string()),
        }
    }

    pub(super) async fn report(&self) -> Result<SubscriptionStatus> {
        // In this order, a job cannot slip between a position that covers it and a count that does not.
        let view = lock(&self.view).clone();
        let backlog = self.downloads.backlog().await? + self.hook_calls.backlog().await?;
        let (last_verify, via_broker) = (
            self.records.feed.verification().await?,
            self.via_broker(&view),
        );
        let position = view
            .checkpoint
            .position
            .as_ref()
            .map_or(0, |position| position.seq);
        let head = view.head.max(view.checkpoint.heard).max(position);
        let cut_off = match self.common.settings.sr3 {
            // Such a feed may be quiet for any time.
            Some(_) => self.session.unanswered(),
            None => self.session.why_disconnected(view.server.is_some()),
        };
        let state = match &backlog {
            _ if cut_off.is_some() || view.halted.is_some() || view.survey.disk_away.is_some() => {
                SubscriptionState::Waiting
            }
            Backlog { failing: 1.., .. } => SubscriptionState::Retrying,
            _ if !view.checkpoint.started || (view.first_sync && backlog.jobs > 0) => {
                SubscriptionState::FirstSync
            }
            _ if backlog.jobs > 0
                || position < head
                || view.is_catching_up
                || view.checkpoint.doubts =>
            {
                SubscriptionState::Syncing
            }
            _ if view.linked_at.is_some() || view.overdue.is_some() => SubscriptionState::Syncing,
            Backlog { parked: 1.., .. } => SubscriptionState::Parked,
            _ => SubscriptionState::InSync,
        };

        let mut problems = Vec::from_iter(
            cut_off
                .into_iter()
                .chain(view.halted.map(|why| self.session.halted(&why))),
        );
        problems.extend(view.survey.disk_away);
        problems.extend(view.survey.problems);
        if view.checkpoint.spared {
            problems.push(cause!("source-lost-track", "{node} has lost track of this subscription, and most files are missing from its new list. They are kept \
                here; if they are meant to go, run `towpath verify --repair`", node = self.share.source));
        }
        problems.extend(
            feed::job_problems(
                &[&self.downloads, &self.hook_calls],
                &backlog,
                last_verify.as_ref(),
            )
            .await?,
        );
        let lag = self.lag(&backlog, view.overdue.as_ref()).await?;
        problems.extend(lag.at_source);
        problems.extend(lag.here);
        Ok(SubscriptionStatus {
            name: self.common.settings.id(),
            from: self.share.to_string(),
            of: Kind::Files,
            path: self.folder.display().to_string(),
            state,
            problems,
            notes: view.survey.notes,
            position,
            head,
            backlog: backlog.jobs,
            backlog_bytes: backlog.bytes,
            lag_seconds: lag.seconds,
            retrying: backlog.failing,
            parked: backlog.parked,
            different: last_verify.as_ref().map_or(0, |check| check.remaining),
            saved: self.saved.load(Relaxed),
            received_bytes: self.session.received_bytes.load(Relaxed),
            via_broker,
            last_verify,
        })
    }
}
