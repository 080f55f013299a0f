//! Shrinks an SQLite file and its write-ahead log, after a backlog or after old rows were deleted.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use towpath_runtime::time::sleep;
use towpath_wire::cause;

/// This many bytes of free pages stay in the file, for the next rows.
const MAX_FREE_BYTES: i64 = 16 << 20;
/// A larger write-ahead log is emptied. The log grows so far only while a reader keeps it from
/// starting over.
const MAX_LOG_SIZE: u64 = 64 << 20;
/// How long compaction waits for readers. It is short, because writers must wait while the log is
/// emptied.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
const PAGES_PER_STEP: i64 = 1024;
/// The pause lets the file's usual writer commit between two steps.
const PAUSE_AFTER_STEP: Duration = Duration::from_millis(20);
const SQLITE_BUSY: &str = "5";

/// Gives a file's unused space back to the disk. If the file is busy, the rest is left for the next
/// call. Free pages can be released only from a file that was created with incremental
/// `auto_vacuum`.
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
    let surplus_pages: i64 = sqlx::query_scalar(sql)
        .bind(MAX_FREE_BYTES)
        .fetch_optional(&mut *connection)
        .await?
        .unwrap_or(0);
    let steps = surplus_pages / PAGES_PER_STEP;
    for _ in 0..steps {
        let step = sqlx::AssertSqlSafe(format!("PRAGMA incremental_vacuum({PAGES_PER_STEP})"));
        sqlx::raw_sql(step).execute(&mut *connection).await?;
        sleep(PAUSE_AFTER_STEP).await;
    }
    let mut log = file.as_os_str().to_owned();
    log.push("-wal");
    let is_log_too_large = || std::fs::metadata(&log).is_ok_and(|log| log.len() > MAX_LOG_SIZE);
    if steps > 0 || is_log_too_large() {
        sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)")
            .execute(connection)
            .await?;
    }
    Ok(())
}
