//! Finds the items that a group of messages is about, and adds those that are new. An item is one
//! change of a share: a version of a file, a removal, or a batch of rows.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::ShareId;

use crate::columns::truncated;
use crate::db::{BoundValue, LedgerDb, MAX_LIST_LENGTH, Sql, row, sql};

/// An item's id is its time in milliseconds, times this number, plus a counter. So ids are in the
/// order of time however late an item is recorded, and still fit a number in JavaScript.
const IDS_PER_MS: i64 = 1024;

/// One change of a share, as a summary or a receipt describes it.
pub(super) struct ItemChange<'a> {
    pub(super) share: &'a str,
    pub(super) seq: u64,
    /// The file's path, or the table's name.
    pub(super) path: String,
    /// One of put, remove, rows, load and compare.
    pub(super) op: &'static str,
    /// The size in bytes or in rows.
    pub(super) size: u64,
    pub(super) mtime: Option<DateTime<Utc>>,
    pub(super) blake3: Option<String>,
    /// The journal's epoch, for a batch of rows.
    pub(super) epoch: Option<String>,
}

impl<'a> ItemChange<'a> {
    /// Describes a batch of `size` rows of a table.
    pub(super) fn of_rows(
        share: &'a str,
        seq: u64,
        table: &str,
        epoch: Option<String>,
        size: u64,
    ) -> Self {
        Self {
            share,
            seq,
            path: truncated(table, 200),
            op: "rows",
            size,
            mtime: None,
            blake3: None,
            epoch,
        }
    }
}

/// What identifies an item that the ledger has.
#[derive(Deserialize)]
struct StoredItem {
    id: i64,
    seq: u64,
    path: String,
    op: String,
    blake3: Option<String>,
    epoch: Option<String>,
    is_announced: i64,
}

impl StoredItem {
    /// Returns whether the change is this item. A producer that has lost its state counts from the
    /// start again, so a share, a `seq` and a path are not enough. The hash and the epoch must
    /// agree too, where both sides know them.
    fn matches(&self, change: &ItemChange) -> bool {
        let may_agree = |one: &Option<String>, other: &Option<String>| {
            one.is_none() || other.is_none() || one == other
        };
        self.path == change.path
            && self.op == change.op
            && may_agree(&self.blake3, &change.blake3)
            && may_agree(&self.epoch, &change.epoch)
    }
}

/// The items that one group of messages is about, and the changes to them.
pub(super) struct ItemTracker<'a> {
    db: &'a LedgerDb,
    /// The loaded and the new items by share and `seq`, oldest first.
    known: HashMap<(String, u64), Vec<StoredItem>>,
    /// The next free id in each millisecond that has been used.
    next_ids: HashMap<i64, i64>,
    /// No new item may be older than this, in milliseconds.
    earliest_new_ms: i64,
    /// No stored item is newer than this, in milliseconds.
    newest_stored_ms: i64,
    /// The rows to insert into `items`.
    new: Vec<Vec<BoundValue>>,
    /// The rows to insert into `relayed`.
    relayed: Vec<Vec<BoundValue>>,
    updates: Vec<Sql>,
}

impl<'a> ItemTracker<'a> {
    pub(super) async fn open(db: &'a LedgerDb) -> Result<Self> {
        let earliest = db.fact("earliest_new_item").await?;
        let newest = db.number(sql!("SELECT max(at) FROM items")).await?;
        Ok(Self {
            db,
            known: HashMap::new(),
            next_ids: HashMap::new(),
            earliest_new_ms: earliest.unwrap_or(0),
            newest_stored_ms: newest.unwrap_or(0),
            new: Vec::new(),
            relayed: Vec::new(),
            updates: Vec::new(),
        })
    }

