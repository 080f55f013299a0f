//! Commits the tasks of a Sarracenia feed, together with its history and its own numbering.

use std::sync::Arc;

use anyhow::Result;
use towpath_wire::{Epoch, JournalOffset, ReceiptOutcome, RelPath};

use super::history::Sr3History;
use super::translate::{Sr3Translation, Sr3Translator};
use crate::files::feed::FileFeed;
use crate::files::pipeline::FilePipeline;
use crate::plan::ItemOrigin;
use crate::state::checkpoint::FileCheckpoint;

pub(crate) struct Sr3Intake {
    pub(crate) pipeline: FilePipeline,
    /// An epoch that the feed has made up, and the last number that it has given to a notice.
    pub(crate) offset: JournalOffset,
}

impl Sr3Intake {
    pub(crate) async fn resume(feed: Arc<FileFeed>) -> Result<Self> {
        let pipeline = FilePipeline::recover(feed).await?;
        let stored: Option<FileCheckpoint> = pipeline.feed.state.feed.checkpoint().await?;
        let offset = stored
            .and_then(|checkpoint| checkpoint.offset)
            .unwrap_or_else(|| JournalOffset {
                epoch: Epoch::random(),
                seq: 0,
                listing_start_seq: 0,
            });
        Ok(Self { pipeline, offset })
    }

    pub(crate) fn checkpoint(&self) -> FileCheckpoint {
        FileCheckpoint {
            offset: Some(self.offset.clone()),
            first_listing_done: true,
            ..FileCheckpoint::default()
        }
    }

    /// `paths` must have every path that the translator will be given.
    pub(crate) async fn translator(&mut self, paths: &[RelPath]) -> Result<Sr3Translator<'_>> {
        let records = self.pipeline.feed.state.records.get(paths).await?;
        Ok(Sr3Translator::new(&mut self.offset, records))
    }

    pub(crate) async fn commit(
        &mut self,
        translation: Sr3Translation,
        history: Sr3History<'_>,
    ) -> Result<()> {
        let feed = &self.pipeline.feed;
        // The history has already judged which notices are late. With an offset of 0, the planner
        // takes none of the tasks for a change that the feed has passed.
        let from_zero = FileCheckpoint {
            offset: Some(JournalOffset {
                seq: 0,
                ..self.offset.clone()
            }),
            ..self.checkpoint()
        };
        let mut round = feed
            .acceptor()
            .accept(&from_zero, translation.tasks, ItemOrigin::Notice)
            .await?;
        for task in &translation.outdated {
            round.add_receipt(task, ReceiptOutcome::Superseded, None);
        }
        round.batch.push(history.save());
        round
            .batch
            .push(feed.state.feed.set_checkpoint(&self.checkpoint())?);
        self.pipeline.commit(round).await
    }
}
