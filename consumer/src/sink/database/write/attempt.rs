//! One attempt at a whole write, inside a transaction that the caller begins and ends.
//!
//! A `table` here is an index into the tables of the write.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_sql::Database;
use towpath_sql::error::RowError;
use towpath_sql::spool::SpooledList;
use towpath_sql::value::Row;
use towpath_sql::value::cell::{self, JsonCell};
use towpath_wire::{Cause, cause};

use super::checks::WriteChecks;
use super::input::{TrailGroup, WriteInput};
use super::outcome::{RefusedEdit, WriteOutcome, refuse};
use super::parts::EditId;
use super::references::RemovedParent;
use super::session::GroupSession;
use super::step::{StepOutcome, StepRow, WriteOperation, WriteStep};
use super::strategy::{RetryReason, WriteOrder, WriteStrategy};
use super::whole_row::WholeRow;
use crate::sink::database::statements::UnstorableKey;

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
            let checks = WriteChecks {
                db: self.db,
                input: self.input,
                strategy: self.strategy,
                refused: self.refused,
                unchecked: self.unchecked,
            };
            checks.run(self.removed_parents).await?;
        }
        ensure!(
            self.refused.len() == refused_before,
            RetryReason::LateRefusal
        );

        if self.strategy.defers_constraints {
            check_deferred_constraints(self.db).await?;
        }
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
    /// parts, the removals must come first.
    fn removes_first(&self, table: usize) -> bool {
        self.strategy.removes_first(table)
            || (self.input.parts.count() > 1 && self.input.tables[table].plan.may_merge_keys())
    }

    /// Does one operation for all the edits of a table, one part at a time.
    async fn write_table(&mut self, table: usize, operation: WriteOperation) -> Result<()> {
        let is_removal = operation == WriteOperation::Remove;
        let parts = self.input.parts;
        let destination = &self.input.tables[table];
        let is_unchecked = self.strategy.is_unchecked(table, is_removal);
        let whole_row = WholeRow::of(destination);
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
                let session = GroupSession::new(destination, is_unchecked, trail);
                if is_unchecked {
                    self.unchecked.insert(table);
                }
                session.prepare(self.db).await?;
                let result = self.write_rows(table, operation, &rows, &taken_out).await;
                session.restore(self.db, result).await?;
            }
        }
        Ok(())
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
                    refuse(self.refused, row.id, table, &[], Cause::default())?
                }
                [row] => refuse(
                    self.refused,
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
}

/// Has the database check its deferred constraints now, before the caller prepares the commit.
async fn check_deferred_constraints(db: &mut Database) -> Result<()> {
    if !db.dialect.defers_constraints() {
        return Ok(());
    }
    match db.run("SET CONSTRAINTS ALL IMMEDIATE").await {
        Ok(_) => Ok(()),
        Err(error) if error.is::<RowError>() => Err(RetryReason::DeferredConstraint.into()),
        Err(error) => Err(error),
    }
}