    /// Reads the stored items with these `seq`s, and returns their ids. Only loaded items can be
    /// found afterwards.
    pub(super) async fn load(&mut self, share: &str, seqs: BTreeSet<u64>) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        for chunk in Vec::from_iter(seqs).chunks(MAX_LIST_LENGTH) {
            let query = sql!("SELECT id, seq, path, op, blake3, epoch, is_announced FROM items")
                .append([
                    self.db.index_hint(sql!("items_by_seq")),
                    sql!("WHERE share = ? AND seq IN", share),
                ])
                .append([Sql::list(chunk.iter().copied()), sql!("ORDER BY id")]);
            for item in self.db.rows::<StoredItem>(query).await? {
                ids.push(item.id);
                self.known
                    .entry((share.to_owned(), item.seq))
                    .or_default()
                    .push(item);
            }
        }
        Ok(ids)
    }

    fn find(&mut self, change: &ItemChange) -> Option<&mut StoredItem> {
        self.known
            .get_mut(&(change.share.to_owned(), change.seq))?
            .iter_mut()
            .rfind(|known| known.matches(change))
    }

    /// Records that a producer has announced a change. Returns the item's id, unless it was
    /// announced before.
    pub(super) async fn announce(
        &mut self,
        change: &ItemChange<'_>,
        at: DateTime<Utc>,
    ) -> Result<Option<i64>> {
        let Some(known) = self.find(change) else {
            return self.add(change, at, true).await.map(Some);
        };
        let is_first_announcement = known.is_announced == 0;
        known.is_announced = 1;
        let id = known.id;
        if is_first_announcement || known.blake3 != change.blake3 {
            known.blake3 = change.blake3.clone();
            let text = "UPDATE items SET is_announced = 1, announced_at = ?, size = ?, mtime = ?,
                blake3 = ? WHERE id = ?";
            self.updates.push(sql!(
                text,
                at,
                change.size,
                change.mtime,
                change.blake3.as_ref(),
                id
            ));
        }
        Ok(is_first_announcement.then_some(id))
    }

    /// Returns the id of the item that a receipt is about. The item is added if the receipt has
    /// come before the summary.
    pub(super) async fn find_or_add(
        &mut self,
        change: &ItemChange<'_>,
        at: DateTime<Utc>,
    ) -> Result<i64> {
        match self.find(change) {
            Some(known) => Ok(known.id),
            None => self.add(change, at, false).await,
        }
    }

    /// Adds an item without looking for an existing one, and returns its id.
    pub(super) async fn add(
        &mut self,
        change: &ItemChange<'_>,
        at: DateTime<Utc>,
        is_announced: bool,
    ) -> Result<i64> {
        let id = self.next_id(at).await?;
        let ItemChange {
            share,
            seq,
            ref path,
            op,
            size,
            mtime,
            ref blake3,
            ref epoch,
        } = *change;
        let lower = path.to_lowercase();
        let name = lower.rsplit('/').next().unwrap_or_default();
        let is_announced = i64::from(is_announced);
        self.new.push(row![
            id,
            DateTime::from_timestamp_millis(id / IDS_PER_MS),
            share,
            seq,
            op,
            path,
            truncated(&lower, 100),
            truncated(name, 100),
            size,
            mtime,
            blake3.as_ref(),
            epoch.as_ref(),
            is_announced
        ]);
        let known = StoredItem {
            id,
            seq,
            path: path.clone(),
            op: op.into(),
            blake3: blake3.clone(),
            epoch: epoch.clone(),
            is_announced,
        };
        self.known
            .entry((share.to_owned(), seq))
            .or_default()
            .push(known);
        Ok(id)
    }

    pub(super) fn resize(&mut self, id: i64, size: u64) {
        self.updates
            .push(sql!("UPDATE items SET size = ? WHERE id = ?", size, id));
    }

    /// Records that the item passes on the change `seq` of another share.
    pub(super) fn add_relay_link(&mut self, id: i64, share: &ShareId, seq: u64) {
        self.relayed.push(row![share.to_string(), seq, id]);
    }

    /// Returns a free id in the millisecond of `at`, or in the next millisecond that has one.
    async fn next_id(&mut self, at: DateTime<Utc>) -> Result<i64> {
        let mut ms = at.timestamp_millis().max(self.earliest_new_ms);
        loop {
            let next = match self.next_ids.entry(ms) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) if ms > self.newest_stored_ms => {
                    unknown.insert(ms * IDS_PER_MS)
                }
                Entry::Vacant(unknown) => {
                    let last = self
                        .db
                        .number(sql!("SELECT max(id) FROM items WHERE at = ?", ms))
                        .await?;
                    unknown.insert(last.map_or(ms * IDS_PER_MS, |last| last + 1))
                }
            };
            if *next < (ms + 1) * IDS_PER_MS {
                let id = *next;
                *next += 1;
                return Ok(id);
            }
            ms += 1;
        }
    }

    pub(super) fn statements(self) -> Vec<Sql> {
        let insert = sql!(
            "INSERT INTO items (id, at, share, seq, op, path, path_key, name_key, size, mtime,
                blake3, epoch, is_announced)"
        );
        [
            insert.values(self.new),
            self.updates,
            self.db.insert_or_ignore("relayed").values(self.relayed),
        ]
        .concat()
    }
}
