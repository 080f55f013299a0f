//! What the journal stores about its folder besides the files: which folder it is, which disks are
//! mounted inside it, and which files their writers block.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::now;
use towpath_wire::RelPath;

use super::share_store::ShareStore;

/// The stored facts about one share's folder. A setter commits before it changes the cached value.
pub(in crate::files) struct FolderRecord {
    db: ShareStore,
    identity: Mutex<String>,
    disks: Mutex<BTreeMap<RelPath, String>>,
}

impl FolderRecord {
    /// Reads the facts from the share's row in the table `shares`.
    pub(super) fn from_row(db: ShareStore, row: &SqliteRow) -> Result<Self> {
        let by_key: BTreeMap<String, String> = serde_json::from_str(row.try_get("disks")?)?;
        let mut disks = BTreeMap::new();
        for (key, identity) in by_key {
            disks.insert(RelPath::from_key(&key)?, identity);
        }
        Ok(Self {
            db,
            identity: Mutex::new(row.try_get("root")?),
            disks: Mutex::new(disks),
        })
    }

    /// The identity of the folder that the journal describes. It is empty until a folder is
    /// adopted.
    pub(in crate::files) fn identity(&self) -> String {
        lock(&self.identity).clone()
    }

    pub(in crate::files) async fn set_identity(&self, identity: String) -> Result<()> {
        let update = self.db.query("UPDATE shares SET root = ?2 WHERE id = ?1");
        self.db.commit(update.bind(identity.clone())).await?;
        *lock(&self.identity) = identity;
        Ok(())
    }

    /// The identity of each disk that is mounted inside the folder, by its mount point.
    pub(in crate::files) fn disks(&self) -> BTreeMap<RelPath, String> {
        lock(&self.disks).clone()
    }

    pub(in crate::files) async fn set_disks(&self, disks: BTreeMap<RelPath, String>) -> Result<()> {
        let by_key: BTreeMap<_, _> = disks
            .iter()
            .map(|(folder, identity)| (folder.to_key(), identity))
            .collect();
        let json = serde_json::to_string(&by_key)?;
        let update = self.db.query("UPDATE shares SET disks = ?2 WHERE id = ?1");
        self.db.commit(update.bind(json)).await?;
        *lock(&self.disks) = disks;
        Ok(())
    }

    /// Returns the files that were last saved as blocked by their writers, and for how long each
    /// has been blocked by now.
    pub(in crate::files) async fn unfinished(&self) -> Result<Vec<(RelPath, Duration)>> {
        let query = self.db.query("SELECT unfinished FROM shares WHERE id = ?");
        let row = self.db.one_row(query).await?;
        let times: BTreeMap<String, i64> = serde_json::from_str(row.try_get(0)?)?;
        let waited = |since: i64| Duration::from_millis(now().saturating_sub(since).max(0) as u64);
        times
            .into_iter()
            .map(|(key, since)| Ok((RelPath::from_key(&key)?, waited(since))))
            .collect()
    }

    /// Saves the files that their writers block, each with the time since when.
    pub(in crate::files) async fn set_unfinished(
        &self,
        files: &BTreeMap<RelPath, Instant>,
    ) -> Result<()> {
        let wall_time = |since: &Instant| now() - since.elapsed().as_millis() as i64;
        let times: BTreeMap<_, _> = files
            .iter()
            .map(|(path, since)| (path.to_key(), wall_time(since)))
            .collect();
        let json = serde_json::to_string(&times)?;
        let sql = "UPDATE shares SET unfinished = ?2 WHERE id = ?1";
        self.db.commit(self.db.query(sql).bind(json)).await
    }
}
