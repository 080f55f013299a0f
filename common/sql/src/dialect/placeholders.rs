//! Statements for the dialects that bind one value to each `?`. Those are MySQL and SQLite, and in
//! part Oracle.

use super::interface::Dialect;
use super::shape::TableShape;
use super::statement::{Parameter, Statement, join_sql};
use crate::table::Column;
use crate::value::{Row, Value};

/// SQLite allows 32,766 parameters in a statement. With far more than this limit, MySQL stops using
/// the index to look keys up.
const MAX_PARAMETERS: usize = 5000;

/// The limit on keys that are joined by OR. The database compares each row that it finds with all
/// of them.
const MAX_ALTERNATIVES: usize = 250;

/// What this module needs from a dialect.
pub(super) trait PlaceholderDialect: Dialect {
    /// The SQL before and after the list of rows that follows `IN`.
    const ROWS: [&str; 2];
    /// What follows `INSERT` and `UPDATE` to make any conflict an error.
    const STRICTLY: &str;

    /// Whether `IN` finds a value of this column exactly as `=` does.
    fn can_list(&self, _column: &Column) -> bool {
        true
    }

    /// The SQL that stands for one bound value of this column.
    fn placeholder(&self, _column: &Column) -> String {
        "?".into()
    }

    /// Converts a value to the form in which it is bound.
    fn encode(&self, value: &Value, _column: &Column) -> Value {
        value.clone()
    }
}

/// See [`Dialect::bind`].
pub(super) fn bind(
    dialect: &impl PlaceholderDialect,
    statement: &mut Statement,
    value: &Value,
    column: &Column,
) -> String {
    statement
        .parameters
        .push(Parameter::One(dialect.encode(value, column)));
    dialect.placeholder(column)
}

/// The values at these indexes of a row, as parameters.
fn parameters_of<'a>(
    dialect: &'a impl PlaceholderDialect,
    shape: TableShape<'a>,
    row: &'a Row,
    indexes: &'a [usize],
) -> impl Iterator<Item = Parameter> {
    indexes
        .iter()
        .map(move |&index| Parameter::One(dialect.encode(&row[index], &shape.columns[index])))
}

/// Statements that consist of `start`, a tuple for each row, and `end`. A tuple has the row's
/// values at `indexes`.
fn with_tuples(
    dialect: &impl PlaceholderDialect,
    shape: TableShape,
    rows: &[&Row],
    indexes: &[usize],
    [start, end]: [&str; 2],
) -> Vec<Statement> {
    let placeholder = |&index: &usize| dialect.placeholder(&shape.columns[index]);
    let tuple = format!("({})", join_sql(indexes.iter().map(placeholder), ", "));
    let statement = |rows: &[&Row]| {
        let tuples = vec![tuple.as_str(); rows.len()].join(", ");
        Statement {
            sql: format!("{start}{tuples}{end}"),
            parameters: rows
                .iter()
                .flat_map(|row| parameters_of(dialect, shape, row, indexes))
                .collect(),
        }
    };
    let rows_per_statement = (MAX_PARAMETERS / indexes.len()).max(1);
    rows.chunks(rows_per_statement).map(statement).collect()
}

/// Statements that consist of `start`, and the condition that a stored row has the key of one of
/// `rows`. `name` gives the SQL for a column.
fn with_keys<E: PlaceholderDialect>(
    dialect: &E,
    shape: TableShape,
    rows: &[&Row],
    start: &str,
    name: impl Fn(&Column) -> String,
) -> Vec<Statement> {
    if shape.key_columns().all(|column| dialect.can_list(column)) {
        let [before, after] = E::ROWS;
        let start = format!(
            "{start} WHERE ({}) IN {before}",
            join_sql(shape.key_columns().map(name), ", ")
        );
        return with_tuples(dialect, shape, rows, shape.key, [&start, after]);
    }
    let equals = |column| format!("{} = {}", name(column), dialect.placeholder(column));
    let alternative = join_sql(shape.key_columns().map(equals), " AND ");
    let statement = |rows: &[&Row]| Statement {
        sql: format!(
            "{start} WHERE {}",
            vec![alternative.as_str(); rows.len()].join(" OR ")
        ),
        parameters: rows
            .iter()
            .flat_map(|row| parameters_of(dialect, shape, row, shape.key))
            .collect(),
    };
    rows.chunks(MAX_ALTERNATIVES).map(statement).collect()
}

/// See [`Dialect::lookup`].
pub(super) fn lookup<E: PlaceholderDialect>(
    dialect: &E,
    shape: TableShape,
    rows: &[&Row],
) -> Vec<Statement> {
    let start = format!(
        "SELECT {} FROM {} kept",
        shape.select_list(dialect),
        shape.table
    );
    with_keys(dialect, shape, rows, &start, |column| {
        dialect.stored_column(column)
    })
}

/// See [`Dialect::delete`].
pub(super) fn delete<E: PlaceholderDialect>(
    dialect: &E,
    shape: TableShape,
    rows: &[&Row],
) -> Vec<Statement> {
    let start = format!("DELETE FROM {}", shape.table);
    with_keys(dialect, shape, rows, &start, |column| {
        dialect.quote(&column.name)
    })
}

/// See [`Dialect::insert`].
pub(super) fn insert<E: PlaceholderDialect>(
    dialect: &E,
    shape: TableShape,
    rows: &[&Row],
) -> Vec<Statement> {
    let names = shape.column_list(dialect);
    let start = format!(
        "INSERT{} INTO {} ({names}) VALUES ",
        E::STRICTLY,
        shape.table
    );
    with_tuples(dialect, shape, rows, &shape.all_indexes(), [&start, ""])
}

/// See [`Dialect::update`]. Each row takes one statement.
pub(super) fn update<E: PlaceholderDialect>(
    dialect: &E,
    shape: TableShape,
    rows: &[&Row],
) -> Vec<Statement> {
    let equals = |column: &Column| {
        format!(
            "{} = {}",
            dialect.quote(&column.name),
            dialect.placeholder(column)
        )
    };
    let changes = join_sql(
        shape
            .updatable_indexes()
            .map(|index| equals(&shape.columns[index])),
        ", ",
    );
    let sql = format!(
        "UPDATE{} {} SET {changes} WHERE {}",
        E::STRICTLY,
        shape.table,
        join_sql(shape.key_columns().map(equals), " AND ")
    );
    let indexes = Vec::from_iter(shape.updatable_indexes().chain(shape.key.iter().copied()));
    rows.iter()
        .map(|row| Statement {
            sql: sql.clone(),
            parameters: parameters_of(dialect, shape, row, &indexes).collect(),
        })
        .collect()
}
