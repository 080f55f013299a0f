//! Carries out a round: first in the destination, and then in the state, with its receipts.
//!
//! The order is what makes a crash harmless:
//!
//! 1. The sink stages the files, and at the same time the *intent*, their list, is committed.
//! 2. The sink gives the files their names, durably.
//! 3. One transaction writes the records, ends the jobs, adds the receipts and clears the intent.
//!
//! After a crash between 2 and 3, the intent shows which files the feed may have written.

use std::mem::take;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};
use towpath_config::SubscriptionMode;
use towpath_node::{ArrivalLog, FileOrigin};
use towpath_platform::FileStamp;
use towpath_runtime::{Failure, crash};
use towpath_store::{Batch, Job, StoreQuery, now};
use towpath_wire::{MAX_RELAY_HOPS, ReceiptOutcome, cause};

use super::jobs::{download_job, hook_job, retry_or_park};
use super::renames::RoundLinks;
use super::round::FileRound;
use super::settings::FileFeedSettings;
use super::view::SharedFileView;
use crate::feed::session::ProducerSession;
use crate::sink::file_sink::{
    AbandonedDownload, FileSink, SinkChange, SinkOperation, SinkOutcome, SinkResults,
};
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_state::FileState;
use crate::state::file_task::FileTask;

/// A download's job, with the operation that it has made ready or with its failure.
pub(crate) type EndedDownload = (Job<FileTask>, Result<SinkOperation, Failure>);

#[derive(Clone, Copy)]
pub(crate) struct FileCommitter<'a> {
    pub(crate) settings: &'a FileFeedSettings,
    pub(crate) state: &'a FileState,
    pub(crate) sink: &'a dyn FileSink,
    pub(crate) session: &'a ProducerSession,
    pub(crate) view: &'a SharedFileView,
}

