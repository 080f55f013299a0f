//! Statements for the dialects that join a table with rows given as values, and change it by MERGE.
//! Those are Oracle and SQL Server.

use super::interface::Dialect;
use super::shape::TableShape;
use super::statement::Statement;
use crate::value::Row;

/// SQL Server allows 2,100 parameters in a statement.
const MAX_PARAMETERS: usize = 2000;
/// SQL Server allows 1,000 rows in a list of values.
const MAX_ROWS: usize = 500;

/// What this module needs from a dialect.
pub(super) trait MergeDialect: Dialect {
    /// A table with the alias `given`, these column names, and these rows of expressions.
    fn values_table(&self, names: &[String], rows: &[Vec<String>]) -> String;
}

/// Binds the columns at `indexes` of some rows as the table `given`, in as many statements as that
/// takes. `around` makes each statement from the SQL for that table.
pub(super) fn statements(
    dialect: &impl MergeDialect,
    shape: TableShape,
    rows: &[&Row],
    indexes: &[usize],
    around: impl Fn(String) -> String,
) -> Vec<Statement> {
    let names = Vec::from_iter(indexes.iter().map(|index| format!("c{index}")));
    let rows_per_statement = (MAX_PARAMETERS / indexes.len()).clamp(1, MAX_ROWS);
    let mut statements = Vec::new();
    for chunk in rows.chunks(rows_per_statement) {
        let mut statement = Statement::default();
        let mut bound_rows = Vec::with_capacity(chunk.len());
        for row in chunk {
            let bind =
                |&index: &usize| dialect.bind(&mut statement, &row[index], &shape.columns[index]);
            bound_rows.push(indexes.iter().map(bind).collect());
        }
        statement.sql = around(dialect.values_table(&names, &bound_rows));
        statements.push(statement);
    }
    statements
}

/// See [`Dialect::lookup`].
pub(super) fn lookup(
    dialect: &impl MergeDialect,
    shape: TableShape,
    rows: &[&Row],
) -> Vec<Statement> {
    let selected = shape.select_list(dialect);
    let same_key = shape.key_matches_given(dialect);
    statements(dialect, shape, rows, shape.key, |given| {
        format!(
            "SELECT {selected} FROM {given} JOIN {} kept ON {same_key}",
            shape.table
        )
    })
}

/// See [`Dialect::insert`].
pub(super) fn insert(
    dialect: &impl MergeDialect,
    shape: TableShape,
    rows: &[&Row],
) -> Vec<Statement> {
    statements(dialect, shape, rows, &shape.all_indexes(), |given| {
        format!(
            "INSERT INTO {} ({}) SELECT * FROM {given}",
            shape.table,
            shape.column_list(dialect)
        )
    })
}

/// A MERGE that does `action` to each stored row with one of these keys.
///
/// It never inserts. So a row that collides on another unique column fails, as it does in other
/// dialects.
pub(super) fn merge(
    dialect: &impl MergeDialect,
    shape: TableShape,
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
