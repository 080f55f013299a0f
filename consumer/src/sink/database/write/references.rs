//! Queries that check foreign keys in the database's place.
//!
//! They find the violations that were possible while foreign keys were off, and the cascades that
//! would happen while they are on. In every condition here, the row under test is called `written`.

use anyhow::Result;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use towpath_sql::Database;
use towpath_sql::dialect::{Dialect, TableShape, join_sql};
use towpath_sql::foreign_key::ForeignKey;
use towpath_sql::table::Column;
use towpath_sql::value::Row;
use towpath_sql::value::cell::{self, JsonCell};
use towpath_wire::{Cause, cause};

use super::key_graph::ForeignKeyRule;
use super::parts::EditId;
use super::table::WriteTable;
use crate::sink::database::statements;

/// A row that had children when it was removed, or when the values changed by which they refer to
/// it. By the end of the transaction, those children must be gone or have another parent.
#[derive(Serialize, Deserialize)]
pub(super) struct RemovedParent {
    pub(super) id: EditId,
    /// The index of its table.
    pub(super) table: usize,
    /// The row's key at the source.
    pub(super) key: Vec<JsonCell>,
    /// The index of the foreign key among the table's `children`.
    pub(super) reference: usize,
    /// The values by which the children referred to it.
    pub(super) values: Vec<JsonCell>,
}

impl RemovedParent {
    pub(super) fn has_same_foreign_key(&self, other: &Self) -> bool {
        self.table == other.table && self.reference == other.reference
    }
}

/// A constraint that was switched off, as a condition that finds the rows which break it.
struct ConstraintCheck {
    quoted_table: String,
    condition: String,
    reason: Cause,
}

/// Finds the stored rows that break a constraint which was switched off. Returns the index of each,
/// with the reason.
pub(super) async fn violations(
    db: &mut Database,
    destination: &WriteTable<'_>,
    rows: &[&Row],
) -> Result<Vec<(usize, Cause)>> {
    let mut violations = Vec::new();
    for check in constraint_checks(db.dialect, destination) {
        let shape = TableShape {
            table: &check.quoted_table,
            ..destination.plan.shape()
        };
        for (index, _) in rows_matching(db, shape, rows, &check.condition, &[]).await? {
            violations.push((index, check.reason.clone()));
        }
    }
    Ok(violations)
}

fn constraint_checks(dialect: &dyn Dialect, destination: &WriteTable) -> Vec<ConstraintCheck> {
    let rules = destination.rules;
    let mut checks = Vec::new();
    for reference in rules.parents.iter().filter(|parent| !parent.is_trusted) {
        let key = &reference.key;
        checks.push(ConstraintCheck {
            // The foreign key may belong to a single partition, so its own table is searched.
            quoted_table: dialect.quote_table(&key.child.table),
            condition: is_orphan(dialect, key),
            reason: cause!(
                "foreign-key-unmet",
                "the foreign key {key} finds no row in {table}",
                key = key.name,
                table = key.parent.root.name
            ),
        });
    }
    for (name, condition) in &rules.deferrable_uniques {
        checks.push(ConstraintCheck {
            quoted_table: destination.plan.shape().table.to_owned(),
            condition: condition.clone(),
            reason: cause!(
                "unique-key-broken",
                "it would break the unique key {key}",
                key = name
            ),
        });
    }
    checks
}

/// Finds the rows that have children by this foreign key. Returns the index of each, with the
/// values that the children refer to.
///
/// With `only_indirect`, a child counts only if deleting it would cascade further, along one of
/// [`ForeignKeyRule::indirect_cascades`].
pub(super) async fn with_children(
    db: &mut Database,
    destination: &WriteTable<'_>,
    reference: &ForeignKeyRule,
    rows: &[&Row],
    only_indirect: bool,
) -> Result<Vec<(usize, Vec<JsonCell>)>> {
    let continuations = if only_indirect {
        &reference.indirect_cascades[..]
    } else {
        &[Vec::new()]
    };
    let mut alternatives = Vec::new();
    for continuation in continuations {
        let chain = Vec::from_iter([&reference.key].into_iter().chain(continuation));
        alternatives.push(chain_exists(db.dialect, "written", &chain));
    }
    let condition = alternatives.join(" OR ");
    let columns = referenced_columns(destination, &reference.key);
    let found = rows_matching(db, destination.plan.shape(), rows, &condition, &columns).await?;
    Ok(found
        .into_iter()
        .map(|(index, values)| (index, cell::write_all(values, &columns)))
        .collect())
}

