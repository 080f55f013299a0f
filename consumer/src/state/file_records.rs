//! The `saved_files` table: for each path, the last change that a feed accepted and what it saved.

use std::collections::HashMap;

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_platform::FileStamp;
use towpath_store::{Store, StoreQuery, json_rows, now};
use towpath_wire::{Change, Epoch, Hash, Item, MAX_INLINE_BYTES, RelPath, Version};

use super::file_task::FileTask;

/// What a feed knows of one path.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct FileRecord {
    pub(crate) path: RelPath,
    /// With `seq`, the last change that was accepted. Its download may still be pending.
    pub(crate) epoch: Epoch,
    pub(crate) seq: u64,
    /// The content that the producer has under this path. `None` after a removal.
    pub(crate) listed: Option<Hash>,
    /// The listed content is not wanted here.
    pub(crate) skipped: bool,
    pub(crate) saved: Option<SavedFile>,
}

/// What a feed last put into its destination under one path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct SavedFile {
    pub(crate) version: Version,
    /// The file's stamp just after it was saved.
    pub(crate) stamp: FileStamp,
    /// When it was saved, in milliseconds since 1970.
    pub(crate) at: i64,
    /// `keep_for` has removed the file since.
    pub(crate) expired: bool,
    /// The file was unfinished at its source.
    pub(crate) growing: bool,
}

/// The records of one feed.
pub(crate) struct FileRecords {
    store: Store,
    feed_id: i64,
}

/// How the files that the producer had before a listing from the beginning have fared in it.
pub(crate) struct ConfirmationCounts {
    pub(crate) unconfirmed: u64,
    pub(crate) confirmed: u64,
}

/// The statement that adds records. Its argument says what to do if a path has a record already.
macro_rules! insert_records {
    ($on_conflict:literal) => {
        concat!(
            "INSERT OR ",
            $on_conflict,
            " INTO saved_files
                (feed, changed_at, path, epoch, seq, listed, passed, hash, size, mtime, mode, stamp, saved_at, expired,
                    growing, sought_by)
            SELECT ?1, ?2, value->>0, value->>1, value->>2, value->>3, value->>4, value->>'$[5][0].hash',
                value->>'$[5][0].size', value->>'$[5][0].mtime', value->>'$[5][0].mode',
                value->>'$[5][1]', value->>'$[5][2]', value->>'$[5][3]', coalesce(value->>'$[5][4]', 0), value->>6
            FROM jsonb_each(?3)"
        )
    };
}

impl FileRecords {
    pub(crate) fn new(store: &Store, feed_id: i64) -> Self {
        Self {
            store: store.clone(),
            feed_id,
        }
    }

    /// The records of those of these paths that have one.
    pub(crate) async fn get(
        &self,
        paths: impl IntoIterator<Item = &RelPath>,
    ) -> Result<HashMap<RelPath, FileRecord>> {
        let sql = "SELECT * FROM saved_files WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        let records = self.fetch(self.query(sql).bind(json_keys(paths))).await?;
        Ok(records
            .into_iter()
            .map(|record| (record.path.clone(), record))
            .collect())
    }

    /// The next thousand records in the order of their paths.
    pub(crate) async fn page(&self, after: Option<&RelPath>) -> Result<Vec<FileRecord>> {
        self.page_where(after, false).await
    }

    /// The next thousand unconfirmed records in the order of their paths.
    pub(crate) async fn unconfirmed_page(
        &self,
        after: Option<&RelPath>,
    ) -> Result<Vec<FileRecord>> {
        self.page_where(after, true).await
    }

    async fn page_where(
        &self,
        after: Option<&RelPath>,
        only_unconfirmed: bool,
    ) -> Result<Vec<FileRecord>> {
        let sql = "SELECT * FROM saved_files WHERE feed = ? AND path > ? AND doubted >= ? ORDER BY path LIMIT 1000";
        let after = after.map(RelPath::to_key).unwrap_or_default();
        self.fetch(self.query(sql).bind(after).bind(only_unconfirmed))
            .await
    }

    /// The next thousand files that were saved before `time` and have not expired, by path.
    pub(crate) async fn saved_before(
        &self,
        time: i64,
        after: Option<&RelPath>,
    ) -> Result<Vec<FileRecord>> {
        let sql =
            "SELECT * FROM saved_files WHERE feed = ? AND path > ? AND saved_at < ? AND NOT expired
            ORDER BY path LIMIT 1000";
        let after = after.map(RelPath::to_key).unwrap_or_default();
        self.fetch(self.query(sql).bind(after).bind(time)).await
    }

