//! One attempt at a whole write, inside a transaction that the caller begins and ends.
//!
//! A `table` here is an index into the tables of the write.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_sql::Database;
use towpath_sql::dialect::{ForeignKeySwitch, with_text};
use towpath_sql::error::RowError;
use towpath_sql::spool::SpooledList;
use towpath_sql::value::Row;
use towpath_sql::value::cell::{
    JsonCell, {self},
};
use towpath_wire::{Cause, cause};

use super::edits::EditId;
use super::input::{TrailGroup, WriteInput};
use super::outcome::{RefusedEdit, WriteOutcome};
use super::read_back;
use super::references::{
    RemovedParent, {self},
};
use super::step::{StepOutcome, StepRow, WriteOperation, WriteStep};
use super::strategy::{RetryReason, WriteOrder, WriteStrategy};
use super::whole_row::WholeRow;
use crate::sink::database::statements::UnstorableKey;

/// When one write refuses this many rows, the fault is with the table and not with its rows.
const MAX_REFUSED: usize = 100_000;
/// Correcting one table may fire a trigger that alters another. So the tables are read back up to
/// this many times.
const MAX_READ_BACKS: usize = 3;

/// The state of one attempt. [`Self::run`] lists its phases.
pub(super) struct WriteAttempt<'a> {
    db: &'a mut Database,
    input: WriteInput<'a>,
    strategy: &'a WriteStrategy,
    refused: &'a mut BTreeMap<EditId, RefusedEdit>,
    outcome: WriteOutcome,
    /// For each table, the rows that were deleted and must be put back, in the order of their
    /// parts.
    taken_out: HashMap<usize, SpooledList<TakenOutRow>>,
    /// For each table, how many rows have got placeholders.
    set_aside: HashMap<usize, u32>,
    removed_parents: SpooledList<RemovedParent>,
    /// The tables that were written with their foreign keys off.
    unchecked: BTreeSet<usize>,
}

/// A row that was deleted in order to be inserted again.
#[derive(Serialize, Deserialize)]
struct TakenOutRow {
    id: EditId,
    /// The row's values in the columns that Towpath does not write.
    others: Vec<JsonCell>,
}

impl<'a> WriteAttempt<'a> {
    pub(super) fn new(
        db: &'a mut Database,
        input: WriteInput<'a>,
        strategy: &'a WriteStrategy,
        refused: &'a mut BTreeMap<EditId, RefusedEdit>,
    ) -> Self {
        Self {
            db,
            input,
            strategy,
            refused,
            outcome: WriteOutcome::default(),
            taken_out: HashMap::new(),
            set_aside: HashMap::new(),
            removed_parents: SpooledList::new(input.folder),
            unchecked: BTreeSet::new(),
        }
    }

    /// Writes and checks all edits. The error is a [`RetryReason`] if another attempt may do
    /// better.
    pub(super) async fn run(mut self) -> Result<WriteOutcome> {
        let refused_before = self.refused.len();
        self.write_tables().await?;
        // In an unusual order, a row may have been taken out or set aside before it was refused.
        ensure!(
            self.refused.len() == refused_before || !self.strategy.is_escalated(),
            RetryReason::LateRefusal
        );

        // The rows that these checks refuse have been written already, so the attempt cannot stand.
        let refused_before = self.refused.len();
        if self.outcome.added + self.outcome.changed > 0 {
            self.read_back().await?;
            self.check_written_rows().await?;
            self.check_removed_parents().await?;
        }
        ensure!(
            self.refused.len() == refused_before,
            RetryReason::LateRefusal
        );

        self.check_deferred_constraints().await?;
        Ok(self.outcome)
    }

