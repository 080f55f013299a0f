//! A share's stream of rows: a chain of batches, each of which names the one before.
//!
//! The end moves by whole rounds, so it never lies within a transaction of the source.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::Row;
use tokio::sync::watch;
use towpath_node::{Outbox, crash, lock};
use towpath_sql::source::{self, Packed};
use towpath_store::{Batch, Query, Store, json_rows, now};
use towpath_wire::{BatchSummary, Body, Epoch, Mark, Name, Rows, ShareId, Summary};

use crate::to_sql_integer;

pub(super) struct RowJournal {
    store: Store,
    id: ShareId,
    /// Of this run. The end keeps an earlier one until something is added.
    epoch: Epoch,
    end: Mutex<Mark>,
    pub(super) end_seq: watch::Sender<u64>,
    pub(super) published: AtomicU64,
    pub(super) captured_rows: AtomicU64,
    /// What the batches of the round that is being stored have.
    staged: Mutex<Vec<BatchSummary>>,
    capture_state: Mutex<Option<String>>,
}

impl RowJournal {
    pub(super) async fn open(store: &Store, id: &ShareId) -> Result<Self> {
        let create = sqlx::query(
            "INSERT INTO table_shares (name, epoch) VALUES (?, ?) ON CONFLICT DO NOTHING",
        );
        store
            .commit([create
                .bind(id.share.to_string())
                .bind(Epoch::random().to_string())])
            .await?;
        let read =
            sqlx::query_as("SELECT epoch, seq, published, memory FROM table_shares WHERE name = ?");
        let (epoch, seq, published, memory): (String, _, _, _) = read
            .bind(id.share.as_str())
            .fetch_one(store.reader())
            .await?;
        Ok(Self {
            store: store.clone(),
            id: id.clone(),
            epoch: Epoch::random(),
            end: Mutex::new(Mark {
                epoch: epoch.parse()?,
                seq,
            }),
            end_seq: watch::channel(seq).0,
            published: AtomicU64::new(published),
            captured_rows: AtomicU64::new(0),
            staged: Mutex::default(),
            capture_state: Mutex::new(memory),
        })
    }

    /// A query whose first parameter is this share.
    fn query(&self, sql: &'static str) -> Query {
        sqlx::query(sql).bind(self.id.share.to_string())
    }

    pub(super) fn end(&self) -> Mark {
        lock(&self.end).clone()
    }

    pub(super) fn capture_state(&self) -> Option<String> {
        lock(&self.capture_state).clone()
    }

    /// The statements that store the batch at this place after the end. The first drops what a round that failed has left.
    fn insert(
        &self,
        place: u64,
        Packed { tables, summary }: Packed,
        is_partial: bool,
    ) -> Vec<Query> {
        let end = self.end();
        let sql = "INSERT INTO row_batches (share, seq, epoch, after_epoch, made_at, size, summary, tables, is_partial)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let after_epoch = if place == 0 { &end.epoch } else { &self.epoch };
        let insert = self
            .query(sql)
            .bind(to_sql_integer(end.seq + place + 1))
            .bind(self.epoch.to_string());
        let insert = insert
            .bind(after_epoch.to_string())
            .bind(now())
            .bind(tables.len() as i64);
        let insert = insert
            .bind(json_rows(&summary))
            .bind(tables)
            .bind(is_partial);

        let mut staged = lock(&self.staged);
        staged.retain(|_| place > 0);
        staged.extend(BatchSummary::of_batch(end.seq + place + 1, &summary));
        (place == 0)
            .then(|| self.drop_staged())
            .into_iter()
            .chain([insert])
            .collect()
    }

    fn drop_staged(&self) -> Query {
        self.query("DELETE FROM row_batches WHERE share = ? AND seq > ?")
            .bind(to_sql_integer(self.end().seq))
    }

    /// Moves the end on by `steps`, together with the batch.
    async fn advance(&self, steps: u64, mut batch: Batch, memory: Option<String>) -> Result<()> {
        let next = Mark {
            epoch: self.epoch.clone(),
            seq: self.end().seq + steps,
        };
        let update =
            self.query("UPDATE table_shares SET epoch = ?2, seq = ?3, memory = ?4 WHERE name = ?1");
        let update = update
            .bind(next.epoch.to_string())
            .bind(next.seq as i64)
            .bind(memory.clone());
        batch.push(update);
        self.store.commit(batch).await?;
        (*lock(&self.end), *lock(&self.capture_state)) = (next.clone(), memory);
        self.end_seq.send_replace(next.seq);
        Ok(())
    }

