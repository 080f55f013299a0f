//! Carries out one round of work: first on disk, and then in the state, together with its receipts.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Context, Result, bail};
use towpath_config::Mode;
use towpath_disk::Stamp;
use towpath_node::{Arrival, Arrivals, crash};
use towpath_store::{Batch, Fault, Job, Jobs, Verdict, now};
use towpath_wire::{
    Cause, Change, Epoch, LONGEST_TRAIL, Outcome, Receipt, RelPath, Version, cause,
};

use super::{
    FileFeed, FileTask,
    place::{
        SinkChange, SinkOperation, SinkOutcome, SinkResults, StagedFolderChanges, has_mtime_of,
        identical,
    },
    records::{FileRecord, SavedFile},
    renames::RoundLinks,
};

#[derive(Default)]
pub(super) struct FileRound {
    /// These are written. There is one for the path of each step.
    pub(super) records: HashMap<RelPath, FileRecord>,
    /// At most one for each path.
    pub(super) steps: Vec<(SinkChange, SinkOperation)>,
    pub(super) downloads: Vec<FileTask>,
    /// Since when these paths have lacked a change. Their latest jobs count as made then.
    pub(super) waiting_since: HashMap<RelPath, i64>,
    /// Jobs that are done, or no longer wanted.
    pub(super) finished: Vec<i64>,
    pub(super) failed: Vec<(Job<FileTask>, Fault)>,
    /// Downloads that are given up, each with whether another version takes its place.
    pub(super) abandoned: Vec<(FileTask, bool)>,
    /// Files that `on_saved` is to be told of.
    pub(super) saved: Vec<FileTask>,
    /// Files for which `on_saved` has failed so far.
    pub(super) failing_calls: HashSet<RelPath>,
    /// Something could not be decided without catching up.
    pub(super) deferred: bool,
    /// More that must take effect together with the rest.
    pub(super) batch: Batch,
    pub(super) receipts: Vec<(Option<Epoch>, Receipt)>,
}

impl FileRound {
    pub(super) fn receipt(&mut self, task: &FileTask, outcome: Outcome, reason: Option<Cause>) {
        self.receipts.push(task.receipt(outcome, reason));
    }

    /// The receipt for a change that needs no writing. `is_shown` says whether the folder shows it all the same.
    pub(super) fn unchanged(&mut self, task: &FileTask, is_shown: bool, reason: Option<Cause>) {
        let (epoch, receipt) = task.receipt(Outcome::Unchanged, reason);
        // The calls of `on_saved` have the last word on such a file.
        if !self.failing_calls.contains(&task.item.path) {
            self.receipts.push((
                epoch,
                Receipt {
                    left_out: !is_shown,
                    ..receipt
                },
            ));
        }
    }

    pub(super) fn backdate(&mut self, path: &RelPath, time: i64) {
        self.waiting_since
            .entry(path.clone())
            .and_modify(|since| *since = time.min(*since))
            .or_insert(time);
    }

    /// The round that ends these downloads.
    pub(super) async fn after(
        feed: &FileFeed,
        ended: Vec<(Job<FileTask>, Result<SinkOperation, Fault>)>,
    ) -> Result<Self> {
        let mut round = Self::default();
        for (job, result) in ended {
            match result {
                Ok(act) => {
                    let task = match act {
                        SinkOperation::PlaceHashed(version, _) => {
                            job.payload.clone().with_version(version)
                        }
                        _ => job.payload.clone(),
                    };
                    round
                        .steps
                        .push((SinkChange::new(task, Some(job), None), act))
                }
                Err(fault) => round.failed.push((job, fault)),
            }
        }
        round.give_up_overtaken(feed).await?;
        round.load_records(feed).await
    }

