//! What is to be done with each row of a transaction, and the counts for its receipts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::value::cell::JsonCell;
use towpath_sql::value::{Row, row_size};
use towpath_wire::{Cause, MAX_RELAY_HOPS, ShareId};

/// The latest wanted state of some rows, in terms of the destination.
///
/// Tables are identified by their index in the sink's list of tables.
#[derive(Default, Clone)]
pub(crate) struct RowEdits {
    pub(crate) list: Vec<RowEdit>,
    /// The index in `list` for each table and source key.
    index_by_key: HashMap<(usize, Vec<JsonCell>), usize>,
    /// The distinct trails of the edits, as JSON. A trail lists the shares that a row has passed.
    pub(crate) trails: Vec<String>,
    /// The tables that must be compared with their source once these edits are written.
    pub(crate) to_compare: BTreeMap<usize, ComparisonReason>,
    /// The tables with a row whose target key another source key could also be mapped to.
    pub(crate) with_lossy_keys: BTreeSet<usize>,
    /// Every row as it came, including those that a later version has replaced in `list`.
    pub(crate) batch_rows: Vec<BatchRow>,
    pub(crate) counts: BatchRowCounts,
}

/// Counts of rows, by the `seq` of their batch and the source's name for their table.
pub(crate) type BatchRowCounts = BTreeMap<(u64, String), RowCount>;

/// What has become of one table's rows in one batch.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct RowCount {
    pub(crate) stored: u64,
    pub(crate) removed: u64,
    /// Rows that the subscription does not want.
    pub(crate) left_out: u64,
    /// Rows for which a later batch, a first load or a comparison brings a later state.
    pub(crate) superseded: u64,
}

/// One row of one batch. It is kept to correct the counts if the row is refused.
#[derive(Clone)]
pub(crate) struct BatchRow {
    pub(crate) seq: u64,
    /// The index of the row's edit in [`RowEdits::list`].
    pub(crate) edit: usize,
    pub(crate) intent: RowIntent,
}

/// Which field of a [`RowCount`] a row was added to.
#[derive(Clone, Copy)]
pub(crate) enum RowIntent {
    Store,
    Remove,
    LeaveOut,
}

/// What is to be done with one row.
#[derive(Clone)]
pub(crate) struct RowEdit {
    /// An index into the sink's list of tables.
    pub(crate) table: usize,
    /// An index into [`RowEdits::trails`].
    pub(crate) trail: usize,
    /// The row's key at the source. It is empty for a row that only the target has, and in a copy.
    pub(crate) key: Vec<JsonCell>,
    pub(crate) action: RowAction,
}

#[derive(Clone)]
pub(crate) enum RowAction {
    /// Stores this mapped row.
    Put(Row),
    /// Deletes the stored row that has this row's key.
    Remove(Row),
    /// Does nothing: the row is not wanted, or its key cannot be in the target.
    Skip,
    /// Keeps the stored row although the source no longer has it, as a collecting subscription
    /// does.
    Keep,
    /// The mapping cannot convert the row, for this reason.
    Refuse(Cause),
}

impl RowEdit {
    /// The row that this edit stores or, with `is_removal`, the row whose key it removes.
    pub(crate) fn row(&self, is_removal: bool) -> Option<&Row> {
        match (&self.action, is_removal) {
            (RowAction::Put(row), false) | (RowAction::Remove(row), true) => Some(row),
            _ => None,
        }
    }
}

impl RowEdits {
    /// Adds a trail, cut to the longest length that is allowed. Returns its index in `trails`.
    pub(crate) fn add_trail<'a>(
        &mut self,
        shares: impl Iterator<Item = &'a ShareId>,
    ) -> Result<usize> {
        let shares = Vec::from_iter(shares.take(MAX_RELAY_HOPS));
        let trail = serde_json::to_string(&shares)?;
        Ok(self.trail_index(&trail))
    }

    /// The index of a trail in `trails`, to which it is added if it is new.
    fn trail_index(&mut self, trail: &str) -> usize {
        if let Some(index) = self.trails.iter().position(|known| known == trail) {
            return index;
        }
        self.trails.push(trail.to_owned());
        self.trails.len() - 1
    }

    /// Adds later edits, which replace earlier edits of the same rows. Their counts are not added.
    pub(crate) fn append(&mut self, later: Self) {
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

    /// Replaces edits by later edits of the same rows. Later edits of other rows are ignored.
    pub(crate) fn update(&mut self, later: &Self) {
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

    /// About how many bytes of memory the rows to be stored take.
    pub(crate) fn memory_size(&self) -> usize {
        self.list
            .iter()
            .filter_map(|edit| edit.row(false))
            .map(row_size)
            .sum()
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.index_by_key.reserve(more);
    }

    /// Adds an edit, which replaces an earlier edit of the same row. Returns its index in `list`.
    ///
    /// The exception is for subscriptions that collect. A row that came and went again is still
    /// stored, or still reported as refused.
    pub(crate) fn push(&mut self, edit: RowEdit) -> usize {
        let row = (edit.table, edit.key.clone());
        let index = *self.index_by_key.entry(row).or_insert(self.list.len());
        let Some(earlier) = self.list.get_mut(index) else {
            self.list.push(edit);
            return index;
        };
        let keeps_earlier = matches!(
            (&earlier.action, &edit.action),
            (RowAction::Put(_), RowAction::Keep | RowAction::Skip)
                | (RowAction::Refuse(_), RowAction::Keep)
        );
        if !keeps_earlier {
            *earlier = edit;
        }
        index
    }

    pub(crate) fn count_of(&mut self, seq: u64, table: &str) -> &mut RowCount {
        self.counts.entry((seq, table.to_owned())).or_default()
    }

    pub(crate) fn add_counts_to(&self, counts: &mut BatchRowCounts) {
        for (key, more) in &self.counts {
            let count = counts.entry(key.clone()).or_default();
            count.stored += more.stored;
            count.removed += more.removed;
            count.left_out += more.left_out;
            count.superseded += more.superseded;
        }
    }

    /// Has a table compared with its source once these edits are written.
    pub(crate) fn request_comparison(&mut self, table: usize, reason: ComparisonReason) {
        keep_stricter(&mut self.to_compare, table, reason);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}

/// Adds a reason to compare a table. Of two reasons, the one that allows fewer deletes is kept.
pub(crate) fn keep_stricter(
    to_compare: &mut BTreeMap<usize, ComparisonReason>,
    table: usize,
    reason: ComparisonReason,
) {
    let kept = to_compare.entry(table).or_insert(reason);
    *kept = reason.min(*kept);
}
