//! The journal of a folder share: one row for each path, in the order of its last change.
//!
//! Each change gets the next `seq` and replaces the path's earlier row. A removed file leaves a
//! tombstone. Each start of the share begins a new epoch, so that a subscriber's offset can be
//! recognised as invalid after the state was restored from a backup.
//!
//! | Module | Job |
//! | --- | --- |
//! | this file | [`FileJournal`]: reads and appends changes |
//! | `entry` | a row, as it is read |
//! | `changes` | a set of changes, and the SQL that writes it |
//! | `held` | the versions of which `hold` keeps a copy |
//! | `folder` | the identity of the folder and its disks, and the files that writers block |
//! | `share_store` | the store, bound to one share |

pub(super) mod changes;
pub(crate) mod entry;
mod folder;
pub(super) mod held;
mod share_store;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use changes::FileChanges;
use entry::{JournalEntry, ListedChange};
use folder::FolderRecord;
use held::HeldVersions;
use share_store::ShareStore;
use sqlx::Row;
use tokio::sync::watch;
use towpath_messaging::Outbox;
use towpath_platform::{FileStamp, FileStat};
use towpath_runtime::lock;
use towpath_store::{Store, StoreQuery, json_rows, now};
use towpath_wire::{Body, Epoch, Hash, JournalOffset, Name, RelPath, Summary, cause};

/// Only the detector appends to the journal. Any task may read it.
pub(crate) struct FileJournal {
    db: ShareStore,
    name: Name,
    pub(crate) epoch: Epoch,
    /// The key with which download tickets are made.
    pub(super) ticket_secret: [u8; 32],
    pub(super) folder: FolderRecord,
    pub(super) held: HeldVersions,
    end: watch::Sender<u64>,
    published: AtomicU64,
    /// When the folder was first shared, in milliseconds since 1970. `None` after the first scan.
    first_shared_at: Mutex<Option<i64>>,
}

/// The result of [`FileJournal::compare_stamps`].
pub(super) struct StampComparison {
    /// The keys of the paths that the journal lacks, has with another stamp, or has as growing.
    pub(super) differing: HashSet<String>,
    /// How many of all the paths the journal had at the given `seq`.
    pub(super) known: i64,
}

pub(super) struct JournalTotals {
    pub(super) files: u64,
    pub(super) bytes: u64,
    pub(super) unpublished: u64,
}

impl FileJournal {
    /// Opens the share's journal, or creates it, and starts a new epoch.
    pub(super) async fn open(store: &Store, name: &Name) -> Result<Self> {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).map_err(|_| {
            anyhow!(cause!(
                "no-random-numbers",
                "the system gives no random numbers"
            ))
        })?;
        let sql = "INSERT INTO shares (name, secret, opened_at) VALUES (?, ?, ?)
            ON CONFLICT DO NOTHING";
        let create = sqlx::query(sql)
            .bind(name.to_string())
            .bind(secret.to_vec())
            .bind(now());
        store.commit([create]).await?;

