//! Records where the files that a relay saves have come from.
//!
//! A relay is a node that shares the folder into which it subscribes. The subscription records a
//! file's trail of shares before the file appears, and the share that finds the file announces that
//! trail with it. So a node can recognise its own file when a ring of relays brings it back.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::Row;
use towpath_platform::{LocalPath, paths};
use towpath_runtime::blocking;
use towpath_store::{Store, StoreQuery, json_rows, now};
use towpath_wire::{Hash, RelPath, ShareId, Version};

const RETENTION_MS: i64 = 7 * 86_400_000;

/// The arrivals in one folder. The folder is known by its real path, since the configs of the share
/// and of the subscription may spell it differently.
pub struct ArrivalLog(PathBuf);

/// What a share must announce with a file. The default is that of a file that was written here.
#[derive(Default, Serialize)]
pub struct FileOrigin {
    /// The shares that the file has come through, from its origin on.
    pub trail: Vec<ShareId>,
    /// The file was unfinished at its origin.
    pub growing: bool,
    /// The `seq` of the change that brought the file, in the last share of its trail.
    pub seq: Option<u64>,
}

impl ArrivalLog {
    pub async fn within(folder: &Path) -> Self {
        let folder = folder.to_owned();
        Self(blocking(move || towpath_config::real_path(&folder)).await)
    }

    /// The statement that records the origins of files that are about to be saved.
    pub fn record<'a>(
        &self,
        files: impl Iterator<Item = (&'a RelPath, Version, FileOrigin)>,
    ) -> StoreQuery {
        let rows = files.map(|(path, version, origin)| (self.key(path, &version), origin));
        let sql = "INSERT OR REPLACE INTO arrivals (place, hash, mtime, trail, growing, seq, at)
            SELECT value->0->>0, value->0->>1, value->0->>2, value->1->'trail', value->1->>'growing',
                value->1->>'seq', ?
            FROM jsonb_each(?)";
        sqlx::query(sql).bind(now()).bind(json_rows(rows))
    }

    /// The statement that removes the records of these versions.
    pub fn forget<'a>(&self, files: impl Iterator<Item = (&'a RelPath, Version)>) -> StoreQuery {
        let keys = files.map(|(path, version)| self.key(path, &version));
        let sql = "DELETE FROM arrivals WHERE (place, hash) IN (SELECT value->>0, value->>1 FROM jsonb_each(?))";
        sqlx::query(sql).bind(json_rows(keys))
    }

    /// The origin of each file, in the order of `files`.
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
        let mut origins = Vec::new();
        for row in sqlx::query(sql)
            .bind(keys)
            .fetch_all(store.reader())
            .await?
        {
            let (trail, growing, seq): (_, u8, _) = serde_json::from_str(row.try_get(0)?)?;
            origins.push(FileOrigin {
                trail,
                growing: growing != 0,
                seq,
            });
        }
        Ok(origins)
    }

    /// The values of the columns `place`, `hash` and `mtime` for one version of a file.
    fn key(&self, path: &RelPath, version: &Version) -> Value {
        let place = Hash::of(paths::to_bytes(&self.0.join(path.as_path())));
        json!([place.short(), version.hash, version.mtime.timestamp()])
    }
}

pub(crate) async fn forget_old(store: Store) -> Result<()> {
    let statement = sqlx::query("DELETE FROM arrivals WHERE at < ?").bind(now() - RETENTION_MS);
    store.commit([statement]).await?;
    Ok(())
}
