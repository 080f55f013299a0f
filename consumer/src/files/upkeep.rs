//! What the run loop does for each progress report: measures the progress, checks the destination's
//! health, and removes work files. This happens between two rounds, so no round is half done.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::{JobBacklog, now};
use towpath_wire::CollectedChanges;

use super::parts::FileFeedParts;
use crate::feed::condition::FeedProgress;
use crate::sink::file_sink::FeedActivity;
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_task::SEQ_JSON_PATH;

/// How many of the files that it has yet to save a collector names in a progress message.
const MAX_MISSING_NAMED: u32 = 100;

pub(crate) struct FileUpkeep {
    feed: Arc<FileFeedParts>,
    /// How long the last check and clean-up took. They count towards the next report.
    destination_cost: Duration,
}

impl FileUpkeep {
    pub(crate) fn new(feed: Arc<FileFeedParts>) -> Self {
        Self {
            feed,
            destination_cost: Duration::ZERO,
        }
    }

    /// Replies before it touches the destination, which may hang. `no_download_runs` comes from the
    /// scheduler.
    pub(crate) async fn run(
        &mut self,
        checkpoint: &FileCheckpoint,
        no_download_runs: bool,
        reply: oneshot::Sender<FeedProgress>,
    ) -> Result<()> {
        let began = Instant::now();
        let downloads = self.feed.state.downloads.backlog().await?;
        let backlog = downloads.clone() + self.feed.state.hook_calls.backlog().await?;
        if checkpoint.first_listing_done {
            self.update_first_sync(&downloads, &backlog);
        }
        let _ = reply.send(FeedProgress {
            checkpoint: checkpoint.offset.clone(),
            backlog: backlog.jobs,
            parked: backlog.parked,
            collected: self.collected(checkpoint).await?,
            cost: began.elapsed() + self.destination_cost,
        });

        let replied_at = Instant::now();
        let is_available = self.check_health().await;
        if !is_available || self.clean_up(&downloads, no_download_runs).await {
            self.feed.view.request_report();
        }
        self.destination_cost = replied_at.elapsed();
        Ok(())
    }

    /// Ends the first sync once no job is left from the first listing. Also shows this node's
    /// relays when the subscription has had nothing left to fetch.
    fn update_first_sync(&self, downloads: &JobBacklog, backlog: &JobBacklog) {
        let mut view = self.feed.view.lock();
        let listed_at = *view.first_listing_ended_at.get_or_insert_with(now);
        view.is_first_sync &= backlog.oldest.is_some_and(|oldest| oldest <= listed_at);
        drop(view);
        if downloads.jobs == 0 {
            lock(&self.feed.session.node.caught_up_subscriptions)
                .insert(self.feed.settings.subscription.id());
        }
    }

    /// What the producer no longer needs to hold for this feed. A parked file counts as missing,
    /// because it may yet be retried.
    async fn collected(&self, checkpoint: &FileCheckpoint) -> Result<Option<CollectedChanges>> {
        if !self.feed.settings.is_collector() {
            return Ok(None);
        }
        let holds = self
            .feed
            .view
            .lock()
            .producer
            .as_ref()
            .is_some_and(|producer| producer.holds);
        if !holds || checkpoint.offset.is_none() {
            return Ok(Some(CollectedChanges::default()));
        }
        let mut missing = self
            .feed
            .state
            .downloads
            .lowest_payload_values(SEQ_JSON_PATH, false, MAX_MISSING_NAMED + 1)
            .await?;
        let mut upto = checkpoint.seq();
        if missing.len() > MAX_MISSING_NAMED as usize
            && let Some(first_unnamed) = missing.pop()
        {
            upto = upto.min(first_unnamed.saturating_sub(1));
        }
        Ok(Some(CollectedChanges {
            max_seq: upto,
            missing: missing.into_iter().collect(),
        }))
    }

    /// Updates the destination's health in the view. Returns whether it is available.
    async fn check_health(&self) -> bool {
        let health = self.feed.sink.health().await;
        let before = std::mem::replace(&mut self.feed.view.lock().health, health.clone());
        if let Some(why) = &health.unavailable
            && before.unavailable != health.unavailable
        {
            tracing::warn!("{}: {why}", self.feed.settings.name);
        }
        // The disk that is mounted now may lack files.
        let is_back = before.unavailable.is_some() && health.unavailable.is_none();
        let has_new_vacancy = !health.vacant.is_empty() && health.vacant != before.vacant;
        if is_back || has_new_vacancy {
            self.feed.view.verification_needed.notify_one();
        }
        health.unavailable.is_none()
    }

    /// Returns whether work files remain.
    async fn clean_up(&self, downloads: &JobBacklog, no_download_runs: bool) -> bool {
        let is_idle =
            no_download_runs && downloads.jobs == 0 && self.feed.view.lock().linked_at.is_none();
        self.feed
            .sink
            .clean_up(FeedActivity {
                is_idle,
                oldest_untried: downloads.oldest_untried,
            })
            .await
    }
}
