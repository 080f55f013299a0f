//! What is to be done with some rows.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use anyhow::Result;
use towpath_wire::{Cause, LONGEST_TRAIL, ShareId};

use crate::{
    cell::Cell,
    section::Doubt,
    value::{Row, row_size},
};

/// The latest state of some rows.
#[derive(Default, Clone)]
pub struct Edits {
    pub(crate) list: Vec<RowEdit>,
    index_by_key: HashMap<(usize, Vec<Cell>), usize>,
    /// As JSON.
    pub(crate) trails: Vec<String>,
    /// The tables that must be compared once these are written.
    pub(crate) to_compare: BTreeMap<usize, Doubt>,
    /// The tables with a row whose key another of the source's could become too.
    pub(crate) with_lossy_keys: BTreeSet<usize>,
    /// The rows as they were read, before later ones took the place of earlier.
    pub(crate) batch_rows: Vec<BatchRow>,
    pub(crate) counts: Counts,
}

/// By the `seq` of a batch, and the source's name for a table.
pub type Counts = BTreeMap<(u64, String), Count>;

/// What has become of one table's rows in one batch.
#[derive(Debug, Default, Clone, Copy)]
pub struct Count {
    pub stored: u64,
    pub removed: u64,
    /// The subscription does not want them.
    pub left_out: u64,
    /// A later batch, a first load or a comparison brings them in a later state.
    pub superseded: u64,
}

/// One row of one batch.
#[derive(Clone)]
pub(crate) struct BatchRow {
    pub(crate) seq: u64,
    /// The place of its row's edit.
    pub(crate) edit: usize,
    pub(crate) intent: RowIntent,
}

#[derive(Clone, Copy)]
pub(crate) enum RowIntent {
    Store,
    Remove,
    LeaveOut,
}

#[derive(Clone)]
pub(crate) struct RowEdit {
    /// Places among the target's tables, and among `trails`.
    pub(crate) table: usize,
    pub(crate) trail: usize,
    /// The row's key at the source. It is empty for a row that only the target has, and in a copy.
    pub(crate) key: Vec<Cell>,
    pub(crate) action: RowAction,
}

#[derive(Clone)]
pub(crate) enum RowAction {
    Put(Row),
    Remove(Row),
    /// It is not wanted, and could not be stored.
    Skip,
    /// The source no longer has it, and yet it stays, as it does where the subscription collects.
    Keep,
    Refuse(Cause),
}

/// The edits of one transaction, in parts that each fit the memory.
pub(crate) trait EditParts: Sync {
    fn count(&self) -> usize;

    /// Whether a part may store rows of this table, or if `removes`, remove some.
    fn may_touch(&self, part: usize, table: usize, is_removal: bool) -> bool;

    fn get(&self, part: usize) -> Result<Cow<'_, Edits>>;
}

impl EditParts for Edits {
    fn count(&self) -> usize {
        1
    }

    fn may_touch(&self, _: usize, _: usize, _: bool) -> bool {
        true
    }

    fn get(&self, _: usize) -> Result<Cow<'_, Edits>> {
        Ok(Cow::Borrowed(self))
    }
}

impl RowEdit {
    /// Its row if it stores one, or if `removes`, the row with the key that it removes.
    pub(crate) fn row(&self, is_removal: bool) -> Option<&Row> {
        match (&self.action, is_removal) {
            (RowAction::Put(row), false) | (RowAction::Remove(row), true) => Some(row),
            _ => None,
        }
    }
}

impl Edits {
    pub(crate) fn add_trail<'a>(
        &mut self,
        shares: impl Iterator<Item = &'a ShareId>,
    ) -> Result<usize> {
        Ok(self.trail_index(&serde_json::to_string(&Vec::from_iter(
            shares.take(LONGEST_TRAIL),
        ))?))
    }

    fn trail_index(&mut self, trail: &str) -> usize {
        self.trails
            .iter()
            .position(|known| known == trail)
            .unwrap_or_else(|| {
                self.trails.push(trail.to_owned());
                self.trails.len() - 1
            })
    }

    /// Adds later edits.
    pub fn append(&mut self, later: Self) {
        for edit in later.list {
            let edit = RowEdit {
                trail: self.trail_index(&later.trails[edit.trail]),
                ..edit
            };
            if edit.key.is_empty() {
                self.list.push(edit);
            } else {
                self.push(edit);
            }
        }
    }

    /// Takes over those later edits that are of its own rows.
    pub fn update(&mut self, later: &Self) {
        for edit in &later.list {
            if self
                .index_by_key
                .contains_key(&(edit.table, edit.key.clone()))
            {
                let trail = self.trail_index(&later.trails[edit.trail]);
                self.push(RowEdit {
                    trail,
                    ..edit.clone()
                });
            }
        }
    }

    /// About how much memory its rows take.
    pub fn weight(&self) -> usize {
        self.list
            .iter()
            .filter_map(|edit| edit.row(false))
            .map(row_size)
            .sum()
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.index_by_key.reserve(more);
    }

    /// It takes the place of an earlier edit of its row, unless that is to be collected. Returns its place.
    pub(crate) fn push(&mut self, edit: RowEdit) -> usize {
        let index = *self
            .index_by_key
            .entry((edit.table, edit.key.clone()))
            .or_insert(self.list.len());
        match self.list.get_mut(index) {
            None => self.list.push(edit),
            Some(RowEdit {
                action: RowAction::Put(_),
                ..
            }) if matches!(edit.action, RowAction::Keep | RowAction::Skip) => {}
            Some(RowEdit {
                action: RowAction::Refuse(_),
                ..
            }) if matches!(edit.action, RowAction::Keep) => {}
            Some(earlier) => *earlier = edit,
        }
        index
    }

    pub(crate) fn count_of(&mut self, seq: u64, table: &str) -> &mut Count {
        self.counts.entry((seq, table.to_owned())).or_default()
    }

    pub(crate) fn add_counts_to(&self, counts: &mut Counts) {
        for (key, more) in &self.counts {
            let count = counts.entry(key.clone()).or_default();
            count.stored += more.stored;
            count.removed += more.removed;
            count.left_out += more.left_out;
            count.superseded += more.superseded;
        }
    }

    /// Of two doubts, the one that allows less stands.
    pub(crate) fn request_comparison(&mut self, table: usize, doubt: Doubt) {
        self.to_compare
            .entry(table)
            .and_modify(|earlier| *earlier = doubt.min(*earlier))
            .or_insert(doubt);
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}
