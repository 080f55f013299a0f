//! Computes every total of a roll-up again, to check the stored totals or to replace them.

use std::collections::HashSet;

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::database::paging::PageBudget;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::value::Row;
use towpath_wire::command::{Difference, DifferenceKind};

use super::table::{ComputedTotals, RollupGroup, RollupTable};
use crate::sink::database::statements;

const PAGE: PageBudget = PageBudget {
    rows: 5000,
    bytes: 8 << 20,
};
/// A review remembers this many groups that it has done. A group that it forgets is only computed
/// twice.
const MAX_REMEMBERED_GROUPS: usize = 500_000;

/// The progress of a review of one roll-up.
///
/// A review first pages through the base table, to find the groups that have rows. Then it pages
/// through the table of totals, to find the totals that should not be there.
#[derive(Default)]
pub(crate) struct RollupReview {
    repairs: bool,
    keeps_history: bool,
    /// The base table is done, and the table of totals is being read.
    is_at_totals: bool,
    is_over: bool,
    bookmark: Option<String>,
    /// The digests of the groups that are done.
    done: HashSet<u128>,
}

/// What one page of a review has found.
struct ReviewPage {
    /// The groups that were not done yet.
    groups: Vec<RollupGroup>,
    /// The stored totals that belong to no group.
    strays: Vec<Row>,
}

/// Builds or corrects all the totals of a roll-up. `base` is the plan of the table that it totals.
pub(crate) async fn rebuild(
    db: &mut Database,
    rollup: &RollupTable,
    base: &MappingPlan,
) -> Result<()> {
    let mut review = RollupReview::new(true, false);
    while !review.is_over {
        review.next_page(db, rollup, base).await?;
    }
    Ok(())
}

impl RollupReview {
    /// Begins a review. With `repairs`, wrong totals are corrected. With `keeps_history`, a total
    /// stays even if all its rows are gone.
    pub(crate) fn new(repairs: bool, keeps_history: bool) -> Self {
        Self {
            repairs,
            keeps_history,
            ..Self::default()
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over
    }

    /// Reviews the groups of the next page. Returns the totals that were wrong.
    pub(crate) async fn next_page(
        &mut self,
        db: &mut Database,
        rollup: &RollupTable,
        base: &MappingPlan,
    ) -> Result<Vec<Difference>> {
        let is_first_page = !self.is_at_totals && self.bookmark.is_none();
        if self.repairs && is_first_page {
            rollup.ensure_index(db, base).await?;
        }
        let ReviewPage { groups, strays } = self.read_page(db, rollup, base).await?;
        let ComputedTotals { filled, emptied } = rollup.compute(db, groups).await?;
        let mut unwanted = strays;
        if !self.keeps_history {
            unwanted.extend(emptied);
        }
        let plan = &rollup.plan;
        let differences = wrong_totals(db, plan, &filled, &unwanted).await?;
        if self.repairs && !differences.is_empty() {
            db.run(db.dialect.begin()).await?;
            statements::remove(db, plan, &unwanted).await?;
            statements::store(db, plan, &filled).await?;
            db.run("COMMIT").await?;
        }
        Ok(differences)
    }

    /// Reads the next page of the base table or of the totals, and moves on.
    async fn read_page(
        &mut self,
        db: &mut Database,
        rollup: &RollupTable,
        base: &MappingPlan,
    ) -> Result<ReviewPage> {
        let mut plan = base;
        let mut scope = base.scope.clone();
        let mut group_indexes = rollup.group_indexes.clone();
        if self.is_at_totals {
            // The table of totals begins with a group's columns, and the constants come first.
            plan = &rollup.plan;
            let constants = scope.into_iter().map(|(_, constant)| constant);
            scope = constants.enumerate().collect();
            group_indexes = (0..group_indexes.len()).collect();
        }
        let mut groups = Vec::new();
        let mut strays = Vec::new();
        let add_row = |row: Row| {
            let values = group_indexes.iter().map(|&index| row[index].clone());
            let Some((digest, group)) = rollup.group(values) else {
                return Ok(());
            };
            if self.is_at_totals && is_stray(&rollup.plan, &row, &group) {
                strays.push(row);
            }
            if self.done.insert(digest) {
                groups.push(group);
            }
            Ok(())
        };
        let from = self.bookmark.as_deref();
        self.bookmark = db.page(plan.shape(), &scope, from, PAGE, add_row).await?;
        if self.bookmark.is_none() {
            self.is_over = self.is_at_totals;
            self.is_at_totals = true;
        } else if self.done.len() > MAX_REMEMBERED_GROUPS {
            self.done.clear();
        }
        Ok(ReviewPage { groups, strays })
    }
}

/// Compares the stored totals with those that should be there, and with the keys that should not.
async fn wrong_totals(
    db: &mut Database,
    plan: &MappingPlan,
    wanted: &[Row],
    unwanted: &[Row],
) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    let wanted = Vec::from_iter(wanted);
    let lookup = statements::look_up(db, plan.shape(), &wanted, |index, stored| {
        if !plan.is_same(wanted[index], &stored) {
            found.push(plan.difference(&stored, DifferenceKind::Different));
        }
        Ok(())
    });
    let absent = lookup.await?;
    for index in absent {
        found.push(plan.difference(wanted[index], DifferenceKind::Missing));
    }
    let unwanted = Vec::from_iter(unwanted);
    let lookup = statements::look_up(db, plan.shape(), &unwanted, |_, stored| {
        found.push(plan.difference(&stored, DifferenceKind::Extra));
        Ok(())
    });
    lookup.await?;
    Ok(found)
}

/// Whether a stored total does not start where its group does, as after a change of `every` or
/// `day_starts`.
fn is_stray(plan: &MappingPlan, total: &Row, group: &RollupGroup) -> bool {
    let digest = |row: &Row| plan.shape().key_digest(row);
    plan.map_key(group)
        .is_ok_and(|key| digest(&key) != digest(total))
}
