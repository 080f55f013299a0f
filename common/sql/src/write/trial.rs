//! One try at a whole write, inside a transaction that its caller begins and ends.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, cause};

use super::{
    EditAt, Edits, Parts, Refused, Sink, Written, read_back,
    references::{self, FormerParent},
    statements::UnstorableKey,
    step::{Item, Job, Step},
    tactics::{Order, Setback, Tactics},
    whole_row::WholeRow,
};
use crate::{
    Database,
    cell::{self, Cell},
    database::with_text,
    engine::Unchecked,
    error::AboutARow,
    spool::Spool,
    value::Row,
};

/// When so many rows of one write are refused, something is wrong with the table and not with its rows.
const MAX_REFUSED: usize = 100_000;
/// Putting one table right may set off a trigger that alters another. So the tables are read back up to so many times.
const MAX_READ_BACKS: usize = 3;

/// A row that was taken out to be put back, with its values in the columns that Towpath does not write.
#[derive(Serialize, Deserialize)]
struct TakenOut {
    at: EditAt,
    others: Vec<Cell>,
}

/// The edits of one part that do one thing to one table, and have one trail.
struct Group<'e> {
    trail: Option<&'e str>,
    items: Vec<Item<'e>>,
}

pub(super) struct Trial<'a> {
    db: &'a mut Database,
    sinks: &'a [Sink<'a>],
    parts: &'a dyn Parts,
    folder: &'a Path,
    tactics: &'a Tactics,
    refused: &'a mut BTreeMap<EditAt, Refused>,
    written: Written,
    /// By table.
    taken_out: HashMap<usize, Spool<TakenOut>>,
    set_aside: HashMap<usize, u32>,
    former_parents: Spool<FormerParent>,
    /// The tables that were written with their foreign keys off.
    unchecked: BTreeSet<usize>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        db: &'a mut Database,
        sinks: &'a [Sink<'a>],
        parts: &'a dyn Parts,
        folder: &'a Path,
        tactics: &'a Tactics,
        refused: &'a mut BTreeMap<EditAt, Refused>,
    ) -> Self {
        Self {
            db,
            sinks,
            parts,
            folder,
            tactics,
            refused,
            written: Written::default(),
            taken_out: HashMap::new(),
            set_aside: HashMap::new(),
            former_parents: Spool::new(folder),
            unchecked: BTreeSet::new(),
        }
    }

    /// It fails with a [`Setback`] if another trial may do better.
    pub(super) async fn run(mut self) -> Result<Written> {
        let tables = 0..self.sinks.len();
        let refused_before = self.refused.len();
        for table in tables.clone().rev() {
            if self.removes_first(table) {
                self.pass(table, Job::Remove).await?;
            }
            if self.tactics.order(table) == Order::Freeing {
                let job = if self.sinks[table].rules.can_replace_quietly() {
                    Job::TakeOut
                } else {
                    Job::SetAside
                };
                self.pass(table, job).await?;
            }
        }
        for table in tables.clone() {
            self.pass(table, Job::Store).await?;
        }
        for table in tables.rev() {
            if !self.removes_first(table) {
                self.pass(table, Job::Remove).await?;
            }
        }
        ensure!(
            self.refused.len() == refused_before || !self.tactics.is_escalated(),
            Setback::Spoilt
        );

        let refused_before = self.refused.len();
        if self.written.added + self.written.changed > 0 {
            self.read_back().await?;
            self.check_references().await?;
        }
        ensure!(self.refused.len() == refused_before, Setback::Spoilt);
        if self.tactics.defers && self.db.engine.defers_constraints() {
            let checked = self.db.run("SET CONSTRAINTS ALL IMMEDIATE").await;
            checked.map_err(|error| {
                if error.is::<AboutARow>() {
                    Setback::Deferred.into()
                } else {
                    error
                }
            })?;
        }
        Ok(self.written)
    }

    /// Keys that the source tells apart may be one here, and then the row that stays counts, in whichever part it is.
    fn removes_first(&self, table: usize) -> bool {
        self.tactics.removes_first(table)
            || (self.parts.count() > 1 && self.sinks[table].plan.may_merge_keys())
    }

    fn parts_with(&self, table: usize, removes: bool) -> Vec<usize> {
        (0..self.parts.count())
            .filter(|&part| self.parts.may_touch(part, table, removes))
            .collect()
    }

    fn groups<'e>(
        &self,
        edits: &'e Edits,
        part: usize,
        table: usize,
        removes: bool,
    ) -> Vec<Group<'e>> {
        let sink = &self.sinks[table];
        let own = edits
            .list
            .iter()
            .enumerate()
            .filter(|(_, edit)| edit.table == table);
        let mut by_trail = BTreeMap::<_, Vec<_>>::new();
        for (place, edit) in own
            .clone()
            .filter(|(place, _)| !self.refused.contains_key(&(part, *place)))
        {
            if let Some(row) = edit.row(removes) {
                let trail = edits
                    .trails
                    .get(edit.trail)
                    .filter(|_| sink.is_captured)
                    .map(String::as_str);
                by_trail.entry(trail).or_default().push(Item {
                    at: (part, place),
                    key: &edit.key,
                    row,
                });
            }
        }
        if removes && !by_trail.is_empty() {
            let digest = |row| sink.plan.shape().key_digest(row);
            let stored: HashSet<_> = own
                .filter_map(|(_, edit)| edit.row(false))
                .map(digest)
                .collect();
            by_trail
                .values_mut()
                .for_each(|items| items.retain(|item| !stored.contains(&digest(item.row))));
        }
        by_trail
            .into_iter()
            .map(|(trail, items)| Group { trail, items })
            .collect()
    }

    /// Does one job for all the edits of a table.
    async fn pass(&mut self, table: usize, job: Job) -> Result<()> {
        let removes = job == Job::Remove;
        let parts = self.parts;
        let whole = WholeRow::of(&self.sinks[table]);
        let taken_out = if job == Job::Store {
            self.taken_out.remove(&table)
        } else {
            None
        };
        let mut taken_out = taken_out
            .unwrap_or_else(|| Spool::new(self.folder))
            .items()?
            .peekable();
        for part in self.parts_with(table, removes) {
            let mut coming_back = HashMap::new();
            while let Some(row) =
                taken_out.next_if(|row| !row.as_ref().is_ok_and(|row| row.at.0 > part))
            {
                let TakenOut { at, others } = row?;
                coming_back.insert(at, cell::read_all(others, whole.others().iter())?);
            }
            let edits = parts.get(part)?;
            for Group { trail, items } in self.groups(&edits, part, table, removes) {
                self.enter(table, removes, trail).await?;
                let outcome = self.write(table, job, &items, &coming_back).await;
                self.leave(table, removes, trail, outcome).await?;
            }
        }
        Ok(())
    }

    /// Sets the session up for writing a table.
    async fn enter(&mut self, table: usize, removes: bool, trail: Option<&str>) -> Result<()> {
        if let Some(trail) = trail {
            self.db
                .run(with_text(self.db.engine.triggers().set_trail(), trail))
                .await?;
        }
        if self.tactics.is_unchecked(table, removes) {
            self.unchecked.insert(table);
        }
        self.db
            .run_all(Vec::from_iter(
                self.switch(table, removes).map(|unchecked| unchecked.begin),
            ))
            .await
    }

    /// Undoes [`Self::enter`], even after a failure, since some settings outlive a rollback.
    async fn leave<T>(
        &mut self,
        table: usize,
        removes: bool,
        trail: Option<&str>,
        outcome: Result<T>,
    ) -> Result<T> {
        let clearing = trail.map(|_| self.db.engine.triggers().clear_trail());
        let statements = Vec::from_iter(
            self.switch(table, removes)
                .map(|unchecked| unchecked.end)
                .into_iter()
                .chain(clearing),
        );
        match outcome {
            Ok(value) => self.db.run_all(statements).await.map(|()| value),
            Err(error) if error.is::<Setback>() => {
                let _ = self.db.run("ROLLBACK").await;
                let _ = self.db.run_all(statements).await;
                Err(error)
            }
            Err(error) => Err(error.context(cause!(
                "cannot-write",
                "cannot write {path}",
                path = self.sinks[table].plan.target
            ))),
        }
    }

    /// How this table's foreign keys are switched off and on within the transaction, if they are.
    fn switch(&self, table: usize, removes: bool) -> Option<Unchecked> {
        self.sinks[table].rules.unchecked.filter(|unchecked| {
            self.tactics.is_unchecked(table, removes) && !unchecked.spans_transaction
        })
    }

    /// Rows that are refused together are halved until the one at fault is found.
    async fn write(
        &mut self,
        table: usize,
        job: Job,
        items: &[Item<'_>],
        coming_back: &HashMap<EditAt, Row>,
    ) -> Result<()> {
        let step = Step {
            table,
            sink: &self.sinks[table],
            job,
            guesses: self.tactics.guesses,
            is_unchecked: self.tactics.is_unchecked(table, job == Job::Remove),
            coming_back,
        };
        let mut pending = vec![items];
        while let Some(items) = pending.pop() {
            let Err(error) = self.attempt(&step, items).await else {
                continue;
            };
            let Some(fault) = error.downcast_ref::<AboutARow>() else {
                return Err(error);
            };
            if let Some(setback) = self.tactics.setback(table, fault.is_conflict) {
                bail!(setback);
            }
            match items {
                // It keeps its values, and is refused when it is stored, if they are in the way.
                [_] if job == Job::SetAside => {}
                // No such row is there. Without its key, it is not reported.
                [item] if job == Job::Remove && error.is::<UnstorableKey>() => {
                    self.refuse(item.at, table, &[], Cause::default())?
                }
                [item] => self.refuse(item.at, table, item.key, step.sink.rules.explain(fault))?,
                _ => {
                    let (first, second) = items.split_at(items.len() / 2);
                    pending.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    async fn attempt(&mut self, step: &Step<'_>, items: &[Item<'_>]) -> Result<()> {
        let [begin, keep, undo] = self.db.engine.savepoint();
        if self.tactics.isolates {
            self.db.run_script(begin).await?;
        }
        let set_aside = self.set_aside.entry(step.table).or_default();
        let outcome = step.run(self.db, items, *set_aside).await;
        match &outcome {
            Ok(_) if self.tactics.isolates => self.db.run_script(keep).await?,
            Err(error) if self.tactics.isolates && error.is::<AboutARow>() => {
                self.db.run_script(undo).await.map_err(|failure| {
                    anyhow::anyhow!(cause!(
                        "and-then",
                        "{first}, and then {second}",
                        first = error,
                        second = failure
                    ))
                })?
            }
            _ => {}
        }
        let done = outcome?;
        self.written.added += done.added;
        self.written.changed += done.changed;
        self.written.unchanged += done.unchanged;
        *set_aside += done.set_aside;
        let has_removed = step.job == Job::Remove && done.changed > 0;
        let has_met_key = step.job == Job::Store && done.added < items.len() as u64;
        self.written
            .grown
            .extend((done.added > 0).then_some(step.table));
        self.written
            .shrunk
            .extend(has_removed.then_some(step.table));
        self.written
            .revisited
            .extend((has_removed || has_met_key).then_some(step.table));
        if done.added + done.changed > 0 && step.sink.rules.reactions.may_fire(step.is_unchecked) {
            self.written.reacting.insert(step.table);
        }
        done.former_parents
            .into_iter()
            .try_for_each(|parent| self.former_parents.push(parent))?;
        for (at, others) in done.taken_out {
            self.taken_out
                .entry(step.table)
                .or_insert_with(|| Spool::new(self.folder))
                .push(TakenOut { at, others })?;
        }
        Ok(())
    }

    fn refuse(&mut self, at: EditAt, table: usize, key: &[Cell], reason: Cause) -> Result<()> {
        ensure!(
            self.refused.len() < MAX_REFUSED,
            cause!(
                "transaction-refused",
                "{count} rows of one transaction are refused, the last since {why}",
                count = MAX_REFUSED,
                why = reason
            )
        );
        self.refused.entry(at).or_insert(Refused {
            table,
            key: key.to_vec(),
            reason,
        });
        Ok(())
    }

    /// Refuses the rows that the database has altered, unless they can be put right.
    async fn read_back(&mut self) -> Result<()> {
        let has_reactions = self
            .sinks
            .iter()
            .any(|sink| sink.rules.reactions.may_fire(false));
        let refused_before = self.refused.len();
        for _ in 0..MAX_READ_BACKS {
            let mut has_corrected = false;
            for (table, sink) in self
                .sinks
                .iter()
                .enumerate()
                .filter(|(_, sink)| !sink.plan.shape().key.is_empty())
            {
                if has_reactions
                    || sink
                        .plan
                        .shape()
                        .columns
                        .iter()
                        .any(|column| column.may_alter)
                {
                    has_corrected |= self.read_back_table(table, false).await?;
                }
                if has_reactions && !sink.plan.may_merge_keys() {
                    has_corrected |= self.read_back_table(table, true).await?;
                }
            }
            if !has_corrected || self.sinks.len() == 1 || self.refused.len() > refused_before {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether it has written some rows again.
    async fn read_back_table(&mut self, table: usize, removes: bool) -> Result<bool> {
        let parts = self.parts;
        let sink = &self.sinks[table];
        let mut has_corrected = false;
        for part in self.parts_with(table, removes) {
            let edits = parts.get(part)?;
            for Group { trail, items } in self.groups(&edits, part, table, removes) {
                let rows = Vec::from_iter(items.iter().map(|item| item.row));
                self.enter(table, removes, trail).await?;
                let outcome = read_back::correct(
                    self.db,
                    sink,
                    &rows,
                    removes,
                    self.tactics.is_unchecked(table, removes),
                )
                .await;
                let outcome = self.leave(table, removes, trail, outcome).await?;
                has_corrected |= outcome.has_corrected;
                for (place, reason) in outcome.altered {
                    self.refuse(items[place].at, table, items[place].key, reason)?;
                }
            }
        }
        if has_corrected && sink.rules.unchecked.is_some() {
            self.unchecked.insert(table);
        }
        Ok(has_corrected)
    }

    /// Refuses the rows that a foreign key would have refused at the end, had it not been off.
    async fn check_references(&mut self) -> Result<()> {
        let parts = self.parts;
        for table in std::mem::take(&mut self.unchecked) {
            for part in self.parts_with(table, false) {
                let edits = parts.get(part)?;
                for Group { items, .. } in self.groups(&edits, part, table, false) {
                    let rows = Vec::from_iter(items.iter().map(|item| item.row));
                    for (place, reason) in
                        references::breaking(self.db, &self.sinks[table], &rows).await?
                    {
                        self.refuse(items[place].at, table, items[place].key, reason)?;
                    }
                }
            }
        }
        for chunk in
            std::mem::replace(&mut self.former_parents, Spool::new(self.folder)).chunks()?
        {
            let chunk = chunk?;
            let mut pending = Vec::from_iter(
                chunk.chunk_by(|a, b| (a.table, a.reference) == (b.table, b.reference)),
            );
            while let Some(parents) = pending.pop() {
                let sink = &self.sinks[parents[0].table];
                match parents {
                    _ if !references::has_orphans(self.db, sink, parents).await? => {}
                    [parent] => {
                        let reason =
                            references::still_referred_to(&sink.rules.children[parent.reference]);
                        self.refuse(parent.at, parent.table, &parent.key, reason)?;
                    }
                    _ => pending.extend(<[_; 2]>::from(parents.split_at(parents.len() / 2))),
                }
            }
        }
        Ok(())
    }
}
