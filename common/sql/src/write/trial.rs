//! One try at a whole write, inside a transaction that its caller begins and ends.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, cause};

use super::{
    EditId, EditParts, Edits, RefusedEdit, WriteOutcome, WriteTable, read_back,
    references::{self, RemovedParent},
    statements::UnstorableKey,
    step::{StepRow, WriteOperation, WriteStep},
    tactics::{RetryReason, WriteOrder, WriteStrategy},
    whole_row::WholeRow,
};
use crate::{
    Database,
    cell::{self, Cell},
    database::with_text,
    engine::ForeignKeySwitch,
    error::RowError,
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
    at: EditId,
    others: Vec<Cell>,
}

/// The edits of one part that do one thing to one table, and have one trail.
struct TrailGroup<'e> {
    trail: Option<&'e str>,
    items: Vec<StepRow<'e>>,
}

pub(super) struct WriteAttempt<'a> {
    db: &'a mut Database,
    tables: &'a [WriteTable<'a>],
    parts: &'a dyn EditParts,
    folder: &'a Path,
    strategy: &'a WriteStrategy,
    refused: &'a mut BTreeMap<EditId, RefusedEdit>,
    written: WriteOutcome,
    /// By table.
    taken_out: HashMap<usize, Spool<TakenOut>>,
    set_aside: HashMap<usize, u32>,
    removed_parents: Spool<RemovedParent>,
    /// The tables that were written with their foreign keys off.
    unchecked: BTreeSet<usize>,
}

