//! Runs a feed's download jobs: waits for a slot, and has the sink receive the content.

use std::sync::Arc;

use tokio::sync::Semaphore;
use towpath_config::SubscriptionMode;
use towpath_runtime::Failure;
use towpath_store::{JobLane, JobScheduler};
use towpath_wire::{Put, Version};

use super::hooks::wait_for_calls;
use super::jobs::{LARGE_LANE, SMALL_LANE};
use super::router::{ContentRouter, DirectSource};
use super::settings::FileFeedSettings;
use crate::fetch::content_locks::ContentLocks;
use crate::sink::file_sink::{FileSink, SinkOperation};
use crate::state::file_state::FileState;
use crate::state::file_task::{FileTask, ForeignContent, LARGE_FILE};

/// More small jobs start than can fetch at once, so that many can end in one flush.
const MAX_SMALL_JOBS: usize = 64;

pub(crate) struct FileDownloader {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) sink: Arc<dyn FileSink>,
    pub(crate) router: Arc<ContentRouter>,
    pub(crate) content_locks: Arc<ContentLocks>,
    /// Applies `parallel` to small files. For large files, their lane does that.
    pub(crate) small_slots: Semaphore,
    /// Limits the downloads of all the subscription's feeds together.
    pub(crate) subscription_slots: Arc<Semaphore>,
}

impl FileDownloader {
    /// A job's result is the operation that a round must then commit.
    pub(crate) fn scheduler(self: &Arc<Self>) -> JobScheduler<FileTask, SinkOperation> {
        let lanes = vec![
            JobLane::new(SMALL_LANE, MAX_SMALL_JOBS),
            JobLane::new(LARGE_LANE, self.settings.into.parallel),
        ];
        let downloader = self.clone();
        JobScheduler::new(self.state.downloads.clone(), lanes, move |job| {
            downloader.clone().download(job.payload.clone())
        })
    }

    async fn download(self: Arc<Self>, task: FileTask) -> Result<SinkOperation, Failure> {
        let Some(put) = task.item.put() else {
            return Ok(SinkOperation::Remove);
        };
        if self.settings.mode() == SubscriptionMode::Collect
            && self.settings.into.on_saved.is_some()
        {
            wait_for_calls(&self.state, task.path()).await?;
        }
        if task.has_content() {
            return Ok(SinkOperation::Write);
        }
        let _content_lock = self
            .content_locks
            .acquire(put.version.hash, task.path())
            .await;
        let _feed_slot = if task.size() > LARGE_FILE {
            None
        } else {
            Some(self.small_slots.acquire().await)
        };
        let _subscription_slot = self.subscription_slots.acquire().await;
        if let Some(content) = &task.foreign {
            return self.download_foreign(&task, put, content).await;
        }
        let source = self.router.source(&task, put);
        self.sink.receive(&task, put.version, &source).await
    }

    /// A file of another system comes only from its URL, and its notice may leave out the size.
    async fn download_foreign(
        &self,
        task: &FileTask,
        put: &Put,
        content: &ForeignContent,
    ) -> Result<SinkOperation, Failure> {
        let url = put.url.as_deref().unwrap_or_default();
        let fetcher = self
            .router
            .http_fetcher(url, &task.epoch, task.pin.as_deref())?;
        let size = if content.is_sized {
            put.version.size
        } else {
            fetcher.size().await?
        };
        let version = Version {
            size,
            ..put.version
        };
        let source = DirectSource {
            fetcher: Arc::new(fetcher),
            size,
        };
        self.sink.receive(task, version, &source).await
    }
}
