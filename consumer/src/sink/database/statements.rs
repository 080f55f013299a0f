//! Looks up, stores and removes rows of one table.
//!
//! Rows are compared here, and no engine's upsert is used. MariaDB's upsert would overwrite a row
//! that collides on another unique column, or whose key differs only in letter case. Here the
//! insert fails instead.

use std::collections::HashMap;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use towpath_sql::Database;
use towpath_sql::dialect::{Statement, TableShape};
use towpath_sql::error::RowError;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::value::Row;
use towpath_wire::cause;

/// The context of an error from a lookup. The table cannot hold such a key, and so has no row with
/// it.
#[derive(Debug, thiserror::Error)]
#[error("{}", cause!("key-unstorable", "its key cannot be stored"))]
pub(super) struct UnstorableKey;

/// How some rows differ from the stored ones. Each list has indexes into those rows.
#[derive(Default)]
pub(super) struct RowDiff {
    /// The rows whose key is not stored.
    pub(super) absent: Vec<usize>,
    /// The rows that are stored with other values. For a removal: the rows that are to be deleted.
    pub(super) changed: Vec<usize>,
}

/// Finds the stored rows that have exactly the keys of `rows`.
///
/// `on_found` gets the index of each such row, and its stored version. Returns the indexes of the
/// other rows, sorted. Of two rows with the same key, only the later one counts.
pub(super) async fn look_up(
    db: &mut Database,
    shape: TableShape<'_>,
    rows: &[&Row],
    mut on_found: impl FnMut(usize, Row) -> Result<()>,
) -> Result<Vec<usize>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let mut unmatched: HashMap<_, _> = rows
        .iter()
        .enumerate()
        .map(|(index, row)| (shape.key_digest(row), index))
        .collect();
    for lookup in db.dialect.lookup(shape, rows) {
        let mut found = db.read(shape, lookup);
        while let Some(stored) = found.try_next().await.map_err(blame_key)? {
            if let Some(index) = unmatched.remove(&shape.key_digest(&stored)) {
                on_found(index, stored)?;
            }
        }
    }
    let mut absent = Vec::from_iter(unmatched.into_values());
    absent.sort_unstable();
    Ok(absent)
}

/// A lookup binds only keys, so an error about its data is about a key.
fn blame_key(error: anyhow::Error) -> anyhow::Error {
    if error.is::<RowError>() {
        error.context(UnstorableKey)
    } else {
        error
    }
}

/// Like [`look_up`], but a key that the table cannot hold counts as absent.
///
/// Such a key is found by halving the rows of a lookup that has failed. So this must be called
/// outside a transaction, which the failure could abort.
pub(super) async fn look_up_leniently(
    db: &mut Database,
    shape: TableShape<'_>,
    rows: &[&Row],
    mut on_found: impl FnMut(usize, Row),
) -> Result<Vec<usize>> {
    let mut absent = Vec::new();
    let mut pending = Vec::from_iter(Some(0..rows.len()));
    while let Some(range) = pending.pop() {
        // Rows are reported only after the whole lookup has succeeded, so none is reported twice.
        let mut found = Vec::new();
        let lookup = look_up(db, shape, &rows[range.clone()], |index, stored| {
            found.push((range.start + index, stored));
            Ok(())
        });
        match lookup.await {
            Ok(indexes) => {
                absent.extend(indexes.into_iter().map(|index| range.start + index));
                for (index, stored) in found {
                    on_found(index, stored);
                }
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

/// Compares rows that are to be stored, or removed, with the stored ones.
///
/// `on_change` gets the index and the stored version of each row that must be updated or deleted. A
/// row of another source is never among them: its removal is skipped, and a write over it is an
/// error.
pub(super) async fn diff(
    db: &mut Database,
    plan: &MappingPlan,
    rows: &[&Row],
    is_removal: bool,
    mut on_change: impl FnMut(usize, &Row),
) -> Result<RowDiff> {
    let mut changed = Vec::new();
    let lookup = look_up(db, plan.shape(), rows, |index, stored| {
        let is_changed = if is_removal {
            plan.owns(&stored)
        } else if let Some(owner) = plan.other_owner(&stored) {
            bail!(RowError::value(cause!(
                "row-of-other-source",
                "the row with this key belongs to another source: {owner}",
                owner
            )))
        } else {
            !plan.is_same(rows[index], &stored)
        };
        if is_changed {
            on_change(index, &stored);
            changed.push(index);
        }
        Ok(())
    });
    let absent = lookup.await?;
    Ok(RowDiff { absent, changed })
}

/// Updates or inserts rows, with no regard for foreign keys or triggers. It is for tables of
/// totals.
pub(super) async fn store(db: &mut Database, plan: &MappingPlan, rows: &[Row]) -> Result<()> {
    let rows = Vec::from_iter(rows);
    let RowDiff { absent, changed } = diff(db, plan, &rows, false, |_, _| {}).await?;
    update(db, plan.shape(), &pick(&rows, &changed)).await?;
    insert(db, plan.shape(), &pick(&rows, &absent)).await?;
    Ok(())
}

/// Deletes the rows with these keys, with no regard for foreign keys or triggers. It is for tables
/// of totals.
pub(super) async fn remove(db: &mut Database, plan: &MappingPlan, keys: &[Row]) -> Result<()> {
    let keys = Vec::from_iter(keys);
    let present = diff(db, plan, &keys, true, |_, _| {}).await?.changed;
    delete(db, plan.shape(), &pick(&keys, &present)).await?;
    Ok(())
}

/// Inserts rows. Returns how many the database has added.
pub(super) async fn insert(db: &mut Database, shape: TableShape<'_>, rows: &[&Row]) -> Result<u64> {
    if rows.is_empty() {
        return Ok(0);
    }
    run_counting(db, db.dialect.insert(shape, rows)).await
}

/// Updates the rows with these keys. Returns how many the database has matched.
pub(super) async fn update(db: &mut Database, shape: TableShape<'_>, rows: &[&Row]) -> Result<u64> {
    if rows.is_empty() || shape.updatable_indexes().next().is_none() {
        return Ok(0);
    }
    run_counting(db, db.dialect.update(shape, rows)).await
}

/// Deletes the rows with these keys. Returns how many the database has matched.
pub(super) async fn delete(db: &mut Database, shape: TableShape<'_>, rows: &[&Row]) -> Result<u64> {
    if rows.is_empty() {
        return Ok(0);
    }
    run_counting(db, db.dialect.delete(shape, rows)).await
}

async fn run_counting(db: &mut Database, statements: Vec<Statement>) -> Result<u64> {
    let mut matched = 0;
    for statement in statements {
        matched += db.run(statement).await?;
    }
    Ok(matched)
}

/// The rows at these indexes.
pub(super) fn pick<'r>(rows: &[&'r Row], indexes: &[usize]) -> Vec<&'r Row> {
    indexes.iter().map(|&index| rows[index]).collect()
}
