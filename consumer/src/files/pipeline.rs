//! The steps that the run loop and its source of notices share: recover, download and commit.

use std::sync::Arc;

use anyhow::Result;
use towpath_store::JobScheduler;
use towpath_wire::{Epoch, Item};

use super::parts::FileFeedParts;
use super::round::FileRound;
use crate::plan::ItemOrigin;
use crate::sink::file_sink::SinkOperation;
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_task::FileTask;

/// A feed has one at a time. Its methods take `&mut self`, so rounds cannot overlap.
pub(crate) struct FilePipeline {
    pub(crate) feed: Arc<FileFeedParts>,
    pub(crate) downloads: JobScheduler<FileTask, SinkOperation>,
}

impl FilePipeline {
    /// First records the files that a crash or a failed flush has left in place and unrecorded.
    pub(crate) async fn recover(feed: Arc<FileFeedParts>) -> Result<Self> {
        feed.state.store.wait_for_commits().await?;
        let committer = feed.committer();
        committer.commit(committer.recovery_round().await?).await?;
        Ok(Self {
            downloads: feed.downloader.scheduler(),
            feed,
        })
    }

    /// Cancels the downloads that the round makes needless, and commits it.
    pub(crate) async fn commit(&mut self, round: FileRound) -> Result<()> {
        self.downloads.cancel(&round.finished_jobs);
        self.feed.view.request_report();
        self.feed.committer().commit(round).await
    }

    /// Accepts and commits items even if the records say that they are done.
    pub(crate) async fn repair(
        &mut self,
        checkpoint: &FileCheckpoint,
        epoch: &Epoch,
        items: Vec<Item>,
    ) -> Result<()> {
        let pin = self
            .feed
            .view
            .lock()
            .producer
            .as_ref()
            .and_then(|producer| producer.pin.clone());
        let tasks = items
            .into_iter()
            .map(|item| FileTask::new(epoch.clone(), pin.clone(), item))
            .collect();
        let round = self
            .feed
            .acceptor()
            .accept(checkpoint, tasks, ItemOrigin::Repair)
            .await?;
        self.commit(round).await
    }
}
