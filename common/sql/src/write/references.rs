//! Does the work of foreign keys that are switched off, and keeps those that are on from cascading.

use anyhow::Result;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, cause};

use super::{EditAt, Sink, rules::Reference};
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
pub(super) struct FormerParent {
    pub(super) at: EditAt,
    pub(super) table: usize,
    /// The row's key at the source.
    pub(super) key: Vec<Cell>,
    /// The foreign key's place among the table's children, and the values that it refers to.
    pub(super) reference: usize,
    pub(super) values: Vec<Cell>,
}

/// The rows of a quoted table that meet a condition, in which a row is called `written`. It can stand for a table in a lookup.
fn those_that<'a>(
    engine: &dyn Engine,
    table: &str,
    columns: impl Iterator<Item = &'a Column>,
    condition: &str,
) -> String {
    let mut names = Vec::from_iter(columns.map(|column| engine.quote(&column.name)));
    names.sort();
    names.dedup();
    format!(
        "(SELECT {} FROM {table} written WHERE {condition})",
        names.join(", ")
    )
}

/// The condition that the row `written` refers to a parent which is not there.
fn is_orphan(engine: &dyn Engine, Reference { key, .. }: &Reference) -> String {
    let refers = list(
        key.child
            .columns
            .iter()
            .map(|name| format!("written.{} IS NOT NULL", engine.quote(name))),
        " AND ",
    );
    let parents = engine.quote_table(&key.parent.table);
    format!(
        "{refers} AND NOT EXISTS (SELECT 1 FROM {parents} other WHERE {})",
        key.joins(engine, "written", "other")
    )
}

/// The columns of this table that a foreign key refers to.
fn referred_to(sink: &Sink, reference: &Reference) -> Vec<Column> {
    let column = |name: &String| {
        let table = sink.rules.table.as_ref()?;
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
async fn meeting(
    db: &mut Database,
    shape: Shape<'_>,
    rows: &[&Row],
    condition: &str,
    more: &[Column],
) -> Result<Vec<(usize, Row)>> {
    let columns = Vec::from_iter(shape.key_columns().chain(more).cloned());
    let key = Vec::from_iter(0..shape.key.len());
    let table = those_that(db.engine, shape.table, columns.iter(), condition);
    let keys = Vec::from_iter(
        rows.iter()
            .map(|row| Row::from_iter(shape.key.iter().map(|&place| row[place].clone()))),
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
        |place, mut stored| {
            found.push((place, stored.split_off(key.len())));
            Ok(())
        },
    );
    finding.await?;
    Ok(found)
}

/// The condition that a chain of foreign keys leads from the row called `parent` to some row.
fn leads_on(engine: &dyn Engine, parent: &str, chain: &[&ForeignKey]) -> String {
    let Some((key, rest)) = chain.split_first() else {
        return "1 = 1".into();
    };
    let child = format!("other{}", rest.len());
    let children = engine.quote_table(&key.child.table);
    let joins = key.joins(engine, &child, parent);
    format!(
        "EXISTS (SELECT 1 FROM {children} {child} WHERE {joins} AND {})",
        leads_on(engine, &child, rest)
    )
}

/// Those of the rows that have children by this foreign key: each by its place, with the values that are referred to. With
/// `must_lead_on`, a child counts only if a delete of it would cascade along one of [`Reference::onward`].
pub(super) async fn with_children(
    db: &mut Database,
    sink: &Sink<'_>,
    reference: &Reference,
    rows: &[&Row],
    must_lead_on: bool,
) -> Result<Vec<(usize, Vec<Cell>)>> {
    let chains = if must_lead_on {
        &reference.onward[..]
    } else {
        &[Vec::new()]
    };
    let follows = |chain: &Vec<ForeignKey>| {
        leads_on(
            db.engine,
            "written",
            &Vec::from_iter([&reference.key].into_iter().chain(chain)),
        )
    };
    let condition = list(chains.iter().map(follows), " OR ");
    let columns = referred_to(sink, reference);
    let found = meeting(db, sink.plan.shape(), rows, &condition, &columns).await?;
    let cells = |values: Row| {
        values
            .into_iter()
            .zip(&columns)
            .map(|(value, column)| cell::write(value, &column.kind))
            .collect()
    };
    Ok(found
        .into_iter()
        .map(|(place, values)| (place, cells(values)))
        .collect())
}

/// Whether a change of a row is one of the values that this foreign key refers to.
pub(super) fn moves(shape: Shape, reference: &Reference, row: &Row, stored: &Row) -> bool {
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
        .any(|(place, column)| is_referred_to(column) && !row[place].is(&stored[place]))
}

/// Those of the stored rows that break a constraint which was switched off: each by its place, with the reason.
pub(super) async fn breaking(
    db: &mut Database,
    sink: &Sink<'_>,
    rows: &[&Row],
) -> Result<Vec<(usize, Cause)>> {
    let engine = db.engine;
    let shape = sink.plan.shape();
    let mut checks = Vec::new();
    for reference in sink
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
            engine.quote_table(&key.child.table),
            is_orphan(engine, reference),
            reason,
        ));
    }
    for (name, condition) in &sink.rules.deferrable_uniques {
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
        let found = meeting(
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
        all.extend(found.into_iter().map(|(place, _)| (place, reason.clone())));
    }
    Ok(all)
}

/// Whether some row still refers to one of these former parents, which are all of one foreign key, and finds no other.
pub(super) async fn has_orphans(
    db: &mut Database,
    sink: &Sink<'_>,
    parents: &[FormerParent],
) -> Result<bool> {
    let engine = db.engine;
    let Some(first) = parents.first() else {
        return Ok(false);
    };
    let reference = &sink.rules.children[first.reference];
    let named = referred_to(sink, reference)
        .into_iter()
        .zip(&reference.key.child.columns);
    let columns = Vec::from_iter(named.map(|(column, name)| Column {
        name: name.clone(),
        ..column
    }));
    let children = engine.quote_table(&reference.key.child.table);
    let table = those_that(
        engine,
        &children,
        columns.iter(),
        &is_orphan(engine, reference),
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
    for lookup in engine.lookup(shape, &Vec::from_iter(&keys)) {
        if db.read(shape, lookup).try_next().await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn still_referred_to(reference: &Reference) -> Cause {
    let key = &reference.key;
    cause!(
        "row-still-referred-to",
        "rows of {table} still refer to it by the foreign key {key}",
        table = key.child.root.name,
        key = key.name
    )
}
