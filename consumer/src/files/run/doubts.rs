//! What a listing from the beginning did not name.

use anyhow::Result;
use towpath_config::Mode;
use towpath_wire::{Change, Item, Position, RelPath};

use super::NativeRunner;
use crate::files::{commit::FileRound, records::FileRecord};

impl NativeRunner {
    /// A whole listing has ended, so the producer does not have the files that are still doubted.
    pub(super) async fn resolve_doubts(&mut self, position: &Position) -> Result<()> {
        let (feed, before) = (self.feed.clone(), self.checkpoint.clone());
        if !self.checkpoint.spared {
            self.forget_unselected().await?;
        }
        // A producer that has lost its journal and most files may have lost its disk too. Files that
        // come later do not change that verdict: they could be a restore that is still running.
        let (doubted, confirmed) = feed.records.count_unconfirmed().await?;
        let suspect = self.checkpoint.spared || doubted > confirmed;
        self.checkpoint.spared =
            feed.common.settings.mode == Mode::Mirror && doubted > 0 && suspect;
        self.checkpoint.doubts = self.checkpoint.spared;

        let mut after = None;
        while !self.checkpoint.spared
            && let gone @ [.., last] = &feed.records.after(after.as_ref(), true).await?[..]
        {
            let removal = |record: &FileRecord| Item {
                seq: position.seq,
                path: record.path.clone(),
                change: Change::Remove,
            };
            self.repair(&position.epoch, gone.iter().map(removal).collect())
                .await?;
            after = Some(last.path.clone());
        }
        if self.checkpoint == before {
            Ok(())
        } else {
            self.save_standing().await
        }
    }

    /// Files that the subscription no longer selects stay where they are. A mirror goes on knowing them as its
    /// own, so that it can remove them if it selects them again and they are gone.
    async fn forget_unselected(&mut self) -> Result<()> {
        let (feed, mut after) = (self.feed.clone(), None);
        while let doubted @ [.., last] = &feed.records.after(after.as_ref(), true).await?[..] {
            let paths = doubted.iter().map(|record| &record.path);
            let unselected: Vec<_> = paths
                .filter(|path| !feed.into.selector.selects(path))
                .collect();
            let jobs = feed
                .downloads
                .with_keys(unselected.iter().copied().map(RelPath::key))
                .await?;
            let (finished, batch) = (
                jobs.iter().map(|job| job.id).collect(),
                [feed.records.delete(unselected)].into(),
            );
            let remembers =
                feed.common.settings.mode == Mode::Mirror && feed.into.keep_for.is_none();
            let own = doubted.iter().filter(|record| {
                remembers && record.saved.is_some() && !feed.into.selector.selects(&record.path)
            });
            let unlisted = |record: &FileRecord| {
                (
                    record.path.clone(),
                    FileRecord {
                        listed: None,
                        seq: 0,
                        ..record.clone()
                    },
                )
            };
            let records = own.map(unlisted).collect();
            self.commit(FileRound {
                finished,
                batch,
                records,
                ..FileRound::default()
            })
            .await?;
            after = Some(last.path.clone());
        }
        Ok(())
    }
}
