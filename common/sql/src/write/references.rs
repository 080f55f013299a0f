//! Does the work of foreign keys that are switched off, and keeps those that are on from cascading.

use anyhow::Result;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, cause};

use super::{EditId, WriteTable, rules::ForeignKeyRule};
use crate::{
    Database,
    cell::{self, Cell},
    engine::{Engine, Shape, list},
    foreign_key::ForeignKey,
    table::Column,
    value::{Row, Value},
};

/// A row that had children when it went, or when the values changed by which they refer to it. They must have gone or
/// changed too by the end of the transaction.
#[derive(Serialize, Deserialize)]
pub(super) struct RemovedParent {
    pub(super) at: EditId,
    pub(super) table: usize,
    /// The row's key at the source.
    pub(super) key: Vec<Cell>,
    /// The foreign key's place among the table's children, and the values that it refers to.
    pub(super) reference: usize,
    pub(super) values: Vec<Cell>,
}

/// The rows of a quoted table that meet a condition, in which a row is called `written`. It can stand for a table in a lookup.
fn filtered_table<'a>(
    dialect: &dyn Engine,
    table: &str,
    columns: impl Iterator<Item = &'a Column>,
    condition: &str,
) -> String {
    let mut names = Vec::from_iter(columns.map(|column| dialect.quote(&column.name)));
    names.sort();
    names.dedup();
    format!(
        "(SELECT {} FROM {table} written WHERE {condition})",
        names.join(", ")
    )
}

/// The condition that the row `written` refers to a parent which is not there.
fn is_orphan(dialect: &dyn Engine, ForeignKeyRule { key, .. }: &ForeignKeyRule) -> String {
    let refers = list(
        key.child
            .columns
            .iter()
            .map(|name| format!("written.{} IS NOT NULL", dialect.quote(name))),
        " AND ",
    );
    let parents = dialect.quote_table(&key.parent.table);
    format!(
        "{refers} AND NOT EXISTS (SELECT 1 FROM {parents} other WHERE {})",
        key.join_condition(dialect, "written", "other")
    )
}

/// The columns of this table that a foreign key refers to.
fn referenced_columns(destination: &WriteTable, reference: &ForeignKeyRule) -> Vec<Column> {
    let column = |name: &String| {
        let table = destination.rules.table.as_ref()?;
        Some(table.columns[table.find(name)?].clone())
    };
    reference
        .key
        .parent
        .columns
        .iter()
        .filter_map(column)
        .collect()
}

/// Those of the rows whose stored versions in a quoted table meet a condition: each by its place, with its values in `more`.
async fn rows_matching(
    db: &mut Database,
    shape: Shape<'_>,
    rows: &[&Row],
    condition: &str,
    more: &[Column],
) -> Result<Vec<(usize, Row)>> {
    let columns = Vec::from_iter(shape.key_columns().chain(more).cloned());
    let key = Vec::from_iter(0..shape.key.len());
    let table = filtered_table(db.engine, shape.table, columns.iter(), condition);
    let keys = Vec::from_iter(
        rows.iter()
            .map(|row| Row::from_iter(shape.key.iter().map(|&index| row[index].clone()))),
    );
    let mut found = Vec::new();
    let keys = Vec::from_iter(&keys);
    let finding = db.match_up(
        Shape {
            table: &table,
            columns: &columns,
            key: &key,
        },
        &keys,
        |index, mut stored| {
            found.push((index, stored.split_off(key.len())));
            Ok(())
        },
    );
    finding.await?;
    Ok(found)
}

/// The condition that a chain of foreign keys leads from the row called `parent` to some row.
fn chain_exists(dialect: &dyn Engine, parent: &str, chain: &[&ForeignKey]) -> String {
    let Some((key, rest)) = chain.split_first() else {
        return "1 = 1".into();
    };
    let child = format!("other{}", rest.len());
    let children = dialect.quote_table(&key.child.table);
    let joins = key.join_condition(dialect, &child, parent);
    format!(
        "EXISTS (SELECT 1 FROM {children} {child} WHERE {joins} AND {})",
        chain_exists(dialect, &child, rest)
    )
}

