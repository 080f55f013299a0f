//! Turns items into one round of work, by what `plan` says about each.

use std::collections::HashMap;

use anyhow::Result;
use towpath_config::Mode;
use towpath_store::{Job, now};
use towpath_wire::{Outcome, Receipt, RelPath};

use super::{
    FileFeed, FileTask,
    commit::FileRound,
    place::{SinkChange, SinkOperation},
    plan::{FileAction, ItemOrigin, PlanContext, plan},
    records::{FileRecord, SavedFile},
    renames::link_twins,
    standing::FileCheckpoint,
};

/// What is on its way to one path, oldest first.
#[derive(Default)]
struct PendingChanges {
    jobs: Vec<Job<FileTask>>,
    /// Of `on_saved`.
    calls: Vec<Job<FileTask>>,
    /// Items of this same round.
    tasks: Vec<(FileTask, FileAction)>,
}

pub(super) async fn accept(
    feed: &FileFeed,
    standing: &FileCheckpoint,
    tasks: Vec<FileTask>,
    origin: ItemOrigin,
) -> Result<FileRound> {
    let (settings, mut round) = (&feed.common.settings, FileRound::default());
    let tasks: Vec<_> = tasks
        .into_iter()
        .filter(|task| feed.into.selector.selects(&task.item.path))
        .collect();
    if tasks.is_empty() {
        return Ok(round);
    }
    let paths = || tasks.iter().map(|task| &task.item.path);
    let (stored, jobs) = tokio::try_join!(
        feed.records.get(paths()),
        feed.downloads.with_keys(paths().map(RelPath::key))
    )?;
    let mut pending: HashMap<RelPath, PendingChanges> = HashMap::new();
    for job in jobs {
        pending
            .entry(job.payload.item.path.clone())
            .or_default()
            .jobs
            .push(job);
    }
    if feed.into.on_saved.is_some() {
        for call in feed.hook_calls.with_keys(paths().map(RelPath::key)).await? {
            if call.attempts > 0 && feed.into.group.is_none() {
                round.failing_calls.insert(call.payload.item.path.clone());
            }
            pending
                .entry(call.payload.item.path.clone())
                .or_default()
                .calls
                .push(call);
        }
    }

    let (situation, mut order) = (PlanContext::of(feed, standing), Vec::new());
    for mut task in tasks {
        let path = task.item.path.clone();
        let (record, pending) = (
            round.records.get(&path).or(stored.get(&path)),
            pending.entry(path.clone()).or_default(),
        );
        let is_pending = !pending.tasks.is_empty() || !pending.jobs.is_empty();
        let action = match plan(record, &task, origin, &situation) {
            // An answer without the content overtook this notice, which saves the download after all.
            FileAction::Repeat if task.has_content() && pending.lacks_content() => FileAction::Save,
            action => action,
        };
        let saved = record.and_then(|record| record.saved);
        let told = FileRecord {
            skipped: action == FileAction::Skip,
            ..FileRecord::announced(&task, record)
        };
        match action {
            FileAction::Defer => round.deferred = true,
            FileAction::AwaitFinished => {}
            FileAction::Repeat if is_pending || !pending.calls.is_empty() => {
                let declined = pending.decline(&task).filter(|_| feed.into.group.is_some());
                round
                    .receipts
                    .extend(declined.map(|receipt| (Some(task.epoch), receipt)));
            }
            // An answer repeats what notices have brought, and those had their receipts.
            FileAction::Outdated | FileAction::Repeat if origin == ItemOrigin::Listing => {}
            FileAction::Outdated => round.receipt(&task, Outcome::Superseded, None),
            FileAction::Repeat => round.unchanged(&task, task.is_shown_by(saved), None),
            FileAction::Unlist => {
                let unlisted = record.map(|record| {
                    (
                        path,
                        FileRecord {
                            listed: None,
                            ..record.clone()
                        },
                    )
                });
                round.records.extend(unlisted);
                // What was removed before the first listing is of no concern to this feed.
                if origin == ItemOrigin::Notice
                    || (origin == ItemOrigin::Listing && standing.started)
                {
                    round.unchanged(&task, task.is_shown_by(saved), None);
                }
            }
            FileAction::RecordOnly
            | FileAction::Skip
            | FileAction::Save
            | FileAction::SetAttributes
            | FileAction::Remove => {
                task.overtakes = is_pending;
                pending.supersede(feed, &task, action, &mut round);
                // A first listing and a repair bring old files, which are not late.
                let is_news = standing.started && !standing.doubts && origin != ItemOrigin::Repair;
                if let Some(age) = task.item.put().and_then(|put| put.age).filter(|_| is_news) {
                    round.backdate(
                        &path,
                        now().saturating_sub(age.min(u32::MAX.into()) as i64 * 1000),
                    );
                }
                pending.tasks.push((task, action));
                round.records.insert(path.clone(), told);
                order.push(path);
            }
        }
    }
    for PendingChanges { jobs, calls, tasks } in
        order.iter().filter_map(|path| pending.remove(path))
    {
        // A collector saves held versions in turn, and replaces no file that `on_saved` is busy with.
        let is_busy = settings.mode == Mode::Collect && calls.iter().any(|call| !call.parked);
        let in_turn = jobs.len() + tasks.len() > 1
            || (is_busy && tasks.iter().any(|(_, action)| *action == FileAction::Save));
        for (task, action) in tasks {
            if in_turn {
                round.downloads.push(task)
            } else {
                add_to_round(task, action, origin, &mut round)
            }
        }
    }
    // A repair trusts no file here, and Sarracenia tells no hash to find one by.
    if settings.mode == Mode::Mirror && origin != ItemOrigin::Repair && settings.sr3.is_none() {
        link_twins(feed, &mut round).await?;
    }
    Ok(round)
}