    /// A download that has failed makes way for a later version that waits behind it, unless both are to be saved.
    async fn give_up_overtaken(&mut self, feed: &FileFeed) -> Result<()> {
        let is_promised =
            |task: &FileTask| feed.common.settings.mode == Mode::Collect && task.is_held();
        let may_go = |job: &Job<FileTask>| job.payload.overtakes && !is_promised(&job.payload);
        let keys = Vec::from_iter(
            self.failed
                .iter()
                .filter(|(job, _)| may_go(job))
                .map(|(job, _)| job.key.clone()),
        );
        if keys.is_empty() {
            return Ok(());
        }
        let all = feed.downloads.with_keys(keys).await?;
        let is_overtaken = |job: &Job<FileTask>| {
            all.iter()
                .any(|other| other.key == job.key && other.id > job.id)
        };
        for (job, _) in Vec::from_iter(
            self.failed
                .extract_if(.., |(job, _)| may_go(job) && is_overtaken(job)),
        ) {
            self.receipt(&job.payload, Outcome::Superseded, None);
            self.backdate(&job.payload.item.path, job.created_at);
            self.finished.push(job.id);
            self.abandoned.push((job.payload, true));
        }
        Ok(())
    }

    /// The round that records the files that a crash, or a failed flush, left in place and unrecorded.
    pub(super) async fn recovering(feed: &Arc<FileFeed>) -> Result<Self> {
        let intent = feed.records.intent().await?;
        if intent.is_empty() {
            return Ok(Self::default());
        }
        let looker = feed.clone();
        let steps = feed.common.scope.writing(move || {
            let mut tree = looker.guard.existing()?;
            let placed = intent.into_iter().filter_map(|task| {
                let version = task.item.version()?;
                let (_, stat) = identical(tree.as_mut()?, &task.item.path, &version, None)?;
                // With another mtime, it is the file that was there before.
                has_mtime_of(&stat, &version).then_some((
                    SinkChange::new(task, None, None),
                    SinkOperation::Recover(stat.stamp),
                ))
            });
            anyhow::Ok(placed.collect())
        });
        let mut steps: Vec<(SinkChange, SinkOperation)> = steps.await?;
        // A download's job ends with its file. Otherwise a file that `on_saved` has taken away would come again.
        let mut jobs = feed
            .downloads
            .with_keys(steps.iter().map(|(step, _)| step.task.item.path.key()))
            .await?;
        for (SinkChange { task, job, .. }, _) in &mut steps {
            let is_its = |Job { payload: other, .. }: &Job<FileTask>| {
                other.item.path == task.item.path
                    && other.epoch == task.epoch
                    && other.item.seq == task.item.seq
            };
            *job = jobs
                .iter()
                .position(is_its)
                .map(|place| jobs.swap_remove(place));
        }
        Self {
            steps,
            ..Self::default()
        }
        .load_records(feed)
        .await
    }

    async fn load_records(mut self, feed: &FileFeed) -> Result<Self> {
        if !self.steps.is_empty() {
            self.records = feed
                .records
                .get(self.steps.iter().map(|(step, _)| &step.task.item.path))
                .await?;
        }
        for (SinkChange { task, saved, .. }, _) in &mut self.steps {
            *saved = self
                .records
                .entry(task.item.path.clone())
                .or_insert_with(|| FileRecord::announced(task, None))
                .saved;
        }
        Ok(self)
    }

