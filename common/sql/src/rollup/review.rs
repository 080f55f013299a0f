//! Computes every total of a roll-up anew, to compare the stored ones with them, or to replace those.

use std::collections::HashSet;

use anyhow::Result;
use towpath_wire::command::{Difference, DifferenceKind};

use super::{ComputedTotals, RollupGroup, RollupTable};
use crate::{Database, page::Budget, plan::MappingPlan, value::Row};

const PAGE: Budget = Budget {
    rows: 5000,
    bytes: 8 << 20,
};
/// A review remembers so many groups that it has done. If it forgets one, it only does that again.
const MAX_REMEMBERED_GROUPS: usize = 500_000;

/// How far a review has come. It goes through the groups that have rows, and then through those that have totals.
#[derive(Default)]
pub struct Review {
    repairs: bool,
    /// A total whose rows are all gone stays.
    keeps_history: bool,
    is_at_totals: bool,
    is_over: bool,
    from: Option<String>,
    done: HashSet<u128>,
}

impl Review {
    pub fn new(repairs: bool, keeps_history: bool) -> Self {
        Self {
            repairs,
            keeps_history,
            ..Self::default()
        }
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }
}

impl RollupTable {
    pub(crate) async fn rebuild(&self, db: &mut Database, rows: &MappingPlan) -> Result<()> {
        let mut review = Review::new(true, false);
        while !review.is_over {
            self.review(db, rows, &mut review).await?;
        }
        Ok(())
    }

    /// Does the next page. Returns the totals that were wrong.
    pub(crate) async fn review(
        &self,
        db: &mut Database,
        rows: &MappingPlan,
        review: &mut Review,
    ) -> Result<Vec<Difference>> {
        if review.repairs && !review.is_at_totals && review.from.is_none() {
            self.ensure_index(db, rows).await?;
        }
        let (groups, strays) = self.next_groups(db, rows, review).await?;
        let ComputedTotals { filled, emptied } = self.compute(db, groups).await?;
        let gone = if review.keeps_history {
            strays
        } else {
            [strays, emptied].concat()
        };

        let plan = &self.plan;
        let mut found = Vec::new();
        let comparing = db
            .match_up(plan.shape(), &Vec::from_iter(&filled), |index, stored| {
                found.extend(
                    (!plan.is_same(&filled[index], &stored))
                        .then(|| plan.difference(&stored, DifferenceKind::Different)),
                );
                Ok(())
            })
            .await?;
        found.extend(
            comparing
                .into_iter()
                .map(|index| plan.difference(&filled[index], DifferenceKind::Missing)),
        );
        db.match_up(plan.shape(), &Vec::from_iter(&gone), |_, stored| {
            found.push(plan.difference(&stored, DifferenceKind::Extra));
            Ok(())
        })
        .await?;
        if review.repairs && !found.is_empty() {
            db.run(db.engine.begin()).await?;
            db.store(plan, &gone, true).await?;
            db.store(plan, &filled, false).await?;
            db.run("COMMIT").await?;
        }
        Ok(found)
    }

    /// The groups of the next page that are not done yet, and its totals that are of no group.
    async fn next_groups(
        &self,
        db: &mut Database,
        rows: &MappingPlan,
        review: &mut Review,
    ) -> Result<(Vec<RollupGroup>, Vec<Row>)> {
        // The table of totals has its columns in the order of a group's, and the constants first.
        let own_scope = Vec::from_iter(
            rows.scope
                .iter()
                .map(|(_, constant)| constant.clone())
                .enumerate(),
        );
        let (plan, scope, indexes) = match review.is_at_totals {
            false => (rows, &rows.scope, self.group_indexes.clone()),
            true => (
                &self.plan,
                &own_scope,
                (0..self.group_indexes.len()).collect(),
            ),
        };
        let mut groups = Vec::new();
        let mut strays = Vec::new();
        let note = |row: Row| {
            let group = self.group(indexes.iter().map(|&index| row[index].clone()));
            if review.is_at_totals
                && group
                    .as_ref()
                    .is_some_and(|(_, group)| self.is_stray(&row, group))
            {
                strays.push(row);
            }
            groups.extend(
                group
                    .filter(|(digest, _)| review.done.insert(*digest))
                    .map(|(_, group)| group),
            );
            Ok(())
        };
        review.from = db
            .page(plan.shape(), scope, review.from.as_deref(), PAGE, note)
            .await?;
        if review.from.is_none() {
            review.is_over = std::mem::replace(&mut review.is_at_totals, true);
        } else if review.done.len() > MAX_REMEMBERED_GROUPS {
            review.done.clear();
        }
        Ok((groups, strays))
    }

    /// Whether a stored total starts where no group does, as after a change of `every` or `day_starts`.
    fn is_stray(&self, total: &Row, group: &RollupGroup) -> bool {
        let digest = |row: &Row| self.plan.shape().key_digest(row);
        self.plan
            .map_key(group)
            .is_ok_and(|key| digest(&key) != digest(total))
    }
}
