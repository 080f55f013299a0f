//! Does one job for some rows of one table: all of it, or fails.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use towpath_wire::cause;

use super::{
    EditId, WriteTable, placeholder,
    references::{self, RemovedParent},
    statements::{RowDiff, pick},
    whole_row::WholeRow,
};
use crate::{
    Database,
    cell::{self, Cell},
    error::RowError,
    rollup::TouchedGroups,
    value::{Row, row_size},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteOperation {
    Remove,
    /// Deletes the rows that are to change. [`WriteOperation::Store`] puts them back.
    TakeOut,
    /// Gives the rows that are to change placeholders for their unique values. [`WriteOperation::Store`] gives them their own.
    SetAside,
    Store,
}

pub(super) struct StepRow<'e> {
    pub(super) id: EditId,
    /// The row's key at the source.
    pub(super) key: &'e [Cell],
    pub(super) row: &'e Row,
}

pub(super) struct WriteStep<'a> {
    pub(super) table: usize,
    pub(super) destination: &'a WriteTable<'a>,
    pub(super) operation: WriteOperation,
    /// Rows are added without being looked up.
    pub(super) assumes_new: bool,
    pub(super) is_unchecked: bool,
    /// The rows that were taken out, each with its values in the columns that Towpath does not write.
    pub(super) taken_out: &'a HashMap<EditId, Row>,
}

#[derive(Default)]
pub(super) struct StepOutcome {
    pub(super) added: u64,
    /// The rows that were changed or removed.
    pub(super) changed: u64,
    pub(super) unchanged: u64,
    pub(super) removed_parents: Vec<RemovedParent>,
    pub(super) taken_out: Vec<(EditId, Vec<Cell>)>,
    pub(super) set_aside: u32,
}