    pub(super) async fn commit(mut self, feed: &Arc<FileFeed>) -> Result<()> {
        let renames = RoundLinks::among(feed, &mut self.steps).await?;
        if !self.steps.is_empty() {
            let results = change_folder(feed, std::mem::take(&mut self.steps), &renames).await?;
            renames.record(feed, &mut self.batch);
            // A parked version must not come back over a later one.
            let held = results
                .iter()
                .filter(|(step, result)| result.is_ok() && step.task.item.put().is_some());
            feed.downloads.finish_earlier(
                &mut self.batch,
                &Vec::from_iter(held.filter_map(|(step, _)| Some(step.job.as_ref()?.id))),
            );
            results
                .into_iter()
                .for_each(|(step, result)| self.note(feed, step, result));
            self.batch.push(feed.records.set_intent(&[])?);
        }
        for (job, fault) in std::mem::take(&mut self.failed) {
            let outcome = feed.retry_or_park(&feed.downloads, &mut self.batch, &job, &fault);
            self.receipt(&job.payload, outcome, Some(fault.reason().clone()));
        }
        feed.downloads.finish(&mut self.batch, &self.finished);
        feed.downloads.add(
            &mut self.batch,
            &Vec::from_iter(
                self.downloads
                    .into_iter()
                    .map(|task| task.into_download(feed)),
            ),
        );
        feed.downloads.backdate(
            &mut self.batch,
            self.waiting_since
                .iter()
                .map(|(path, since)| (path.key(), *since)),
        );
        feed.hook_calls.add(
            &mut self.batch,
            &Vec::from_iter(self.saved.into_iter().map(FileTask::into_hook)),
        );
        if !self.records.is_empty() {
            self.batch
                .push(feed.records.put(self.records.into_values()));
        }
        feed.session.add_receipts(&mut self.batch, self.receipts);
        feed.store().commit(self.batch).await?;
        renames.announce(feed);
        feed.abandon(self.abandoned).await;
        Ok(())
    }

    fn note(
        &mut self,
        feed: &FileFeed,
        SinkChange {
            task, job, saved, ..
        }: SinkChange,
        result: Result<SinkOutcome, Fault>,
    ) {
        let done = match (result, job) {
            (Err(fault), Some(job)) => return self.failed.push((job, fault)),
            // As a job it is tried again at once, and that failure is the one to be reported.
            (Err(_), None) => return self.downloads.push(task),
            (Ok(done), job) => {
                self.finished.extend(job.map(|job| job.id));
                done
            }
        };
        let (path, version) = (&task.item.path, task.item.version());
        let growing = task.is_growing();
        let fresh = |stamp| {
            version.map(|version| SavedFile {
                version,
                stamp,
                at: now(),
                expired: false,
                growing,
            })
        };
        let (outcome, saved, reason) = match done {
            SinkOutcome::Saved(stamp) => (Outcome::Saved, fresh(stamp), None),
            SinkOutcome::SetAside => {
                let why = cause!(
                    "kept-as-version",
                    "another subscription has a newer file of that name, so it is kept as a version"
                );
                tracing::warn!("{}: {path}: {why}", feed.name());
                (Outcome::Saved, fresh(Stamp::default()), Some(why.clone()))
            }
            SinkOutcome::AlreadyPresent(stamp) => (Outcome::Unchanged, fresh(stamp), None),
            SinkOutcome::AttributesSet(stamp) => {
                let retouched = |(saved, version): (SavedFile, _)| SavedFile {
                    version,
                    stamp: stamp.unwrap_or(saved.stamp),
                    ..saved
                };
                (Outcome::Unchanged, saved.zip(version).map(retouched), None)
            }
            SinkOutcome::Removed => (Outcome::Saved, None, None),
            SinkOutcome::Absent => (Outcome::Unchanged, None, None),
            SinkOutcome::NotRemoved(ref why) => {
                tracing::warn!("{}: {path}: {why}", feed.name());
                (Outcome::Unchanged, None, Some(why.clone()))
            }
        };
        tracing::debug!("{}: {path} is {outcome}", feed.name());
        self.records
            .entry(path.clone())
            .and_modify(|record| record.saved = saved);
        let is_new = matches!(done, SinkOutcome::Saved(_) | SinkOutcome::SetAside);
        feed.saved.fetch_add(is_new.into(), Relaxed);
        let has_hook = is_new && !growing && feed.into.on_saved.is_some();
        self.saved.extend(has_hook.then(|| task.without_content()));
        match outcome {
            Outcome::Unchanged => {
                self.unchanged(&task, !matches!(done, SinkOutcome::NotRemoved(_)), reason)
            }
            // The file is done when its program is.
            _ if has_hook => {}
            _ => self.receipt(&task, outcome, reason),
        }
    }
}

