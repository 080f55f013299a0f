//! Statements for the engines that bind one value to each `?`.

use super::{Engine, Parameter, Shape, Statement, list};
use crate::{
    table::Column,
    value::{Row, Value},
};

/// SQLite allows 32,766 in a statement. With far more than this, MySQL gives up on looking keys up by their index.
const MOST_PARAMETERS: usize = 5000;

/// Each row that is found is compared with up to so many keys, where those are not one list.
const MOST_ALTERNATIVES: usize = 250;

pub(super) trait Placeholders: Engine {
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
    engine: &impl Placeholders,
    statement: &mut Statement,
    value: &Value,
    column: &Column,
) -> String {
    statement
        .parameters
        .push(Parameter::One(engine.encode(value, column)));
    engine.placeholder(column)
}

fn bound<'a>(
    engine: &'a impl Placeholders,
    shape: Shape<'a>,
    row: &'a Row,
    places: &'a [usize],
) -> impl Iterator<Item = Parameter> {
    places
        .iter()
        .map(move |&place| Parameter::One(engine.encode(&row[place], &shape.columns[place])))
}

/// `start`, a tuple for these places of each row, and `end`, in as many statements as that takes.
fn tuples(
    engine: &impl Placeholders,
    shape: Shape,
    rows: &[&Row],
    places: &[usize],
    [start, end]: [&str; 2],
) -> Vec<Statement> {
    let tuple = format!(
        "({})",
        list(
            places
                .iter()
                .map(|&place| engine.placeholder(&shape.columns[place])),
            ", "
        )
    );
    let statements = rows
        .chunks((MOST_PARAMETERS / places.len()).max(1))
        .map(|rows| Statement {
            sql: format!(
                "{start}{}{end}",
                vec![tuple.as_str(); rows.len()].join(", ")
            ),
            parameters: rows
                .iter()
                .flat_map(|row| bound(engine, shape, row, places))
                .collect(),
        });
    statements.collect()
}

/// `start`, and the condition that a row has the key of one of these. `name` says what the statement calls a column.
fn with_keys<E: Placeholders>(
    engine: &E,
    shape: Shape,
    rows: &[&Row],
    start: &str,
    name: impl Fn(&Column) -> String,
) -> Vec<Statement> {
    if shape.key_columns().all(|column| engine.can_list(column)) {
        let [before, after] = E::ROWS;
        let start = format!(
            "{start} WHERE ({}) IN {before}",
            list(shape.key_columns().map(name), ", ")
        );
        return tuples(engine, shape, rows, shape.key, [&start, after]);
    }
    let equals = |column| format!("{} = {}", name(column), engine.placeholder(column));
    let alternative = list(shape.key_columns().map(equals), " AND ");
    let statement = |rows: &[&Row]| Statement {
        sql: format!(
            "{start} WHERE {}",
            vec![alternative.as_str(); rows.len()].join(" OR ")
        ),
        parameters: rows
            .iter()
            .flat_map(|row| bound(engine, shape, row, shape.key))
            .collect(),
    };
    rows.chunks(MOST_ALTERNATIVES).map(statement).collect()
}

pub(super) fn lookup<E: Placeholders>(engine: &E, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    let start = format!(
        "SELECT {} FROM {} kept",
        shape.selected(engine),
        shape.table
    );
    with_keys(engine, shape, rows, &start, |column| engine.stored(column))
}

pub(super) fn delete<E: Placeholders>(engine: &E, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    with_keys(
        engine,
        shape,
        rows,
        &format!("DELETE FROM {}", shape.table),
        |column| engine.quote(&column.name),
    )
}

pub(super) fn insert<E: Placeholders>(engine: &E, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    let names = shape.names(engine);
    tuples(
        engine,
        shape,
        rows,
        &shape.all(),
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

pub(super) fn update<E: Placeholders>(engine: &E, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    let equals = |column: &Column| {
        format!(
            "{} = {}",
            engine.quote(&column.name),
            engine.placeholder(column)
        )
    };
    let changes = list(
        shape.rest().map(|place| equals(&shape.columns[place])),
        ", ",
    );
    let sql = format!(
        "UPDATE{} {} SET {changes} WHERE {}",
        E::STRICTLY,
        shape.table,
        list(shape.key_columns().map(equals), " AND ")
    );
    let places = Vec::from_iter(shape.rest().chain(shape.key.iter().copied()));
    rows.iter()
        .map(|row| Statement {
            sql: sql.clone(),
            parameters: bound(engine, shape, row, &places).collect(),
        })
        .collect()
}