impl PendingChanges {
    fn lacks_content(&self) -> bool {
        let mut tasks = self
            .jobs
            .iter()
            .map(|job| &job.payload)
            .chain(self.tasks.iter().map(|(task, _)| task));
        tasks
            .next_back()
            .is_some_and(|latest| !latest.has_content())
    }

    /// Hands back an offer of a file that this member has failed with already.
    fn decline(&self, task: &FileTask) -> Option<Receipt> {
        let failed = self
            .jobs
            .iter()
            .chain(&self.calls)
            .rfind(|job| job.attempts > 0 && job.payload.item.seq == task.item.seq)?;
        let outcome = if failed.parked {
            Outcome::Parked
        } else {
            Outcome::Retrying
        };
        Some(Receipt {
            reason: failed.reason.clone(),
            declined: true,
            ..Receipt::new(&task.item, outcome)
        })
    }

    /// Drops all but the held versions that a collector is still to save, and the download of a busy file.
    fn supersede(
        &mut self,
        feed: &FileFeed,
        newer: &FileTask,
        action: FileAction,
        round: &mut FileRound,
    ) {
        let collecting = feed.common.settings.mode == Mode::Collect && action != FileAction::Skip;
        let is_other = |older: &FileTask| older.item.version() != newer.item.version();
        let stays = |older: &FileTask| collecting && older.is_held() && is_other(older);
        let is_fetched = |older: &FileTask| {
            older.item.version().is_some_and(|version| {
                feed.slots
                    .turns
                    .is_fetching(&version.hash, &older.item.path)
            })
        };
        // If each version made the one before start over, none would ever arrive.
        let runs_on = |older: &FileTask| {
            action == FileAction::Save && older.overtakes && is_other(older) && is_fetched(older)
        };
        let goes =
            |job: &mut Job<FileTask>| job.parked || !(stays(&job.payload) || runs_on(&job.payload));
        let jobs = Vec::from_iter(self.jobs.extract_if(.., goes));
        for job in &jobs {
            round.finished.push(job.id);
            if !job.parked {
                round.backdate(&newer.item.path, job.created_at);
            }
        }
        let tasks = self.tasks.extract_if(.., |(task, action)| {
            *action != FileAction::Save || !stays(task)
        });
        for (older, _) in tasks.filter(|(older, _)| is_other(older)) {
            round.receipt(&older, Outcome::Superseded, None);
        }
        for older in jobs.into_iter().map(|job| job.payload).filter(is_other) {
            round.receipt(&older, Outcome::Superseded, None);
            if older.part() != newer.part() {
                round.abandoned.push((older, newer.item.put().is_some()));
            }
        }
    }
}

fn add_to_round(task: FileTask, action: FileAction, origin: ItemOrigin, round: &mut FileRound) {
    let saved = round
        .records
        .get(&task.item.path)
        .and_then(|record| record.saved);
    let act = match action {
        FileAction::Save if task.has_content() => SinkOperation::Write,
        FileAction::Save => return round.downloads.push(task),
        FileAction::SetAttributes => SinkOperation::SetAttributes,
        FileAction::Remove => SinkOperation::Remove,
        FileAction::Skip if origin != ItemOrigin::Notice => return,
        _ => return round.unchanged(&task, task.is_shown_by(saved), None),
    };
    round.steps.push((SinkChange::new(task, None, saved), act));
}

impl FileTask {
    /// Whether what was last saved under its path is what it announces. For a removal, that is nothing.
    fn is_shown_by(&self, saved: Option<SavedFile>) -> bool {
        saved.map(|saved| saved.version.hash) == self.item.version().map(|version| version.hash)
    }

    pub(super) fn has_content(&self) -> bool {
        self.item.put().is_some_and(|put| put.content.is_some())
    }

    pub(super) fn is_growing(&self) -> bool {
        self.item.put().is_some_and(|put| put.growing)
    }

    pub(super) fn is_held(&self) -> bool {
        self.item.put().is_some_and(|put| put.held)
    }
}