    /// The next thousand paths that the producer has below a folder, in order.
    pub(crate) async fn listed_below(
        &self,
        folder: &RelPath,
        after: Option<&RelPath>,
    ) -> Result<Vec<RelPath>> {
        let sql = "SELECT path FROM saved_files WHERE feed = ? AND path > ? AND path < ? AND listed IS NOT NULL
        ORDER BY path LIMIT 1000";
        let start = after.map_or(folder.to_key() + "/", RelPath::to_key);
        // "0" is the character after "/", so this is the first key that is not below the folder.
        let end = folder.to_key() + "0";
        let query = self.query(sql).bind(start).bind(end);
        let rows = query.fetch_all(self.store.reader()).await?;
        rows.iter()
            .map(|row| Ok(RelPath::from_key(row.try_get("path")?)?))
            .collect()
    }

    /// A few of the files that were saved with this content.
    pub(crate) async fn with_content(&self, version: &Version) -> Result<Vec<FileRecord>> {
        if version.size <= MAX_INLINE_BYTES {
            self.index_contents().await?;
        }
        let sql = "SELECT * FROM saved_files INDEXED BY saved_files_by_content
            WHERE feed = ?1 AND sought_by = substr(?2, 1, 16) AND hash = ?2 AND NOT expired LIMIT 4";
        self.fetch(self.query(sql).bind(version.hash.to_string()))
            .await
    }

    /// Enters the small files in the index of contents. Hashes fall all over an index, which makes
    /// writes slow, so a small file is left out until some small content is looked for.
    pub(crate) async fn index_contents(&self) -> Result<()> {
        let sql = "UPDATE saved_files SET sought_by = substr(hash, 1, 16) WHERE feed = ?1 AND path IN
            (SELECT path FROM saved_files INDEXED BY saved_files_by_content WHERE feed = ?1 AND sought_by = '' LIMIT ?2)";
        self.store
            .commit_in_steps(|limit| self.query(sql).bind(limit))
            .await
    }

    /// Returns a blocking test of whether a file was saved below a folder. The test also says yes
    /// when it cannot read the state.
    pub(crate) fn has_files(&self) -> impl Fn(&RelPath) -> bool + Send + Sync + use<> {
        let store = self.store.clone();
        let feed_id = self.feed_id;
        move |folder| {
            // "0" is the character after "/", so the range holds just the paths below the folder.
            let sql = "SELECT EXISTS (SELECT 1 FROM saved_files WHERE feed = ?1 AND NOT expired
                AND (?2 = '' OR path BETWEEN ?2 || '/' AND ?2 || '0'))";
            let any = sqlx::query_scalar(sql)
                .bind(feed_id)
                .bind(folder.to_key())
                .fetch_one(store.reader());
            tokio::runtime::Handle::current()
                .block_on(any)
                .unwrap_or(true)
        }
    }

    pub(crate) async fn count(&self) -> Result<u64> {
        let count = self.query("SELECT count(*) FROM saved_files WHERE feed = ?");
        Ok(count.fetch_one(self.store.reader()).await?.try_get(0)?)
    }

    /// Writes these records over any that their paths have. A written record counts as confirmed.
    pub(crate) fn put(&self, records: impl IntoIterator<Item = FileRecord>) -> StoreQuery {
        self.insert(insert_records!("REPLACE"), records)
    }

    /// Writes each record, unless its path has been listed or saved in the meantime.
    pub(crate) fn put_unknown(&self, records: Vec<FileRecord>) -> [StoreQuery; 2] {
        let sql = "DELETE FROM saved_files WHERE feed = ? AND listed IS NULL AND hash IS NULL
            AND path IN (SELECT value FROM jsonb_each(?))";
        let paths = json_keys(records.iter().map(|record| &record.path));
        let delete_empty = self.query(sql).bind(paths);
        [
            delete_empty,
            self.insert(insert_records!("IGNORE"), records),
        ]
    }

    fn insert(
        &self,
        sql: &'static str,
        records: impl IntoIterator<Item = FileRecord>,
    ) -> StoreQuery {
        // Each tuple becomes a JSON array, which `insert_records!` reads by position.
        let rows = records.into_iter().map(|record| {
            let index_key = record.saved.map(|saved| match saved.version.size {
                ..=MAX_INLINE_BYTES => String::new(),
                _ => format!("{:.16}", saved.version.hash.to_string()),
            });
            let saved = record.saved.map(|saved| {
                (
                    saved.version,
                    saved.stamp.to_string(),
                    saved.at,
                    saved.expired,
                    saved.growing,
                )
            });
            (
                record.path.to_key(),
                record.epoch,
                record.seq,
                record.listed,
                record.skipped,
                saved,
                index_key,
            )
        });
        self.query(sql).bind(now()).bind(json_rows(rows))
    }

    pub(crate) fn delete<'a>(&self, paths: impl IntoIterator<Item = &'a RelPath>) -> StoreQuery {
        let sql =
            "DELETE FROM saved_files WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        self.query(sql).bind(json_keys(paths))
    }

    /// Marks every listed file as unconfirmed, except those that `epoch` announced after `seq`.
    pub(crate) fn mark_unconfirmed(&self, epoch: &Epoch, seq: u64) -> StoreQuery {
        let sql = "UPDATE saved_files SET doubted = 1 WHERE feed = ? AND listed IS NOT NULL AND (epoch != ? OR seq <= ?)";
        self.query(sql).bind(epoch.to_string()).bind(seq as i64)
    }

    /// Records that a listing has named these paths.
    pub(crate) fn confirm<'a>(&self, paths: impl IntoIterator<Item = &'a RelPath>) -> StoreQuery {
        let sql = "UPDATE saved_files SET doubted = 0 WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        self.query(sql).bind(json_keys(paths))
    }

    pub(crate) async fn count_confirmations(&self) -> Result<ConfirmationCounts> {
        let sql =
            "SELECT count(*) FILTER (WHERE doubted AND NOT passed AND NOT coalesce(expired, 0)),
                count(*) FILTER (WHERE NOT doubted AND hash IS NOT NULL)
            FROM saved_files WHERE feed = ? AND listed IS NOT NULL";
        let row = self.query(sql).fetch_one(self.store.reader()).await?;
        Ok(ConfirmationCounts {
            unconfirmed: row.try_get(0)?,
            confirmed: row.try_get(1)?,
        })
    }

    /// Whether more than half of the saved files are not known to be at the producer.
    pub(crate) async fn are_mostly_unlisted(&self) -> Result<bool> {
        let sql = "SELECT count(*) FILTER (WHERE listed IS NULL) * 2 > count(*) FROM saved_files
            WHERE feed = ? AND hash IS NOT NULL AND NOT expired";
        let row = self.query(sql).fetch_one(self.store.reader()).await?;
        Ok(row.try_get(0)?)
    }

    /// Forgets the files that were skipped because of `start`, so that they are planned again.
    pub(crate) fn forget_skipped(&self) -> StoreQuery {
        self.query("DELETE FROM saved_files WHERE feed = ? AND passed AND hash IS NULL")
    }

    /// Forgets the paths that the producer has not had since `time`. With `keep_saved`, those of
    /// saved files stay. A source without a listing may never announce a removal, so there every
    /// file that was delivered counts as gone from the producer.
    pub(crate) fn trim(&self, time: i64, keep_saved: bool, has_listing: bool) -> StoreQuery {
        let sql = "DELETE FROM saved_files WHERE feed = ? AND (listed IS NULL OR (? AND hash IS NOT NULL))
            AND changed_at < ? AND (hash IS NULL OR expired OR NOT ?)";
        self.query(sql)
            .bind(!has_listing)
            .bind(time)
            .bind(keep_saved)
    }

    /// A query whose first parameter is this feed.
    fn query(&self, sql: &'static str) -> StoreQuery {
        sqlx::query(sql).bind(self.feed_id)
    }

    async fn fetch(&self, query: StoreQuery) -> Result<Vec<FileRecord>> {
        let rows = query.fetch_all(self.store.reader()).await?;
        rows.iter().map(FileRecord::from_row).collect()
    }
}

