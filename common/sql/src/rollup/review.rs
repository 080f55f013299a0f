//! Computes every total of a roll-up anew, to compare the stored ones with them, or to replace those.

use std::collections::HashSet;

use anyhow::Result;
use towpath_wire::command::{Difference, DifferenceKind};

use super::{Computed, Group, Rollup};
use crate::{Database, page::Budget, plan::Plan, value::Row};

const PAGE: Budget = Budget {
    rows: 5000,
    bytes: 8 << 20,
};
/// A review remembers so many groups that it has done. If it forgets one, it only does that again.
const REMEMBERED: usize = 500_000;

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

impl Rollup {
    pub(crate) async fn rebuild(&self, db: &mut Database, rows: &Plan) -> Result<()> {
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
        rows: &Plan,
        review: &mut Review,
    ) -> Result<Vec<Difference>> {
        if review.repairs && !review.is_at_totals && review.from.is_none() {
            self.index(db, rows).await?;
        }
        let (groups, strays) = self.next_groups(db, rows, review).await?;
        let Computed { filled, emptied } = self.compute(db, groups).await?;
        let gone = if review.keeps_history {
            strays
        } else {
            [strays, emptied].concat()
        };

        let plan = &self.plan;
        let mut found = Vec::new();
        let comparing = db
            .match_up(plan.shape(), &Vec::from_iter(&filled), |place, stored| {
                found.extend(
                    (!plan.is_same(&filled[place], &stored))
                        .then(|| plan.difference(&stored, DifferenceKind::Different)),
                );
                Ok(())
            })
            .await?;
        found.extend(
            comparing
                .into_iter()
                .map(|place| plan.difference(&filled[place], DifferenceKind::Missing)),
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
        rows: &Plan,
        review: &mut Review,
    ) -> Result<(Vec<Group>, Vec<Row>)> {
        // The table of totals has its columns in the order of a group's, and the constants first.
        let own_scope = Vec::from_iter(
            rows.scope
                .iter()
                .map(|(_, constant)| constant.clone())
                .enumerate(),
        );
        let (plan, scope, places) = match review.is_at_totals {
            false => (rows, &rows.scope, self.places.clone()),
            true => (&self.plan, &own_scope, (0..self.places.len()).collect()),
        };
        let mut groups = Vec::new();
        let mut strays = Vec::new();
        let note = |row: Row| {
            let group = self.group(places.iter().map(|&place| row[place].clone()));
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
        } else if review.done.len() > REMEMBERED {
            review.done.clear();
        }
        Ok((groups, strays))
    }

    /// Whether a stored total starts where no group does, as after a change of `every` or `day_starts`.
    fn is_stray(&self, total: &Row, group: &Group) -> bool {
        let digest = |row: &Row| self.plan.shape().key_digest(row);
        self.plan
            .map_key(group)
            .is_ok_and(|key| digest(&key) != digest(total))
    }
}
