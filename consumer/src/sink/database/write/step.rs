//! One operation on some rows of one table. If it fails, the caller must roll back what it has
//! done.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use towpath_sql::Database;
use towpath_sql::error::RowError;
use towpath_sql::table::Column;
use towpath_sql::value::cell::{self, JsonCell};
use towpath_sql::value::{Row, row_size};
use towpath_wire::cause;

use super::parts::EditId;
use super::placeholder;
use super::references::{self, RemovedParent};
use super::table::WriteTable;
use super::whole_row::WholeRow;
use crate::sink::database::rollup::TouchedGroups;
use crate::sink::database::statements::{self, RowDiff, pick};

/// An operation on one table, with the settings of the current attempt.
pub(super) struct WriteStep<'a> {
    /// The index of `destination` among the tables of the write.
    pub(super) table: usize,
    pub(super) destination: &'a WriteTable<'a>,
    pub(super) operation: WriteOperation,
    /// Rows are inserted without being looked up.
    pub(super) assumes_new: bool,
    /// The table's foreign keys are switched off.
    pub(super) is_unchecked: bool,
    /// The rows that were taken out, each with its values in the columns that Towpath does not
    /// write.
    pub(super) taken_out: &'a HashMap<EditId, Row>,
}

/// What a step does with its rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteOperation {
    /// Deletes the rows.
    Remove,
    /// Deletes the rows that must change, to free their unique values. `Store` puts them back.
    TakeOut,
    /// Gives the rows that must change placeholders for their unique values. `Store` gives them
    /// their real values.
    SetAside,
    /// Updates the rows that differ, and inserts those that are absent.
    Store,
}

/// One edit, as a step needs it.
pub(super) struct StepRow<'e> {
    pub(super) id: EditId,
    /// The row's key at the source.
    pub(super) key: &'e [JsonCell],
    /// The mapped row. For a removal, only its key is filled.
    pub(super) row: &'e Row,
}

/// What a step has done.
#[derive(Default)]
pub(super) struct StepOutcome {
    pub(super) added: u64,
    /// How many rows were updated or removed.
    pub(super) changed: u64,
    pub(super) unchanged: u64,
    /// The rows whose children must be checked at the end of the attempt.
    pub(super) removed_parents: Vec<RemovedParent>,
    /// The rows that were taken out, each with its values in the columns that Towpath does not
    /// write.
    pub(super) taken_out: Vec<(EditId, Vec<JsonCell>)>,
    /// How many rows have got placeholders.
    pub(super) set_aside: u32,
}

/// What a step learns from the stored versions of its rows, before it writes.
struct StepLookup<'a> {
    diff: RowDiff,
    /// The roll-up groups of the stored rows that will change.
    groups: TouchedGroups<'a>,
    /// For each foreign key that refers to the table, the indexes of the rows that its children
    /// will no longer find.
    vanishing: Vec<Vec<usize>>,
    /// The first identity column whose value would have to change.
    changed_identity: Option<&'a Column>,
    /// For [`WriteOperation::SetAside`]: the stored rows, with placeholders.
    with_placeholders: Vec<Row>,
}

impl<'a> WriteStep<'a> {
    /// Does the operation, and updates the table's roll-ups.
    ///
    /// `set_aside` is how many rows of the table have got placeholders earlier in this attempt.
    pub(super) async fn run(
        &self,
        db: &mut Database,
        edits: &[StepRow<'_>],
        set_aside: u32,
    ) -> Result<StepOutcome> {
        let shape = self.destination.plan.shape();
        let rows = Vec::from_iter(edits.iter().map(|edit| edit.row));
        let bytes: usize = rows.iter().copied().map(row_size).sum();
        ensure!(
            bytes <= db.max_statement_bytes(),
            RowError::value(cause!(
                "row-over-max-packet",
                "it is larger than the server's max_allowed_packet; raise that"
            ))
        );
        let mut lookup = self.look_up(db, &rows, set_aside).await?;
        let removed_parents = self.removed_parents(db, edits, &lookup.vanishing).await?;
        let mut outcome = StepOutcome {
            removed_parents,
            ..StepOutcome::default()
        };
        let changed = &lookup.diff.changed;
        match self.operation {
            WriteOperation::Remove => {
                statements::delete(db, shape, &pick(&rows, changed)).await?;
                outcome.changed = changed.len() as u64;
            }
            WriteOperation::TakeOut => {
                outcome.taken_out = self.take_out(db, edits, changed).await?
            }
            WriteOperation::SetAside => {
                let aside = Vec::from_iter(&lookup.with_placeholders);
                statements::update(db, shape, &aside).await?;
                outcome.set_aside = aside.len() as u32;
            }
            WriteOperation::Store => {
                self.store(db, edits, &rows, &mut lookup, &mut outcome)
                    .await?
            }
        }
        if matches!(
            self.operation,
            WriteOperation::Remove | WriteOperation::Store
        ) {
            outcome.unchanged = (rows.len() as u64).saturating_sub(outcome.added + outcome.changed);
        }
        lookup.groups.recompute(db).await?;
        Ok(outcome)
    }

    fn skips_lookup(&self) -> bool {
        self.assumes_new && self.operation == WriteOperation::Store
    }

    /// Compares the rows with the stored ones. Without a key or a lookup, all count as absent.
    async fn look_up(
        &self,
        db: &mut Database,
        rows: &[&Row],
        set_aside: u32,
    ) -> Result<StepLookup<'a>> {
        let WriteTable {
            plan,
            rules,
            rollups,
            ..
        } = *self.destination;
        let shape = plan.shape();
        let is_removal = self.operation == WriteOperation::Remove;
        let mut groups = TouchedGroups::new(rollups);
        let mut vanishing = vec![Vec::new(); rules.children.len()];
        let mut changed_identity = None;
        let mut with_placeholders = Vec::new();
        let on_change = |index: usize, stored: &Row| {
            let row = rows[index];
            groups.touch(stored);
            if self.operation == WriteOperation::SetAside {
                let number = set_aside + with_placeholders.len() as u32;
                with_placeholders.extend(placeholder::with_placeholders(
                    self.destination,
                    stored,
                    row,
                    number,
                    self.is_unchecked,
                ));
            }
            for (reference, vanishing) in rules.children.iter().zip(&mut vanishing) {
                if is_removal
                    || references::changes_referenced_values(shape, reference, row, stored)
                {
                    vanishing.push(index);
                }
            }
            if changed_identity.is_none() {
                changed_identity = first_changed_identity(shape.columns, row, stored);
            }
        };
        let diff = if shape.key.is_empty() || self.skips_lookup() {
            RowDiff {
                absent: (0..rows.len()).collect(),
                changed: Vec::new(),
            }
        } else {
            statements::diff(db, plan, rows, is_removal, on_change).await?
        };
        Ok(StepLookup {
            diff,
            groups,
            vanishing,
            changed_identity,
            with_placeholders,
        })
    }

