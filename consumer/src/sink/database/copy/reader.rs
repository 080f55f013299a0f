//! Reads a whole source table, in batches.

use std::sync::Arc;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, mpsc};
use towpath_sql::Database;
use towpath_sql::dialect::join_sql;
use towpath_sql::mapping::plan::{MappingPlan, SourceRead};
use towpath_sql::value::fit::interpret;
use towpath_sql::value::{Row, Value, row_size};

const MAX_BATCH_ROWS: usize = 5000;

const MAX_BATCH_BYTES: usize = 4 << 20;

/// Sends the table's rows in batches. They come from one statement, so they are those of one
/// moment.
pub(super) async fn read_source(
    from: Arc<Mutex<Database>>,
    plan: Arc<MappingPlan>,
    batches: mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    let mut from = from.lock().await;
    let dialect = from.dialect;
    let columns = &plan.source.columns;
    let select = |read: &SourceRead| dialect.select(&columns[read.column], read.is_raw);
    let selected = join_sql(plan.reads.iter().map(select), ", ");
    let sql = format!(
        "SELECT {selected} FROM {} kept",
        dialect.quote_table(&plan.source.name)
    );
    let with_type = |(value, read): (Value, &SourceRead)| {
        let column = &columns[read.column];
        if read.is_raw {
            value
        } else {
            interpret(dialect.decode(value, column), &column.kind)
        }
    };
    let mut rows = from.stream(sql).fuse();
    loop {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < MAX_BATCH_ROWS
            && bytes < MAX_BATCH_BYTES
            && let Some(row) = rows.try_next().await?
        {
            let row = row.into_iter().zip(&plan.reads).map(with_type).collect();
            bytes += row_size(&row);
            batch.push(row);
        }
        if batch.is_empty() || batches.send(batch).await.is_err() {
            return Ok(());
        }
    }
}
