//! The journal's list of the versions of which the spool has a copy.
//!
//! A version enters the list in the same transaction in which it enters the journal; see `changes`.

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_store::json_rows;
use towpath_wire::{Hash, RelPath};

use super::share_store::ShareStore;

/// One share's rows in the table `held_files`.
pub(in crate::files) struct HeldVersions {
    db: ShareStore,
}

pub(in crate::files) struct HeldVersion {
    pub(in crate::files) seq: u64,
    pub(in crate::files) path: RelPath,
    pub(in crate::files) size: u64,
    /// When the version entered the journal, in milliseconds since 1970.
    pub(in crate::files) held_at: i64,
    /// The name of its copy in the spool.
    pub(in crate::files) copy: String,
}

pub(in crate::files) struct HeldTotals {
    pub(in crate::files) versions: u64,
    pub(in crate::files) bytes: u64,
}

impl HeldVersions {
    pub(super) fn new(db: ShareStore) -> Self {
        Self { db }
    }

    /// Returns the next thousand versions after `seq`, in order.
    pub(in crate::files) async fn page_after(&self, seq: u64) -> Result<Vec<HeldVersion>> {
        let sql = "SELECT * FROM held_files WHERE share = ? AND seq > ? ORDER BY seq LIMIT 1000";
        let query = self.db.query(sql).bind(seq as i64);
        let rows = self.db.all_rows(query).await?;
        rows.iter().map(HeldVersion::from_row).collect()
    }

    /// Returns the name of the newest copy with this content, which is the last to be released.
    pub(in crate::files) async fn copy_with_content(&self, hash: &Hash) -> Result<Option<String>> {
        let sql = "SELECT copy FROM held_files INDEXED BY held_files_by_content
            WHERE share = ? AND hash = ? ORDER BY seq DESC LIMIT 1";
        let query = self.db.query(sql).bind(hash.to_string());
        let row = self.db.optional_row(query).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    pub(in crate::files) async fn totals(&self) -> Result<HeldTotals> {
        let sql = "SELECT count(*), coalesce(sum(size), 0) FROM held_files WHERE share = ?";
        let row = self.db.one_row(self.db.query(sql)).await?;
        Ok(HeldTotals {
            versions: row.try_get(0)?,
            bytes: row.try_get(1)?,
        })
    }

    /// Deletes versions from the list. The caller removes their copies afterwards.
    pub(in crate::files) async fn delete(&self, versions: &[HeldVersion]) -> Result<()> {
        let sql = "DELETE FROM held_files
            WHERE share = ? AND seq IN (SELECT value FROM jsonb_each(?))";
        let seqs = json_rows(versions.iter().map(|version| version.seq));
        self.db.commit(self.db.query(sql).bind(seqs)).await
    }
}

impl HeldVersion {
    fn from_row(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            seq: row.try_get("seq")?,
            path: RelPath::from_key(row.try_get("path")?)?,
            size: row.try_get("size")?,
            held_at: row.try_get("changed_at")?,
            copy: row.try_get("copy")?,
        })
    }
}
