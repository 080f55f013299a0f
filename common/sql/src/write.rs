//! Stores rows: adds the new, changes those that differ, removes the gone, and leaves the rest alone.
//!
//! It compares for itself and uses no engine's upsert. MariaDB's would overwrite a row that collides
//! on another unique column, or whose key differs only in letter case. Here the insert fails instead.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;

use crate::{
    Database,
    database::{AboutARow, with_text},
    plan::Plan,
    rollup::{Groups, Rollup},
    value::{Row, weight},
};

/// Refused rows get another try while others still land, since one may be waiting for another.
const MOST_PASSES: usize = 4;

/// Rows that are all stored in one table, or all removed from it.
pub(crate) struct Step<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) rows: Vec<&'a Row>,
    pub(crate) removes: bool,
    /// None of their keys is likely to be stored, so the first try adds them without looking them up.
    pub(crate) seems_new: bool,
    pub(crate) rollups: &'a [Rollup],
    /// What Towpath's triggers on that table are to note.
    pub(crate) trail: Option<&'a str>,
}

/// What keeps a refusal from undoing other rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Guard {
    Transaction,
    /// Inside the caller's transaction.
    Savepoint,
}

#[derive(Debug, Default)]
pub(crate) struct Written {
    pub(crate) added: u64,
    /// Or removed.
    pub(crate) changed: u64,
    pub(crate) unchanged: u64,
    /// For each row that the database would not take: its step, its place in that, and the reason.
    pub(crate) refused: Vec<(usize, usize, String)>,
}

impl<'a> Step<'a> {
    pub(crate) fn storing(plan: &'a Plan, rows: &'a [Row]) -> Self {
        Self {
            plan,
            rows: rows.iter().collect(),
            removes: false,
            seems_new: false,
            rollups: &[],
            trail: None,
        }
    }
}

