//! What a shared folder holds, one row for each path, in the order of its last change.

mod entry;
mod folder;
mod held;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow};
use futures_util::TryFutureExt;
use sqlx::Row;
use tokio::sync::watch;
use towpath_disk::{Stamp, Stat};
use towpath_node::{Outbox, lock};
use towpath_store::{Batch, Query, Store, json_rows, now};
use towpath_wire::{
    Body, Epoch, FileSummary, Hash, INLINE_LIMIT, Name, Position, RelPath, ShareId, Summary,
    Upstream, cause,
};

pub(super) use entry::{JournalEntry, ListedChange};
pub(super) use held::HeldVersion;

pub(super) struct FileJournal {
    store: Store,
    share: i64,
    name: Name,
    pub(super) epoch: Epoch,
    pub(super) secret: [u8; 32],
    root: Mutex<String>,
    /// The identity of each disk that is mounted inside the folder.
    disks: Mutex<BTreeMap<RelPath, String>>,
    end: watch::Sender<u64>,
    published: AtomicU64,
    opened_at: Mutex<Option<i64>>,
}

/// What one round of looking found.
#[derive(Default)]
pub(super) struct FileChanges {
    pub(super) put: Vec<NewVersion>,
    /// Files that are the same version under a new stamp. Nobody needs to hear of them.
    pub(super) restamped: Vec<(RelPath, Stamp)>,
    pub(super) removed: Vec<RelPath>,
}

impl FileChanges {
    /// As the ledger is told of them, when they follow `seq`.
    fn summaries(&self, seq: u64) -> impl Iterator<Item = FileSummary> {
        let put = self.put.iter().map(|found| (&found.path, Some(found)));
        let removed = self.removed.iter().map(|path| (path, None));
        (seq + 1..)
            .zip(put.chain(removed))
            .map(|(seq, (path, found))| FileSummary {
                upstream: found.and_then(|found| found.upstream.clone()),
                ..FileSummary::new(
                    seq,
                    path.clone(),
                    found.map(|found| found.stat.version(found.hash)),
                )
            })
    }
}

pub(super) struct NewVersion {
    pub(super) path: RelPath,
    pub(super) stat: Stat,
    pub(super) hash: Hash,
    pub(super) growing: bool,
    pub(super) appended: bool,
    pub(super) trail: Vec<ShareId>,
    /// On a relay: the change that brought it here.
    pub(super) upstream: Option<Upstream>,
    /// Its name in the spool, if it is held.
    pub(super) copy: Option<String>,
}

pub(super) struct JournalTotals {
    pub(super) files: u64,
    pub(super) bytes: u64,
    pub(super) unpublished: u64,
}

