//! A share's row in `towpath_checkpoints`, a table in the user's database.
//!
//! The row has the journal's offset up to which the triggers' change tables were emptied. A
//! restored database shows an earlier offset than the journal expects, and so the restore is
//! detected.

use anyhow::{Context, Result, ensure};
use towpath_sql::Database;
use towpath_sql::database::metadata_table::{MetadataTable, with_texts};
use towpath_wire::{ShareId, cause};

use super::trigger_logs::triggers_missing;

pub(super) const CHECKPOINTS: MetadataTable = MetadataTable {
    table: "towpath_checkpoints",
    columns: &["share", "mark"],
};

/// Reads the share's checkpoint. It exists once the triggers are installed.
pub(super) async fn read(db: &mut Database, id: &ShareId) -> Result<String> {
    let row = CHECKPOINTS.get(db, &id.to_string()).await?;
    Ok(row.with_context(triggers_missing)?.concat())
}

/// Moves the checkpoint, and fails if it is no longer at `from`.
///
/// A restore waits for the locks of a round's snapshot, so it is likely to run just before this
/// call. Overwriting the restored checkpoint would hide the restore.
pub(super) async fn advance(db: &mut Database, id: &ShareId, from: &str, to: &str) -> Result<()> {
    let table = CHECKPOINTS.table;
    let key = CHECKPOINTS.key(db.dialect);
    let sql = format!("UPDATE {table} SET mark = ? WHERE {key} = ? AND mark = ?");
    let update = with_texts(db.dialect, &sql, &[to, &id.to_string(), from]);
    let updated_rows = db.run(update).await?;
    ensure!(
        updated_rows == 1,
        cause!(
            "position-row-changed",
            "its row in {table} was changed meanwhile, as by a restore",
            table
        )
    );
    Ok(())
}
