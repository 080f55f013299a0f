//! The journal of a table share: a chain of batches of rows, in which each batch names the offset
//! that it follows.
//!
//! A *round* is the batches that were read in one snapshot of the database. The journal's end moves
//! by whole rounds, so it never lies within a transaction of the source.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use tokio::sync::watch;
use towpath_messaging::Outbox;
use towpath_runtime::{crash, lock};
use towpath_store::{Batch, Store, StoreQuery, json_rows, now};
use towpath_wire::{BatchSummary, Body, Epoch, Name, RowNotice, ShareId, StreamOffset, Summary};

use super::capture::{BatchJournal, PackedSections};
use crate::state::to_sql_integer;

/// Only the capture loop appends, through [`BatchJournal`]. Any task may read.
pub(crate) struct RowJournal {
    store: Store,
    id: ShareId,
    /// The epoch of this run. The end keeps an earlier epoch until something is appended.
    epoch: Epoch,
    end: Mutex<StreamOffset>,
    end_seq: watch::Sender<u64>,
    published: AtomicU64,
    captured_rows: AtomicU64,
    /// The ledger's summaries of the batches in the round that is being stored.
    staged_summaries: Mutex<Vec<BatchSummary>>,
    /// What the source needs to resume, as JSON. The journal only stores it.
    capture_state: Mutex<Option<String>>,
}

/// Bounds one read of batches.
#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    /// The most bytes in all. The first batch is returned even if it is larger.
    pub(crate) total_bytes: usize,
    /// A batch that is larger than this is returned without its rows.
    pub(crate) max_inline_bytes: usize,
}

impl RowJournal {
    /// Opens the share's journal, or creates it, and starts a new epoch.
    pub(super) async fn open(store: &Store, id: &ShareId) -> Result<Self> {
        let sql = "INSERT INTO table_shares (name, epoch) VALUES (?, ?) ON CONFLICT DO NOTHING";
        let create = sqlx::query(sql)
            .bind(id.share.to_string())
            .bind(Epoch::random().to_string());
        store.commit([create]).await?;

        let sql = "SELECT epoch, seq, published, memory FROM table_shares WHERE name = ?";
        let row = sqlx::query(sql)
            .bind(id.share.as_str())
            .fetch_one(store.reader())
            .await?;
        let end = StreamOffset {
            epoch: row.try_get::<&str, _>("epoch")?.parse()?,
            seq: row.try_get("seq")?,
        };
        Ok(Self {
            store: store.clone(),
            id: id.clone(),
            epoch: Epoch::random(),
            end_seq: watch::Sender::new(end.seq),
            end: Mutex::new(end),
            published: AtomicU64::new(row.try_get("published")?),
            captured_rows: AtomicU64::new(0),
            staged_summaries: Mutex::default(),
            capture_state: Mutex::new(row.try_get("memory")?),
        })
    }

    /// The offset at which the last complete round ends.
    pub(crate) fn end(&self) -> StreamOffset {
        lock(&self.end).clone()
    }

    pub(crate) fn watch_end(&self) -> watch::Receiver<u64> {
        self.end_seq.subscribe()
    }

    pub(super) fn capture_state(&self) -> Option<String> {
        lock(&self.capture_state).clone()
    }

    /// How many rows were journalled since the share started.
    pub(super) fn captured_rows(&self) -> u64 {
        self.captured_rows.load(Relaxed)
    }

    /// The `seq` up to which the broker has confirmed all notices.
    pub(crate) fn published(&self) -> u64 {
        self.published.load(Relaxed)
    }

    pub(crate) fn set_published(&self, seq: u64) {
        self.published.store(seq, Relaxed);
    }

    /// Stores [`Self::published`]. Until then, a restart announces those batches again.
    pub(crate) async fn save_published(&self) -> Result<()> {
        let update = self
            .query("UPDATE table_shares SET published = ?2 WHERE name = ?1")
            .bind(self.published() as i64);
        self.store.commit([update]).await?;
        Ok(())
    }

