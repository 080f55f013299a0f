//! Statements for the engines that join a table with rows given as values, and change it by MERGE.

use super::{interface::Engine, shape::Shape, statement::Statement};
use crate::value::Row;

/// SQL Server allows 2,100 in a statement, and 1,000 rows of values.
const MAX_PARAMETERS: usize = 2000;
const MAX_ROWS: usize = 500;

pub(super) trait MergeDialect: Engine {
    /// A table `given` with these column names and rows.
    fn values_table(&self, names: &[String], rows: &[Vec<String>]) -> String;
}

/// `around` makes a statement of a table whose columns `c0`, `c1` and so on are those at `places`.
pub(super) fn statements(
    dialect: &impl MergeDialect,
    shape: Shape,
    rows: &[&Row],
    indexes: &[usize],
    around: impl Fn(String) -> String,
) -> Vec<Statement> {
    let names = Vec::from_iter(indexes.iter().map(|index| format!("c{index}")));
    let statement = |rows: &[&Row]| {
        let mut statement = Statement::default();
        let mut bind = |row: &&Row| {
            Vec::from_iter(
                indexes
                    .iter()
                    .map(|&index| dialect.bind(&mut statement, &row[index], &shape.columns[index])),
            )
        };
        let given = dialect.values_table(&names, &Vec::from_iter(rows.iter().map(&mut bind)));
        Statement {
            sql: around(given),
            ..statement
        }
    };
    rows.chunks((MAX_PARAMETERS / indexes.len()).clamp(1, MAX_ROWS))
        .map(statement)
        .collect()
}

pub(super) fn lookup(dialect: &impl MergeDialect, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    let selected = shape.selected(dialect);
    let same_key = shape.key_matches_given(dialect);
    statements(dialect, shape, rows, shape.key, |given| {
        format!(
            "SELECT {selected} FROM {given} JOIN {} kept ON {same_key}",
            shape.table
        )
    })
}

pub(super) fn insert(dialect: &impl MergeDialect, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
    statements(dialect, shape, rows, &shape.all_indexes(), |given| {
        format!(
            "INSERT INTO {} ({}) SELECT * FROM {given}",
            shape.table,
            shape.column_list(dialect)
        )
    })
}

/// It never inserts, so a row that collides on another unique column fails as it does elsewhere.
pub(super) fn merge(
    dialect: &impl MergeDialect,
    shape: Shape,
    rows: &[&Row],
    indexes: &[usize],
    action: &str,
) -> Vec<Statement> {
    statements(dialect, shape, rows, indexes, |given| {
        format!(
            "MERGE INTO {} kept USING {given} ON ({}) WHEN MATCHED THEN {action}",
            shape.table,
            shape.key_matches_given(dialect)
        )
    })
}
