//! Statements for the engines that join a table with rows given as values, and change it by MERGE.

use super::{Engine, Shape, Statement};
use crate::value::Row;

/// SQL Server allows 2,100 in a statement, and 1,000 rows of values.
const MOST_PARAMETERS: usize = 2000;
const MOST_ROWS: usize = 500;

pub(super) trait Merging: Engine {
    /// A table `given` with these column names and rows.
    fn given(&self, names: &[String], rows: &[Vec<String>]) -> String;
}

/// `around` makes a statement of a table whose columns `c0`, `c1` and so on are those at `places`.
pub(super) fn statements(
    engine: &impl Merging,
    shape: Shape,
    rows: &[&Row],
    places: &[usize],
    around: impl Fn(String) -> String,
) -> Vec<Statement> {
    let names = Vec::from_iter(places.iter().map(|place| format!("c{place}")));
    let statement = |rows: &[&Row]| {
        let mut statement = Statement::default();
        let mut bind = |row: &&Row| {
            Vec::from_iter(
                places
                    .iter()
                    .map(|&place| engine.bind(&mut statement, &row[place], &shape.columns[place])),
            )
        };
        let given = engine.given(&names, &Vec::from_iter(rows.iter().map(&mut bind)));
        Statement {
            sql: around(given),
            ..statement
        }
    };
    rows.chunks((MOST_PARAMETERS / places.len()).clamp(1, MOST_ROWS))
        .map(statement)
        .collect()
}

pub(super) fn lookup(engine: &impl Merging, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    let (selected, same_key) = (shape.selected(engine), shape.same_key(engine));
    statements(engine, shape, rows, shape.key, |given| {
        format!(
            "SELECT {selected} FROM {given} JOIN {} kept ON {same_key}",
            shape.table
        )
    })
}

pub(super) fn insert(engine: &impl Merging, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    statements(engine, shape, rows, &shape.all(), |given| {
        format!(
            "INSERT INTO {} ({}) SELECT * FROM {given}",
            shape.table,
            shape.names(engine)
        )
    })
}

/// It never inserts, so a row that collides on another unique column fails as it does elsewhere.
pub(super) fn merge(
    engine: &impl Merging,
    shape: Shape,
    rows: &[&Row],
    places: &[usize],
    action: &str,
) -> Vec<Statement> {
    statements(engine, shape, rows, places, |given| {
        format!(
            "MERGE INTO {} kept USING {given} ON ({}) WHEN MATCHED THEN {action}",
            shape.table,
            shape.same_key(engine)
        )
    })
}