impl<'a> WriteAttempt<'a> {
    pub(super) fn new(
        db: &'a mut Database,
        tables: &'a [WriteTable<'a>],
        parts: &'a dyn EditParts,
        folder: &'a Path,
        tactics: &'a WriteStrategy,
        refused: &'a mut BTreeMap<EditId, RefusedEdit>,
    ) -> Self {
        Self {
            db,
            tables,
            parts,
            folder,
            strategy: tactics,
            refused,
            written: WriteOutcome::default(),
            taken_out: HashMap::new(),
            set_aside: HashMap::new(),
            removed_parents: Spool::new(folder),
            unchecked: BTreeSet::new(),
        }
    }

    /// It fails with a [`RetryReason`] if another trial may do better.
    pub(super) async fn run(mut self) -> Result<WriteOutcome> {
        let tables = 0..self.tables.len();
        let refused_before = self.refused.len();
        for table in tables.clone().rev() {
            if self.removes_first(table) {
                self.write_table(table, WriteOperation::Remove).await?;
            }
            if self.strategy.order(table) == WriteOrder::FreeUniqueValues {
                let operation = if self.tables[table].rules.can_replace_quietly() {
                    WriteOperation::TakeOut
                } else {
                    WriteOperation::SetAside
                };
                self.write_table(table, operation).await?;
            }
        }
        for table in tables.clone() {
            self.write_table(table, WriteOperation::Store).await?;
        }
        for table in tables.rev() {
            if !self.removes_first(table) {
                self.write_table(table, WriteOperation::Remove).await?;
            }
        }
        ensure!(
            self.refused.len() == refused_before || !self.strategy.is_escalated(),
            RetryReason::LateRefusal
        );

        let refused_before = self.refused.len();
        if self.written.added + self.written.changed > 0 {
            self.read_back().await?;
            self.check_references().await?;
        }
        ensure!(
            self.refused.len() == refused_before,
            RetryReason::LateRefusal
        );
        if self.strategy.defers_constraints && self.db.engine.defers_constraints() {
            let checked = self.db.run("SET CONSTRAINTS ALL IMMEDIATE").await;
            checked.map_err(|error| {
                if error.is::<RowError>() {
                    RetryReason::DeferredConstraint.into()
                } else {
                    error
                }
            })?;
        }
        Ok(self.written)
    }

    /// Keys that the source tells apart may be one here, and then the row that stays counts, in whichever part it is.
    fn removes_first(&self, table: usize) -> bool {
        self.strategy.removes_first(table)
            || (self.parts.count() > 1 && self.tables[table].plan.may_merge_keys())
    }

    fn parts_with(&self, table: usize, is_removal: bool) -> Vec<usize> {
        (0..self.parts.count())
            .filter(|&part| self.parts.may_touch(part, table, is_removal))
            .collect()
    }

    fn groups<'e>(
        &self,
        edits: &'e Edits,
        part: usize,
        table: usize,
        is_removal: bool,
    ) -> Vec<TrailGroup<'e>> {
        let destination = &self.tables[table];
        let own = edits
            .list
            .iter()
            .enumerate()
            .filter(|(_, edit)| edit.table == table);
        let mut by_trail = BTreeMap::<_, Vec<_>>::new();
        for (index, edit) in own
            .clone()
            .filter(|(index, _)| !self.refused.contains_key(&(part, *index)))
        {
            if let Some(row) = edit.row(is_removal) {
                let trail = edits
                    .trails
                    .get(edit.trail)
                    .filter(|_| destination.is_captured)
                    .map(String::as_str);
                by_trail.entry(trail).or_default().push(StepRow {
                    id: (part, index),
                    key: &edit.key,
                    row,
                });
            }
        }
        if is_removal && !by_trail.is_empty() {
            let digest = |row| destination.plan.shape().key_digest(row);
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
            .map(|(trail, items)| TrailGroup { trail, items })
            .collect()
    }

    /// Does one job for all the edits of a table.
    async fn write_table(&mut self, table: usize, operation: WriteOperation) -> Result<()> {
        let is_removal = operation == WriteOperation::Remove;
        let parts = self.parts;
        let whole = WholeRow::of(&self.tables[table]);
        let taken_out = if operation == WriteOperation::Store {
            self.taken_out.remove(&table)
        } else {
            None
        };
        let mut taken_out = taken_out
            .unwrap_or_else(|| Spool::new(self.folder))
            .items()?
            .peekable();
        for part in self.parts_with(table, is_removal) {
            let mut coming_back = HashMap::new();
            while let Some(row) =
                taken_out.next_if(|row| !row.as_ref().is_ok_and(|row| row.at.0 > part))
            {
                let TakenOut { at, others } = row?;
                coming_back.insert(at, cell::read_all(others, whole.others().iter())?);
            }
            let edits = parts.get(part)?;
            for TrailGroup { trail, items } in self.groups(&edits, part, table, is_removal) {
                self.prepare_session(table, is_removal, trail).await?;
                let outcome = self
                    .write_rows(table, operation, &items, &coming_back)
                    .await;
                self.restore_session(table, is_removal, trail, outcome)
                    .await?;
            }
        }
        Ok(())
    }

    /// Sets the session up for writing a table.
    async fn prepare_session(
        &mut self,
        table: usize,
        is_removal: bool,
        trail: Option<&str>,
    ) -> Result<()> {
        if let Some(trail) = trail {
            self.db
                .run(with_text(self.db.engine.triggers().set_trail(), trail))
                .await?;
        }
        if self.strategy.is_unchecked(table, is_removal) {
            self.unchecked.insert(table);
        }
        self.db
            .run_all(Vec::from_iter(
                self.switch(table, is_removal)
                    .map(|unchecked| unchecked.off),
            ))
            .await
    }

    /// Undoes [`Self::prepare_session`], even after a failure, since some settings outlive a rollback.
    async fn restore_session<T>(
        &mut self,
        table: usize,
        is_removal: bool,
        trail: Option<&str>,
        outcome: Result<T>,
    ) -> Result<T> {
        let clearing = trail.map(|_| self.db.engine.triggers().clear_trail());
        let statements = Vec::from_iter(
            self.switch(table, is_removal)
                .map(|unchecked| unchecked.on)
                .into_iter()
                .chain(clearing),
        );
        match outcome {
            Ok(value) => self.db.run_all(statements).await.map(|()| value),
            Err(error) if error.is::<RetryReason>() => {
                let _ = self.db.run("ROLLBACK").await;
                let _ = self.db.run_all(statements).await;
                Err(error)
            }
            Err(error) => Err(error.context(cause!(
                "cannot-write",
                "cannot write {path}",
                path = self.tables[table].plan.target
            ))),
        }
    }

    /// How this table's foreign keys are switched off and on within the transaction, if they are.
    fn switch(&self, table: usize, is_removal: bool) -> Option<ForeignKeySwitch> {
        self.tables[table].rules.switch.filter(|unchecked| {
            self.strategy.is_unchecked(table, is_removal) && !unchecked.spans_transaction
        })
    }

    /// Rows that are refused together are halved until the one at fault is found.
    async fn write_rows(
        &mut self,
        table: usize,
        operation: WriteOperation,
        items: &[StepRow<'_>],
        coming_back: &HashMap<EditId, Row>,
    ) -> Result<()> {
        let step = WriteStep {
            table,
            destination: &self.tables[table],
            operation,
            assumes_new: self.strategy.assumes_new,
            is_unchecked: self
                .strategy
                .is_unchecked(table, operation == WriteOperation::Remove),
            taken_out: coming_back,
        };
        let mut pending = vec![items];
        while let Some(items) = pending.pop() {
            let Err(error) = self.run_step(&step, items).await else {
                continue;
            };
            let Some(fault) = error.downcast_ref::<RowError>() else {
                return Err(error);
            };
            if let Some(setback) = self.strategy.retry_reason(table, fault.is_conflict) {
                bail!(setback);
            }
            match items {
                // It keeps its values, and is refused when it is stored, if they are in the way.
                [_] if operation == WriteOperation::SetAside => {}
                // No such row is there. Without its key, it is not reported.
                [item] if operation == WriteOperation::Remove && error.is::<UnstorableKey>() => {
                    self.refuse(item.id, table, &[], Cause::default())?
                }
                [item] => self.refuse(
                    item.id,
                    table,
                    item.key,
                    step.destination.rules.explain(fault),
                )?,
                _ => {
                    let (first, second) = items.split_at(items.len() / 2);
                    pending.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    async fn run_step(&mut self, step: &WriteStep<'_>, items: &[StepRow<'_>]) -> Result<()> {
        let [begin, keep, undo] = self.db.engine.savepoint();
        if self.strategy.uses_savepoints {
            self.db.run_script(begin).await?;
        }
        let set_aside = self.set_aside.entry(step.table).or_default();
        let outcome = step.run(self.db, items, *set_aside).await;
        match &outcome {
            Ok(_) if self.strategy.uses_savepoints => self.db.run_script(keep).await?,
            Err(error) if self.strategy.uses_savepoints && error.is::<RowError>() => {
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
        let has_removed = step.operation == WriteOperation::Remove && done.changed > 0;
        let has_met_key =
            step.operation == WriteOperation::Store && done.added < items.len() as u64;
        self.written
            .grown
            .extend((done.added > 0).then_some(step.table));
        self.written
            .shrunk
            .extend(has_removed.then_some(step.table));
        self.written
            .with_existing_keys
            .extend((has_removed || has_met_key).then_some(step.table));
        if done.added + done.changed > 0
            && step.destination.rules.triggers.may_fire(step.is_unchecked)
        {
            self.written.fired_triggers.insert(step.table);
        }
        done.removed_parents
            .into_iter()
            .try_for_each(|parent| self.removed_parents.push(parent))?;
        for (at, others) in done.taken_out {
            self.taken_out
                .entry(step.table)
                .or_insert_with(|| Spool::new(self.folder))
                .push(TakenOut { at, others })?;
        }
        Ok(())
    }

    fn refuse(&mut self, at: EditId, table: usize, key: &[Cell], reason: Cause) -> Result<()> {
        ensure!(
            self.refused.len() < MAX_REFUSED,
            cause!(
                "transaction-refused",
                "{count} rows of one transaction are refused, the last since {why}",
                count = MAX_REFUSED,
                why = reason
            )
        );
        self.refused.entry(at).or_insert(RefusedEdit {
            table,
            key: key.to_vec(),
            reason,
        });
        Ok(())
    }

    /// Refuses the rows that the database has altered, unless they can be put right.
    async fn read_back(&mut self) -> Result<()> {
        let has_reactions = self
            .tables
            .iter()
            .any(|destination| destination.rules.triggers.may_fire(false));
        let refused_before = self.refused.len();
        for _ in 0..MAX_READ_BACKS {
            let mut has_corrected = false;
            for (table, destination) in self
                .tables
                .iter()
                .enumerate()
                .filter(|(_, destination)| !destination.plan.shape().key.is_empty())
            {
                if has_reactions
                    || destination
                        .plan
                        .shape()
                        .columns
                        .iter()
                        .any(|column| column.may_alter)
                {
                    has_corrected |= self.read_back_table(table, false).await?;
                }
                if has_reactions && !destination.plan.may_merge_keys() {
                    has_corrected |= self.read_back_table(table, true).await?;
                }
            }
            if !has_corrected || self.tables.len() == 1 || self.refused.len() > refused_before {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether it has written some rows again.
    async fn read_back_table(&mut self, table: usize, is_removal: bool) -> Result<bool> {
        let parts = self.parts;
        let destination = &self.tables[table];
        let mut has_corrected = false;
        for part in self.parts_with(table, is_removal) {
            let edits = parts.get(part)?;
            for TrailGroup { trail, items } in self.groups(&edits, part, table, is_removal) {
                let rows = Vec::from_iter(items.iter().map(|item| item.row));
                self.prepare_session(table, is_removal, trail).await?;
                let outcome = read_back::correct(
                    self.db,
                    destination,
                    &rows,
                    is_removal,
                    self.strategy.is_unchecked(table, is_removal),
                )
                .await;
                let outcome = self
                    .restore_session(table, is_removal, trail, outcome)
                    .await?;
                has_corrected |= outcome.has_corrected;
                for (index, reason) in outcome.altered {
                    self.refuse(items[index].id, table, items[index].key, reason)?;
                }
            }
        }
        if has_corrected && destination.rules.switch.is_some() {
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
                for TrailGroup { items, .. } in self.groups(&edits, part, table, false) {
                    let rows = Vec::from_iter(items.iter().map(|item| item.row));
                    for (index, reason) in
                        references::violations(self.db, &self.tables[table], &rows).await?
                    {
                        self.refuse(items[index].id, table, items[index].key, reason)?;
                    }
                }
            }
        }
        for chunk in
            std::mem::replace(&mut self.removed_parents, Spool::new(self.folder)).chunks()?
        {
            let chunk = chunk?;
            let mut pending = Vec::from_iter(
                chunk.chunk_by(|a, b| (a.table, a.reference) == (b.table, b.reference)),
            );
            while let Some(parents) = pending.pop() {
                let destination = &self.tables[parents[0].table];
                match parents {
                    _ if !references::has_orphans(self.db, destination, parents).await? => {}
                    [parent] => {
                        let reason = references::still_referred_to(
                            &destination.rules.children[parent.reference],
                        );
                        self.refuse(parent.at, parent.table, &parent.key, reason)?;
                    }
                    _ => pending.extend(<[_; 2]>::from(parents.split_at(parents.len() / 2))),
                }
            }
        }
        Ok(())
    }
}