impl Database {
    /// A row that is refused keeps no other out. Of two rows with one key, the later wins.
    pub(crate) async fn write(&mut self, steps: &[Step<'_>], guard: Guard) -> Result<Written> {
        let (mut written, mut left) =
            (Written::default(), Vec::from_iter(steps.iter().map(|step| Vec::from_iter(0..step.rows.len()))));
        for pass in 0..MOST_PASSES {
            let before = left.concat().len();
            // A step that fails may only need a later one, so it is not taken apart at first.
            let may_split = pass > 0 || steps.len() == 1;
            written.refused.clear();
            for (number, step) in steps.iter().enumerate() {
                let mut parts =
                    Vec::from_iter(Some(std::mem::take(&mut left[number])).filter(|part| !part.is_empty()));
                while let Some(mut part) = parts.pop() {
                    // A wrong guess must not put the step off, or a later one's removals would come first.
                    let may_guess = step.seems_new && pass == 0 && part.len() == step.rows.len();
                    if may_guess && self.attempt(step, &part, true, guard, &mut written).await?.is_none() {
                        continue;
                    }
                    let Some(reason) = self.attempt(step, &part, false, guard, &mut written).await? else {
                        continue;
                    };
                    if may_split && part.len() > 1 {
                        parts.extend([part.split_off(part.len() / 2), part]);
                    } else {
                        written.refused.push((number, part[0], reason));
                        left[number].extend(part);
                    }
                }
                if may_split {
                    left[number].reverse();
                }
            }
            let may_depend = steps.len() > 1 || steps.iter().any(|step| step.plan.is_its_own_parent());
            if written.refused.is_empty() || (may_split && (!may_depend || left.concat().len() == before)) {
                break;
            }
        }
        Ok(written)
    }

    /// Writes all of these rows, or none and returns why.
    async fn attempt(
        &mut self,
        step: &Step<'_>,
        places: &[usize],
        is_guessing: bool,
        guard: Guard,
        written: &mut Written,
    ) -> Result<Option<String>> {
        let rows = Vec::from_iter(places.iter().map(|&place| step.rows[place]));
        if rows.iter().copied().map(weight).sum::<usize>() > self.session.most_bytes() {
            return Ok(Some("it is larger than the server's max_allowed_packet; raise that".into()));
        }
        let [begin, commit, undo]: [&[&str]; 3] = match guard {
            Guard::Transaction => [&[self.engine.begin()], &["COMMIT"], &["ROLLBACK"]],
            Guard::Savepoint => self.engine.savepoint(),
        };
        self.run_script(begin).await?;
        let triggers = self.engine.triggers();
        let writing = async {
            if let Some(trail) = step.trail {
                self.run(with_text(triggers.set_trail(), trail)).await?;
            }
            let (counts, groups) = self.write_all(step, &rows, is_guessing).await?;
            if step.trail.is_some() {
                self.run(triggers.clear_trail()).await?;
            }
            groups.recompute(self).await?;
            self.run_script(commit).await.map(|_| counts)
        };
        match writing.await {
            Ok((added, changed)) => {
                written.added += added as u64;
                written.changed += changed as u64;
                written.unchanged += rows.len().saturating_sub(added + changed) as u64;
                Ok(None)
            }
            Err(error) if error.is::<AboutARow>() => {
                // After a failed COMMIT there may be nothing to roll back.
                if self.run_script(undo).await.is_err() && guard == Guard::Savepoint {
                    return Err(error);
                }
                if step.trail.is_some() {
                    // A variable outlives a rollback. SQLite's table may not have been made.
                    let _ = self.run(triggers.clear_trail()).await;
                }
                Ok(Some(format!("{error:#}")))
            }
            Err(error) => Err(error.context(format!("cannot write {}", step.plan.target))),
        }
    }

    /// Returns how many were added and how many changed, and the groups of roll-ups that this has touched.
    pub(crate) async fn write_all<'a>(
        &mut self,
        step: &Step<'a>,
        rows: &[&Row],
        is_guessing: bool,
    ) -> Result<((usize, usize), Groups<'a>)> {
        let (engine, shape, mut groups) = (self.engine, step.plan.shape(), Groups::of(step.rollups));
        let (mut new, mut changed) = (rows.to_vec(), Vec::new());
        if !shape.key.is_empty() && !is_guessing {
            let absent = self.match_up(step.plan, rows, |row, stored| {
                let is_changed = match step.removes {
                    true => step.plan.owns(&stored),
                    false if let Some(owner) = step.plan.other_owner(&stored) => {
                        bail!(AboutARow(format!("the row with this key belongs to another source: {owner}")))
                    }
                    false => !step.plan.is_same(row, &stored),
                };
                if is_changed {
                    groups.touch(&stored);
                    changed.push(row);
                }
                Ok(())
            });
            new = absent.await?;
        }
        let mut statements = Vec::new();
        if step.removes {
            new.clear();
            statements.extend((!changed.is_empty()).then(|| engine.delete(shape, &changed)));
        } else {
            new.iter().chain(&changed).for_each(|row| groups.touch(row));
            // A change may free a unique value that a new row takes.
            statements.extend((!changed.is_empty()).then(|| engine.update(shape, &changed)));
            statements.extend((!new.is_empty()).then(|| engine.insert(shape, &new)));
        }
        let mut matched = 0;
        for statement in Vec::from_iter(statements.into_iter().flatten()) {
            matched += self.run(statement).await?;
        }
        // A trigger or a rule may drop a row whose key is taken, and say nothing.
        ensure!(!is_guessing || matched == rows.len() as u64, AboutARow("it was not added".into()));
        Ok(((new.len(), changed.len()), groups))
    }

    /// Hands `each` every row with the stored one that has exactly its key. Returns those that have none.
    pub(crate) async fn match_up<'r>(
        &mut self,
        plan: &Plan,
        rows: &[&'r Row],
        mut each: impl FnMut(&'r Row, Row) -> Result<()>,
    ) -> Result<Vec<&'r Row>> {
        let shape = plan.shape();
        let mut latest: HashMap<_, _> =
            rows.iter().enumerate().map(|(place, row)| (shape.key_digest(row), place)).collect();
        for lookup in if rows.is_empty() { Vec::new() } else { self.engine.lookup(shape, rows) } {
            let mut found = self.read(shape, lookup);
            while let Some(stored) = found.try_next().await? {
                if let Some(place) = latest.remove(&shape.key_digest(&stored)) {
                    each(rows[place], stored)?;
                }
            }
        }
        let mut places = Vec::from_iter(latest.into_values());
        places.sort_unstable();
        Ok(places.into_iter().map(|place| rows[place]).collect())
    }
}