impl FileCommitter<'_> {
    /// After an error, the feed must go through [`Self::recovery_round`] before any other round.
    pub(crate) async fn commit(self, mut round: FileRound) -> Result<()> {
        let links = RoundLinks::find(self.state, self.view, &mut round.changes).await?;
        if !round.changes.is_empty() {
            let results = self
                .change_destination(take(&mut round.changes), &links)
                .await?;
            links.record(self.state, &mut round.batch);
            self.record_results(&mut round, results);
            round
                .batch
                .push(self.state.feed.set_intent(&Vec::<FileTask>::new())?);
        }
        let abandoned = take(&mut round.abandoned);
        self.state.store.commit(self.final_batch(round)).await?;
        links.notify(self.view);
        if !abandoned.is_empty() {
            self.sink.abandon(abandoned).await;
        }
        Ok(())
    }

    async fn change_destination(
        self,
        changes: Vec<(SinkChange, SinkOperation)>,
        links: &RoundLinks,
    ) -> Result<SinkResults> {
        let is_recovery = changes
            .iter()
            .any(|(_, operation)| matches!(operation, SinkOperation::Recover(_)));
        let mut intent = self.intent(&changes).await?;
        links.add_to_intent(self.state, &mut intent);
        let (staged, intent_committed) =
            tokio::join!(self.sink.stage(changes), self.state.store.commit(intent));
        intent_committed?;
        crash::point("staged");
        let results = staged.commit().await?;
        // If recovery fails, the intent must stay. Otherwise its files would later count as having
        // been there before the feed.
        if is_recovery
            && let Some(failure) = results.iter().find_map(|(_, result)| result.as_ref().err())
        {
            bail!(failure.reason().clone());
        }
        crash::point("placed");
        Ok(results)
    }

    /// What must be committed before the files appear. Without it, a crash would leave files that a
    /// mirror never removes, and that a relay would pass on as its own.
    async fn intent(self, changes: &[(SinkChange, SinkOperation)]) -> Result<Batch> {
        let mut batch = Batch::default();
        let mut placed = Vec::new();
        for (change, operation) in changes {
            if change.task.item.put().is_some()
                && !matches!(operation, SinkOperation::SetAttributes)
            {
                placed.push(change.task.without_content());
            }
        }
        if !placed.is_empty() {
            batch.push(self.state.feed.set_intent(&placed)?);
        }
        if !self.settings.relays.is_empty() {
            batch.push(self.record_trails(changes).await);
        }
        Ok(batch)
    }

    /// Records which shares each file has come through, for the relay's share to announce.
    async fn record_trails(self, changes: &[(SinkChange, SinkOperation)]) -> StoreQuery {
        let share = &self.settings.share;
        let arrivals = ArrivalLog::within(&self.settings.into.folder(share)).await;
        arrivals.record(changes.iter().filter_map(|(SinkChange { task, .. }, _)| {
            let put = task.item.put()?;
            let earlier = put.relay_path.iter().take(MAX_RELAY_HOPS - 1);
            let arrival = FileOrigin {
                trail: earlier.chain([share]).cloned().collect(),
                growing: put.growing,
                seq: Some(task.item.seq),
            };
            Some((task.path(), put.version, arrival))
        }))
    }

    fn record_results(self, round: &mut FileRound, results: SinkResults) {
        // A parked version of a path must not come back over a later one that has been saved.
        let saved_jobs: Vec<i64> = results
            .iter()
            .filter(|(change, result)| result.is_ok() && change.task.item.put().is_some())
            .filter_map(|(change, _)| Some(change.job.as_ref()?.id))
            .collect();
        self.state
            .downloads
            .finish_earlier(&mut round.batch, &saved_jobs);
        for (change, result) in results {
            match (result, change.job) {
                (Ok(outcome), job) => {
                    round.finished_jobs.extend(job.map(|job| job.id));
                    self.record_outcome(round, &change.task, change.saved, outcome);
                }
                (Err(failure), Some(job)) => round.failed_jobs.push((job, failure)),
                // As a job it is tried again at once, and that failure is the one to be reported.
                (Err(_), None) => round.downloads.push(change.task),
            }
        }
    }

    /// Updates the path's record, and adds either its receipt or its call of `on_saved`.
    fn record_outcome(
        self,
        round: &mut FileRound,
        task: &FileTask,
        saved_before: Option<SavedFile>,
        done: SinkOutcome,
    ) {
        let path = task.path();
        if let Some(record) = round.records.get_mut(path) {
            record.saved = saved_after(task, saved_before, &done);
        }
        let is_new_file = matches!(done, SinkOutcome::Saved(_) | SinkOutcome::SetAside);
        let is_in_effect = !matches!(done, SinkOutcome::NotRemoved(_));
        let outcome = if is_new_file || matches!(done, SinkOutcome::Removed) {
            ReceiptOutcome::Saved
        } else {
            ReceiptOutcome::Unchanged
        };
        let reason = match done {
            SinkOutcome::SetAside => Some(cause!(
                "kept-as-version",
                "another subscription has a newer file of that name, so it is kept as a version"
            )),
            SinkOutcome::NotRemoved(why) => Some(why),
            _ => None,
        };
        if let Some(why) = &reason {
            tracing::warn!("{}: {path}: {why}", self.settings.name);
        }
        tracing::debug!("{}: {path} is {outcome}", self.settings.name);
        if is_new_file {
            self.view.saved_files.fetch_add(1, Relaxed);
        }
        if is_new_file && !task.is_growing() && self.settings.into.on_saved.is_some() {
            // The file counts as delivered when its program is done, so the call sends the receipt.
            round.hook_calls.push(task.without_content());
        } else if outcome == ReceiptOutcome::Unchanged {
            round.add_unchanged_receipt(task, is_in_effect, reason);
        } else {
            round.add_receipt(task, outcome, reason);
        }
    }

    /// The transaction that ends the round.
    fn final_batch(self, mut round: FileRound) -> Batch {
        let FileState {
            downloads,
            hook_calls,
            records,
            ..
        } = self.state;
        let mut batch = take(&mut round.batch);
        for (job, failure) in take(&mut round.failed_jobs) {
            let outcome = retry_or_park(self.settings, downloads, &mut batch, &job, &failure);
            round.add_receipt(&job.payload, outcome, Some(failure.reason().clone()));
        }
        downloads.finish(&mut batch, &round.finished_jobs);
        let new_jobs = round
            .downloads
            .into_iter()
            .map(|task| download_job(self.settings, task));
        downloads.add(&mut batch, &Vec::from_iter(new_jobs));
        let waiting_since = round
            .waiting_since
            .iter()
            .map(|(path, since)| (path.to_key(), *since));
        downloads.backdate(&mut batch, waiting_since);
        let new_calls = round.hook_calls.into_iter().map(hook_job);
        hook_calls.add(&mut batch, &Vec::from_iter(new_calls));
        if !round.records.is_empty() {
            batch.push(records.put(round.records.into_values()));
        }
        self.session.add_receipts(&mut batch, round.receipts);
        batch
    }

    /// Builds the round that commits these downloads, or records their failures.
    pub(crate) async fn download_round(self, ended: Vec<EndedDownload>) -> Result<FileRound> {
        let mut round = FileRound::default();
        for (job, result) in ended {
            match result {
                Ok(operation) => {
                    let mut task = job.payload.clone();
                    if let SinkOperation::PlaceHashed(version, _) = operation {
                        task = task.with_version(version);
                    }
                    round
                        .changes
                        .push((SinkChange::new(task, Some(job), None), operation));
                }
                Err(failure) => round.failed_jobs.push((job, failure)),
            }
        }
        self.abandon_overtaken(&mut round).await?;
        self.load_records(&mut round).await?;
        Ok(round)
    }

    /// Drops each failed download that has a later version waiting behind it, unless it is a held
    /// version, which a collector must save.
    async fn abandon_overtaken(self, round: &mut FileRound) -> Result<()> {
        let is_collecting = self.settings.mode() == SubscriptionMode::Collect;
        let may_drop = |job: &Job<FileTask>| {
            job.payload.overtakes && !(is_collecting && job.payload.is_held())
        };
        let keys: Vec<_> = round
            .failed_jobs
            .iter()
            .filter(|(job, _)| may_drop(job))
            .map(|(job, _)| job.key.clone())
            .collect();
        if keys.is_empty() {
            return Ok(());
        }
        let queued = self.state.downloads.with_keys(keys).await?;
        let has_successor = |job: &Job<FileTask>| {
            queued
                .iter()
                .any(|other| other.key == job.key && other.id > job.id)
        };
        let overtaken: Vec<_> = round
            .failed_jobs
            .extract_if(.., |(job, _)| may_drop(job) && has_successor(job))
            .collect();
        for (job, _) in overtaken {
            round.add_receipt(&job.payload, ReceiptOutcome::Superseded, None);
            round.backdate(job.payload.path(), job.created_at);
            round.finished_jobs.push(job.id);
            round.abandoned.push(AbandonedDownload {
                task: job.payload,
                is_replaced: true,
            });
        }
        Ok(())
    }

    /// Builds the round that records the files which a crash or a failed flush has left unrecorded.
    pub(crate) async fn recovery_round(self) -> Result<FileRound> {
        let mut round = FileRound::default();
        let intent: Vec<FileTask> = self.state.feed.intent().await?.unwrap_or_default();
        if intent.is_empty() {
            return Ok(round);
        }
        let committed = self.sink.find_committed(intent).await?;
        let keys = Vec::from_iter(committed.iter().map(|(task, _)| task.path().to_key()));
        let mut jobs = self.state.downloads.with_keys(keys).await?;
        for (task, stamp) in committed {
            // The download's job must end with its file. Otherwise a file that `on_saved` has taken
            // away would come again.
            let is_its_job = |Job { payload: other, .. }: &Job<FileTask>| {
                other.path() == task.path()
                    && other.epoch == task.epoch
                    && other.item.seq == task.item.seq
            };
            let job = jobs
                .iter()
                .position(is_its_job)
                .map(|index| jobs.swap_remove(index));
            round.changes.push((
                SinkChange::new(task, job, None),
                SinkOperation::Recover(stamp),
            ));
        }
        self.load_records(&mut round).await?;
        Ok(round)
    }

    /// Gives the round a record for each change, and each change what was saved before it.
    async fn load_records(self, round: &mut FileRound) -> Result<()> {
        if round.changes.is_empty() {
            return Ok(());
        }
        let paths = round.changes.iter().map(|(change, _)| change.path());
        round.records = self.state.records.get(paths).await?;
        for (change, _) in &mut round.changes {
            let record = round
                .records
                .entry(change.path().clone())
                .or_insert_with(|| FileRecord::announced(&change.task, None));
            change.saved = record.saved;
        }
        Ok(())
    }
}

/// What the record is to say was saved, after the sink has made this change.
fn saved_after(
    task: &FileTask,
    before: Option<SavedFile>,
    outcome: &SinkOutcome,
) -> Option<SavedFile> {
    let version = task.item.version()?;
    let stamp = match *outcome {
        SinkOutcome::Saved(stamp) | SinkOutcome::AlreadyPresent(stamp) => stamp,
        SinkOutcome::SetAside => FileStamp::default(),
        SinkOutcome::AttributesSet(stamp) => {
            let before = before?;
            let stamp = stamp.unwrap_or(before.stamp);
            return Some(SavedFile {
                version,
                stamp,
                ..before
            });
        }
        SinkOutcome::Removed | SinkOutcome::Absent | SinkOutcome::NotRemoved(_) => return None,
    };
    Some(SavedFile {
        version,
        stamp,
        at: now(),
        expired: false,
        growing: task.is_growing(),
    })
}
