//! Roll-ups: tables of totals by hour, day or month over a target table.
//!
//! Totals are never adjusted by a difference. Each group that a write touches is computed again
//! from the stored rows, in the same transaction.
//!
//! - [`TouchedGroups`] does that for a write.
//! - [`table`] plans a table of totals, and computes a group.
//! - [`period`] finds the period of a time, and [`aggregate`] computes one sum, minimum or the
//!   like.
//! - [`review`] checks or rebuilds a whole table of totals.

mod aggregate;
mod period;
mod review;
mod table;

use std::collections::BTreeMap;

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::value::Row;

pub(crate) use self::review::{RollupReview, rebuild};
pub(crate) use self::table::RollupTable;
use self::table::{ComputedTotals, RollupGroup};
use crate::sink::database::statements;

/// The groups that a write has touched, for each roll-up of its table. Groups are keyed by their
/// digest.
pub(crate) struct TouchedGroups<'a>(Vec<(&'a RollupTable, BTreeMap<u128, RollupGroup>)>);

impl<'a> TouchedGroups<'a> {
    pub(crate) fn new(rollups: &'a [RollupTable]) -> Self {
        let empty = rollups.iter().map(|rollup| (rollup, BTreeMap::new()));
        Self(empty.collect())
    }

    /// Adds the groups of a row. For an update, call this with both its old and its new version.
    pub(crate) fn touch(&mut self, row: &Row) {
        for (rollup, groups) in &mut self.0 {
            groups.extend(rollup.group_of(row));
        }
    }

    /// Computes and stores the totals of the touched groups. Call this after the rows are written.
    pub(crate) async fn recompute(self, db: &mut Database) -> Result<()> {
        for (rollup, groups) in self.0 {
            let groups = groups.into_values().collect();
            let ComputedTotals { filled, emptied } = rollup.compute(db, groups).await?;
            statements::remove(db, &rollup.plan, &emptied).await?;
            statements::store(db, &rollup.plan, &filled).await?;
        }
        Ok(())
    }
}