async fn change_folder(
    feed: &Arc<FileFeed>,
    steps: Vec<(SinkChange, SinkOperation)>,
    renames: &RoundLinks,
) -> Result<SinkResults> {
    let (scope, stager, finisher) = (&feed.common.scope, feed.clone(), feed.clone());
    let is_recovery = steps
        .iter()
        .any(|(_, act)| matches!(act, SinkOperation::Recover(_)));
    let mut intent = intent(feed, &steps).await?;
    renames.intend(feed, &mut intent);
    let (staged, intended) = tokio::join!(
        scope.writing(move || StagedFolderChanges::new(&stager, steps)),
        feed.store().commit(intent)
    );
    intended?;
    crash::point("staged");
    let results = scope.writing(move || staged.finish(&finisher)).await;
    let results = results.with_context(|| {
        cause!(
            "cannot-flush",
            "cannot flush {path}",
            path = feed.folder.display()
        )
    })?;
    // The intent must stay, or these files would later count as having been there before.
    if let Some(fault) = results
        .iter()
        .find_map(|(_, done)| done.as_ref().err())
        .filter(|_| is_recovery)
    {
        bail!(fault.reason().clone());
    }
    crash::point("placed");
    Ok(results)
}

/// What must be known before the files appear. Without it, a crash would leave files that no mirror
/// dares to remove, and a relay would pass them on as its own.
async fn intent(feed: &FileFeed, steps: &[(SinkChange, SinkOperation)]) -> Result<Batch> {
    let placed = steps.iter().filter(|(step, act)| {
        step.task.item.put().is_some() && !matches!(act, SinkOperation::SetAttributes)
    });
    let (mut batch, placed) = (
        Batch::default(),
        Vec::from_iter(placed.map(|(step, _)| step.task.without_content())),
    );
    if !placed.is_empty() {
        batch.push(feed.records.set_intent(&placed)?);
    }
    if !feed.into.relayed_by.is_empty() {
        let arrivals = Arrivals::within(&feed.folder).await;
        batch.push(
            arrivals.note(steps.iter().filter_map(|(SinkChange { task, .. }, _)| {
                let put = task.item.put()?;
                let trail = put
                    .trail
                    .iter()
                    .take(LONGEST_TRAIL - 1)
                    .chain([&feed.share])
                    .cloned()
                    .collect();
                Some((
                    &task.item.path,
                    put.version,
                    Arrival {
                        trail,
                        growing: put.growing,
                        seq: Some(task.item.seq),
                    },
                ))
            })),
        );
    }
    Ok(batch)
}

impl FileFeed {
    /// Puts off or parks a job that has failed, and logs what is news.
    pub(super) fn retry_or_park(
        &self,
        jobs: &Jobs<FileTask>,
        batch: &mut Batch,
        job: &Job<FileTask>,
        fault: &Fault,
    ) -> Outcome {
        let outcome = match jobs.fail(batch, job, fault, self.into.retry_for) {
            Verdict::RetryIn(_) => Outcome::Retrying,
            Verdict::Park => Outcome::Parked,
        };
        if outcome == Outcome::Parked || job.reason.as_ref() != Some(fault.reason()) {
            tracing::warn!(
                "{}: {} is {outcome}: {}",
                self.name(),
                job.payload.item.path,
                fault.reason()
            );
        }
        outcome
    }
}

impl FileTask {
    pub(super) fn with_version(mut self, version: Version) -> Self {
        if let Change::Put(put) = &mut self.item.change {
            put.version = version;
        }
        Self {
            foreign: None,
            ..self
        }
    }

    /// Without the means to get its content.
    fn without_content(&self) -> Self {
        let mut task = Self {
            pin: None,
            ..self.clone()
        };
        if let Change::Put(put) = &mut task.item.change {
            (put.url, put.content) = (None, None);
        }
        task
    }
}
