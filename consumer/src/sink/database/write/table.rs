//! What a write needs to know about one target table.

use towpath_sql::mapping::plan::MappingPlan;

use super::rules::TableRules;
use crate::sink::database::rollup::RollupTable;

/// A table that a transaction writes.
pub(crate) struct WriteTable<'a> {
    pub(crate) plan: &'a MappingPlan,
    pub(crate) rules: &'a TableRules,
    /// The roll-ups that are updated in the same transaction.
    pub(crate) rollups: &'a [RollupTable],
    /// This node shares the table again. So Towpath's triggers are on it, and must be given the
    /// trail of each row.
    pub(crate) is_captured: bool,
}