impl FileJournal {
    /// Starts a new epoch.
    pub(super) async fn open(store: &Store, name: &Name) -> Result<Self> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).map_err(|_| {
            anyhow!(cause!(
                "no-random-numbers",
                "the system gives no random numbers"
            ))
        })?;
        let create = sqlx::query(
            "INSERT INTO shares (name, secret, opened_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        );
        store
            .commit([create
                .bind(name.to_string())
                .bind(secret.to_vec())
                .bind(now())])
            .await?;
        let row = sqlx::query("SELECT * FROM shares WHERE name = ?")
            .bind(name.as_str())
            .fetch_one(store.reader())
            .await?;
        let disks: BTreeMap<String, String> = serde_json::from_str(row.try_get("disks")?)?;
        let disks = disks
            .into_iter()
            .map(|(key, identity)| Ok((RelPath::from_key(&key)?, identity)));
        let journal = Self {
            disks: Mutex::new(disks.collect::<Result<_>>()?),
            store: store.clone(),
            share: row.try_get("id")?,
            name: name.clone(),
            epoch: Epoch::random(),
            secret: row.try_get::<&[u8], _>("secret")?.try_into()?,
            root: Mutex::new(row.try_get("root")?),
            end: watch::channel(row.try_get("seq")?).0,
            published: AtomicU64::new(row.try_get("published")?),
            opened_at: Mutex::new(row.try_get("opened_at")?),
        };
        let close =
            journal.query("UPDATE epochs SET last_seq = ?2 WHERE share = ?1 AND last_seq IS NULL");
        let open = journal
            .query("INSERT INTO epochs (share, epoch) VALUES (?, ?)")
            .bind(journal.epoch.to_string());
        store
            .commit([close.bind(journal.end() as i64), open])
            .await?;
        Ok(journal)
    }

    /// A query whose first parameter is this share.
    fn query(&self, sql: &'static str) -> Query {
        sqlx::query(sql).bind(self.share)
    }

    async fn entries(&self, query: Query) -> Result<Vec<JournalEntry>> {
        query
            .fetch_all(self.store.reader())
            .await?
            .iter()
            .map(JournalEntry::from_row)
            .collect()
    }

    pub(super) fn end(&self) -> u64 {
        *self.end.borrow()
    }

    pub(super) fn watch_end(&self) -> watch::Receiver<u64> {
        self.end.subscribe()
    }

    /// Only the detector calls this. Removals come after puts, so that a subscriber still has a
    /// renamed file when it hears of the new name.
    pub(super) async fn record(&self, changes: FileChanges) -> Result<()> {
        let FileChanges {
            put,
            restamped,
            removed,
        } = &changes;
        if put.is_empty() && restamped.is_empty() && removed.is_empty() {
            return Ok(());
        }
        let (start, now) = (self.end() as i64, now());
        let (middle, end) = (
            start + put.len() as i64,
            start + (put.len() + removed.len()) as i64,
        );
        let held = json_rows(
            put.iter()
                .filter_map(|found| Some((found.path.key(), found.copy.as_ref()?))),
        );
        let put = put.iter().map(
            |NewVersion {
                 path,
                 stat: Stat { stamp, .. },
                 hash,
                 trail,
                 growing,
                 appended,
                 ..
             }| {
                let initial = self.is_initial(stamp);
                (
                    path.key(),
                    hash,
                    stamp.mode,
                    stamp.size,
                    stamp.mtime,
                    stamp.ctime,
                    stamp.inode as i64,
                    initial,
                    trail,
                    growing,
                    appended,
                )
            },
        );
        let insert = "INSERT OR REPLACE INTO shared_files
                (share, seq, changed_at, live, path, hash, mode, size, mtime, ctime, inode, initial, trail, growing,
                    appended, sought_by, renamed)
            SELECT ?1, ?2 + 1 + key, ?3, 1, value->>0, value->>1, value->>2, value->>3, value->>4, value->>5,
                value->>6, value->>7, value->8, value->>9, value->>10,
                iif(value->>3 > ?5, substr(value->>1, 1, 16), ''),
                EXISTS (SELECT 1 FROM shared_files AS old INDEXED BY shared_files_by_content
                    WHERE share = ?1 AND sought_by IN ('', substr(value->>1, 1, 16)) AND live IN (0, 1)
                        AND inode = value->>6 AND hash = value->>1 AND mtime = value->>4 AND old.path != value->>0)
            FROM jsonb_each(?4)";
        let restamped = restamped
            .iter()
            .map(|(path, stamp)| (path.key(), stamp.ctime, stamp.inode as i64));
        let restamp = "UPDATE shared_files SET ctime = value->>1, inode = value->>2
            FROM jsonb_each(?2) WHERE share = ?1 AND shared_files.path = value->>0
                AND shared_files.path IN (SELECT value->>0 FROM jsonb_each(?2))";
        let remove = "INSERT OR REPLACE INTO shared_files
                (share, seq, changed_at, live, path, hash, mode, size, mtime, ctime, inode, initial, trail, sought_by, renamed)
            SELECT ?1, ?2 + 1 + key, ?3, 0, old.path, hash, mode, size, mtime, ctime, inode, 0, '[]', '', 0
            FROM jsonb_each(?4) CROSS JOIN shared_files AS old ON share = ?1 AND old.path = value";
        let mut batch = Batch::from([
            self.query(insert)
                .bind(start)
                .bind(now)
                .bind(json_rows(put))
                .bind(INLINE_LIMIT as i64),
            self.hold(held),
            self.query(restamp).bind(json_rows(restamped)),
            self.query(remove)
                .bind(middle)
                .bind(now)
                .bind(json_rows(removed.iter().map(RelPath::key))),
            self.query("UPDATE shares SET seq = ?2 WHERE id = ?1")
                .bind(end),
        ]);
        for summary in Summary::of_files(&self.name, changes.summaries(self.end())) {
            Outbox::add(&mut batch, None, &Body::Summary(summary));
        }
        self.store.commit(batch).await?;
        self.end
            .send_if_modified(|seq| std::mem::replace(seq, end as u64) != end as u64);
        Ok(())
    }

    /// The files among `paths`.
    pub(super) async fn live_entries(
        &self,
        paths: impl Iterator<Item = &RelPath>,
    ) -> Result<HashMap<RelPath, JournalEntry>> {
        let sql = "SELECT * FROM shared_files WHERE share = ? AND path IN (SELECT value FROM jsonb_each(?)) AND live";
        let entries = self
            .entries(self.query(sql).bind(json_rows(paths.map(RelPath::key))))
            .await?;
        Ok(entries
            .into_iter()
            .map(|entry| (entry.path.clone(), entry))
            .collect())
    }

    /// The keys of those of `files` that it lacks, has with another stamp or has as growing, and how many of
    /// them all it had by `seq`.
    pub(super) async fn compare(
        &self,
        files: &[(RelPath, Stat)],
        seq: u64,
    ) -> Result<(HashSet<String>, i64)> {
        let sql = "SELECT json_group_array(key)
                    FILTER (WHERE growing OR value != concat_ws(' ', size, mtime, ctime, inode, mode)),
                count(*) FILTER (WHERE seq <= ?3)
            FROM jsonb_each(?2) LEFT JOIN shared_files AS file ON share = ?1 AND file.path = key AND live";
        let spelt =
            |Stamp {
                 size,
                 mtime,
                 ctime,
                 inode,
                 mode,
             }| { format!("{size} {mtime} {ctime} {} {mode}", inode as i64) };
        let stamps = BTreeMap::from_iter(
            files
                .iter()
                .map(|(path, stat)| (path.key(), spelt(stat.stamp))),
        );
        let query = self
            .query(sql)
            .bind(serde_json::to_string(&stamps)?)
            .bind(seq as i64);
        let row = query.fetch_one(self.store.reader()).await?;
        Ok((serde_json::from_str(row.try_get(0)?)?, row.try_get(1)?))
    }

    /// Those of `paths` that have files below them.
    pub(super) async fn folders_among(
        &self,
        paths: impl Iterator<Item = &RelPath>,
    ) -> Result<Vec<RelPath>> {
        let sql =
            "SELECT value FROM jsonb_each(?2) WHERE EXISTS (SELECT 1 FROM shared_files AS file
            WHERE share = ?1 AND file.path > value || '/' AND file.path < value || '0' AND live)";
        let rows = self
            .query(sql)
            .bind(json_rows(paths.map(RelPath::key)))
            .fetch_all(self.store.reader())
            .await?;
        rows.iter()
            .map(|row| Ok(RelPath::from_key(row.try_get(0)?)?))
            .collect()
    }

    /// Up to `limit` files below `folder`, in the order of their paths, starting behind `after`.
    pub(super) async fn files_below(
        &self,
        folder: &RelPath,
        after: Option<&RelPath>,
        limit: u32,
    ) -> Result<Vec<JournalEntry>> {
        let sql =
            "SELECT * FROM shared_files WHERE share = ? AND path > ? AND path < CAST(? AS TEXT) AND live
            ORDER BY path LIMIT ?";
        let (first, last) = bounds(folder);
        self.entries(
            self.query(sql)
                .bind(after.map_or(first, RelPath::key))
                .bind(last)
                .bind(limit),
        )
        .await
    }

    pub(super) async fn count_below(&self, folder: &RelPath) -> Result<u64> {
        let sql = "SELECT count(*) FROM shared_files WHERE share = ? AND path > ? AND path < CAST(? AS TEXT) AND live";
        let (first, last) = bounds(folder);
        Ok(self
            .query(sql)
            .bind(first)
            .bind(last)
            .fetch_one(self.store.reader())
            .await?
            .try_get(0)?)
    }

    /// Up to `limit` changes that follow `seq`, with the former versions that are held.
    pub(super) async fn changes_after(&self, seq: u64, limit: u32) -> Result<Vec<ListedChange>> {
        let sql = "SELECT *, (SELECT max(seq) FROM held_files AS earlier INDEXED BY held_files_by_path
                WHERE share = ?1 AND earlier.path = change.path AND earlier.seq < change.seq) AS follows
            FROM (
                SELECT seq, path, live, hash, mode, size, mtime, ctime, inode, renamed, initial, trail, 1 AS current,
                    growing, appended, changed_at,
                    (SELECT copy FROM held_files WHERE share = ?1 AND seq = file.seq) AS copy
                FROM shared_files AS file WHERE share = ?1 AND seq > ?2
                UNION ALL
                SELECT seq, path, 1, hash, mode, size, mtime, 0, 0, 0, initial, trail, 0, 0, 0, changed_at, copy
                FROM held_files AS held WHERE share = ?1 AND seq > ?2
                    AND seq <= coalesce((SELECT seq FROM shared_files WHERE share = ?1 AND seq > ?2
                        ORDER BY seq LIMIT 1 OFFSET ?3), 9223372036854775807)
                    AND NOT EXISTS (SELECT 1 FROM shared_files WHERE share = ?1 AND seq = held.seq)
                ORDER BY seq LIMIT ?3
            ) AS change ORDER BY seq";
        let rows = self
            .query(sql)
            .bind(seq as i64)
            .bind(limit)
            .fetch_all(self.store.reader())
            .await?;
        rows.iter().map(ListedChange::from_row).collect()
    }

    /// How many paths have changed since `seq`.
    pub(super) async fn count_after(&self, seq: u64) -> Result<u64> {
        let count = self
            .query("SELECT count(*) FROM shared_files WHERE share = ? AND seq > ?")
            .bind(seq as i64);
        Ok(count.fetch_one(self.store.reader()).await?.try_get(0)?)
    }

    pub(super) async fn has_growing(&self) -> Result<bool> {
        let any =
            self.query("SELECT EXISTS (SELECT 1 FROM shared_files WHERE share = ? AND growing)");
        Ok(any.fetch_one(self.store.reader()).await?.try_get(0)?)
    }

    pub(super) fn is_in_first_scan(&self) -> bool {
        lock(&self.opened_at).is_some()
    }

    /// Whether a file that is found now was in the folder before that was first shared.
    pub(super) fn is_initial(&self, stamp: &Stamp) -> bool {
        lock(&self.opened_at).is_some_and(|opened_at| stamp.ctime / 1_000_000 < opened_at)
    }

    /// From now on, a file that is found has come since the folder was first shared.
    pub(super) async fn end_first_scan(&self) -> Result<()> {
        if lock(&self.opened_at).take().is_some() {
            self.store
                .commit([self.query("UPDATE shares SET opened_at = NULL WHERE id = ?")])
                .await?;
        }
        Ok(())
    }

    /// A few of the files that have this content.
    pub(super) async fn files_with_content(&self, hash: &Hash) -> Result<Vec<JournalEntry>> {
        let sql = "SELECT * FROM shared_files INDEXED BY shared_files_by_content
            WHERE share = ?1 AND sought_by = substr(?2, 1, 16) AND live = 1 AND hash = ?2 LIMIT 8";
        let find = || self.entries(self.query(sql).bind(hash.to_string()));
        match find().await? {
            found if found.is_empty() => self.index_contents().and_then(|()| find()).await,
            found => Ok(found),
        }
    }

    /// Enters the small files in the index of contents.
    pub(super) async fn index_contents(&self) -> Result<()> {
        let sql =
            "UPDATE shared_files SET sought_by = substr(hash, 1, 16) WHERE share = ?1 AND path IN
            (SELECT path FROM shared_files INDEXED BY shared_files_by_content
                WHERE share = ?1 AND sought_by = '' AND live = 1 LIMIT ?2)";
        self.store
            .commit_in_steps(|limit| self.query(sql).bind(limit))
            .await
    }

    /// Whether the changes after a subscriber's position are all that it lacks.
    pub(super) async fn can_resume_from(&self, position: &Position, heard: u64) -> Result<bool> {
        let sql =
            "SELECT floor, coalesce(last_seq, seq) FROM epochs JOIN shares ON shares.id = share
            WHERE share = ? AND epoch = ?";
        let row = self
            .query(sql)
            .bind(position.epoch.to_string())
            .fetch_optional(self.store.reader())
            .await?;
        let Some(row) = row else { return Ok(false) };
        let reach = position.seq.max(position.began);
        Ok(reach >= row.try_get(0)? && reach.max(heard) <= row.try_get(1)?)
    }

    pub(super) fn published(&self) -> u64 {
        self.published.load(Relaxed)
    }

    pub(super) fn set_published(&self, seq: u64) {
        self.published.store(seq, Relaxed);
    }

    /// Until this is called, a restart announces those changes again.
    pub(super) async fn save_published(&self) -> Result<()> {
        let save = self
            .query("UPDATE shares SET published = ?2 WHERE id = ?1")
            .bind(self.published() as i64);
        self.store.commit([save]).await.map(drop)
    }

    /// The broker has confirmed Sarracenia's notices of the changes up to here.
    pub(super) async fn told_sr3(&self) -> Result<u64> {
        Ok(self
            .query("SELECT told_sr3 FROM shares WHERE id = ?")
            .fetch_one(self.store.reader())
            .await?
            .try_get(0)?)
    }

    pub(super) async fn set_told_sr3(&self, seq: u64) -> Result<()> {
        let save = self
            .query("UPDATE shares SET told_sr3 = ?2 WHERE id = ?1")
            .bind(seq as i64);
        self.store.commit([save]).await.map(drop)
    }

    pub(super) async fn totals(&self) -> Result<JournalTotals> {
        let sql = "SELECT count(*) FILTER (WHERE live), total(size) FILTER (WHERE live), count(*) FILTER (WHERE seq > ?2)
            FROM shared_files WHERE share = ?1";
        let row = self
            .query(sql)
            .bind(self.published() as i64)
            .fetch_one(self.store.reader())
            .await?;
        Ok(JournalTotals {
            files: row.try_get(0)?,
            bytes: row.try_get::<f64, _>(1)? as u64,
            unpublished: row.try_get(2)?,
        })
    }

    /// Forgets the tombstones from before `time`, and all but the last thousand epochs.
    pub(super) async fn trim(&self, time: i64) -> Result<()> {
        let raise = "UPDATE shares SET floor = max(floor,
            (SELECT coalesce(max(seq), 0) FROM shared_files WHERE share = ?1 AND NOT live AND changed_at < ?2))
            WHERE id = ?1";
        let batch = [
            self.query(raise).bind(time),
            self.query("DELETE FROM shared_files WHERE share = ? AND NOT live AND changed_at < ?").bind(time),
            self.query(
                "DELETE FROM epochs WHERE id IN (SELECT id FROM epochs WHERE share = ? ORDER BY id DESC LIMIT -1 OFFSET 1000)",
            ),
        ];
        self.store.commit(batch).await.map(drop)
    }
}

/// The keys of all that is below a folder lie strictly between these.
fn bounds(folder: &RelPath) -> (String, Vec<u8>) {
    match folder.is_root() {
        // No UTF-8 text has this byte.
        true => (String::new(), vec![0xff]),
        // `0` is the character after `/`.
        false => (folder.key() + "/", (folder.key() + "0").into()),
    }
}