        let row = sqlx::query("SELECT * FROM shares WHERE name = ?")
            .bind(name.as_str())
            .fetch_one(store.reader())
            .await?;
        let db = ShareStore::new(store.clone(), row.try_get("id")?);
        let journal = Self {
            name: name.clone(),
            epoch: Epoch::random(),
            ticket_secret: row.try_get::<&[u8], _>("secret")?.try_into()?,
            folder: FolderRecord::from_row(db.clone(), &row)?,
            held: HeldVersions::new(db.clone()),
            end: watch::Sender::new(row.try_get("seq")?),
            published: AtomicU64::new(row.try_get("published")?),
            first_shared_at: Mutex::new(row.try_get("opened_at")?),
            db,
        };
        journal.start_epoch().await?;
        Ok(journal)
    }

    async fn start_epoch(&self) -> Result<()> {
        let close_previous = self
            .db
            .query("UPDATE epochs SET last_seq = ?2 WHERE share = ?1 AND last_seq IS NULL")
            .bind(self.end() as i64);
        let open = self
            .db
            .query("INSERT INTO epochs (share, epoch) VALUES (?, ?)")
            .bind(self.epoch.to_string());
        self.db.store.commit([close_previous, open]).await?;
        Ok(())
    }

    /// The `seq` of the latest change.
    pub(crate) fn end(&self) -> u64 {
        *self.end.borrow()
    }

    pub(crate) fn watch_end(&self) -> watch::Receiver<u64> {
        self.end.subscribe()
    }

    /// Appends changes, in one transaction with their summaries for the ledger. Calls must not
    /// overlap.
    pub(super) async fn record(&self, changes: FileChanges) -> Result<()> {
        if !changes.needs_announcing() && changes.restamped.is_empty() {
            return Ok(());
        }
        let start = self.end();
        let end = changes.last_seq(start);
        let mut batch = changes.statements(&self.db, start, |stamp| self.is_initial(stamp));
        for summary in Summary::of_files(&self.name, changes.summaries(start)) {
            Outbox::add(&mut batch, None, &Body::Summary(summary));
        }
        self.db.store.commit(batch).await?;
        if end != start {
            self.end.send_replace(end);
        }
        Ok(())
    }

    /// Returns up to `limit` changes that follow `seq`, in order. They include the replaced
    /// versions that are held.
    pub(crate) async fn changes_after(&self, seq: u64, limit: u32) -> Result<Vec<ListedChange>> {
        let sql = "
            SELECT *, (SELECT max(seq) FROM held_files AS earlier INDEXED BY held_files_by_path
                WHERE share = ?1 AND earlier.path = change.path AND earlier.seq < change.seq)
                AS follows
            FROM (
                SELECT seq, path, live, hash, mode, size, mtime, ctime, inode, renamed, initial,
                    trail, 1 AS current, growing, appended, changed_at,
                    (SELECT copy FROM held_files WHERE share = ?1 AND seq = file.seq) AS copy
                FROM shared_files AS file WHERE share = ?1 AND seq > ?2
                UNION ALL
                SELECT seq, path, 1, hash, mode, size, mtime, 0, 0, 0, initial,
                    trail, 0, 0, 0, changed_at, copy
                FROM held_files AS held WHERE share = ?1 AND seq > ?2
                    AND seq <= coalesce((SELECT seq FROM shared_files WHERE share = ?1 AND seq > ?2
                        ORDER BY seq LIMIT 1 OFFSET ?3), 9223372036854775807)
                    AND NOT EXISTS (SELECT 1 FROM shared_files WHERE share = ?1 AND seq = held.seq)
                ORDER BY seq LIMIT ?3
            ) AS change ORDER BY seq";
        let query = self.db.query(sql).bind(seq as i64).bind(limit);
        let rows = self.db.all_rows(query).await?;
        rows.iter().map(ListedChange::from_row).collect()
    }

    /// Counts the paths that have changed since `seq`.
    pub(super) async fn count_after(&self, seq: u64) -> Result<u64> {
        let sql = "SELECT count(*) FROM shared_files WHERE share = ? AND seq > ?";
        let query = self.db.query(sql).bind(seq as i64);
        Ok(self.db.one_row(query).await?.try_get(0)?)
    }

    /// Returns whether the changes after a subscriber's offset are all that it lacks.
    /// `highest_noticed` is the highest `seq` that a notice of that epoch has brought it.
    ///
    /// That is so if the offset's epoch reached that far in this journal, and no later tombstone
    /// has been forgotten.
    pub(super) async fn can_resume_from(
        &self,
        offset: &JournalOffset,
        highest_noticed: u64,
    ) -> Result<bool> {
        let sql = "SELECT floor, coalesce(last_seq, seq)
            FROM epochs JOIN shares ON shares.id = share WHERE share = ? AND epoch = ?";
        let query = self.db.query(sql).bind(offset.epoch.to_string());
        let Some(row) = self.db.optional_row(query).await? else {
            return Ok(false);
        };
        let forgotten_up_to: u64 = row.try_get(0)?;
        let epoch_end: u64 = row.try_get(1)?;
        let reached = offset.seq.max(offset.listing_start_seq);
        Ok(reached >= forgotten_up_to && reached.max(highest_noticed) <= epoch_end)
    }

    /// Returns the entries of those `paths` that are files now.
    pub(super) async fn live_entries(
        &self,
        paths: impl Iterator<Item = &RelPath>,
    ) -> Result<HashMap<RelPath, JournalEntry>> {
        let sql = "SELECT * FROM shared_files
            WHERE share = ? AND path IN (SELECT value FROM jsonb_each(?)) AND live";
        let query = self
            .db
            .query(sql)
            .bind(json_rows(paths.map(RelPath::to_key)));
        let entries = self.fetch_entries(query).await?;
        Ok(entries
            .into_iter()
            .map(|entry| (entry.path.clone(), entry))
            .collect())
    }

    pub(super) async fn live_entry(&self, path: &RelPath) -> Result<Option<JournalEntry>> {
        Ok(self.live_entries([path].into_iter()).await?.remove(path))
    }

    /// Compares the stamps that a scan has found with the journal's, in one query.
    pub(super) async fn compare_stamps(
        &self,
        files: &[(RelPath, FileStat)],
        seq: u64,
    ) -> Result<StampComparison> {
        let sql = "SELECT json_group_array(key) FILTER (WHERE growing
                OR value != concat_ws(' ', size, mtime, ctime, inode, mode)),
                count(*) FILTER (WHERE seq <= ?3)
            FROM jsonb_each(?2)
            LEFT JOIN shared_files AS file ON share = ?1 AND file.path = key AND live";
        let stamps: BTreeMap<_, _> = files
            .iter()
            .map(|(path, stat)| (path.to_key(), stamp_text(stat.stamp)))
            .collect();
        let query = self
            .db
            .query(sql)
            .bind(serde_json::to_string(&stamps)?)
            .bind(seq as i64);
        let row = self.db.one_row(query).await?;
        Ok(StampComparison {
            differing: serde_json::from_str(row.try_get(0)?)?,
            known: row.try_get(1)?,
        })
    }

    /// Returns those of `paths` that have files below them.
    pub(super) async fn folders_among(
        &self,
        paths: impl Iterator<Item = &RelPath>,
    ) -> Result<Vec<RelPath>> {
        let sql = "SELECT value FROM jsonb_each(?2)
            WHERE EXISTS
                (SELECT 1 FROM shared_files AS file
                WHERE share = ?1 AND file.path > value || '/' AND file.path < value || '0'
                AND live)";
        let query = self
            .db
            .query(sql)
            .bind(json_rows(paths.map(RelPath::to_key)));
        let rows = self.db.all_rows(query).await?;
        rows.iter()
            .map(|row| Ok(RelPath::from_key(row.try_get(0)?)?))
            .collect()
    }

    /// Returns up to `limit` files below `folder`, in the order of their paths, starting behind
    /// `after`.
    pub(super) async fn files_below(
        &self,
        folder: &RelPath,
        after: Option<&RelPath>,
        limit: u32,
    ) -> Result<Vec<JournalEntry>> {
        let sql = "SELECT * FROM shared_files
            WHERE share = ? AND path > ? AND path < CAST(? AS TEXT) AND live
            ORDER BY path LIMIT ?";
        let (low, high) = key_bounds(folder);
        let low = after.map_or(low, RelPath::to_key);
        let query = self.db.query(sql).bind(low).bind(high).bind(limit);
        self.fetch_entries(query).await
    }

    pub(super) async fn count_below(&self, folder: &RelPath) -> Result<u64> {
        let sql = "SELECT count(*) FROM shared_files
            WHERE share = ? AND path > ? AND path < CAST(? AS TEXT) AND live";
        let (low, high) = key_bounds(folder);
        let query = self.db.query(sql).bind(low).bind(high);
        Ok(self.db.one_row(query).await?.try_get(0)?)
    }

    pub(super) async fn has_growing(&self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM shared_files WHERE share = ? AND growing)";
        Ok(self.db.one_row(self.db.query(sql)).await?.try_get(0)?)
    }

    /// Returns a few of the files that have this content.
    pub(super) async fn files_with_content(&self, hash: &Hash) -> Result<Vec<JournalEntry>> {
        let sql = "SELECT * FROM shared_files INDEXED BY shared_files_by_content
            WHERE share = ?1 AND sought_by = substr(?2, 1, 16) AND live = 1
                AND hash = ?2 LIMIT 8";
        let find = || self.fetch_entries(self.db.query(sql).bind(hash.to_string()));
        let entries = find().await?;
        if !entries.is_empty() {
            return Ok(entries);
        }
        self.index_contents().await?;
        find().await
    }

    /// Adds the small files to the index of contents. They are not indexed when they are recorded,
    /// because hashes scatter over an index, and small files usually travel inside their notices.
    pub(super) async fn index_contents(&self) -> Result<()> {
        let sql = "UPDATE shared_files SET sought_by = substr(hash, 1, 16)
            WHERE share = ?1
                AND path IN
                (SELECT path FROM shared_files INDEXED BY shared_files_by_content
                WHERE share = ?1 AND sought_by = '' AND live = 1 LIMIT ?2)";
        self.db
            .store
            .commit_in_steps(|limit| self.db.query(sql).bind(limit))
            .await
    }

    pub(super) fn is_in_first_scan(&self) -> bool {
        lock(&self.first_shared_at).is_some()
    }

    /// Returns whether a file that is found now was already in the folder when that was first
    /// shared.
    pub(super) fn is_initial(&self, stamp: &FileStamp) -> bool {
        lock(&self.first_shared_at).is_some_and(|shared_at| stamp.ctime / 1_000_000 < shared_at)
    }

    /// After this call, no file that is found counts as initial.
    pub(super) async fn end_first_scan(&self) -> Result<()> {
        if lock(&self.first_shared_at).take().is_some() {
            let sql = "UPDATE shares SET opened_at = NULL WHERE id = ?";
            self.db.commit(self.db.query(sql)).await?;
        }
        Ok(())
    }

    /// The `seq` up to which the broker has confirmed all native notices.
    pub(crate) fn published(&self) -> u64 {
        self.published.load(Relaxed)
    }

    pub(crate) fn set_published(&self, seq: u64) {
        self.published.store(seq, Relaxed);
    }

    /// Stores [`Self::published`]. Until then, a restart announces those changes again.
    pub(crate) async fn save_published(&self) -> Result<()> {
        let sql = "UPDATE shares SET published = ?2 WHERE id = ?1";
        let update = self.db.query(sql).bind(self.published() as i64);
        self.db.commit(update).await
    }

    pub(super) async fn totals(&self) -> Result<JournalTotals> {
        let sql = "SELECT count(*) FILTER (WHERE live), total(size) FILTER (WHERE live),
                count(*) FILTER (WHERE seq > ?2)
            FROM shared_files WHERE share = ?1";
        let query = self.db.query(sql).bind(self.published() as i64);
        let row = self.db.one_row(query).await?;
        Ok(JournalTotals {
            files: row.try_get(0)?,
            bytes: row.try_get::<f64, _>(1)? as u64,
            unpublished: row.try_get(2)?,
        })
    }

    /// Forgets the tombstones from before `cutoff`, and all but the last thousand epochs.
    pub(super) async fn trim(&self, cutoff: i64) -> Result<()> {
        let raise_floor = "UPDATE shares
                SET floor = max(floor,
                (SELECT coalesce(max(seq), 0) FROM shared_files WHERE share = ?1 AND
                NOT live AND changed_at < ?2))
            WHERE id = ?1";
        let delete_tombstones =
            "DELETE FROM shared_files WHERE share = ? AND NOT live AND changed_at < ?";
        let delete_epochs = "DELETE FROM epochs
            WHERE id IN
                (SELECT id FROM epochs WHERE share = ?
                ORDER BY id DESC LIMIT -1 OFFSET 1000)";
        let batch = [
            self.db.query(raise_floor).bind(cutoff),
            self.db.query(delete_tombstones).bind(cutoff),
            self.db.query(delete_epochs),
        ];
        self.db.store.commit(batch).await?;
        Ok(())
    }

    async fn fetch_entries(&self, query: StoreQuery) -> Result<Vec<JournalEntry>> {
        let rows = self.db.all_rows(query).await?;
        rows.iter().map(JournalEntry::from_row).collect()
    }
}

/// Formats a stamp as the SQL of [`FileJournal::compare_stamps`] does.
fn stamp_text(stamp: FileStamp) -> String {
    let FileStamp {
        size,
        mtime,
        ctime,
        inode,
        mode,
    } = stamp;
    format!("{size} {mtime} {ctime} {} {mode}", inode as i64)
}

/// Returns two values between which the keys of all paths below `folder` lie, both exclusive.
fn key_bounds(folder: &RelPath) -> (String, Vec<u8>) {
    if folder.is_root() {
        // No UTF-8 text has the byte 0xff.
        (String::new(), vec![0xff])
    } else {
        // `0` is the character after `/`.
        (folder.to_key() + "/", (folder.to_key() + "0").into())
    }
}
