//! Carries out one round of work: first on disk, then in the state, and only then in receipts.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use towpath_disk::{Staging, Tree};
use towpath_node::{blocking, crash};
use towpath_store::{Batch, Fault, Job, Verdict, now};
use towpath_wire::{Change, Epoch, Outcome, Receipt, RelPath};

use super::{
    Feed, Task,
    place::{self, Act, Done, Step},
    records::{Record, Saved},
};
use crate::receipts;

#[derive(Default)]
pub(super) struct Round {
    /// These are written. There is one for the path of each step.
    pub(super) records: HashMap<RelPath, Record>,
    /// At most one for each path.
    pub(super) steps: Vec<Step>,
    pub(super) downloads: Vec<Task>,
    /// Jobs that are done, or no longer wanted.
    pub(super) finished: Vec<i64>,
    pub(super) failed: Vec<(Job<Task>, Fault)>,
    /// Work files that are no longer wanted.
    pub(super) abandoned: Vec<String>,
    /// Something could not be decided without catching up.
    pub(super) deferred: bool,
    /// More that must take effect together with the rest.
    pub(super) batch: Batch,
    pub(super) receipts: Vec<(Option<Epoch>, Receipt)>,
}

impl Round {
    pub(super) fn receipt(&mut self, task: &Task, outcome: Outcome, reason: Option<String>) {
        self.receipts
            .push((Some(task.epoch.clone()), Receipt { reason, ..Receipt::new(&task.item, outcome) }));
    }

    /// The round that ends these downloads.
    pub(super) async fn after(feed: &Feed, ended: Vec<(Job<Task>, Result<Act, Fault>)>) -> Result<Self> {
        let mut round = Self::default();
        for (job, result) in ended {
            match result {
                Ok(act) => round.steps.push(Step { task: job.payload.clone(), act, job: Some(job) }),
                Err(fault) => round.failed.push((job, fault)),
            }
        }
        round.load_records(feed).await
    }

    /// The round that records the files that a crash left in place and unrecorded.
    pub(super) async fn recovering(feed: &Arc<Feed>) -> Result<Self> {
        let (intent, folder) = (feed.records.intent().await?, feed.folder.clone());
        let steps = blocking(move || {
            let mut tree = Tree::open(&folder).ok();
            let placed = intent.into_iter().filter_map(|task| {
                let version = task.item.version()?;
                let (file, stat) = place::identical(tree.as_mut()?, &task.item.path, &version, None)?;
                let act = Act::Adopt { file, ours: true };
                (stat.stamp.modified().timestamp() == version.mtime.timestamp()).then_some(Step {
                    task,
                    act,
                    job: None,
                })
            });
            placed.collect()
        });
        Self { steps: steps.await, ..Self::default() }.load_records(feed).await
    }

    async fn load_records(mut self, feed: &Feed) -> Result<Self> {
        if !self.steps.is_empty() {
            self.records = feed.records.get(self.steps.iter().map(|step| &step.task.item.path)).await?;
        }
        for Step { task, .. } in &self.steps {
            self.records.entry(task.item.path.clone()).or_insert_with(|| Record::told(task, None));
        }
        Ok(self)
    }

    pub(super) async fn commit(mut self, feed: &Arc<Feed>) -> Result<()> {
        let steps = std::mem::take(&mut self.steps);
        if !steps.is_empty() {
            for (task, job, result) in self.change_folder(feed, steps).await? {
                self.note(feed, task, job, result);
            }
            self.batch.push(feed.records.set_intent(&[])?);
        }
        self.put_off_failures(feed);
        feed.jobs.finish(&mut self.batch, &self.finished);
        feed.jobs.add(&mut self.batch, &self.downloads.into_iter().map(Task::into_job).collect::<Vec<_>>());
        if !self.records.is_empty() {
            self.batch.push(feed.records.put(self.records.into_values()));
        }
        feed.store().commit(self.batch).await?;
        receipts::send(&feed.common.node.post, &feed.share, &feed.common.settings.id(), self.receipts);
        feed.discard(self.abandoned).await;
        Ok(())
    }