    /// The batches after `seq` and up to `upto`, until they have `bytes`. One that is larger than `largest` comes without its rows.
    pub(super) async fn batches_after(
        &self,
        seq: u64,
        upto: u64,
        bytes: usize,
        largest: usize,
    ) -> Result<Vec<Rows>> {
        let sql =
            "SELECT seq, epoch, after_epoch, is_partial, summary, iif(size <= ?4, tables, NULL) AS tables
            FROM row_batches WHERE share = ?1 AND seq > ?2 AND seq <= ?3 ORDER BY seq LIMIT ?5";
        let sizes = self
            .query(
                "SELECT size FROM row_batches WHERE share = ? AND seq > ? ORDER BY seq LIMIT 256",
            )
            .bind(to_sql_integer(seq));
        let sizes: Vec<u64> = sizes
            .try_map(|row| row.try_get(0))
            .fetch_all(self.store.reader())
            .await?;
        let totals = sizes.iter().scan(0, |total, size| {
            *total += size;
            Some(*total)
        });
        let count = totals
            .take_while(|total| *total <= bytes as u64)
            .count()
            .max(1);
        let query = self
            .query(sql)
            .bind(to_sql_integer(seq))
            .bind(to_sql_integer(upto.min(self.end().seq)))
            .bind(to_sql_integer(largest as u64))
            .bind(count as i64);
        let batches = query
            .fetch(self.store.reader())
            .err_into()
            .and_then(async |row| {
                let (seq, epoch) = (row.try_get("seq")?, |column| {
                    anyhow::Ok(row.try_get::<&str, _>(column)?.parse()?)
                });
                anyhow::Ok(Rows {
                    share: self.id.share.clone(),
                    mark: Mark {
                        epoch: epoch("epoch")?,
                        seq,
                    },
                    after: Mark {
                        epoch: epoch("after_epoch")?,
                        seq: seq - 1,
                    },
                    partial: row.try_get("is_partial")?,
                    summary: serde_json::from_str(row.try_get("summary")?)?,
                    tables: row.try_get::<Option<Vec<u8>>, _>("tables")?.map(Into::into),
                })
            });
        batches.try_collect().await
    }

    /// Whether the batch at `seq` is kept, and is not the last of its round.
    pub(super) async fn is_partial(&self, seq: u64) -> Result<bool> {
        let query =
            self.query("SELECT 1 FROM row_batches WHERE share = ? AND seq = ? AND is_partial");
        Ok(query
            .bind(to_sql_integer(seq))
            .fetch_optional(self.store.reader())
            .await?
            .is_some())
    }

    pub(super) async fn save_published(&self) -> Result<()> {
        let update = self.query("UPDATE table_shares SET published = ?2 WHERE name = ?1");
        self.store
            .commit([update.bind(self.published.load(Relaxed) as i64)])
            .await
            .map(drop)
    }

    pub(super) async fn total_bytes(&self) -> Result<u64> {
        Ok(self
            .query("SELECT coalesce(sum(size), 0) FROM row_batches WHERE share = ?")
            .fetch_one(self.store.reader())
            .await?
            .try_get(0)?)
    }

    /// Forgets the rounds from before `time`, and those that later ones of `quota` bytes follow. If it `knows_all` its readers,
    /// also those that each of them has.
    pub(super) async fn trim(&self, time: i64, quota: u64, knows_all: bool) -> Result<()> {
        let sql = "SELECT max(seq) FROM
                (SELECT seq, made_at, is_partial, sum(size) OVER (ORDER BY seq DESC) - size AS later
                FROM row_batches WHERE share = ?1 AND seq <= ?5)
            WHERE NOT is_partial
                AND (made_at < ?3 OR later >= ?4 OR seq <= min(?2, coalesce((SELECT min(seq) FROM subscribers WHERE share = ?1), ?2)))";
        let published = if knows_all {
            self.published.load(Relaxed)
        } else {
            0
        };
        let last = self
            .query(sql)
            .bind(published as i64)
            .bind(time)
            .bind(to_sql_integer(quota))
            .bind(to_sql_integer(self.end().seq));
        if let Some(last) = last
            .fetch_one(self.store.reader())
            .await?
            .try_get::<Option<i64>, _>(0)?
        {
            self.store
                .commit([self
                    .query("DELETE FROM row_batches WHERE share = ? AND seq <= ?")
                    .bind(last)])
                .await?;
        }
        Ok(())
    }
}

/// Should such a share come back, its subscribers compare their tables.
pub(crate) fn delete_batches_except<'a>(shares: impl Iterator<Item = &'a Name>) -> Query {
    sqlx::query("DELETE FROM row_batches WHERE share NOT IN (SELECT value FROM jsonb_each(?))")
        .bind(json_rows(shares))
}

#[async_trait]
impl source::BatchJournal for RowJournal {
    fn end(&self) -> Mark {
        self.end()
    }

    async fn stage(&self, place: u64, batch: Packed) -> Result<()> {
        self.store
            .commit(Batch::from_iter(self.insert(place, batch, true)))
            .await?;
        crash::point("rows-staged");
        Ok(())
    }

    async fn append(&self, place: u64, batch: Packed, memory: &str) -> Result<()> {
        let mut statements = Batch::from_iter(self.insert(place, batch, false));
        let round = std::mem::take(&mut *lock(&self.staged));
        let rows = round.iter().map(|part| part.rows).sum();
        for summary in Summary::of_rows(&self.id.share, &self.epoch, round) {
            Outbox::add(&mut statements, None, &Body::Summary(summary));
        }
        self.advance(place + 1, statements, Some(memory.to_owned()))
            .await?;
        self.captured_rows.fetch_add(rows, Relaxed);
        crash::point("rows-journalled");
        Ok(())
    }

    async fn save_state(&self, memory: String) -> Result<()> {
        if self.capture_state().as_ref() != Some(&memory) {
            self.store
                .commit([self
                    .query("UPDATE table_shares SET memory = ?2 WHERE name = ?1")
                    .bind(memory.clone())])
                .await?;
            *lock(&self.capture_state) = Some(memory);
        }
        Ok(())
    }

    async fn break_chain(&self, why: &str) -> Result<()> {
        if self.capture_state().is_some() {
            tracing::warn!(
                "{}: {why}, so its subscribers will compare their tables with it",
                self.id
            );
        }
        self.advance(1, Batch::from([self.drop_staged()]), self.capture_state())
            .await
    }
}
