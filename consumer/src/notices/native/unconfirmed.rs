//! Handles the files that a complete listing from the beginning has not named.
//!
//! The producer does not have those files, so a mirror deletes them. But if they are most of the
//! mirror, the deletes are withheld until an operator runs `towpath verify --repair`.

use anyhow::Result;
use towpath_config::SubscriptionMode;
use towpath_wire::JournalOffset;

use crate::files::pipeline::FilePipeline;
use crate::files::round::FileRound;
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_records::FileRecord;

/// Call this when such a listing has ended at `end`. Commits the checkpoint if it changes.
pub(crate) async fn resolve(
    pipeline: &mut FilePipeline,
    checkpoint: &mut FileCheckpoint,
    end: &JournalOffset,
) -> Result<()> {
    let feed = pipeline.feed.clone();
    let before = checkpoint.clone();
    if !checkpoint.deletes_withheld {
        forget_unselected(pipeline).await?;
    }
    // A producer that has lost its journal and most of its files may have lost its disk too. Files
    // that come later do not change that verdict: they could be a restore that is still running.
    let counts = feed.state.records.count_confirmations().await?;
    let is_suspicious = checkpoint.deletes_withheld || counts.unconfirmed > counts.confirmed;
    checkpoint.deletes_withheld =
        feed.settings.mode() == SubscriptionMode::Mirror && counts.unconfirmed > 0 && is_suspicious;
    checkpoint.has_unconfirmed = checkpoint.deletes_withheld;
    if !checkpoint.deletes_withheld {
        remove_unconfirmed(pipeline, checkpoint, end).await?;
    }
    if *checkpoint != before {
        feed.state.feed.save_checkpoint(&*checkpoint).await?;
    }
    Ok(())
}

async fn remove_unconfirmed(
    pipeline: &mut FilePipeline,
    checkpoint: &FileCheckpoint,
    end: &JournalOffset,
) -> Result<()> {
    let state = pipeline.feed.state.clone();
    let mut after = None;
    loop {
        let gone = state.records.unconfirmed_page(after.as_ref()).await?;
        let Some(last) = gone.last() else {
            return Ok(());
        };
        after = Some(last.path.clone());
        let removals = gone.iter().map(|record| record.removal(end.seq)).collect();
        pipeline.repair(checkpoint, &end.epoch, removals).await?;
    }
}

/// Drops the records and jobs of files that the filter no longer selects. The files stay. A mirror
/// remembers them as its own, so that it can remove them if it selects them again and they are
/// gone.
async fn forget_unselected(pipeline: &mut FilePipeline) -> Result<()> {
    let settings = pipeline.feed.settings.clone();
    let state = pipeline.feed.state.clone();
    let remembers_own =
        settings.mode() == SubscriptionMode::Mirror && settings.into.keep_for.is_none();
    let mut after = None;
    loop {
        let mut records = state.records.unconfirmed_page(after.as_ref()).await?;
        let Some(last) = records.last() else {
            return Ok(());
        };
        after = Some(last.path.clone());
        records.retain(|record| !settings.into.selector.selects(&record.path));

        let jobs = state
            .downloads
            .with_keys(records.iter().map(|record| record.path.to_key()))
            .await?;
        let mut round = FileRound::default();
        round.finished_jobs.extend(jobs.iter().map(|job| job.id));
        round.batch.push(
            state
                .records
                .delete(records.iter().map(|record| &record.path)),
        );
        for record in records {
            if remembers_own && record.saved.is_some() {
                let unlisted = FileRecord {
                    listed: None,
                    seq: 0,
                    ..record
                };
                round.records.insert(unlisted.path.clone(), unlisted);
            }
        }
        pipeline.commit(round).await?;
    }
}
