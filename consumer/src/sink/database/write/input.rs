//! What a write is given, and how its edits are divided into groups that one step can write.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::outcome::RefusedEdit;
use super::parts::{EditId, EditParts};
use super::step::StepRow;
use super::table::WriteTable;
use crate::sink::row_sink::RowEdits;

/// What every attempt of one write is given.
#[derive(Clone, Copy)]
pub(super) struct WriteInput<'a> {
    /// Parents come before their children.
    pub(super) tables: &'a [WriteTable<'a>],
    pub(super) parts: &'a dyn EditParts,
    /// The folder for temporary files.
    pub(super) folder: &'a Path,
}

/// The rows that one part stores in one table, or removes from it, and that have the same trail.
pub(super) struct TrailGroup<'e> {
    /// `None` if the table is not captured, so that trails do not matter.
    pub(super) trail: Option<&'e str>,
    pub(super) rows: Vec<StepRow<'e>>,
}

impl WriteInput<'_> {
    /// The parts that may store rows in this table, or remove rows from it.
    pub(super) fn parts_with(&self, table: usize, is_removal: bool) -> Vec<usize> {
        let parts = self.parts;
        (0..parts.count())
            .filter(|&part| parts.may_touch(part, table, is_removal))
            .collect()
    }

    /// The rows that one part stores in this table, or removes from it, without the refused ones.
    pub(super) fn groups<'e>(
        &self,
        edits: &'e RowEdits,
        part: usize,
        table: usize,
        is_removal: bool,
        refused: &BTreeMap<EditId, RefusedEdit>,
    ) -> Vec<TrailGroup<'e>> {
        let destination = &self.tables[table];
        let of_table = edits
            .list
            .iter()
            .enumerate()
            .filter(|(_, edit)| edit.table == table);
        let mut by_trail = BTreeMap::<_, Vec<_>>::new();
        for (index, edit) in of_table.clone() {
            let id = EditId { part, index };
            if !refused.contains_key(&id)
                && let Some(row) = edit.row(is_removal)
            {
                let trail = edits
                    .trails
                    .get(edit.trail)
                    .filter(|_| destination.is_captured)
                    .map(String::as_str);
                by_trail.entry(trail).or_default().push(StepRow {
                    id,
                    key: &edit.key,
                    row,
                });
            }
        }
        if is_removal && !by_trail.is_empty() {
            // A target key that this part also stores is not removed.
            let digest = |row| destination.plan.shape().key_digest(row);
            let stored_keys: HashSet<_> = of_table
                .filter_map(|(_, edit)| edit.row(false))
                .map(digest)
                .collect();
            for removals in by_trail.values_mut() {
                removals.retain(|removal| !stored_keys.contains(&digest(removal.row)));
            }
        }
        by_trail
            .into_iter()
            .map(|(trail, rows)| TrailGroup { trail, rows })
            .collect()
    }
}