/// Those of the rows that have children by this foreign key: each by its place, with the values that are referred to. With
/// `must_lead_on`, a child counts only if a delete of it would cascade along one of [`ForeignKeyRule::onward`].
pub(super) async fn with_children(
    db: &mut Database,
    destination: &WriteTable<'_>,
    reference: &ForeignKeyRule,
    rows: &[&Row],
    must_lead_on: bool,
) -> Result<Vec<(usize, Vec<Cell>)>> {
    let chains = if must_lead_on {
        &reference.indirect_cascades[..]
    } else {
        &[Vec::new()]
    };
    let follows = |chain: &Vec<ForeignKey>| {
        chain_exists(
            db.engine,
            "written",
            &Vec::from_iter([&reference.key].into_iter().chain(chain)),
        )
    };
    let condition = list(chains.iter().map(follows), " OR ");
    let columns = referenced_columns(destination, reference);
    let found = rows_matching(db, destination.plan.shape(), rows, &condition, &columns).await?;
    let cells = |values: Row| {
        values
            .into_iter()
            .zip(&columns)
            .map(|(value, column)| cell::write(value, &column.kind))
            .collect()
    };
    Ok(found
        .into_iter()
        .map(|(index, values)| (index, cells(values)))
        .collect())
}

/// Whether a change of a row is one of the values that this foreign key refers to.
pub(super) fn changes_referenced_values(
    shape: Shape,
    reference: &ForeignKeyRule,
    row: &Row,
    stored: &Row,
) -> bool {
    let is_referred_to = |column: &Column| {
        reference
            .key
            .parent
            .columns
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&column.name))
    };
    shape
        .columns
        .iter()
        .enumerate()
        .any(|(index, column)| is_referred_to(column) && !row[index].is(&stored[index]))
}

/// Those of the stored rows that break a constraint which was switched off: each by its place, with the reason.
pub(super) async fn violations(
    db: &mut Database,
    destination: &WriteTable<'_>,
    rows: &[&Row],
) -> Result<Vec<(usize, Cause)>> {
    let dialect = db.engine;
    let shape = destination.plan.shape();
    let mut checks = Vec::new();
    for reference in destination
        .rules
        .parents
        .iter()
        .filter(|reference| !reference.is_trusted)
    {
        let key = &reference.key;
        let reason = cause!(
            "foreign-key-unmet",
            "the foreign key {key} finds no row in {table}",
            key = key.name,
            table = key.parent.root.name
        );
        // A foreign key may be one partition's alone.
        checks.push((
            dialect.quote_table(&key.child.table),
            is_orphan(dialect, reference),
            reason,
        ));
    }
    for (name, condition) in &destination.rules.deferrable_uniques {
        checks.push((
            shape.table.to_owned(),
            condition.clone(),
            cause!(
                "unique-key-broken",
                "it would break the unique key {key}",
                key = name
            ),
        ));
    }
    let mut all = Vec::new();
    for (table, condition, reason) in checks {
        let found = rows_matching(
            db,
            Shape {
                table: &table,
                ..shape
            },
            rows,
            &condition,
            &[],
        )
        .await?;
        all.extend(found.into_iter().map(|(index, _)| (index, reason.clone())));
    }
    Ok(all)
}

/// Whether some row still refers to one of these former parents, which are all of one foreign key, and finds no other.
pub(super) async fn has_orphans(
    db: &mut Database,
    destination: &WriteTable<'_>,
    parents: &[RemovedParent],
) -> Result<bool> {
    let dialect = db.engine;
    let Some(first) = parents.first() else {
        return Ok(false);
    };
    let reference = &destination.rules.children[first.reference];
    let named = referenced_columns(destination, reference)
        .into_iter()
        .zip(&reference.key.child.columns);
    let columns = Vec::from_iter(named.map(|(column, name)| Column {
        name: name.clone(),
        ..column
    }));
    let children = dialect.quote_table(&reference.key.child.table);
    let table = filtered_table(
        dialect,
        &children,
        columns.iter(),
        &is_orphan(dialect, reference),
    );
    let key = Vec::from_iter(0..columns.len());
    let shape = Shape {
        table: &table,
        columns: &columns,
        key: &key,
    };
    let keys = parents
        .iter()
        .map(|parent| shape.read_key(parent.values.clone()))
        .collect::<Result<Vec<Vec<Value>>>>()?;
    for lookup in dialect.lookup(shape, &Vec::from_iter(&keys)) {
        if db.read(shape, lookup).try_next().await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn still_referred_to(reference: &ForeignKeyRule) -> Cause {
    let key = &reference.key;
    cause!(
        "row-still-referred-to",
        "rows of {table} still refer to it by the foreign key {key}",
        table = key.child.root.name,
        key = key.name
    )
}