    /// Stores rows with parents first, and removes rows with children first.
    async fn write_tables(&mut self) -> Result<()> {
        let tables = 0..self.input.tables.len();
        for table in tables.clone().rev() {
            if self.removes_first(table) {
                self.write_table(table, WriteOperation::Remove).await?;
            }
            if self.strategy.order(table) == WriteOrder::FreeUniqueValues {
                let operation = if self.input.tables[table].rules.can_replace_quietly() {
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
        Ok(())
    }

    /// Whether a table's removals come before its other edits.
    ///
    /// Two source keys may be one key in the target. If one is removed and the other is stored, the
    /// stored row must stay. Within one part, [`WriteInput::groups`] drops such a removal. Across
    /// parts,
    /// the removals must come first.
    fn removes_first(&self, table: usize) -> bool {
        self.strategy.removes_first(table)
            || (self.input.parts.count() > 1 && self.input.tables[table].plan.may_merge_keys())
    }

    /// Does one operation for all the edits of a table, one part at a time.
    async fn write_table(&mut self, table: usize, operation: WriteOperation) -> Result<()> {
        let is_removal = operation == WriteOperation::Remove;
        let parts = self.input.parts;
        let whole_row = WholeRow::of(&self.input.tables[table]);
        let to_put_back = match operation {
            WriteOperation::Store => self.taken_out.remove(&table),
            _ => None,
        };
        let to_put_back = to_put_back.unwrap_or_else(|| SpooledList::new(self.input.folder));
        let mut to_put_back = to_put_back.items()?.peekable();
        for part in self.input.parts_with(table, is_removal) {
            let is_of_later_part =
                |row: &Result<TakenOutRow>| row.as_ref().is_ok_and(|row| row.id.part > part);
            let mut taken_out = HashMap::new();
            while let Some(row) = to_put_back.next_if(|row| !is_of_later_part(row)) {
                let TakenOutRow { id, others } = row?;
                taken_out.insert(id, cell::read_all(others, whole_row.others().iter())?);
            }
            let edits = parts.get(part)?;
            let groups = self
                .input
                .groups(&edits, part, table, is_removal, self.refused);
            for TrailGroup { trail, rows } in groups {
                self.prepare_session(table, is_removal, trail).await?;
                let result = self.write_rows(table, operation, &rows, &taken_out).await;
                self.restore_session(table, is_removal, trail, result)
                    .await?;
            }
        }
        Ok(())
    }

    /// Sets the session's trail, and switches the foreign keys off if the strategy says so.
    async fn prepare_session(
        &mut self,
        table: usize,
        is_removal: bool,
        trail: Option<&str>,
    ) -> Result<()> {
        if let Some(trail) = trail {
            let set_trail = with_text(self.db.dialect.set_trail(), trail);
            self.db.run(set_trail).await?;
        }
        if self.strategy.is_unchecked(table, is_removal) {
            self.unchecked.insert(table);
        }
        if let Some(switch) = self.inner_switch(table, is_removal) {
            self.db.run(switch.off).await?;
        }
        Ok(())
    }

    /// Undoes [`Self::prepare_session`], and passes on the result of the work in between.
    ///
    /// That is done before a retry too, because some settings outlive a rollback. After any other
    /// error the connection is dropped.
    async fn restore_session<T>(
        &mut self,
        table: usize,
        is_removal: bool,
        trail: Option<&str>,
        result: Result<T>,
    ) -> Result<T> {
        let mut statements = Vec::new();
        if let Some(switch) = self.inner_switch(table, is_removal) {
            statements.push(switch.on);
        }
        if trail.is_some() {
            statements.push(self.db.dialect.clear_trail());
        }
        match result {
            Ok(value) => {
                self.db.run_all(statements).await?;
                Ok(value)
            }
            Err(error) if error.is::<RetryReason>() => {
                let _ = self.db.run("ROLLBACK").await;
                let _ = self.db.run_all(statements).await;
                Err(error)
            }
            Err(error) => {
                let target = &self.input.tables[table].plan.target;
                Err(error.context(cause!("cannot-write", "cannot write {path}", path = target)))
            }
        }
    }

    /// The switch to use within the transaction, if this table's foreign keys are to be off.
    fn inner_switch(&self, table: usize, is_removal: bool) -> Option<ForeignKeySwitch> {
        let switch = self.input.tables[table].rules.switch;
        switch.filter(|switch| {
            self.strategy.is_unchecked(table, is_removal) && !switch.spans_transaction
        })
    }

    /// Does one operation for some rows. If the database refuses them and the strategy has nothing
    /// else to try, they are halved until the row at fault is found.
    async fn write_rows(
        &mut self,
        table: usize,
        operation: WriteOperation,
        rows: &[StepRow<'_>],
        taken_out: &HashMap<EditId, Row>,
    ) -> Result<()> {
        let is_removal = operation == WriteOperation::Remove;
        let step = WriteStep {
            table,
            destination: &self.input.tables[table],
            operation,
            assumes_new: self.strategy.assumes_new,
            is_unchecked: self.strategy.is_unchecked(table, is_removal),
            taken_out,
        };
        let mut pending = vec![rows];
        while let Some(rows) = pending.pop() {
            let Err(error) = self.run_step(&step, rows).await else {
                continue;
            };
            let Some(fault) = error.downcast_ref::<RowError>() else {
                return Err(error);
            };
            if let Some(reason) = self.strategy.retry_reason(table, fault.is_conflict) {
                bail!(reason);
            }
            match rows {
                // The row keeps its old values. If those are in the way, storing will fail later.
                [_] if operation == WriteOperation::SetAside => {}
                // The table cannot have such a row, so nothing is to be removed. The empty key
                // keeps the refusal from being reported.
                [row] if is_removal && error.is::<UnstorableKey>() => {
                    self.refuse(row.id, table, &[], Cause::default())?
                }
                [row] => self.refuse(
                    row.id,
                    table,
                    row.key,
                    step.destination.rules.explain(fault),
                )?,
                _ => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    pending.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    /// Runs a step, within a savepoint if the strategy uses those.
    async fn run_step(&mut self, step: &WriteStep<'_>, rows: &[StepRow<'_>]) -> Result<()> {
        let savepoint = self.db.dialect.savepoint();
        let uses_savepoint = self.strategy.uses_savepoints;
        if uses_savepoint {
            self.db.run_script(savepoint.set).await?;
        }
        let set_aside = self.set_aside.get(&step.table).copied().unwrap_or(0);
        let result = step.run(self.db, rows, set_aside).await;
        match &result {
            Ok(_) if uses_savepoint => self.db.run_script(savepoint.release).await?,
            Err(error) if uses_savepoint && error.is::<RowError>() => {
                if let Err(failure) = self.db.run_script(savepoint.rollback).await {
                    return Err(anyhow!(cause!(
                        "and-then",
                        "{first}, and then {second}",
                        first = error,
                        second = failure
                    )));
                }
            }
            _ => {}
        }
        self.record(step, rows.len(), result?)
    }

    /// Adds what a step has done with `row_count` rows to the state of the attempt.
    fn record(&mut self, step: &WriteStep, row_count: usize, done: StepOutcome) -> Result<()> {
        let table = step.table;
        self.outcome.added += done.added;
        self.outcome.changed += done.changed;
        self.outcome.unchanged += done.unchanged;
        *self.set_aside.entry(table).or_default() += done.set_aside;

        let has_removed = step.operation == WriteOperation::Remove && done.changed > 0;
        let has_found_key =
            step.operation == WriteOperation::Store && done.added < row_count as u64;
        if done.added > 0 {
            self.outcome.grown.insert(table);
        }
        if has_removed {
            self.outcome.shrunk.insert(table);
        }
        if has_removed || has_found_key {
            self.outcome.with_existing_keys.insert(table);
        }
        let has_written = done.added + done.changed > 0;
        if has_written && step.destination.rules.triggers.may_fire(step.is_unchecked) {
            self.outcome.fired_triggers.insert(table);
        }

        for parent in done.removed_parents {
            self.removed_parents.push(parent)?;
        }
        for (id, others) in done.taken_out {
            let spool = self
                .taken_out
                .entry(table)
                .or_insert_with(|| SpooledList::new(self.input.folder));
            spool.push(TakenOutRow { id, others })?;
        }
        Ok(())
    }

    /// Leaves an edit out of this attempt and all later ones. The first reason for it is kept.
    fn refuse(&mut self, id: EditId, table: usize, key: &[JsonCell], reason: Cause) -> Result<()> {
        ensure!(
            self.refused.len() < MAX_REFUSED,
            cause!(
                "transaction-refused",
                "{count} rows of one transaction are refused, the last since {why}",
                count = MAX_REFUSED,
                why = reason
            )
        );
        self.refused.entry(id).or_insert(RefusedEdit {
            table,
            key: key.to_vec(),
            reason,
        });
        Ok(())
    }

    /// Corrects the rows that the database has altered, and refuses those that cannot be corrected.
    async fn read_back(&mut self) -> Result<()> {
        let tables = self.input.tables;
        let has_triggers = tables
            .iter()
            .any(|destination| destination.rules.triggers.may_fire(false));
        let refused_before = self.refused.len();
        for _ in 0..MAX_READ_BACKS {
            let mut has_corrected = false;
            for (table, destination) in tables.iter().enumerate() {
                let shape = destination.plan.shape();
                if shape.key.is_empty() {
                    continue;
                }
                if has_triggers || shape.columns.iter().any(|column| column.may_alter) {
                    has_corrected |= self.read_back_table(table, false).await?;
                }
                // Where keys merge, a removed key may rightly be there for another source row.
                if has_triggers && !destination.plan.may_merge_keys() {
                    has_corrected |= self.read_back_table(table, true).await?;
                }
            }
            if !has_corrected || tables.len() == 1 || self.refused.len() > refused_before {
                break;
            }
        }
        Ok(())
    }

    /// Reads back one table's stored rows, or its removals. Returns whether it has written rows
    /// again.
    async fn read_back_table(&mut self, table: usize, is_removal: bool) -> Result<bool> {
        let parts = self.input.parts;
        let destination = &self.input.tables[table];
        let is_unchecked = self.strategy.is_unchecked(table, is_removal);
        let mut has_corrected = false;
        for part in self.input.parts_with(table, is_removal) {
            let edits = parts.get(part)?;
            let groups = self
                .input
                .groups(&edits, part, table, is_removal, self.refused);
            for TrailGroup { trail, rows } in groups {
                let values = Vec::from_iter(rows.iter().map(|row| row.row));
                self.prepare_session(table, is_removal, trail).await?;
                let result =
                    read_back::correct(self.db, destination, &values, is_removal, is_unchecked)
                        .await;
                let outcome = self
                    .restore_session(table, is_removal, trail, result)
                    .await?;
                has_corrected |= outcome.has_corrected;
                for (index, reason) in outcome.altered {
                    self.refuse(rows[index].id, table, rows[index].key, reason)?;
                }
            }
        }
        // A correction may have switched the foreign keys off.
        if has_corrected && destination.rules.switch.is_some() {
            self.unchecked.insert(table);
        }
        Ok(has_corrected)
    }

    /// Refuses the stored rows that break a constraint which was switched off.
    async fn check_written_rows(&mut self) -> Result<()> {
        let parts = self.input.parts;
        for table in std::mem::take(&mut self.unchecked) {
            let destination = &self.input.tables[table];
            for part in self.input.parts_with(table, false) {
                let edits = parts.get(part)?;
                let groups = self.input.groups(&edits, part, table, false, self.refused);
                for TrailGroup { rows, .. } in groups {
                    let values = Vec::from_iter(rows.iter().map(|row| row.row));
                    let violations = references::violations(self.db, destination, &values).await?;
                    for (index, reason) in violations {
                        self.refuse(rows[index].id, table, rows[index].key, reason)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Refuses the edits that have left children without a parent. They are found by halving.
    async fn check_removed_parents(&mut self) -> Result<()> {
        let removed = std::mem::replace(
            &mut self.removed_parents,
            SpooledList::new(self.input.folder),
        );
        for chunk in removed.chunks()? {
            let chunk = chunk?;
            let mut pending = Vec::from_iter(chunk.chunk_by(RemovedParent::has_same_foreign_key));
            while let Some(parents) = pending.pop() {
                let destination = &self.input.tables[parents[0].table];
                if !references::has_orphans(self.db, destination, parents).await? {
                    continue;
                }
                if let [parent] = parents {
                    let reference = &destination.rules.children[parent.reference];
                    let reason = references::still_referred_to(reference);
                    self.refuse(parent.id, parent.table, &parent.key, reason)?;
                } else {
                    let (first, second) = parents.split_at(parents.len() / 2);
                    pending.extend([first, second]);
                }
            }
        }
        Ok(())
    }

    /// Has the database check its deferred constraints now, before the caller prepares the commit.
    async fn check_deferred_constraints(&mut self) -> Result<()> {
        if !self.strategy.defers_constraints || !self.db.dialect.defers_constraints() {
            return Ok(());
        }
        match self.db.run("SET CONSTRAINTS ALL IMMEDIATE").await {
            Ok(_) => Ok(()),
            Err(error) if error.is::<RowError>() => Err(RetryReason::DeferredConstraint.into()),
            Err(error) => Err(error),
        }
    }
}
