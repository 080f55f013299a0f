//! Commits the tasks of a Sarracenia feed, together with its history and its own numbering.

use anyhow::Result;
use towpath_wire::{JournalOffset, ReceiptOutcome, RelPath};

use super::history::Sr3History;
use super::translate::{Sr3Translation, Sr3Translator};
use crate::files::pipeline::FilePipeline;
use crate::plan::ItemOrigin;
use crate::state::checkpoint::FileCheckpoint;

pub(crate) struct Sr3Intake<'a> {
    pub(crate) pipeline: &'a mut FilePipeline,
    /// An epoch that the feed has made up, and the last number that it has given to a notice.
    pub(crate) offset: &'a mut JournalOffset,
}

impl Sr3Intake<'_> {
    /// `paths` must have every path that the translator will be given.
    pub(crate) async fn translator(&mut self, paths: &[RelPath]) -> Result<Sr3Translator<'_>> {
        let records = self.pipeline.feed.state.records.get(paths).await?;
        Ok(Sr3Translator::new(self.offset, records))
    }

    pub(crate) async fn commit(
        &mut self,
        translation: Sr3Translation,
        history: Sr3History<'_>,
    ) -> Result<()> {
        let feed = &self.pipeline.feed;
        let checkpoint = checkpoint_at(self.offset);
        let mut round = feed
            .acceptor()
            .accept(&checkpoint, translation.tasks, ItemOrigin::Notice)
            .await?;
        for task in &translation.outdated {
            round.add_receipt(task, ReceiptOutcome::Superseded, None);
        }
        let save_checkpoint = feed.state.feed.set_checkpoint(&checkpoint)?;
        round.batch.push(history.save());
        round.batch.push(save_checkpoint);
        self.pipeline.commit(round).await
    }
}

/// The checkpoint of a feed that has numbered its notices up to `offset`. It awaits no listing.
pub(crate) fn checkpoint_at(offset: &JournalOffset) -> FileCheckpoint {
    FileCheckpoint {
        offset: Some(offset.clone()),
        first_listing_done: true,
        ..FileCheckpoint::default()
    }
}
