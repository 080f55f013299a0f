//! Keeps a release away from the state of a later one.
//!
//! Each crate's migrations would notice that too, but only after the roles before it had begun to write.

use anyhow::{Result, ensure};
use sqlx::{AssertSqlSafe, SqliteConnection};

/// It rises with each release that adds a migration, or a kind of file, to the state folder.
const STATE_FORMAT: i32 = 2;

pub(crate) const LATER_RELEASE_ERROR: &str = "a later release of Towpath wrote this state folder; \
    run that release or a newer one, or restore a backup from before the upgrade";

/// Fails for the state of a later release. It writes nothing.
pub async fn check_format(state: &mut SqliteConnection) -> Result<i32> {
    let format = sqlx::query_scalar("PRAGMA user_version")
        .fetch_one(state)
        .await?;
    ensure!(format <= STATE_FORMAT, LATER_RELEASE_ERROR);
    Ok(format)
}

/// Makes the state this release's, with a write-ahead log.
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
