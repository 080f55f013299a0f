//! What a comparison has found so far.

use towpath_sql::target::{Extra, RowId};
use towpath_wire::command::Difference;

use crate::differences::DifferenceSample;

#[derive(Default)]
pub(in crate::tables) struct RowTally {
    pub(in crate::tables) rows: u64,
    pub(in crate::tables) found: u64,
    pub(in crate::tables) remaining: u64,
    /// How many of those found are in tables with `capture = "none"`.
    pub(in crate::tables) uncaptured: u64,
    pub(in crate::tables) differences: DifferenceSample,
    pub(in crate::tables) is_whole: bool,
    pub(in crate::tables) compared: Vec<TableResult>,
    /// The rows that the database has refused to take, and by table, some among which are those that it has refused to remove.
    pub(super) stuck: Vec<RowId>,
    pub(super) stuck_extra: Vec<(String, Extra)>,
}

/// What a comparison has found of one table.
pub(in crate::tables) struct TableResult {
    pub(in crate::tables) table: String,
    /// The table's [`towpath_sql::target::Doubted::doubts`] when the comparison began, which clears those.
    pub(in crate::tables) doubts: u32,
    /// Rows are left that only this side has.
    pub(in crate::tables) has_extra: bool,
    pub(super) found: u64,
    pub(in crate::tables) remaining: u64,
    /// No difference is left, and yet the two tables count their rows so.
    pub(super) miscount: Option<RowCounts>,
}

#[derive(Clone, Copy)]
pub(super) struct RowCounts {
    pub(super) theirs: u64,
    pub(super) ours: u64,
}

impl RowTally {
    pub(super) fn is_stuck(&self) -> bool {
        !self.stuck.is_empty() || !self.stuck_extra.is_empty()
    }

    pub(super) fn add(
        &mut self,
        found: u64,
        remaining: u64,
        named: impl IntoIterator<Item = Difference>,
    ) {
        self.found += found;
        self.remaining += remaining;
        self.differences.add(named);
    }
}
