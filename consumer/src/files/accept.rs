//! Turns items into one round of work, by what `plan` says about each.

use std::collections::HashMap;

use anyhow::Result;
use towpath_store::Job;
use towpath_wire::{Outcome, RelPath};

use super::{
    Feed, Task,
    commit::Round,
    place::{Act, Step},
    plan::{Action, Origin, Situation, plan},
    records::Record,
    standing::Standing,
};

/// What is on its way to one path.
#[derive(Default)]
struct Pending {
    jobs: Vec<Job<Task>>,
    /// An item of this same round.
    task: Option<(Task, Action)>,
}

pub(super) async fn accept(
    feed: &Feed,
    standing: &Standing,
    tasks: Vec<Task>,
    origin: Origin,
) -> Result<Round> {
    let (settings, mut round) = (&feed.common.settings, Round::default());
    let tasks: Vec<_> = tasks.into_iter().filter(|task| settings.selector.selects(&task.item.path)).collect();
    if tasks.is_empty() {
        return Ok(round);
    }
    let paths = || tasks.iter().map(|task| &task.item.path);
    let (stored, jobs) =
        tokio::try_join!(feed.records.get(paths()), feed.jobs.with_keys(paths().map(RelPath::key)))?;
    let mut pending: HashMap<RelPath, Pending> = HashMap::new();
    for job in jobs {
        pending.entry(job.payload.item.path.clone()).or_default().jobs.push(job);
    }

    let (situation, mut order) =
        (Situation { mode: settings.mode, since: feed.common.since, standing }, Vec::new());
    for task in tasks {
        let path = task.item.path.clone();
        let (record, pending) =
            (round.records.get(&path).or(stored.get(&path)), pending.entry(path.clone()).or_default());
        let is_pending = pending.task.is_some() || !pending.jobs.is_empty();
        let action = match plan(record, &task, origin, &situation) {
            // An answer without the content overtook this notice, which saves the download after all.
            Action::Repeat if is_pending && task.has_content() => Action::Save,
            action => action,
        };
        let told = Record { passed: action == Action::Pass, ..Record::told(&task, record) };
        match action {
            Action::Defer => round.deferred = true,
            Action::Repeat if is_pending => {}
            // An answer repeats what notices have brought, and those had their receipts.
            Action::Outdated | Action::Repeat if origin == Origin::Answer => {}
            Action::Outdated => round.receipt(&task, Outcome::Superseded, None),
            Action::Repeat => round.receipt(&task, Outcome::Unchanged, None),
            Action::Unlist => {
                let unlisted = record.map(|record| (path, Record { listed: None, ..record.clone() }));
                round.records.extend(unlisted);
                if origin == Origin::Notice {
                    round.receipt(&task, Outcome::Unchanged, None);
                }
            }
            Action::Note | Action::Pass | Action::Save | Action::Retouch | Action::Remove => {
                pending.give_way(&task, &mut round);
                pending.task = Some((task, action));
                round.records.insert(path.clone(), told);
                order.push(path);
            }
        }
    }
    for (task, action) in order.iter().filter_map(|path| pending.get_mut(path)?.task.take()) {
        carry_out(task, action, &mut round);
    }
    Ok(round)
}

impl Pending {
    fn give_way(&mut self, newer: &Task, round: &mut Round) {
        let jobs = std::mem::take(&mut self.jobs);
        round.finished.extend(jobs.iter().map(|job| job.id));
        for older in jobs.into_iter().map(|job| job.payload).chain(self.task.take().map(|(task, _)| task)) {
            if older.item.version() != newer.item.version() {
                round.receipt(&older, Outcome::Superseded, None);
            }
            if older.part() != newer.part() {
                round.abandoned.extend(older.part());
            }
        }
    }
}

fn carry_out(task: Task, action: Action, round: &mut Round) {
    let act = match action {
        Action::Save if task.has_content() => Act::Write,
        Action::Save => return round.downloads.push(task),
        Action::Retouch => Act::Retouch,
        Action::Remove => Act::Remove,
        Action::Pass => return,
        _ => return round.receipt(&task, Outcome::Unchanged, None),
    };
    round.steps.push(Step { task, act, job: None });
}

impl Task {
    pub(super) fn has_content(&self) -> bool {
        self.item.put().is_some_and(|put| put.content.is_some())
    }
}
