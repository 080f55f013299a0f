//! The journal's record of the versions that lie in the spool.

use anyhow::Result;
use sqlx::Row;
use towpath_store::{Query, json_rows};
use towpath_wire::{Hash, RelPath};

use super::FileJournal;

pub(crate) struct HeldVersion {
    pub(crate) seq: u64,
    pub(crate) path: RelPath,
    pub(crate) size: u64,
    pub(crate) since: i64,
    pub(crate) copy: String,
}

impl FileJournal {
    /// `copies` pairs the paths that were just recorded with their names in the spool.
    pub(super) fn hold(&self, copies: String) -> Query {
        let sql = "INSERT INTO held_files (share, seq, path, hash, mode, size, mtime, initial, trail, changed_at, copy)
            SELECT share, seq, file.path, hash, mode, size, mtime, initial, trail, changed_at, value->>1
            FROM jsonb_each(?2) CROSS JOIN shared_files AS file ON share = ?1 AND file.path = value->>0";
        self.query(sql).bind(copies)
    }

    /// The next thousand.
    pub(crate) async fn held_after(&self, seq: u64) -> Result<Vec<HeldVersion>> {
        let sql = "SELECT * FROM held_files WHERE share = ? AND seq > ? ORDER BY seq LIMIT 1000";
        let rows = self
            .query(sql)
            .bind(seq as i64)
            .fetch_all(self.store.reader())
            .await?;
        let held = rows.iter().map(|row| {
            Ok(HeldVersion {
                seq: row.try_get("seq")?,
                path: RelPath::from_key(row.try_get("path")?)?,
                size: row.try_get("size")?,
                since: row.try_get("changed_at")?,
                copy: row.try_get("copy")?,
            })
        });
        held.collect()
    }

    /// The newest copy with this content, which is the last to be released.
    pub(crate) async fn held_copy(&self, hash: &Hash) -> Result<Option<String>> {
        let sql = "SELECT copy FROM held_files INDEXED BY held_files_by_content
            WHERE share = ? AND hash = ? ORDER BY seq DESC LIMIT 1";
        let row = self
            .query(sql)
            .bind(hash.to_string())
            .fetch_optional(self.store.reader())
            .await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    /// How many versions, and how many bytes.
    pub(crate) async fn held_totals(&self) -> Result<(u64, u64)> {
        let sql = "SELECT count(*), coalesce(sum(size), 0) FROM held_files WHERE share = ?";
        let row = self.query(sql).fetch_one(self.store.reader()).await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    pub(crate) async fn release(&self, held: &[HeldVersion]) -> Result<()> {
        let sql =
            "DELETE FROM held_files WHERE share = ? AND seq IN (SELECT value FROM jsonb_each(?))";
        self.store
            .commit([self
                .query(sql)
                .bind(json_rows(held.iter().map(|held| held.seq)))])
            .await
            .map(drop)
    }
}
