//! The periodic work of a run loop: sends progress to the producer, checks the destination's
//! health, and removes work files.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::{JobBacklog, now};
use towpath_wire::{CollectedChanges, SubscriberProgress};

use super::settings::FileFeedSettings;
use super::view::SharedFileView;
use crate::feed::session::{PROGRESS_INTERVAL, ProducerSession};
use crate::sink::file_sink::{FeedActivity, FileSink};
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_state::FileState;
use crate::state::file_task::SEQ_JSON_PATH;

/// How many of the files that it has yet to save a collector names in a progress message.
const MAX_MISSING_NAMED: u32 = 100;
/// Counting a huge backlog must not take up the feed's time, so a report is followed by a pause of
/// this many times its duration.
const IDLE_FACTOR: u32 = 20;

pub(crate) struct FileProgressReporter {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) sink: Arc<dyn FileSink>,
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedFileView>,
    /// When the last report began, and how long it took.
    pub(crate) last_run: Option<(Instant, Duration)>,
    pub(crate) last_sent: Option<(Instant, SubscriberProgress)>,
}

impl FileProgressReporter {
    /// Does the work if it is due: soon after something has happened, and otherwise every
    /// [`PROGRESS_INTERVAL`]. `no_download_runs` comes from the scheduler.
    pub(crate) async fn tick(
        &mut self,
        checkpoint: &FileCheckpoint,
        no_download_runs: bool,
    ) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        self.view.lock().is_report_due = false;
        let began = Instant::now();
        let downloads = self.state.downloads.backlog().await?;
        let backlog = downloads.clone() + self.state.hook_calls.backlog().await?;
        if checkpoint.first_listing_done {
            self.update_first_sync(&downloads, &backlog);
        }
        let progress = SubscriberProgress {
            share: self.settings.share.share.clone(),
            subscription: self.settings.subscription.id(),
            checkpoint: checkpoint.offset.clone(),
            backlog: backlog.jobs,
            parked: backlog.parked,
            collected: self.collected(checkpoint).await?,
            ended: false,
        };
        self.session
            .send_progress(progress, began, &mut self.last_sent);
        let is_available = self.check_health().await;
        if !is_available || self.clean_up(&downloads, no_download_runs).await {
            self.view.request_report();
        }
        self.last_run = Some((began, began.elapsed()));
        Ok(())
    }

    fn is_due(&self) -> bool {
        let Some((began, took)) = self.last_run else {
            return true;
        };
        let interval = if self.view.lock().is_report_due {
            PROGRESS_INTERVAL.min(took * IDLE_FACTOR)
        } else {
            PROGRESS_INTERVAL
        };
        began.elapsed() >= interval
    }

    /// Ends the first sync once no job is left from the first listing. Also shows this node's
    /// relays when the subscription has had nothing left to fetch.
    fn update_first_sync(&self, downloads: &JobBacklog, backlog: &JobBacklog) {
        let mut view = self.view.lock();
        let listed_at = *view.first_listing_ended_at.get_or_insert_with(now);
        view.is_first_sync &= backlog.oldest.is_some_and(|oldest| oldest <= listed_at);
        drop(view);
        if downloads.jobs == 0 {
            lock(&self.session.node.caught_up_subscriptions)
                .insert(self.settings.subscription.id());
        }
    }

    /// What the producer no longer needs to hold for this feed. A parked file counts as missing,
    /// because it may yet be retried.
    async fn collected(&self, checkpoint: &FileCheckpoint) -> Result<Option<CollectedChanges>> {
        if !self.settings.is_collector() {
            return Ok(None);
        }
        let holds = self
            .view
            .lock()
            .producer
            .as_ref()
            .is_some_and(|producer| producer.holds);
        if !holds || checkpoint.offset.is_none() {
            return Ok(Some(CollectedChanges::default()));
        }
        let mut missing = self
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
        let health = self.sink.health().await;
        let before = std::mem::replace(&mut self.view.lock().health, health.clone());
        if let Some(why) = &health.unavailable
            && before.unavailable != health.unavailable
        {
            tracing::warn!("{}: {why}", self.settings.name);
        }
        // The disk that is mounted now may lack files.
        let is_back = before.unavailable.is_some() && health.unavailable.is_none();
        let has_new_vacancy = !health.vacant.is_empty() && health.vacant != before.vacant;
        if is_back || has_new_vacancy {
            self.view.verification_needed.notify_one();
        }
        health.unavailable.is_none()
    }

    /// Returns whether work files remain.
    async fn clean_up(&self, downloads: &JobBacklog, no_download_runs: bool) -> bool {
        let is_idle =
            no_download_runs && downloads.jobs == 0 && self.view.lock().linked_at.is_none();
        self.sink
            .clean_up(FeedActivity {
                is_idle,
                oldest_untried: downloads.oldest_untried,
            })
            .await
    }
}
