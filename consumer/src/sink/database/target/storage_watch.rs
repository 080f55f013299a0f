//! Notices a target table that was emptied or created anew, as by a restore of that table alone, or
//! whose partitions have changed.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::database::storage::StorageFacts;
use towpath_sql::error::LockTimeout;
use towpath_sql::message::section::ComparisonReason;

use super::checkpoint::FeedCheckpoint;
use super::mapped::MappedTable;
use super::progress::TableProgress;
use super::tables::FollowedTables;

/// Requests a comparison of each such table.
///
/// A locked table is skipped until the next call, so that it holds up no other.
pub(super) async fn check(
    db: &mut Database,
    tables: &FollowedTables,
    checkpoint: &mut FeedCheckpoint,
) -> Result<()> {
    let storage = StorageFacts::read(db).await?;
    let mut next = checkpoint.clone();
    let short_lock_timeout = db.dialect.short_lock_timeout();
    db.run_all(short_lock_timeout.to_vec()).await?;
    for table in &tables.mapped {
        let Some(progress) = next.tables.get_mut(table.name()) else {
            continue;
        };
        match check_table(db, table, &storage, progress).await {
            Err(error) if error.is::<LockTimeout>() => {}
            result => result?,
        }
    }
    if !short_lock_timeout.is_empty() {
        db.run_all(db.dialect.setup()).await?;
    }
    if next != *checkpoint {
        checkpoint.advance(db, next).await?;
    }
    Ok(())
}

async fn check_table(
    db: &mut Database,
    table: &MappedTable,
    storage: &StorageFacts,
    progress: &mut TableProgress,
) -> Result<()> {
    let query = db.dialect.files_query();
    let files = storage.fingerprint(db, query, &table.plan.target).await?;
    let has_rows = table.has_rows(db).await?;
    let has_new_files =
        !progress.files_fingerprint.is_empty() && progress.files_fingerprint != files;
    let was_emptied = progress.has_rows && !has_rows;
    if (has_new_files || was_emptied) && !progress.awaits_first_page() {
        progress.request_comparison(ComparisonReason::Unexplained);
    }
    progress.files_fingerprint = files;
    progress.has_rows = has_rows;
    Ok(())
}
