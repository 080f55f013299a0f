//! What a feed has been told of each path, and what it has saved there.

use std::collections::HashMap;

use anyhow::Result;
use sqlx::{Row, sqlite::SqliteRow};
use towpath_disk::Stamp;
use towpath_store::{Query, Store, json_rows, now};
use towpath_wire::{Epoch, Hash, INLINE_LIMIT, RelPath, Version};

use super::FileTask;
use crate::feed::FeedRecord;

pub(super) struct FileRecords {
    store: Store,
    pub(super) feed: FeedRecord,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct FileRecord {
    pub(super) path: RelPath,
    pub(super) epoch: Epoch,
    pub(super) seq: u64,
    /// What the producer has under this path.
    pub(super) listed: Option<Hash>,
    /// That content is not wanted.
    pub(super) skipped: bool,
    pub(super) saved: Option<SavedFile>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct SavedFile {
    pub(super) version: Version,
    /// The file's stamp just after it was saved.
    pub(super) stamp: Stamp,
    pub(super) at: i64,
    /// `keep_for` has removed it since.
    pub(super) expired: bool,
    /// The file was unfinished at its source.
    pub(super) growing: bool,
}

/// The statement that adds records, with what it does about a path that has one.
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
    pub(super) fn of(store: &Store, feed: FeedRecord) -> Self {
        Self {
            store: store.clone(),
            feed,
        }
    }

    /// A query whose first parameter is this feed.
    fn query(&self, sql: &'static str) -> Query {
        sqlx::query(sql).bind(self.feed.id)
    }

    async fn records(&self, query: Query) -> Result<Vec<FileRecord>> {
        query
            .fetch_all(self.store.reader())
            .await?
            .iter()
            .map(FileRecord::from_row)
            .collect()
    }

    pub(super) async fn get(
        &self,
        paths: impl IntoIterator<Item = &RelPath>,
    ) -> Result<HashMap<RelPath, FileRecord>> {
        let sql = "SELECT * FROM saved_files WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        let records = self
            .records(
                self.query(sql)
                    .bind(json_rows(paths.into_iter().map(RelPath::key))),
            )
            .await?;
        Ok(records
            .into_iter()
            .map(|record| (record.path.clone(), record))
            .collect())
    }

    /// The next thousand in the order of their paths: of all, or of the doubted.
    pub(super) async fn after(
        &self,
        path: Option<&RelPath>,
        doubted: bool,
    ) -> Result<Vec<FileRecord>> {
        let sql = "SELECT * FROM saved_files WHERE feed = ? AND path > ? AND doubted >= ? ORDER BY path LIMIT 1000";
        self.records(
            self.query(sql)
                .bind(path.map(RelPath::key).unwrap_or_default())
                .bind(doubted),
        )
        .await
    }

    /// A few of the files that were saved with this content.
    pub(super) async fn with_content(&self, version: &Version) -> Result<Vec<FileRecord>> {
        if version.size <= INLINE_LIMIT {
            self.index_contents().await?;
        }
        let sql = "SELECT * FROM saved_files INDEXED BY saved_files_by_content
            WHERE feed = ?1 AND sought_by = substr(?2, 1, 16) AND hash = ?2 AND NOT expired LIMIT 4";
        self.records(self.query(sql).bind(version.hash.to_string()))
            .await
    }

    /// Enters the small files in the index of contents.
    pub(super) async fn index_contents(&self) -> Result<()> {
        let sql = "UPDATE saved_files SET sought_by = substr(hash, 1, 16) WHERE feed = ?1 AND path IN
            (SELECT path FROM saved_files INDEXED BY saved_files_by_content WHERE feed = ?1 AND sought_by = '' LIMIT ?2)";
        self.store
            .commit_in_steps(|limit| self.query(sql).bind(limit))
            .await
    }

    /// Tells whether a file was saved at or below a path, or else cannot rule that out. The result blocks.
    pub(super) fn has_files(&self) -> impl Fn(&RelPath) -> bool + Send + Sync + use<> {
        let store = self.store.clone();
        let feed = self.feed.id;
        move |folder| {
            // "0" follows "/".
            let sql = "SELECT EXISTS (SELECT 1 FROM saved_files WHERE feed = ?1 AND NOT expired
                AND (?2 = '' OR path BETWEEN ?2 || '/' AND ?2 || '0'))";
            let any = sqlx::query_scalar(sql)
                .bind(feed)
                .bind(folder.key())
                .fetch_one(store.reader());
            tokio::runtime::Handle::current()
                .block_on(any)
                .unwrap_or(true)
        }
    }

    pub(super) async fn count(&self) -> Result<u64> {
        let count = self.query("SELECT count(*) FROM saved_files WHERE feed = ?");
        Ok(count.fetch_one(self.store.reader()).await?.try_get(0)?)
    }

    pub(super) fn put(&self, records: impl IntoIterator<Item = FileRecord>) -> Query {
        self.insert(insert_records!("REPLACE"), records)
    }

    /// Puts each record unless its path has become known as listed or saved.
    pub(super) fn put_unknown(&self, records: Vec<FileRecord>) -> [Query; 2] {
        let sql = "DELETE FROM saved_files WHERE feed = ? AND listed IS NULL AND hash IS NULL
            AND path IN (SELECT value FROM jsonb_each(?))";
        let removals = self
            .query(sql)
            .bind(json_rows(records.iter().map(|record| record.path.key())));
        [removals, self.insert(insert_records!("IGNORE"), records)]
    }

