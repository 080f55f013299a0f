//! Looks up, stores and removes some rows of one table.
//!
//! It compares for itself and uses no engine's upsert. MariaDB's would overwrite a row that collides
//! on another unique column, or whose key differs only in letter case. Here the insert fails instead.

use std::collections::HashMap;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use towpath_wire::cause;

use crate::{
    Database,
    engine::{Shape, Statement},
    error::RowError,
    plan::MappingPlan,
    value::Row,
};

/// The context of an error that came from looking a key up. The table cannot hold such a key, and so has no row with it.
#[derive(Debug, thiserror::Error)]
#[error("{}", cause!("key-unstorable", "its key cannot be stored"))]
pub(super) struct UnstorableKey;

/// Some rows by their places, as they stand to those that are stored.
#[derive(Default)]
pub(super) struct RowDiff {
    pub(super) absent: Vec<usize>,
    /// Those that differ; or, of rows that are to go, those that are there.
    pub(super) changed: Vec<usize>,
}

pub(super) fn pick<'r>(rows: &[&'r Row], indexes: &[usize]) -> Vec<&'r Row> {
    indexes.iter().map(|&index| rows[index]).collect()
}

impl Database {
    /// Hands `each` the place of every row with the stored one that has exactly its key. Returns the places of those
    /// that have none. Of two rows with one key, only the later counts.
    pub(crate) async fn match_up(
        &mut self,
        shape: Shape<'_>,
        rows: &[&Row],
        mut each: impl FnMut(usize, Row) -> Result<()>,
    ) -> Result<Vec<usize>> {
        let mut latest: HashMap<_, _> = rows
            .iter()
            .enumerate()
            .map(|(index, row)| (shape.key_digest(row), index))
            .collect();
        for lookup in if rows.is_empty() {
            Vec::new()
        } else {
            self.engine.lookup(shape, rows)
        } {
            let mut found = self.read(shape, lookup);
            let blame = |error: anyhow::Error| {
                if error.is::<RowError>() {
                    error.context(UnstorableKey)
                } else {
                    error
                }
            };
            while let Some(stored) = found.try_next().await.map_err(blame)? {
                if let Some(index) = latest.remove(&shape.key_digest(&stored)) {
                    each(index, stored)?;
                }
            }
        }
        let mut indexes = Vec::from_iter(latest.into_values());
        indexes.sort_unstable();
        Ok(indexes)
    }

    /// Like [`Self::match_up`] outside a transaction, where a key that the table cannot hold counts as absent.
    pub(crate) async fn match_up_any(
        &mut self,
        shape: Shape<'_>,
        rows: &[&Row],
        mut each: impl FnMut(usize, Row),
    ) -> Result<Vec<usize>> {
        let mut absent = Vec::new();
        let mut pending = Vec::from_iter(Some(0..rows.len()));
        while let Some(range) = pending.pop() {
            let mut found = Vec::new();
            let matching = self.match_up(shape, &rows[range.clone()], |index, stored| {
                found.push((range.start + index, stored));
                Ok(())
            });
            match matching.await {
                Ok(indexes) => {
                    absent.extend(indexes.into_iter().map(|index| range.start + index));
                    found
                        .into_iter()
                        .for_each(|(index, stored)| each(index, stored));
                }
                Err(error) if !error.is::<UnstorableKey>() => return Err(error),
                Err(_) if range.len() == 1 => absent.push(range.start),
                Err(_) => {
                    let middle = range.start.midpoint(range.end);
                    pending.extend([middle..range.end, range.start..middle]);
                }
            }
        }
        Ok(absent)
    }

    /// `on_change` is given the place of each row that is to change or go, with the stored one.
    pub(super) async fn sort(
        &mut self,
        plan: &MappingPlan,
        rows: &[&Row],
        is_removal: bool,
        mut on_change: impl FnMut(usize, &Row),
    ) -> Result<RowDiff> {
        let mut changed = Vec::new();
        let absent = self.match_up(plan.shape(), rows, |index, stored| {
            let is_changed = match is_removal {
                true => plan.owns(&stored),
                false if let Some(owner) = plan.other_owner(&stored) => {
                    bail!(RowError::value(cause!(
                        "row-of-other-source",
                        "the row with this key belongs to another source: {owner}",
                        owner
                    )))
                }
                false => !plan.is_same(rows[index], &stored),
            };
            if is_changed {
                on_change(index, &stored);
                changed.push(index);
            }
            Ok(())
        });
        Ok(RowDiff {
            absent: absent.await?,
            changed,
        })
    }

    /// For a table of Towpath's own, which has no rules.
    pub(crate) async fn store(
        &mut self,
        plan: &MappingPlan,
        rows: &[Row],
        is_removal: bool,
    ) -> Result<()> {
        let rows = Vec::from_iter(rows);
        let RowDiff { absent, changed } = self.sort(plan, &rows, is_removal, |_, _| {}).await?;
        if is_removal {
            self.delete(plan.shape(), &pick(&rows, &changed)).await?;
        } else {
            self.update(plan.shape(), &pick(&rows, &changed)).await?;
            self.insert(plan.shape(), &pick(&rows, &absent)).await?;
        }
        Ok(())
    }

    /// Each of these returns how many rows it has matched.
    pub(super) async fn insert(&mut self, shape: Shape<'_>, rows: &[&Row]) -> Result<u64> {
        let statements = (!rows.is_empty()).then(|| self.engine.insert(shape, rows));
        self.run_counting(statements).await
    }

    pub(super) async fn update(&mut self, shape: Shape<'_>, rows: &[&Row]) -> Result<u64> {
        let statements = (!rows.is_empty() && shape.updatable_indexes().next().is_some())
            .then(|| self.engine.update(shape, rows));
        self.run_counting(statements).await
    }

    pub(super) async fn delete(&mut self, shape: Shape<'_>, rows: &[&Row]) -> Result<u64> {
        let statements = (!rows.is_empty()).then(|| self.engine.delete(shape, rows));
        self.run_counting(statements).await
    }

    async fn run_counting(&mut self, statements: Option<Vec<Statement>>) -> Result<u64> {
        let mut matched = 0;
        for statement in statements.unwrap_or_default() {
            matched += self.run(statement).await?;
        }
        Ok(matched)
    }
}
