//! Statements for the engines that bind one value to each `?`.

use super::{
    interface::Engine,
    shape::Shape,
    statement::{Parameter, Statement, list},
};
use crate::{
    table::Column,
    value::{Row, Value},
};

/// SQLite allows 32,766 in a statement. With far more than this, MySQL gives up on looking keys up
/// by their index.
const MAX_PARAMETERS: usize = 5000;

/// Each row that is found is compared with up to so many keys, where those are not one list.
const MAX_ALTERNATIVES: usize = 250;

pub(super) trait PlaceholderDialect: Engine {
    /// What stands before and behind the list of rows that follows `IN`.
    const ROWS: [&str; 2];
    /// What follows `INSERT` and `UPDATE` to make any conflict an error.
    const STRICTLY: &str;

    /// Whether `IN` finds a value of this column just as `=` does.
    fn can_list(&self, _column: &Column) -> bool {
        true
    }

    fn placeholder(&self, _column: &Column) -> String {
        "?".into()
    }

    fn encode(&self, value: &Value, _column: &Column) -> Value {
        value.clone()
    }
}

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

fn parameters_of<'a>(
    dialect: &'a impl PlaceholderDialect,
    shape: Shape<'a>,
    row: &'a Row,
    indexes: &'a [usize],
) -> impl Iterator<Item = Parameter> {
    indexes
        .iter()
        .map(move |&index| Parameter::One(dialect.encode(&row[index], &shape.columns[index])))
}

/// `start`, a tuple for these places of each row, and `end`, in as many statements as that takes.
fn with_tuples(
    dialect: &impl PlaceholderDialect,
    shape: Shape,
    rows: &[&Row],
    indexes: &[usize],
    [start, end]: [&str; 2],
) -> Vec<Statement> {
    let tuple = format!(
        "({})",
        list(
            indexes
                .iter()
                .map(|&index| dialect.placeholder(&shape.columns[index])),
            ", "
        )
    );
    let statements = rows
        .chunks((MAX_PARAMETERS / indexes.len()).max(1))
        .map(|rows| Statement {
            sql: format!(
                "{start}{}{end}",
                vec![tuple.as_str(); rows.len()].join(", ")
            ),
            parameters: rows
                .iter()
                .flat_map(|row| parameters_of(dialect, shape, row, indexes))
                .collect(),
        });
    statements.collect()
}

/// `start`, and the condition that a row has the key of one of these. `name` says what the
/// statement calls a column.
fn with_keys<E: PlaceholderDialect>(
    dialect: &E,
    shape: Shape,
    rows: &[&Row],
    start: &str,
    name: impl Fn(&Column) -> String,
) -> Vec<Statement> {
    if shape.key_columns().all(|column| dialect.can_list(column)) {
        let [before, after] = E::ROWS;
        let start = format!(
            "{start} WHERE ({}) IN {before}",
            list(shape.key_columns().map(name), ", ")
        );
        return with_tuples(dialect, shape, rows, shape.key, [&start, after]);
    }
    let equals = |column| format!("{} = {}", name(column), dialect.placeholder(column));
    let alternative = list(shape.key_columns().map(equals), " AND ");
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

pub(super) fn lookup<E: PlaceholderDialect>(
    dialect: &E,
    shape: Shape,
    rows: &[&Row],
) -> Vec<Statement> {
    let start = format!(
        "SELECT {} FROM {} kept",
        shape.selected(dialect),
        shape.table
    );
    with_keys(dialect, shape, rows, &start, |column| {
        dialect.stored(column)
    })
}

pub(super) fn delete<E: PlaceholderDialect>(
    dialect: &E,
    shape: Shape,
    rows: &[&Row],
) -> Vec<Statement> {
    with_keys(
        dialect,
        shape,
        rows,
        &format!("DELETE FROM {}", shape.table),
        |column| dialect.quote(&column.name),
    )
}

pub(super) fn insert<E: PlaceholderDialect>(
    dialect: &E,
    shape: Shape,
    rows: &[&Row],
) -> Vec<Statement> {
    let names = shape.column_list(dialect);
    with_tuples(
        dialect,
        shape,
        rows,
        &shape.all_indexes(),
        [
            &format!(
                "INSERT{} INTO {} ({names}) VALUES ",
                E::STRICTLY,
                shape.table
            ),
            "",
        ],
    )
}

pub(super) fn update<E: PlaceholderDialect>(
    dialect: &E,
    shape: Shape,
    rows: &[&Row],
) -> Vec<Statement> {
    let equals = |column: &Column| {
        format!(
            "{} = {}",
            dialect.quote(&column.name),
            dialect.placeholder(column)
        )
    };
    let changes = list(
        shape
            .updatable_indexes()
            .map(|index| equals(&shape.columns[index])),
        ", ",
    );
    let sql = format!(
        "UPDATE{} {} SET {changes} WHERE {}",
        E::STRICTLY,
        shape.table,
        list(shape.key_columns().map(equals), " AND ")
    );
    let indexes = Vec::from_iter(shape.updatable_indexes().chain(shape.key.iter().copied()));
    rows.iter()
        .map(|row| Statement {
            sql: sql.clone(),
            parameters: parameters_of(dialect, shape, row, &indexes).collect(),
        })
        .collect()
}
