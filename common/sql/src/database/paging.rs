//! The queries that read a table page by page in the order of its key, and that count its rows.
//!
//! [`super::Database::page`] and [`super::Database::count`] run them. A `scope` is a list of column
//! indexes, each with the value that a row must have there.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towpath_wire::cause;

use crate::dialect::{Dialect, Statement, TableShape, join_sql};
use crate::value::cell::JsonCell;
use crate::value::{Row, Value};

/// The limits of one page. A page has at least one row, however large that is.
#[derive(Clone, Copy)]
pub struct PageBudget {
    pub rows: usize,
    /// The size of the rows in memory.
    pub bytes: usize,
}

/// Where a page ended: its last key, and how many rows seem to fit the budget.
///
/// It is a JSON array in messages and in checkpoints.
#[derive(Serialize, Deserialize)]
struct PageBookmark(Vec<JsonCell>, usize);

/// The query for one page.
pub(super) struct KeysetPageQuery {
    pub(super) statement: Statement,
    /// The query returns at most this many rows.
    pub(super) limit: usize,
}

impl KeysetPageQuery {
    /// Selects the rows in `scope` that follow the bookmark `from` and have no NULL in their key.
    pub(super) fn new(
        dialect: &dyn Dialect,
        shape: TableShape,
        scope: &[(usize, Value)],
        from: Option<&str>,
        budget: PageBudget,
    ) -> Result<Self> {
        let mut statement = Statement::default();
        let mut conditions = Vec::from_iter(
            shape
                .key_columns()
                .map(|column| dialect.is_not_null(column)),
        );
        conditions.extend(scope_conditions(dialect, &mut statement, shape, scope));
        // The server sends all rows up to the limit, even those beyond the budget. So the first
        // page assumes large rows, of 64 KiB each.
        let mut limit = budget.bytes >> 16;
        if let Some(from) = from {
            let PageBookmark(key, fitting_rows) = serde_json::from_str(from)
                .with_context(|| cause!("bad-page-start", "that is not where a page ended"))?;
            conditions.push(dialect.after_key(&mut statement, shape, &shape.read_key(key)?));
            limit = fitting_rows;
        }
        let limit = limit.clamp(1, budget.rows);
        let order = join_sql(
            shape
                .key_columns()
                .map(|column| dialect.stored_column(column)),
            ", ",
        );
        let selected = shape.select_list(dialect);
        let conditions = conditions.join(" AND ");
        let unlimited = format!(
            "SELECT {selected} FROM {} kept WHERE {conditions} ORDER BY {order}",
            shape.table
        );
        statement.sql = dialect.limit_rows(limit, unlimited);
        Ok(Self { statement, limit })
    }
}

/// The bookmark of a page that ends with `last_row`, and has `rows` rows of `bytes` bytes in all.
///
/// The next page may have as many rows of that average size as fit the budget, but at most 16 times
/// as many as this one.
pub(super) fn bookmark(
    shape: TableShape,
    last_row: &Row,
    rows: usize,
    bytes: usize,
    budget: PageBudget,
) -> Result<String> {
    let average_size = bytes / rows;
    let fitting_rows = (budget.bytes / average_size).min(rows * 16);
    let bookmark = PageBookmark(shape.key_cells(last_row), fitting_rows);
    Ok(serde_json::to_string(&bookmark)?)
}

/// Selects the columns of `narrow` from all rows of `shape` that are in `scope`, in no order.
pub(super) fn scan(
    dialect: &dyn Dialect,
    shape: TableShape,
    narrow: TableShape,
    scope: &[(usize, Value)],
) -> Statement {
    let mut statement = Statement::default();
    let mut conditions = scope_conditions(dialect, &mut statement, shape, scope);
    conditions.push("1 = 1".into());
    let conditions = conditions.join(" AND ");
    statement.sql = format!(
        "SELECT {} FROM {} kept WHERE {conditions}",
        narrow.select_list(dialect),
        shape.table
    );
    statement
}

/// The conditions that a row is in `scope`. Their values are bound to `statement`.
fn scope_conditions(
    dialect: &dyn Dialect,
    statement: &mut Statement,
    shape: TableShape,
    scope: &[(usize, Value)],
) -> Vec<String> {
    let equals = |(index, value): &(usize, Value)| {
        let column = &shape.columns[*index];
        dialect.compare(column, "=", &dialect.bind(statement, value, column))
    };
    scope.iter().map(equals).collect()
}
