//! Where the files that a relay saves have come from.
//!
//! A subscription notes a file's trail before the file appears, and the share that finds the file
//! announces the trail with it. So a node can tell its own file when a ring brings it back.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use towpath_store::{Store, StoreQuery, json_rows, now};
use towpath_wire::{Hash, RelPath, ShareId, Version};

use crate::every;

const KEPT_FOR_MS: i64 = 7 * 86_400_000;

/// A folder as both roles know it, however each one's config spells it.
pub struct ArrivalLog(PathBuf);

/// What a share must announce with a file. The default is that of a file that was written here.
#[derive(Default, serde::Serialize)]
pub struct FileOrigin {
    pub trail: Vec<ShareId>,
    /// It was unfinished at its origin.
    pub growing: bool,
    /// The `seq` of the change that brought it, in the last share of its trail.
    pub seq: Option<u64>,
}

impl ArrivalLog {
    pub async fn within(folder: &Path) -> Self {
        let folder = folder.to_owned();
        Self(crate::blocking(move || towpath_config::real_path(&folder)).await)
    }

    fn key(&self, path: &RelPath, version: &Version) -> (String, Hash, i64) {
        (
            Hash::of(self.0.join(path.as_path()).as_os_str().as_bytes()).short(),
            version.hash,
            version.mtime.timestamp(),
        )
    }

    pub fn record<'a>(
        &self,
        files: impl Iterator<Item = (&'a RelPath, Version, FileOrigin)>,
    ) -> StoreQuery {
        let rows = files.map(|(path, version, arrival)| (self.key(path, &version), arrival));
        let sql = "INSERT OR REPLACE INTO arrivals (place, hash, mtime, trail, growing, seq, at)
            SELECT value->0->>0, value->0->>1, value->0->>2, value->1->'trail', value->1->>'growing',
                value->1->>'seq', ?
            FROM jsonb_each(?)";
        sqlx::query(sql).bind(now()).bind(json_rows(rows))
    }

    pub fn forget<'a>(&self, files: impl Iterator<Item = (&'a RelPath, Version)>) -> StoreQuery {
        let sql = "DELETE FROM arrivals WHERE (place, hash) IN (SELECT value->>0, value->>1 FROM jsonb_each(?))";
        sqlx::query(sql).bind(json_rows(
            files.map(|(path, version)| self.key(path, &version)),
        ))
    }

    /// One for each file.
    pub async fn find(
        &self,
        store: &Store,
        files: &[(&RelPath, Version)],
    ) -> Result<Vec<FileOrigin>> {
        // Some filesystems round an mtime to two seconds.
        let sql = "SELECT coalesce((SELECT json_array(json(trail), growing, seq) FROM arrivals
                WHERE place = value->>0 AND hash = value->>1 AND mtime BETWEEN (value->>2) - 2 AND (value->>2) + 2
                ORDER BY at DESC), '[[],0,null]')
            FROM jsonb_each(?) ORDER BY key";
        let keys = json_rows(files.iter().map(|(path, version)| self.key(path, version)));
        let rows: Vec<String> = sqlx::query_scalar(sql)
            .bind(keys)
            .fetch_all(store.reader())
            .await?;
        let arrival = |row: &String| {
            let (trail, growing, seq): (_, u8, _) = serde_json::from_str(row)?;
            Ok(FileOrigin {
                trail,
                growing: growing != 0,
                seq,
            })
        };
        rows.iter().map(arrival).collect()
    }
}

pub(crate) async fn trim_daily(store: Store) -> Result<()> {
    let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
    while days.next().await.is_some() {
        store
            .commit([sqlx::query("DELETE FROM arrivals WHERE at < ?").bind(now() - KEPT_FOR_MS)])
            .await?;
    }
    Ok(())
}
