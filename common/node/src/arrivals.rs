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
use towpath_store::{Query, Store, json_rows, now};
use towpath_wire::{Hash, RelPath, ShareId, Version};

use crate::every;

const KEPT_FOR_MS: i64 = 7 * 86_400_000;

/// A folder as both roles know it, however each one's config spells it.
pub struct Arrivals(PathBuf);

impl Arrivals {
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

    pub fn note<'a>(&self, files: impl Iterator<Item = (&'a RelPath, Version, Vec<ShareId>)>) -> Query {
        let rows = files.map(|(path, version, trail)| (self.key(path, &version), trail));
        let sql = "INSERT OR REPLACE INTO arrivals (place, hash, mtime, trail, at)
            SELECT value->0->>0, value->0->>1, value->0->>2, value->1, ? FROM jsonb_each(?)";
        sqlx::query(sql).bind(now()).bind(json_rows(rows))
    }

    pub fn forget<'a>(&self, files: impl Iterator<Item = (&'a RelPath, Version)>) -> Query {
        let sql =
            "DELETE FROM arrivals WHERE (place, hash) IN (SELECT value->>0, value->>1 FROM jsonb_each(?))";
        sqlx::query(sql).bind(json_rows(files.map(|(path, version)| self.key(path, &version))))
    }

    /// One trail for each file. It is empty for a file that was written here.
    pub async fn trails<'a>(
        &self,
        store: &Store,
        files: impl Iterator<Item = (&'a RelPath, Version)>,
    ) -> Result<Vec<Vec<ShareId>>> {
        // Some filesystems round an mtime to two seconds.
        let sql = "SELECT coalesce((SELECT trail FROM arrivals WHERE place = value->>0 AND hash = value->>1
                AND mtime BETWEEN (value->>2) - 2 AND (value->>2) + 2 ORDER BY at DESC), '[]')
            FROM jsonb_each(?) ORDER BY key";
        let keys = json_rows(files.map(|(path, version)| self.key(path, &version)));
        let trails: Vec<String> = sqlx::query_scalar(sql).bind(keys).fetch_all(store.reader()).await?;
        trails.iter().map(|trail| Ok(serde_json::from_str(trail)?)).collect()
    }
}

pub(crate) async fn trim_daily(store: Store) -> Result<()> {
    let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
    while days.next().await.is_some() {
        store.commit([sqlx::query("DELETE FROM arrivals WHERE at < ?").bind(now() - KEPT_FOR_MS)]).await?;
    }
    Ok(())
}