    /// Updates the rows that differ, puts back those that were taken out, and inserts the new ones.
    async fn store(
        &self,
        db: &mut Database,
        edits: &[StepRow<'_>],
        rows: &[&Row],
        lookup: &mut StepLookup<'_>,
        outcome: &mut StepOutcome,
    ) -> Result<()> {
        if let Some(column) = lookup.changed_identity {
            bail!(RowError::conflict(cause!(
                "identity-unchangeable",
                "{column} is an identity, and cannot be changed",
                column = column.name
            )));
        }
        let shape = self.destination.plan.shape();
        let RowDiff { absent, changed } = &lookup.diff;
        for &index in absent.iter().chain(changed) {
            lookup.groups.touch(rows[index]);
        }
        let mut returning = Vec::new();
        let mut new = Vec::new();
        for &index in absent {
            match self.taken_out.get(&edits[index].id) {
                Some(others) => returning.push((rows[index], others)),
                None => new.push(rows[index]),
            }
        }
        outcome.added = new.len() as u64;
        outcome.changed = (changed.len() + returning.len()) as u64;
        // Updates come first, since one may free a unique value that a new row takes.
        statements::update(db, shape, &pick(rows, changed)).await?;
        WholeRow::of(self.destination)
            .put_back(db, returning)
            .await?;
        let inserted = statements::insert(db, shape, &new).await?;
        // A trigger or a rule may silently drop a row whose key is taken.
        ensure!(
            !self.skips_lookup() || inserted == rows.len() as u64,
            RowError::value(cause!("row-not-added", "it was not added"))
        );
        Ok(())
    }

    /// Deals with the rows that are about to leave children behind.
    ///
    /// With foreign keys off, those rows are returned, to be checked at the end. With foreign keys
    /// on, a row is a conflict if it would cascade into a table that Towpath writes. A removal here
    /// may be only a change of the key at the source, where the children still exist.
    async fn removed_parents(
        &self,
        db: &mut Database,
        edits: &[StepRow<'_>],
        vanishing: &[Vec<usize>],
    ) -> Result<Vec<RemovedParent>> {
        let rules = self.destination.rules;
        let is_removal = self.operation == WriteOperation::Remove;
        let mut removed = Vec::new();
        for (reference_index, (reference, vanishing)) in
            rules.children.iter().zip(vanishing).enumerate()
        {
            let needs_check = if self.is_unchecked {
                !reference.is_trusted
            } else {
                // The cascade of an update is allowed where it cannot be switched off. It does what
                // it has done at the source.
                reference.would_cascade(is_removal) && (is_removal || rules.switch.is_some())
            };
            if !needs_check || vanishing.is_empty() {
                continue;
            }
            let rows = Vec::from_iter(vanishing.iter().map(|&index| edits[index].row));
            let only_indirect = !self.is_unchecked && !reference.is_synced;
            let parents =
                references::with_children(db, self.destination, reference, &rows, only_indirect)
                    .await?;
            ensure!(
                self.is_unchecked || parents.is_empty(),
                RowError::conflict(references::still_referred_to(reference))
            );
            for (index, values) in parents {
                let StepRow { id, key, .. } = edits[vanishing[index]];
                removed.push(RemovedParent {
                    id,
                    table: self.table,
                    key: key.to_vec(),
                    reference: reference_index,
                    values,
                });
            }
        }
        Ok(removed)
    }

    /// Deletes the rows at these indexes. Returns their values in the columns that Towpath does not
    /// write.
    async fn take_out(
        &self,
        db: &mut Database,
        edits: &[StepRow<'_>],
        indexes: &[usize],
    ) -> Result<Vec<(EditId, Vec<JsonCell>)>> {
        let whole_row = WholeRow::of(self.destination);
        let rows = Vec::from_iter(indexes.iter().map(|&index| edits[index].row));
        let others = whole_row.take_out(db, &rows).await?;
        let ids = indexes.iter().map(|&index| edits[index].id);
        let cells = others
            .into_iter()
            .map(|values| cell::write_all(values, whole_row.others()));
        Ok(ids.zip(cells).collect())
    }
}

fn first_changed_identity<'c>(
    columns: &'c [Column],
    row: &Row,
    stored: &Row,
) -> Option<&'c Column> {
    let values = row.iter().zip(stored);
    let (column, _) = columns
        .iter()
        .zip(values)
        .find(|(column, (wanted, stored))| column.is_immutable && !wanted.is(stored))?;
    Some(column)
}