    /// Reads the batches after `seq` and up to `last_seq`, in order and within the limits.
    pub(crate) async fn batches_after(
        &self,
        seq: u64,
        last_seq: u64,
        limits: BatchLimits,
    ) -> Result<Vec<RowNotice>> {
        let count = self.count_fitting(seq, limits.total_bytes as u64).await?;
        let sql = "SELECT seq, epoch, after_epoch, is_partial, summary,
                iif(size <= ?4, tables, NULL) AS tables
            FROM row_batches WHERE share = ?1 AND seq > ?2 AND seq <= ?3
            ORDER BY seq LIMIT ?5";
        self.query(sql)
            .bind(to_sql_integer(seq))
            .bind(to_sql_integer(last_seq.min(self.end().seq)))
            .bind(to_sql_integer(limits.max_inline_bytes as u64))
            .bind(count as i64)
            .fetch(self.store.reader())
            .err_into()
            .and_then(async |row| self.decode_batch(&row))
            .try_collect()
            .await
    }

    /// Counts how many of the batches after `seq` fit into `max_bytes`. The count is at least 1.
    async fn count_fitting(&self, seq: u64, max_bytes: u64) -> Result<usize> {
        let sql = "SELECT size FROM row_batches WHERE share = ? AND seq > ?
            ORDER BY seq LIMIT 256";
        let sizes: Vec<u64> = self
            .query(sql)
            .bind(to_sql_integer(seq))
            .try_map(|row| row.try_get(0))
            .fetch_all(self.store.reader())
            .await?;
        let mut total = 0;
        let fitting = sizes.into_iter().take_while(|size| {
            total += size;
            total <= max_bytes
        });
        Ok(fitting.count().max(1))
    }

    fn decode_batch(&self, row: &SqliteRow) -> Result<RowNotice> {
        let seq = row.try_get("seq")?;
        let tables: Option<Vec<u8>> = row.try_get("tables")?;
        Ok(RowNotice {
            share: self.id.share.clone(),
            offset: StreamOffset {
                epoch: row.try_get::<&str, _>("epoch")?.parse()?,
                seq,
            },
            after: StreamOffset {
                epoch: row.try_get::<&str, _>("after_epoch")?.parse()?,
                seq: seq - 1,
            },
            partial: row.try_get("is_partial")?,
            summary: serde_json::from_str(row.try_get("summary")?)?,
            tables: tables.map(Into::into),
        })
    }

    /// Returns whether the batch at `seq` is still stored, and is not the last of its round.
    pub(super) async fn is_partial(&self, seq: u64) -> Result<bool> {
        let row = self
            .query("SELECT 1 FROM row_batches WHERE share = ? AND seq = ? AND is_partial")
            .bind(to_sql_integer(seq))
            .fetch_optional(self.store.reader())
            .await?;
        Ok(row.is_some())
    }

    pub(super) async fn total_bytes(&self) -> Result<u64> {
        let row = self
            .query("SELECT coalesce(sum(size), 0) FROM row_batches WHERE share = ?")
            .fetch_one(self.store.reader())
            .await?;
        Ok(row.try_get(0)?)
    }

    /// Deletes whole rounds from the start of the journal. A round is deleted if:
    ///
    /// - it is older than `cutoff`, or
    /// - the rounds after it have `quota` bytes, or
    /// - `knows_all_readers` is set, the round is published, and every subscriber has it.
    pub(super) async fn trim(
        &self,
        cutoff: i64,
        quota: u64,
        knows_all_readers: bool,
    ) -> Result<()> {
        let sql = "
            SELECT max(seq) FROM (SELECT seq, made_at, is_partial,
                sum(size) OVER (ORDER BY seq DESC) - size AS later
                FROM row_batches WHERE share = ?1 AND seq <= ?5)
            WHERE NOT is_partial AND (made_at < ?3 OR later >= ?4 OR seq <= min(?2,
                coalesce((SELECT min(seq) FROM subscribers WHERE share = ?1), ?2)))";
        let published = if knows_all_readers {
            self.published()
        } else {
            0
        };
        let row = self
            .query(sql)
            .bind(published as i64)
            .bind(cutoff)
            .bind(to_sql_integer(quota))
            .bind(to_sql_integer(self.end().seq))
            .fetch_one(self.store.reader())
            .await?;
        if let Some(last_seq) = row.try_get::<Option<i64>, _>(0)? {
            let delete = self
                .query("DELETE FROM row_batches WHERE share = ? AND seq <= ?")
                .bind(last_seq);
            self.store.commit([delete]).await?;
        }
        Ok(())
    }