    async fn change_folder(
        &self,
        feed: &Arc<Feed>,
        steps: Vec<Step>,
    ) -> Result<Vec<(Task, Option<Job<Task>>, Result<Done, Fault>)>> {
        // Without this, a crash after the renames would leave files that no mirror dares to remove.
        let intent: Vec<Task> = steps.iter().filter_map(|step| step.task.without_content()).collect();
        let intent =
            Batch::from_iter((!intent.is_empty()).then(|| feed.records.set_intent(&intent)).transpose()?);
        let saved: Vec<_> = steps.iter().map(|step| self.records[&step.task.item.path].saved).collect();
        let (tasks, acts): (Vec<_>, Vec<_>) =
            steps.into_iter().map(|step| ((step.task, step.job), step.act)).unzip();
        let (scope, work) = (&feed.common.scope, Arc::new((feed.clone(), tasks, saved)));

        let stage = scope.writing({
            let work = work.clone();
            move || {
                let (feed, tasks, saved) = &*work;
                let mut staging = feed.staging()?;
                let each = tasks.iter().zip(acts).zip(saved);
                let staged: Vec<_> = each
                    .map(|(((task, _), act), saved)| place::stage(&mut staging, task, act, *saved))
                    .collect();
                staging.flush_files().map(|()| (staging, staged))
            }
        });
        let (staged, intended) = tokio::join!(stage, feed.store().commit(intent));
        intended?;
        crash::point("staged");

        let results = scope.writing(move || {
            let (feed, tasks, saved) = &*work;
            let finish = |(mut staging, staged): (Staging, Vec<std::io::Result<_>>)| {
                let each = tasks.iter().zip(staged).zip(saved);
                let done: Vec<_> = each
                    .map(|(((task, _), staged), saved)| place::finish(&mut staging, task, staged?, *saved))
                    .collect();
                staging.flush_folders().map(|()| done)
            };
            let results: Vec<_> = match staged.and_then(finish) {
                Ok(done) => {
                    done.into_iter().map(|done| done.map_err(|error| feed.cannot_write(&error))).collect()
                }
                Err(error) => tasks.iter().map(|_| Err(feed.cannot_write(&error))).collect(),
            };
            tasks.iter().cloned().zip(results).map(|((task, job), result)| (task, job, result)).collect()
        });
        let results = results.await;
        crash::point("placed");
        Ok(results)
    }

    fn note(&mut self, feed: &Feed, task: Task, job: Option<Job<Task>>, result: Result<Done, Fault>) {
        let done = match (result, job) {
            (Err(fault), Some(job)) => return self.failed.push((job, fault)),
            // As a job it is tried again at once, and that failure is the one to be reported.
            (Err(_), None) => return self.downloads.push(task),
            (Ok(done), job) => {
                self.finished.extend(job.map(|job| job.id));
                done
            }
        };
        let (outcome, stamp, reason) = match done {
            Done::Saved(stamp) => (Outcome::Saved, Some(stamp), None),
            Done::Found(stamp) => (Outcome::Unchanged, Some(stamp), None),
            Done::Removed => (Outcome::Saved, None, None),
            Done::Absent => (Outcome::Unchanged, None, None),
            Done::Left => {
                (Outcome::Unchanged, None, Some("it was changed here, so it is not removed".to_owned()))
            }
        };
        feed.saved.fetch_add(u64::from(outcome == Outcome::Saved && stamp.is_some()), Relaxed);
        tracing::debug!("{}: {} is {outcome}", feed.name(), task.item.path);
        if let Some(record) = self.records.get_mut(&task.item.path) {
            record.saved =
                task.item.version().zip(stamp).map(|(version, stamp)| Saved { version, stamp, at: now() });
        }
        self.receipt(&task, outcome, reason);
    }

    fn put_off_failures(&mut self, feed: &Feed) {
        for (job, fault) in std::mem::take(&mut self.failed) {
            let (path, reason) = (&job.payload.item.path, fault.reason());
            let outcome = match feed.jobs.fail(&mut self.batch, &job, &fault, feed.common.settings.retry_for)
            {
                Verdict::RetryIn(_) => Outcome::Retrying,
                Verdict::Park => Outcome::Parked,
            };
            if outcome == Outcome::Parked || job.reason.as_deref() != Some(reason) {
                tracing::warn!("{}: {path} is {outcome}: {reason}", feed.name());
            }
            self.receipt(&job.payload, outcome, Some(reason.to_owned()));
        }
    }
}

impl Task {
    /// `None` for a removal.
    fn without_content(&self) -> Option<Self> {
        let mut task = Self { pin: None, ..self.clone() };
        let Change::Put(put) = &mut task.item.change else { return None };
        (put.url, put.content) = (None, None);
        Some(task)
    }
}
