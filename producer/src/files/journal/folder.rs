//! What the journal knows of its folder besides the files: which disks it is on, and what writers hold up.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use sqlx::Row;
use towpath_node::lock;
use towpath_store::now;
use towpath_wire::RelPath;

use super::FileJournal;

impl FileJournal {
    pub(crate) fn root(&self) -> String {
        lock(&self.root).clone()
    }

    pub(crate) async fn set_root(&self, identity: String) -> Result<()> {
        self.store
            .commit([self
                .query("UPDATE shares SET root = ?2 WHERE id = ?1")
                .bind(identity.clone())])
            .await?;
        *lock(&self.root) = identity;
        Ok(())
    }

    pub(crate) fn disks(&self) -> BTreeMap<RelPath, String> {
        lock(&self.disks).clone()
    }

    pub(crate) async fn set_disks(&self, disks: BTreeMap<RelPath, String>) -> Result<()> {
        let by_key = BTreeMap::from_iter(
            disks
                .iter()
                .map(|(folder, identity)| (folder.key(), identity)),
        );
        let save = self.query("UPDATE shares SET disks = ?2 WHERE id = ?1");
        self.store
            .commit([save.bind(serde_json::to_string(&by_key)?)])
            .await?;
        *lock(&self.disks) = disks;
        Ok(())
    }

    /// The files that their writers held up when that was last saved, and for how long by now.
    pub(crate) async fn unfinished(&self) -> Result<Vec<(RelPath, Duration)>> {
        let row = self
            .query("SELECT unfinished FROM shares WHERE id = ?")
            .fetch_one(self.store.reader())
            .await?;
        let times: BTreeMap<String, i64> = serde_json::from_str(row.try_get(0)?)?;
        let waited = |since: i64| Duration::from_millis(now().saturating_sub(since).max(0) as u64);
        times
            .into_iter()
            .map(|(key, since)| Ok((RelPath::from_key(&key)?, waited(since))))
            .collect()
    }

    pub(crate) async fn set_unfinished(&self, files: &BTreeMap<RelPath, Instant>) -> Result<()> {
        let time = |since: &Instant| now() - since.elapsed().as_millis() as i64;
        let times =
            BTreeMap::from_iter(files.iter().map(|(path, since)| (path.key(), time(since))));
        let save = self.query("UPDATE shares SET unfinished = ?2 WHERE id = ?1");
        self.store
            .commit([save.bind(serde_json::to_string(&times)?)])
            .await
            .map(drop)
    }
}
