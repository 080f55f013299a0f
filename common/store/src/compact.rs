//! Gives the disk back what an SQLite file no longer needs after a backlog, or after old rows have gone.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use sqlx::{ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use towpath_wire::cause;

/// So many bytes of free pages stay for the next rows.
const MAX_FREE_BYTES: i64 = 16 << 20;
/// The write-ahead log grows only while readers keep it from starting over.
const MAX_LOG_SIZE: u64 = 64 << 20;
/// Writers wait while the log is emptied, so that waits no longer than this for readers.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
const PAGES_PER_STEP: i64 = 1024;
const SQLITE_BUSY: &str = "5";

/// Free pages go only from a file that was made with incremental `auto_vacuum`. What a busy file keeps
/// from being done is left for the next call.
pub async fn compact(file: &Path) -> Result<()> {
    let options = SqliteConnectOptions::new()
        .filename(file)
        .busy_timeout(BUSY_TIMEOUT)
        .disable_statement_logging();
    let compacting = async {
        let mut connection = options.connect().await?;
        let outcome = shrink(&mut connection, file).await;
        connection.close().await.and(outcome)
    };
    match compacting.await {
        Err(sqlx::Error::Database(error))
            if error.code().is_some_and(|code| code == SQLITE_BUSY) =>
        {
            Ok(())
        }
        outcome => outcome.with_context(|| {
            cause!(
                "cannot-compact",
                "cannot compact {path}",
                path = file.display()
            )
        }),
    }
}

async fn shrink(connection: &mut SqliteConnection, file: &Path) -> sqlx::Result<()> {
    let sql = "SELECT freelist_count - ? / page_size
        FROM pragma_freelist_count, pragma_page_size, pragma_auto_vacuum WHERE auto_vacuum";
    let surplus: i64 = sqlx::query_scalar(sql)
        .bind(MAX_FREE_BYTES)
        .fetch_optional(&mut *connection)
        .await?
        .unwrap_or(0);
    let steps = surplus / PAGES_PER_STEP;
    for _ in 0..steps {
        let step = sqlx::AssertSqlSafe(format!("PRAGMA incremental_vacuum({PAGES_PER_STEP})"));
        sqlx::raw_sql(step).execute(&mut *connection).await?;
        // The file's own writers get their turn.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let mut log = file.as_os_str().to_owned();
    log.push("-wal");
    if steps > 0 || std::fs::metadata(log).is_ok_and(|log| log.len() > MAX_LOG_SIZE) {
        sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)")
            .execute(connection)
            .await?;
    }
    Ok(())
}
