//! Goes through a table in the order of its key, a page at a time.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    Database,
    cell::Cell,
    engine::{Shape, Statement, list},
    value::{Row, Value, weight},
};

/// The most rows, and bytes in memory, of a page. It has at least one row.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

/// The last key of a page, and how many rows seemed to fit the budget.
#[derive(Serialize, Deserialize)]
struct Bookmark(Vec<Cell>, usize);

impl Database {
    /// Reads those of the rows after `from` that have the values of `scope`, and no NULL in their key.
    /// Returns what to go on from, unless that was all.
    pub(crate) async fn page(
        &mut self,
        shape: Shape<'_>,
        scope: &[(usize, Value)],
        from: Option<&str>,
        budget: Budget,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<Option<String>> {
        let (engine, mut statement) = (self.engine, Statement::default());
        let mut conditions = Vec::from_iter(
            shape.key_columns().map(|column| format!("{} IS NOT NULL", engine.stored(column))),
        );
        for (place, value) in scope {
            let column = &shape.columns[*place];
            conditions.push(engine.compare(column, "=", &engine.bind(&mut statement, value, column)));
        }
        // Rows beyond the budget are sent even though they are not used, so the limit starts low.
        let mut limit = budget.bytes >> 16;
        if let Some(from) = from {
            let Bookmark(key, fitting) =
                serde_json::from_str(from).context("that is not where a page ended")?;
            conditions.push(engine.follows(&mut statement, shape, &shape.read_key(key)?));
            limit = fitting;
        }
        let limit = limit.clamp(1, budget.rows);
        let order = list(shape.key_columns().map(|column| engine.stored(column)), ", ");
        let (selected, conditions) = (shape.selected(engine), conditions.join(" AND "));
        let all = format!("SELECT {selected} FROM {} kept WHERE {conditions} ORDER BY {order}", shape.table);
        statement.sql = engine.at_most(limit, all);

        let (mut rows, mut count, mut bytes) = (self.read(shape, statement), 0, 0);
        while let Some(row) = rows.try_next().await? {
            (count, bytes) = (count + 1, bytes + weight(&row));
            if count == limit || bytes >= budget.bytes {
                let bookmark =
                    Bookmark(shape.key_cells(&row), (budget.bytes / (bytes / count)).min(count * 16));
                return each(row).and_then(|()| Ok(Some(serde_json::to_string(&bookmark)?)));
            }
            each(row)?;
        }
        Ok(None)
    }
}