    /// Returns the statements that store the batch with this index in the current round. Index 0
    /// also discards whatever a failed round has left.
    fn insert_statements(&self, index: u64, batch: PackedSections, is_partial: bool) -> Batch {
        let end = self.end();
        let seq = end.seq + index + 1;
        let mut statements = Batch::default();
        let mut summaries = lock(&self.staged_summaries);
        if index == 0 {
            summaries.clear();
            statements.push(self.delete_staged());
        }
        summaries.extend(BatchSummary::of_batch(seq, &batch.summary));

        let sql = "INSERT INTO row_batches (share, seq, epoch, after_epoch, made_at, size,
                summary, tables, is_partial)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let previous_epoch = if index == 0 { &end.epoch } else { &self.epoch };
        let insert = self
            .query(sql)
            .bind(to_sql_integer(seq))
            .bind(self.epoch.to_string())
            .bind(previous_epoch.to_string())
            .bind(now())
            .bind(batch.tables.len() as i64)
            .bind(json_rows(&batch.summary))
            .bind(batch.tables)
            .bind(is_partial);
        statements.push(insert);
        statements
    }

    /// Returns the statement that deletes the batches beyond the end, whose round never ended.
    fn delete_staged(&self) -> StoreQuery {
        self.query("DELETE FROM row_batches WHERE share = ? AND seq > ?")
            .bind(to_sql_integer(self.end().seq))
    }

    /// Moves the end forward by `steps`, in one transaction with `statements` and `state`.
    async fn advance(
        &self,
        steps: u64,
        mut statements: Batch,
        state: Option<String>,
    ) -> Result<()> {
        let end = StreamOffset {
            epoch: self.epoch.clone(),
            seq: self.end().seq + steps,
        };
        let update = self
            .query("UPDATE table_shares SET epoch = ?2, seq = ?3, memory = ?4 WHERE name = ?1")
            .bind(end.epoch.to_string())
            .bind(end.seq as i64)
            .bind(state.clone());
        statements.push(update);
        self.store.commit(statements).await?;

        *lock(&self.capture_state) = state;
        *lock(&self.end) = end.clone();
        self.end_seq.send_replace(end.seq);
        Ok(())
    }

    /// Starts a query whose first parameter is this share.
    fn query(&self, sql: &'static str) -> StoreQuery {
        sqlx::query(sql).bind(self.id.share.to_string())
    }
}

#[async_trait]
impl BatchJournal for RowJournal {
    fn end(&self) -> StreamOffset {
        self.end()
    }

    async fn stage(&self, index: u64, batch: PackedSections) -> Result<()> {
        let statements = self.insert_statements(index, batch, true);
        self.store.commit(statements).await?;
        crash::point("rows-staged");
        Ok(())
    }

    async fn append(&self, index: u64, batch: PackedSections, state: &str) -> Result<()> {
        let mut statements = self.insert_statements(index, batch, false);
        let summaries = std::mem::take(&mut *lock(&self.staged_summaries));
        let rows = summaries.iter().map(|summary| summary.rows).sum();
        for summary in Summary::of_rows(&self.id.share, &self.epoch, summaries) {
            Outbox::add(&mut statements, None, &Body::Summary(summary));
        }
        self.advance(index + 1, statements, Some(state.to_owned()))
            .await?;
        self.captured_rows.fetch_add(rows, Relaxed);
        crash::point("rows-journalled");
        Ok(())
    }

    async fn save_state(&self, state: String) -> Result<()> {
        if self.capture_state().as_ref() != Some(&state) {
            let update = self
                .query("UPDATE table_shares SET memory = ?2 WHERE name = ?1")
                .bind(state.clone());
            self.store.commit([update]).await?;
            *lock(&self.capture_state) = Some(state);
        }
        Ok(())
    }

    async fn break_chain(&self, why: &str) -> Result<()> {
        // A share's very first round breaks the chain too. That needs no warning.
        if self.capture_state().is_some() {
            tracing::warn!(
                "{}: {why}, so its subscribers will compare their tables with it",
                self.id
            );
        }
        let statements = Batch::from([self.delete_staged()]);
        self.advance(1, statements, self.capture_state()).await
    }
}

/// Returns the statement that deletes the batches of all shares other than these. If such a share
/// returns to the config, its subscribers compare their tables.
pub(crate) fn delete_batches_except<'a>(shares: impl Iterator<Item = &'a Name>) -> StoreQuery {
    sqlx::query("DELETE FROM row_batches WHERE share NOT IN (SELECT value FROM jsonb_each(?))")
        .bind(json_rows(shares))
}
