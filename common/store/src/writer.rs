//! The one connection that writes. Whatever waits when it becomes free shares one flush.

use std::sync::Arc;

use sqlx::{Connection, SqliteConnection};
use tokio::sync::{mpsc, oneshot};

use crate::Query;

type WriteResult = Result<u64, Arc<sqlx::Error>>;

pub(crate) struct WriteRequest {
    pub(crate) queries: Vec<Query>,
    pub(crate) done: oneshot::Sender<WriteResult>,
}

pub(crate) async fn run(
    mut connection: SqliteConnection,
    mut requests: mpsc::UnboundedReceiver<WriteRequest>,
) {
    let mut group = Vec::new();
    while requests.recv_many(&mut group, 64).await > 0 {
        let (batches, callers): (Vec<_>, Vec<_>) = group
            .drain(..)
            .map(|request| (request.queries, request.done))
            .unzip();
        let outcomes = match write(&mut connection, batches).await {
            Ok(outcomes) => outcomes,
            Err(error) => {
                // SQLite ends a transaction by itself after some errors, and then refuses this.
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

async fn write(
    connection: &mut SqliteConnection,
    batches: Vec<Vec<Query>>,
) -> Result<Vec<WriteResult>, Arc<sqlx::Error>> {
    let alone = batches.len() == 1;
    let mut outcomes = Vec::new();
    sqlx::query("BEGIN IMMEDIATE")
        .execute(&mut *connection)
        .await?;
    for batch in batches {
        if alone {
            outcomes.push(Ok(apply(connection, batch).await?));
            continue;
        }
        sqlx::query("SAVEPOINT batch")
            .execute(&mut *connection)
            .await?;
        let outcome = apply(connection, batch).await;
        if let Err(cause) = &outcome {
            sqlx::query("ROLLBACK TO batch")
                .execute(&mut *connection)
                .await
                .map_err(|_| cause.clone())?;
        }
        sqlx::query("RELEASE batch")
            .execute(&mut *connection)
            .await?;
        outcomes.push(outcome);
    }
    sqlx::query("COMMIT").execute(&mut *connection).await?;
    Ok(outcomes)
}

async fn apply(connection: &mut SqliteConnection, batch: Vec<Query>) -> WriteResult {
    let mut changed = 0;
    for query in batch {
        changed += query.execute(&mut *connection).await?.rows_affected();
    }
    Ok(changed)
}