    fn insert(&self, sql: &'static str, records: impl IntoIterator<Item = FileRecord>) -> Query {
        let rows = records.into_iter().map(
            |FileRecord {
                 path,
                 epoch,
                 seq,
                 listed,
                 skipped: passed,
                 saved,
             }| {
                let sought_by = saved.map(|SavedFile { version, .. }| match version.size {
                    ..=INLINE_LIMIT => String::new(),
                    _ => format!("{:.16}", version.hash.to_string()),
                });
                let saved = saved.map(
                    |SavedFile {
                         version,
                         stamp,
                         at,
                         expired,
                         growing,
                     }| { (version, stamp.to_string(), at, expired, growing) },
                );
                (path.key(), epoch, seq, listed, passed, saved, sought_by)
            },
        );
        self.query(sql).bind(now()).bind(json_rows(rows))
    }

    pub(super) fn delete<'a>(&self, paths: impl IntoIterator<Item = &'a RelPath>) -> Query {
        let sql =
            "DELETE FROM saved_files WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        self.query(sql)
            .bind(json_rows(paths.into_iter().map(RelPath::key)))
    }

    /// Doubts every file but those that `epoch` has told of after `seq`.
    pub(super) fn mark_unconfirmed(&self, epoch: &Epoch, seq: u64) -> Query {
        let sql = "UPDATE saved_files SET doubted = 1 WHERE feed = ? AND listed IS NOT NULL AND (epoch != ? OR seq <= ?)";
        self.query(sql).bind(epoch.to_string()).bind(seq as i64)
    }

    pub(super) fn confirm<'a>(&self, paths: impl IntoIterator<Item = &'a RelPath>) -> Query {
        let sql = "UPDATE saved_files SET doubted = 0 WHERE feed = ? AND path IN (SELECT value FROM jsonb_each(?))";
        self.query(sql)
            .bind(json_rows(paths.into_iter().map(RelPath::key)))
    }

    /// How many of the files that the producer had are doubted, and how many are not.
    pub(super) async fn count_unconfirmed(&self) -> Result<(u64, u64)> {
        let sql =
            "SELECT count(*) FILTER (WHERE doubted AND NOT passed AND NOT coalesce(expired, 0)),
                count(*) FILTER (WHERE NOT doubted AND hash IS NOT NULL)
            FROM saved_files WHERE feed = ? AND listed IS NOT NULL";
        let row = self.query(sql).fetch_one(self.store.reader()).await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    /// Whether the producer is not known to have most of the saved files.
    pub(super) async fn are_mostly_unlisted(&self) -> Result<bool> {
        let sql = "SELECT count(*) FILTER (WHERE listed IS NULL) * 2 > count(*) FROM saved_files
            WHERE feed = ? AND hash IS NOT NULL AND NOT expired";
        Ok(self
            .query(sql)
            .fetch_one(self.store.reader())
            .await?
            .try_get(0)?)
    }

    /// Has the files that `start` passed over decided on anew.
    pub(super) fn forget_skipped(&self) -> Query {
        self.query("DELETE FROM saved_files WHERE feed = ? AND passed AND hash IS NULL")
    }

    /// The next thousand, in the order of their paths, that were saved before `time` and are still kept.
    pub(super) async fn saved_before(
        &self,
        time: i64,
        after: Option<&RelPath>,
    ) -> Result<Vec<FileRecord>> {
        let sql =
            "SELECT * FROM saved_files WHERE feed = ? AND path > ? AND saved_at < ? AND NOT expired
            ORDER BY path LIMIT 1000";
        self.records(
            self.query(sql)
                .bind(after.map(RelPath::key).unwrap_or_default())
                .bind(time),
        )
        .await
    }

    /// Forgets what the producer has not had since `time`, except saved files if `keep_saved`.
    /// A foreign producer may never tell of a removal, so what it has delivered counts as gone.
    pub(super) fn trim(&self, time: i64, keep_saved: bool, is_foreign: bool) -> Query {
        let sql = "DELETE FROM saved_files WHERE feed = ? AND (listed IS NULL OR (? AND hash IS NOT NULL))
            AND changed_at < ? AND (hash IS NULL OR expired OR NOT ?)";
        self.query(sql).bind(is_foreign).bind(time).bind(keep_saved)
    }

    pub(super) async fn intent(&self) -> Result<Vec<FileTask>> {
        Ok(self
            .feed
            .read("SELECT intent FROM feeds WHERE id = ?")
            .await?
            .unwrap_or_default())
    }

    pub(super) fn set_intent(&self, tasks: &[FileTask]) -> Result<Query> {
        self.feed
            .write("UPDATE feeds SET intent = ?2 WHERE id = ?1", &tasks)
    }
}

impl FileRecord {
    /// The record once `task` is taken on, and before anything is done about it.
    pub(super) fn announced(task: &FileTask, earlier: Option<&Self>) -> Self {
        Self {
            path: task.item.path.clone(),
            epoch: task.epoch.clone(),
            seq: task.item.seq,
            listed: task.item.version().map(|version| version.hash),
            skipped: false,
            saved: earlier.and_then(|earlier| earlier.saved),
        }
    }

    fn from_row(row: &SqliteRow) -> Result<Self> {
        let text = |column| row.try_get::<&str, _>(column);
        let hash = |column| {
            anyhow::Ok(
                row.try_get::<Option<&str>, _>(column)?
                    .map(str::parse::<Hash>)
                    .transpose()?,
            )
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
