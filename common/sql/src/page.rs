//! Goes through a table in the order of its key, a page at a time; and counts its rows in a way that needs no key.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use towpath_wire::cause;

use crate::{
    Database,
    cell::Cell,
    database::COUNT,
    engine::{Engine, Shape, Statement, list},
    value::{Row, Value, row_size},
};

/// The most rows, and bytes in memory, of a page. It has at least one row.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

/// The last key of a page, and how many rows seemed to fit the budget.
#[derive(Serialize, Deserialize)]
struct PageBookmark(Vec<Cell>, usize);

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
        let mut conditions =
            Vec::from_iter(shape.key_columns().map(|column| engine.has_value(column)));
        conditions.extend(scope_conditions(engine, &mut statement, shape, scope));
        // Rows beyond the budget are sent even though they are not used, so the limit starts low.
        let mut limit = budget.bytes >> 16;
        if let Some(from) = from {
            let PageBookmark(key, fitting) = serde_json::from_str(from)
                .with_context(|| cause!("bad-page-start", "that is not where a page ended"))?;
            conditions.push(engine.after_key(&mut statement, shape, &shape.read_key(key)?));
            limit = fitting;
        }
        let limit = limit.clamp(1, budget.rows);
        let order = list(
            shape.key_columns().map(|column| engine.stored(column)),
            ", ",
        );
        let (selected, conditions) = (shape.selected(engine), conditions.join(" AND "));
        let all = format!(
            "SELECT {selected} FROM {} kept WHERE {conditions} ORDER BY {order}",
            shape.table
        );
        statement.sql = engine.at_most(limit, all);

        let (mut rows, mut count, mut bytes) = (self.read(shape, statement), 0, 0);
        while let Some(row) = rows.try_next().await? {
            (count, bytes) = (count + 1, bytes + row_size(&row));
            if count == limit || bytes >= budget.bytes {
                let bookmark = PageBookmark(
                    shape.key_cells(&row),
                    (budget.bytes / (bytes / count)).min(count * 16),
                );
                return each(row).and_then(|()| Ok(Some(serde_json::to_string(&bookmark)?)));
            }
            each(row)?;
        }
        Ok(None)
    }

    /// How many rows have the values of `scope` and pass `counts`, which is given only the columns at `needed`.
    ///
    /// It is one statement without an order, so it sees whatever the pages and lookups may have missed.
    pub(crate) async fn count(
        &mut self,
        shape: Shape<'_>,
        scope: &[(usize, Value)],
        needed: &[usize],
        counts: impl Fn(&Row) -> bool,
    ) -> Result<u64> {
        if needed.is_empty() && scope.is_empty() {
            return self
                .number(format!("SELECT {COUNT} FROM {}", shape.table))
                .await;
        }
        let needed = Vec::from_iter(needed.iter().chain(scope.iter().map(|(index, _)| index)));
        let columns = Vec::from_iter(needed.iter().map(|&&index| shape.columns[index].clone()));
        let narrow = Shape {
            table: shape.table,
            columns: &columns,
            key: &[],
        };
        let mut statement = Statement::default();
        let conditions = list(
            scope_conditions(self.engine, &mut statement, shape, scope)
                .into_iter()
                .chain(["1 = 1".into()]),
            " AND ",
        );
        statement.sql = format!(
            "SELECT {} FROM {} kept WHERE {conditions}",
            narrow.selected(self.engine),
            shape.table
        );

        let mut rows = self.read(narrow, statement);
        let mut row = shape.row_of([]);
        let mut count = 0;
        while let Some(values) = rows.try_next().await? {
            needed
                .iter()
                .zip(values)
                .for_each(|(&&index, value)| row[index] = value);
            count += u64::from(counts(&row));
        }
        Ok(count)
    }
}

/// The conditions that a row has the values of `scope`.
fn scope_conditions(
    engine: &dyn Engine,
    statement: &mut Statement,
    shape: Shape,
    scope: &[(usize, Value)],
) -> Vec<String> {
    let has = |(index, value): &(usize, Value)| {
        let column = &shape.columns[*index];
        engine.compare(column, "=", &engine.bind(statement, value, column))
    };
    scope.iter().map(has).collect()
}
