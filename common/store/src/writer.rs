//! The one connection that writes to the state.
//!
//! All the batches that are waiting when the connection becomes free share one transaction, and so
//! one flush. Each has its own savepoint, so a batch that fails spoils no other.

use std::sync::Arc;

use sqlx::{Connection, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use crate::StoreQuery;

const MAX_BATCHES_PER_TRANSACTION: usize = 64;

/// The number of rows that a batch has changed. An error is shared, since it may fail many batches.
type BatchWriteResult = Result<u64, Arc<sqlx::Error>>;

/// One batch, and the channel for its result.
pub(crate) struct WriteRequest {
    pub(crate) queries: Vec<StoreQuery>,
    pub(crate) done: oneshot::Sender<BatchWriteResult>,
}

/// Writes requests in their order, until every `Store` is dropped.
pub(crate) async fn run(
    mut connection: SqliteConnection,
    mut requests: mpsc::UnboundedReceiver<WriteRequest>,
) {
    let mut group = Vec::new();
    while requests
        .recv_many(&mut group, MAX_BATCHES_PER_TRANSACTION)
        .await
        > 0
    {
        let (batches, callers): (Vec<_>, Vec<_>) = group
            .drain(..)
            .map(|request| (request.queries, request.done))
            .unzip();
        let outcomes = match write(&mut connection, batches).await {
            Ok(outcomes) => outcomes,
            Err(error) => {
                // After some errors SQLite has already ended the transaction, so this may fail.
                let _ = sqlx::raw_sql("ROLLBACK").execute(&mut connection).await;
                vec![Err(error); callers.len()]
            }
        };
        for (caller, outcome) in callers.into_iter().zip(outcomes) {
            let _ = caller.send(outcome);
        }
    }
    let _ = connection.close().await;
}

/// Runs one transaction, and returns the result of each batch. After the outer error nothing is
/// committed, and the caller must roll back.
async fn write(
    connection: &mut SqliteConnection,
    batches: Vec<Vec<StoreQuery>>,
) -> Result<Vec<BatchWriteResult>, Arc<sqlx::Error>> {
    // A single batch needs no savepoint, since its failure can end the whole transaction.
    let is_single_batch = batches.len() == 1;
    let mut outcomes = Vec::new();
    sqlx::query("BEGIN IMMEDIATE")
        .execute(&mut *connection)
        .await?;
    for batch in batches {
        if is_single_batch {
            outcomes.push(Ok(apply(connection, batch).await?));
            continue;
        }
        sqlx::query("SAVEPOINT batch")
            .execute(&mut *connection)
            .await?;
        let outcome = apply(connection, batch).await;
        if let Err(error) = &outcome {
            sqlx::query("ROLLBACK TO batch")
                .execute(&mut *connection)
                .await
                .map_err(|_| error.clone())?;
        }
        sqlx::query("RELEASE batch")
            .execute(&mut *connection)
            .await?;
        outcomes.push(outcome);
    }
    sqlx::query("COMMIT").execute(&mut *connection).await?;
    Ok(outcomes)
}

async fn apply(connection: &mut SqliteConnection, batch: Vec<StoreQuery>) -> BatchWriteResult {
    let mut changed = 0;
    for query in batch {
        changed += query.execute(&mut *connection).await?.rows_affected();
    }
    Ok(changed)
}
