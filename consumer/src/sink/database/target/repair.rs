//! Turns the result of a comparison into edits and reports, without undoing what batches have
//! written meanwhile.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use towpath_sql::Database;
use towpath_wire::cause;
use towpath_wire::command::{Difference, DifferenceKind, DifferenceSubject};

use super::suspects::ExtraRow;
use super::tables::FollowedTables;
use crate::sink::database::statements;
use crate::sink::row_sink::{RowAction, RowEdit, RowEdits};

/// During one comparison, the keys of at most this many written rows are remembered.
const MAX_TOUCHED_KEYS: usize = 2_000_000;

/// The rows that batches have stored during a comparison.
///
/// The source may have listed its rows before it had these. They then look like rows that only the
/// target has, and must not be removed.
#[derive(Default)]
pub(crate) struct ConcurrentWrites {
    /// By the index of a table: the digests of the keys that were stored.
    keys: HashMap<usize, HashSet<u64>>,
    /// How many digests `keys` has in all.
    key_count: usize,
    /// By the index of a table: how many edits of any kind there were.
    edits: HashMap<usize, u64>,
}

impl ConcurrentWrites {
    pub(super) fn add(&mut self, tables: &FollowedTables, edits: &RowEdits) {
        for RowEdit { table, action, .. } in &edits.list {
            *self.edits.entry(*table).or_default() += 1;
            if let RowAction::Put(row) = action
                && self.key_count < MAX_TOUCHED_KEYS
            {
                let digest = tables.mapped[*table].plan.shape().key_digest(row) as u64;
                let is_new = self.keys.entry(*table).or_default().insert(digest);
                self.key_count += usize::from(is_new);
            }
        }
    }

    pub(super) fn edit_count(&self, table: usize) -> u64 {
        self.edits.get(&table).copied().unwrap_or(0)
    }

    fn contains(&self, table: usize, row: &ExtraRow) -> bool {
        self.keys
            .get(&table)
            .is_some_and(|keys| keys.contains(&row.digest))
    }
}

/// Edits that remove these rows of a table, except the touched ones.
///
/// Fails if too many rows were touched to remember them all.
pub(super) fn removals(
    tables: &FollowedTables,
    table: &str,
    rows: Vec<ExtraRow>,
    touched: &ConcurrentWrites,
) -> Result<RowEdits> {
    ensure!(
        touched.key_count < MAX_TOUCHED_KEYS,
        cause!(
            "too-many-rows-changed",
            "more than {limit} rows have changed meanwhile; try again",
            limit = MAX_TOUCHED_KEYS
        )
    );
    let table = tables.index_of(table)?;
    let shape = tables.mapped[table].plan.shape();
    let mut edits = RowEdits::default();
    let trail = edits.add_trail([&tables.share].into_iter())?;
    for row in rows {
        if !touched.contains(table, &row) {
            let action = RowAction::Remove(shape.read_key(row.key)?);
            edits.list.push(RowEdit {
                table,
                trail,
                key: Vec::new(),
                action,
            });
        }
    }
    Ok(edits)
}

/// The differences that applying these edits of one table would fix. Nothing is written.
pub(super) async fn differences(
    db: &mut Database,
    tables: &FollowedTables,
    table: &str,
    edits: &RowEdits,
) -> Result<Vec<Difference>> {
    let plan = &tables.named(table)?.plan;
    let mut found = Vec::new();
    for refusal in tables.unmapped(edits) {
        let subject = DifferenceSubject::Row {
            table: plan.target.to_string(),
            key: tables.label(&refusal.row),
        };
        found.push(Difference {
            subject,
            kind: DifferenceKind::Missing,
        });
    }

    let to_store = Vec::from_iter(edits.list.iter().filter_map(|edit| edit.row(false)));
    let lookup = statements::look_up_leniently(db, plan.shape(), &to_store, |index, stored| {
        if !plan.is_same(to_store[index], &stored) {
            found.push(plan.difference(&stored, DifferenceKind::Different));
        }
    });
    let absent = lookup.await?;
    for index in absent {
        found.push(plan.difference(to_store[index], DifferenceKind::Missing));
    }

    let to_remove = Vec::from_iter(edits.list.iter().filter_map(|edit| edit.row(true)));
    let lookup = statements::look_up_leniently(db, plan.shape(), &to_remove, |_, stored| {
        if plan.owns(&stored) {
            found.push(plan.difference(&stored, DifferenceKind::Extra));
        }
    });
    lookup.await?;
    Ok(found)
}
