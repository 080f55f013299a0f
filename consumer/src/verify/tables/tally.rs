//! What a comparison of tables has found so far.

use towpath_wire::command::Difference;

use crate::sink::database::target::ExtraRow;
use crate::sink::row_sink::RowId;
use crate::verify::differences::DifferenceSample;

#[derive(Default)]
pub(crate) struct RowTally {
    /// How many rows the source has in the compared tables.
    pub(crate) rows: u64,
    pub(crate) found: u64,
    /// How many differences are left after the repair.
    pub(crate) remaining: u64,
    /// How many of those found are in tables with `capture = "none"`.
    pub(crate) uncaptured: u64,
    pub(crate) differences: DifferenceSample,
    pub(crate) covers_all_tables: bool,
    pub(crate) tables: Vec<TableResult>,
    /// The rows that the database has refused to take.
    pub(crate) refused_writes: Vec<RowId>,
    /// Extra rows with their tables. Among them are those that the database has refused to remove.
    pub(crate) refused_removals: Vec<(String, ExtraRow)>,
}

/// What a comparison has found in one table.
pub(crate) struct TableResult {
    pub(crate) table: String,
    /// How many requests for a comparison the table had when a repairing one began. That one clears
    /// those requests, and no later ones.
    pub(crate) cleared_requests: u32,
    /// Rows are left that only this side has.
    pub(crate) has_extra: bool,
    pub(crate) found: u64,
    pub(crate) remaining: u64,
    /// Set if no difference is left, and yet the two tables count their rows differently.
    pub(crate) miscount: Option<RowCounts>,
}

#[derive(Clone, Copy)]
pub(crate) struct RowCounts {
    pub(crate) theirs: u64,
    pub(crate) ours: u64,
}

impl RowTally {
    pub(crate) fn has_refusals(&self) -> bool {
        !self.refused_writes.is_empty() || !self.refused_removals.is_empty()
    }

    pub(crate) fn add(
        &mut self,
        found: u64,
        remaining: u64,
        named: impl IntoIterator<Item = Difference>,
    ) {
        self.found += found;
        self.remaining += remaining;
        self.differences.add(named);
    }

    /// The names of the tables whose result meets the condition.
    pub(crate) fn tables_where(&self, condition: impl Fn(&TableResult) -> bool) -> Vec<String> {
        self.tables
            .iter()
            .filter(|result| condition(result))
            .map(|result| result.table.clone())
            .collect()
    }
}
