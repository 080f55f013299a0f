//! Stops a release from opening the state of a later release.
//!
//! Each crate's migrations would notice a later state too, but only after the roles before it had
//! begun to write.

use anyhow::{Result, ensure};
use sqlx::{AssertSqlSafe, SqliteConnection};

/// The version of the whole state folder. It rises with each release that adds a migration, or a
/// kind of file.
const STATE_FORMAT: i32 = 2;

pub(crate) const LATER_RELEASE_ERROR: &str = "a later release of Towpath wrote this state folder; \
    run that release or a newer one, or restore a backup from before the upgrade";

/// Returns the state's format, or fails if a later release wrote the state. Nothing is written.
pub async fn check_format(state: &mut SqliteConnection) -> Result<i32> {
    let format = sqlx::query_scalar("PRAGMA user_version")
        .fetch_one(state)
        .await?;
    ensure!(format <= STATE_FORMAT, LATER_RELEASE_ERROR);
    Ok(format)
}

/// Marks the state as having this release's format, and turns on the write-ahead log.
pub(crate) async fn upgrade(state: &mut SqliteConnection) -> Result<()> {
    let format = check_format(state).await?;
    // Only a file that is still empty can be given incremental vacuuming, so that comes first.
    sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
        .execute(&mut *state)
        .await?;
    if format < STATE_FORMAT {
        sqlx::query(AssertSqlSafe(format!(
            "PRAGMA user_version = {STATE_FORMAT}"
        )))
        .execute(state)
        .await?;
    }
    Ok(())
}
