//! Turns items into one round of work, by what `plan` says about each.

use std::collections::HashMap;

use anyhow::Result;
use towpath_config::Mode;
use towpath_store::{Job, now};
use towpath_wire::{Outcome, Receipt, RelPath};

use super::{
    Feed, Task,
    commit::Round,
    place::{Act, Step},
    plan::{Action, Origin, Situation, plan},
    records::{Record, Saved},
    renames::link_twins,
    standing::Standing,
};

/// What is on its way to one path, oldest first.
#[derive(Default)]
struct Pending {
    jobs: Vec<Job<Task>>,
    /// Of `on_saved`.
    calls: Vec<Job<Task>>,
    /// Items of this same round.
    tasks: Vec<(Task, Action)>,
}

pub(super) async fn accept(
    feed: &Feed,
    standing: &Standing,
    tasks: Vec<Task>,
    origin: Origin,
) -> Result<Round> {
    let (settings, mut round) = (&feed.common.settings, Round::default());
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
        feed.jobs.with_keys(paths().map(RelPath::key))
    )?;
    let mut pending: HashMap<RelPath, Pending> = HashMap::new();
    for job in jobs {
        pending
            .entry(job.payload.item.path.clone())
            .or_default()
            .jobs
            .push(job);
    }
    if feed.into.on_saved.is_some() {
        for call in feed.hooks.with_keys(paths().map(RelPath::key)).await? {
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

    let (situation, mut order) = (Situation::of(feed, standing), Vec::new());
    for mut task in tasks {
        let path = task.item.path.clone();
        let (record, pending) = (
            round.records.get(&path).or(stored.get(&path)),
            pending.entry(path.clone()).or_default(),
        );
        let is_pending = !pending.tasks.is_empty() || !pending.jobs.is_empty();
        let action = match plan(record, &task, origin, &situation) {
            // An answer without the content overtook this notice, which saves the download after all.
            Action::Repeat if task.has_content() && pending.lacks_content() => Action::Save,
            action => action,
        };
        let saved = record.and_then(|record| record.saved);
        let told = Record {
            passed: action == Action::Pass,
            ..Record::told(&task, record)
        };
        match action {
            Action::Defer => round.deferred = true,
            Action::Await => {}
            Action::Repeat if is_pending || !pending.calls.is_empty() => {
                let declined = pending.decline(&task).filter(|_| feed.into.group.is_some());
                round
                    .receipts
                    .extend(declined.map(|receipt| (Some(task.epoch), receipt)));
            }
            // An answer repeats what notices have brought, and those had their receipts.
            Action::Outdated | Action::Repeat if origin == Origin::Answer => {}
            Action::Outdated => round.receipt(&task, Outcome::Superseded, None),
            Action::Repeat => round.unchanged(&task, task.is_shown_by(saved), None),
            Action::Unlist => {
                let unlisted = record.map(|record| {
                    (
                        path,
                        Record {
                            listed: None,
                            ..record.clone()
                        },
                    )
                });
                round.records.extend(unlisted);
                // What was removed before the first listing is of no concern to this feed.
                if origin == Origin::Notice || (origin == Origin::Answer && standing.started) {
                    round.unchanged(&task, task.is_shown_by(saved), None);
                }
            }
            Action::Note | Action::Pass | Action::Save | Action::Retouch | Action::Remove => {
                task.overtakes = is_pending;
                pending.give_way(feed, &task, action, &mut round);
                // A first listing and a repair bring old files, which are not late.
                let is_news = standing.started && !standing.doubts && origin != Origin::Repair;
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
    for Pending { jobs, calls, tasks } in order.iter().filter_map(|path| pending.remove(path)) {
        // A collector saves held versions in turn, and replaces no file that `on_saved` is busy with.
        let is_busy = settings.mode == Mode::Collect && calls.iter().any(|call| !call.parked);
        let in_turn = jobs.len() + tasks.len() > 1
            || (is_busy && tasks.iter().any(|(_, action)| *action == Action::Save));
        for (task, action) in tasks {
            if in_turn {
                round.downloads.push(task)
            } else {
                carry_out(task, action, origin, &mut round)
            }
        }
    }
    // A repair trusts no file here, and Sarracenia tells no hash to find one by.
    if settings.mode == Mode::Mirror && origin != Origin::Repair && settings.sr3.is_none() {
        link_twins(feed, &mut round).await?;
    }
    Ok(round)
}

impl Pending {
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
    fn decline(&self, task: &Task) -> Option<Receipt> {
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
    fn give_way(&mut self, feed: &Feed, newer: &Task, action: Action, round: &mut Round) {
        let collecting = feed.common.settings.mode == Mode::Collect && action != Action::Pass;
        let is_other = |older: &Task| older.item.version() != newer.item.version();
        let stays = |older: &Task| collecting && older.is_held() && is_other(older);
        let is_fetched = |older: &Task| {
            older.item.version().is_some_and(|version| {
                feed.slots
                    .turns
                    .is_fetching(&version.hash, &older.item.path)
            })
        };
        // If each version made the one before start over, none would ever arrive.
        let runs_on = |older: &Task| {
            action == Action::Save && older.overtakes && is_other(older) && is_fetched(older)
        };
        let goes =
            |job: &mut Job<Task>| job.parked || !(stays(&job.payload) || runs_on(&job.payload));
        let jobs = Vec::from_iter(self.jobs.extract_if(.., goes));
        for job in &jobs {
            round.finished.push(job.id);
            if !job.parked {
                round.backdate(&newer.item.path, job.created_at);
            }
        }
        let tasks = self
            .tasks
            .extract_if(.., |(task, action)| *action != Action::Save || !stays(task));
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

fn carry_out(task: Task, action: Action, origin: Origin, round: &mut Round) {
    let saved = round
        .records
        .get(&task.item.path)
        .and_then(|record| record.saved);
    let act = match action {
        Action::Save if task.has_content() => Act::Write,
        Action::Save => return round.downloads.push(task),
        Action::Retouch => Act::Retouch,
        Action::Remove => Act::Remove,
        Action::Pass if origin != Origin::Notice => return,
        _ => return round.unchanged(&task, task.is_shown_by(saved), None),
    };
    round.steps.push((Step::new(task, None, saved), act));
}

impl Task {
    /// Whether what was last saved under its path is what it announces. For a removal, that is nothing.
    fn is_shown_by(&self, saved: Option<Saved>) -> bool {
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