/// Whether some row still refers to one of these parents, and finds no other parent. All of
/// `parents` must be of one foreign key.
pub(super) async fn has_orphans(
    db: &mut Database,
    destination: &WriteTable<'_>,
    parents: &[RemovedParent],
) -> Result<bool> {
    let dialect = db.dialect;
    let Some(first) = parents.first() else {
        return Ok(false);
    };
    let foreign_key = &destination.rules.children[first.reference].key;
    // The child's columns are taken to have the types of the columns that they refer to.
    let columns: Vec<Column> = referenced_columns(destination, foreign_key)
        .into_iter()
        .zip(&foreign_key.child.columns)
        .map(|(column, name)| Column {
            name: name.clone(),
            ..column
        })
        .collect();
    let children = dialect.quote_table(&foreign_key.child.table);
    let orphans = filtered_table(
        dialect,
        &children,
        &columns,
        &is_orphan(dialect, foreign_key),
    );
    let key = Vec::from_iter(0..columns.len());
    let shape = TableShape {
        table: &orphans,
        columns: &columns,
        key: &key,
    };
    let keys = parents
        .iter()
        .map(|parent| shape.read_key(parent.values.clone()))
        .collect::<Result<Vec<Row>>>()?;
    for lookup in dialect.lookup(shape, &Vec::from_iter(&keys)) {
        if db.read(shape, lookup).try_next().await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether an update from `stored` to `row` changes a value that this foreign key refers to.
pub(super) fn changes_referenced_values(
    shape: TableShape,
    reference: &ForeignKeyRule,
    row: &Row,
    stored: &Row,
) -> bool {
    let referenced = &reference.key.parent.columns;
    let is_referenced = |column: &Column| {
        referenced
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&column.name))
    };
    shape
        .columns
        .iter()
        .enumerate()
        .any(|(index, column)| is_referenced(column) && !row[index].is(&stored[index]))
}

/// The reason to refuse an edit that would leave children without their parent.
pub(super) fn still_referred_to(reference: &ForeignKeyRule) -> Cause {
    let key = &reference.key;
    cause!(
        "row-still-referred-to",
        "rows of {table} still refer to it by the foreign key {key}",
        table = key.child.root.name,
        key = key.name
    )
}

/// Finds the rows whose stored versions meet a condition. Returns the index of each, with its
/// stored values in the columns `wanted`.
async fn rows_matching(
    db: &mut Database,
    shape: TableShape<'_>,
    rows: &[&Row],
    condition: &str,
    wanted: &[Column],
) -> Result<Vec<(usize, Row)>> {
    let columns = Vec::from_iter(shape.key_columns().chain(wanted).cloned());
    let key = Vec::from_iter(0..shape.key.len());
    let table = filtered_table(db.dialect, shape.table, &columns, condition);
    let filtered = TableShape {
        table: &table,
        columns: &columns,
        key: &key,
    };
    let key_of = |row: &&Row| Row::from_iter(shape.key.iter().map(|&index| row[index].clone()));
    let keys = Vec::from_iter(rows.iter().map(key_of));
    let keys = Vec::from_iter(&keys);
    let mut found = Vec::new();
    let lookup = statements::look_up(db, filtered, &keys, |index, mut stored| {
        found.push((index, stored.split_off(key.len())));
        Ok(())
    });
    lookup.await?;
    Ok(found)
}

/// A subquery for the rows of a table that meet a condition. It can stand for a table in a lookup.
fn filtered_table(
    dialect: &dyn Dialect,
    quoted_table: &str,
    columns: &[Column],
    condition: &str,
) -> String {
    let mut names = Vec::from_iter(columns.iter().map(|column| dialect.quote(&column.name)));
    names.sort();
    names.dedup();
    let names = names.join(", ");
    format!("(SELECT {names} FROM {quoted_table} written WHERE {condition})")
}

/// The condition that the row `written` refers to a parent which does not exist.
fn is_orphan(dialect: &dyn Dialect, key: &ForeignKey) -> String {
    let is_set = |name: &String| format!("written.{} IS NOT NULL", dialect.quote(name));
    let refers = join_sql(key.child.columns.iter().map(is_set), " AND ");
    let parents = dialect.quote_table(&key.parent.table);
    let joins = key.join_condition(dialect, "written", "other");
    format!("{refers} AND NOT EXISTS (SELECT 1 FROM {parents} other WHERE {joins})")
}

/// The condition that a chain of foreign keys leads from the row with the alias `parent` to some
/// row.
fn chain_exists(dialect: &dyn Dialect, parent: &str, chain: &[&ForeignKey]) -> String {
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

/// The columns of this table that a foreign key refers to.
fn referenced_columns(destination: &WriteTable, key: &ForeignKey) -> Vec<Column> {
    let column = |name: &String| {
        let table = destination.rules.table.as_ref()?;
        Some(table.columns[table.find(name)?].clone())
    };
    key.parent.columns.iter().filter_map(column).collect()
}