impl WriteStep<'_> {
    /// `set_aside` counts the rows of the table that have been set aside before these.
    pub(super) async fn run(
        &self,
        db: &mut Database,
        items: &[StepRow<'_>],
        set_aside: u32,
    ) -> Result<StepOutcome> {
        let WriteTable {
            plan,
            rules,
            rollups,
            ..
        } = self.destination;
        let shape = plan.shape();
        let rows = Vec::from_iter(items.iter().map(|item| item.row));
        ensure!(
            rows.iter().copied().map(row_size).sum::<usize>() <= db.session.max_statement_bytes(),
            RowError::value(cause!(
                "row-over-max-packet",
                "it is larger than the server's max_allowed_packet; raise that"
            ))
        );
        let is_removal = self.operation == WriteOperation::Remove;
        let skips_lookup = self.assumes_new && self.operation == WriteOperation::Store;
        let mut groups = TouchedGroups::new(rollups);
        // For each foreign key that refers to the table, the rows that its children will no longer find.
        let mut leaving = vec![Vec::new(); rules.children.len()];
        let mut immutable = None;
        let mut aside = Vec::new();
        let on_change = |index: usize, stored: &Row| {
            groups.touch(stored);
            if self.operation == WriteOperation::SetAside {
                let number = set_aside + aside.len() as u32;
                aside.extend(placeholder::with_placeholders(
                    self.destination,
                    stored,
                    rows[index],
                    number,
                    self.is_unchecked,
                ));
            }
            for (reference, leaving) in rules.children.iter().zip(&mut leaving) {
                leaving.extend(
                    (is_removal
                        || references::changes_referenced_values(
                            shape,
                            reference,
                            rows[index],
                            stored,
                        ))
                    .then_some(index),
                );
            }
            let values = shape.columns.iter().zip(rows[index].iter().zip(stored));
            immutable = immutable.or(values
                .into_iter()
                .find(|(column, (ours, theirs))| column.is_immutable && !ours.is(theirs))
                .map(|(column, _)| column));
        };
        let RowDiff { absent, changed } = match shape.key.is_empty() || skips_lookup {
            true => RowDiff {
                absent: (0..rows.len()).collect(),
                changed: Vec::new(),
            },
            false => db.sort(plan, &rows, is_removal, on_change).await?,
        };
        let mut done = StepOutcome {
            removed_parents: self.removed_parents(db, items, &leaving).await?,
            ..StepOutcome::default()
        };
        match self.operation {
            WriteOperation::Remove => {
                db.delete(shape, &pick(&rows, &changed)).await?;
                done.changed = changed.len() as u64;
            }
            WriteOperation::TakeOut => done.taken_out = self.take_out(db, items, &changed).await?,
            WriteOperation::SetAside => {
                db.update(shape, &Vec::from_iter(&aside)).await?;
                done.set_aside = aside.len() as u32;
            }
            WriteOperation::Store => {
                if let Some(column) = immutable {
                    anyhow::bail!(RowError::conflict(cause!(
                        "identity-unchangeable",
                        "{column} is an identity, and cannot be changed",
                        column = column.name
                    )));
                }
                absent
                    .iter()
                    .chain(&changed)
                    .for_each(|&index| groups.touch(rows[index]));
                let (back, new): (Vec<_>, Vec<_>) = absent
                    .iter()
                    .partition(|&&index| self.taken_out.contains_key(&items[index].id));
                // A change may free a unique value that a new row takes.
                db.update(shape, &pick(&rows, &changed)).await?;
                let with_others = back
                    .iter()
                    .map(|&index: &usize| (rows[index], &self.taken_out[&items[index].id]));
                WholeRow::of(self.destination)
                    .put_back(db, with_others.collect())
                    .await?;
                let added = db.insert(shape, &pick(&rows, &new)).await?;
                // A trigger or a rule may drop a row whose key is taken, and say nothing.
                ensure!(
                    !skips_lookup || added == rows.len() as u64,
                    RowError::value(cause!("row-not-added", "it was not added"))
                );
                done.added = new.len() as u64;
                done.changed = (changed.len() + back.len()) as u64;
            }
        }
        if matches!(
            self.operation,
            WriteOperation::Remove | WriteOperation::Store
        ) {
            done.unchanged = (rows.len() as u64).saturating_sub(done.added + done.changed);
        }
        groups.recompute(db).await?;
        Ok(done)
    }

    /// With the foreign keys off, the rows that leave children behind are noted. With them on, none may set off a cascade
    /// into a table that Towpath writes: a parent whose key changes is removed too, and its children live on.
    async fn removed_parents(
        &self,
        db: &mut Database,
        items: &[StepRow<'_>],
        leaving: &[Vec<usize>],
    ) -> Result<Vec<RemovedParent>> {
        let rules = self.destination.rules;
        let is_removal = self.operation == WriteOperation::Remove;
        let mut all = Vec::new();
        for (number, (reference, leaving)) in rules.children.iter().zip(leaving).enumerate() {
            let matters = match self.is_unchecked {
                true => !reference.is_trusted,
                // Where it cannot be stopped, a cascade of an update does what it has done at the source.
                false => {
                    reference.would_cascade(is_removal) && (is_removal || rules.switch.is_some())
                }
            };
            if !matters || leaving.is_empty() {
                continue;
            }
            let rows = Vec::from_iter(leaving.iter().map(|&index| items[index].row));
            let must_lead_on = !self.is_unchecked && !reference.is_synced;
            let parents =
                references::with_children(db, self.destination, reference, &rows, must_lead_on)
                    .await?;
            ensure!(
                self.is_unchecked || parents.is_empty(),
                RowError::conflict(references::still_referred_to(reference))
            );
            all.extend(parents.into_iter().map(|(index, values)| {
                let StepRow { id: at, key, .. } = items[leaving[index]];
                RemovedParent {
                    at,
                    table: self.table,
                    key: key.to_vec(),
                    reference: number,
                    values,
                }
            }));
        }
        Ok(all)
    }

    async fn take_out(
        &self,
        db: &mut Database,
        items: &[StepRow<'_>],
        indexes: &[usize],
    ) -> Result<Vec<(EditId, Vec<Cell>)>> {
        let whole = WholeRow::of(self.destination);
        let others = whole
            .take_out(
                db,
                &Vec::from_iter(indexes.iter().map(|&index| items[index].row)),
            )
            .await?;
        let cells = |values: Row| {
            values
                .into_iter()
                .zip(whole.others())
                .map(|(value, column)| cell::write(value, &column.kind))
                .collect()
        };
        Ok(indexes
            .iter()
            .zip(others)
            .map(|(&index, values)| (items[index].id, cells(values)))
            .collect())
    }
}