fn json_keys<'a>(paths: impl IntoIterator<Item = &'a RelPath>) -> String {
    json_rows(paths.into_iter().map(RelPath::to_key))
}

impl FileRecord {
    /// The record once `task` is accepted, and before anything is written for it.
    pub(crate) fn announced(task: &FileTask, earlier: Option<&Self>) -> Self {
        Self {
            path: task.path().clone(),
            epoch: task.epoch.clone(),
            seq: task.item.seq,
            listed: task.hash(),
            skipped: false,
            saved: earlier.and_then(|earlier| earlier.saved),
        }
    }

    /// The item that removes this file, for a removal that the producer has not announced.
    pub(crate) fn removal(&self, seq: u64) -> Item {
        Item {
            seq,
            path: self.path.clone(),
            change: Change::Remove,
        }
    }

    fn from_row(row: &SqliteRow) -> Result<Self> {
        let text = |column| row.try_get::<&str, _>(column);
        let hash = |column| {
            let hex = row.try_get::<Option<&str>, _>(column)?;
            anyhow::Ok(hex.map(str::parse::<Hash>).transpose()?)
        };
        let saved = hash("hash")?.map(|hash| {
            let version = Version {
                hash,
                size: row.try_get("size")?,
                mtime: text("mtime")?.parse()?,
                mode: row.try_get("mode")?,
            };
            anyhow::Ok(SavedFile {
                version,
                stamp: text("stamp")?.parse()?,
                at: row.try_get("saved_at")?,
                expired: row.try_get("expired")?,
                growing: row.try_get("growing")?,
            })
        });
        Ok(Self {
            path: RelPath::from_key(text("path")?)?,
            epoch: text("epoch")?.parse()?,
            seq: row.try_get("seq")?,
            listed: hash("listed")?,
            skipped: row.try_get("passed")?,
            saved: saved.transpose()?,
        })
    }
}
