//! The SQL for a sender's letters (`mail_letters`) and the bytes of small ones (`mail_contents`).
//!
//! The async methods read. The others return queries, or add them to a batch, for the caller to
//! commit.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_store::{Batch, Store, StoreQuery, json_rows, now};
use towpath_wire::Address;
use towpath_wire::mail::LetterId;

use super::letter::{OutgoingLetterRow, mtime_seconds};
use crate::retention::SENDER_RETENTION;

/// Makes a query for [`LetterTable::fetch`] from the part of its text that follows the table.
macro_rules! select_letters {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT seq, letter, filed, news FROM mail_letters ",
            $rest
        ))
    };
}

/// The letters of one mailbox.
pub(crate) struct LetterTable {
    store: Store,
    mailbox: String,
}

/// Identifies one attempt to send a letter, even after a lost state has made its `seq` meaningless.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct AttemptKey {
    pub(crate) id: String,
    pub(crate) taken_at: i64,
}

impl LetterTable {
    pub(crate) fn new(store: &Store, mailbox: &Address) -> Self {
        Self {
            store: store.clone(),
            mailbox: mailbox.to_string(),
        }
    }

    /// Runs a query whose last parameter is the mailbox, which this method binds.
    async fn fetch(&self, query: StoreQuery) -> Result<Vec<OutgoingLetterRow>> {
        let query = query.bind(&self.mailbox);
        let rows = query.fetch_all(self.store.reader()).await?;
        rows.iter().map(read_row).collect()
    }

    pub(crate) async fn with_seqs(
        &self,
        seqs: impl Iterator<Item = i64>,
    ) -> Result<Vec<OutgoingLetterRow>> {
        let query =
            select_letters!("WHERE seq IN (SELECT value FROM jsonb_each(?)) AND mailbox = ?");
        self.fetch(query.bind(json_rows(seqs))).await
    }

    pub(crate) async fn with_idempotency_key(
        &self,
        key: &str,
    ) -> Result<Option<OutgoingLetterRow>> {
        let query = select_letters!("WHERE key = ? AND mailbox = ?");
        Ok(self.fetch(query.bind(key)).await?.pop())
    }

    /// Every attempt to send this letter, oldest first.
    pub(crate) async fn attempts(&self, id: &LetterId) -> Result<Vec<OutgoingLetterRow>> {
        let query = select_letters!("WHERE id = ? AND mailbox = ? ORDER BY seq");
        self.fetch(query.bind(id.as_str())).await
    }

    /// Every attempt to send each message that was split from this file, oldest first.
    pub(crate) async fn message_attempts(&self, file: &LetterId) -> Result<Vec<OutgoingLetterRow>> {
        // A message's id is the file's id, a hyphen and a number. In ASCII the full stop follows
        // the hyphen, so this range has exactly those ids.
        let query = select_letters!(
            "WHERE id > ?1 || '-' AND id < ?1 || '.' AND +mailbox = ?2 ORDER BY +seq"
        );
        self.fetch(query.bind(file.as_str())).await
    }

    /// Whether a message that was split from this file is neither in BAK nor in ERR yet.
    pub(crate) async fn has_unarchived_messages(&self, file: &LetterId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM mail_letters
            WHERE id > ?1 || '-' AND id < ?1 || '.' AND +mailbox = ?2 AND NOT filed)";
        let query = sqlx::query_scalar(sql)
            .bind(file.as_str())
            .bind(&self.mailbox);
        Ok(query.fetch_one(self.store.reader()).await?)
    }

    /// For every known attempt to send these letters, whether it has ended.
    pub(crate) async fn ended_by_attempt(
        &self,
        ids: impl Iterator<Item = &LetterId>,
    ) -> Result<HashMap<AttemptKey, bool>> {
        let sql = "SELECT id, letter->>'taken_at' AS taken_at, forget_at IS NOT NULL AS has_ended
            FROM mail_letters WHERE id IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ?";
        let query = sqlx::query(sql).bind(json_rows(ids)).bind(&self.mailbox);
        let mut attempts = HashMap::new();
        for row in query.fetch_all(self.store.reader()).await? {
            let key = AttemptKey {
                id: row.try_get("id")?,
                taken_at: row.try_get("taken_at")?,
            };
            attempts.insert(key, row.try_get("has_ended")?);
        }
        Ok(attempts)
    }

    /// A page of the letters whose files are still in OUT, by `seq`.
    pub(crate) async fn page_in_out(
        &self,
        after_seq: i64,
        limit: u32,
    ) -> Result<Vec<OutgoingLetterRow>> {
        let query = select_letters!(
            "WHERE seq IN (SELECT seq FROM mail_letters INDEXED BY mail_letters_in_out_by_mailbox
                WHERE inode IS NOT NULL AND seq > ?1 AND mailbox = ?3 ORDER BY seq LIMIT ?2)
            ORDER BY seq"
        );
        self.fetch(query.bind(after_seq).bind(limit)).await
    }

    /// The letters whose files are still in OUT and have one of these inodes.
    pub(crate) async fn in_out_with_inodes(
        &self,
        inodes: impl Iterator<Item = u64>,
    ) -> Result<Vec<OutgoingLetterRow>> {
        let query =
            select_letters!("WHERE inode IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ?");
        let inodes = json_rows(inodes.map(u64::cast_signed));
        self.fetch(query.bind(inodes)).await
    }

    /// The letters whose files went to ERR with one of these mtimes, compared by the second.
    pub(crate) async fn in_err_with_mtimes(
        &self,
        mtimes: impl Iterator<Item = i64>,
    ) -> Result<Vec<OutgoingLetterRow>> {
        let query =
            select_letters!("WHERE in_err IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ?");
        let seconds = json_rows(mtimes.map(mtime_seconds));
        self.fetch(query.bind(seconds)).await
    }

    /// A page of the letters that the archiver must look at, by `seq`.
    pub(crate) async fn page_with_pending_changes(
        &self,
        after_seq: i64,
        limit: u32,
    ) -> Result<Vec<OutgoingLetterRow>> {
        let query = select_letters!(
            "INDEXED BY mail_letters_with_news
            WHERE news > 0 AND seq > ?1 AND mailbox = ?3 ORDER BY seq LIMIT ?2"
        );
        self.fetch(query.bind(after_seq).bind(limit)).await
    }

    pub(crate) async fn has_pending_changes(&self) -> Result<bool> {
        Ok(!self.page_with_pending_changes(0, 1).await?.is_empty())
    }

    /// The bytes of those of these letters that are small enough to be in the database, by `seq`.
    pub(crate) async fn inline_contents(
        &self,
        seqs: impl Iterator<Item = i64>,
    ) -> Result<HashMap<i64, Bytes>> {
        let sql = "SELECT letter, bytes FROM mail_contents
            WHERE letter IN (SELECT value FROM jsonb_each(?))";
        let query = sqlx::query_as(sql).bind(json_rows(seqs));
        let rows: Vec<(i64, Vec<u8>)> = query.fetch_all(self.store.reader()).await?;
        Ok(rows
            .into_iter()
            .map(|(seq, bytes)| (seq, bytes.into()))
            .collect())
    }

    /// Inserts letters, each with its idempotency key if it has one.
    pub(crate) fn insert<'a>(
        &self,
        letters: impl Iterator<Item = (&'a OutgoingLetterRow, Option<&'a str>)>,
    ) -> StoreQuery {
        let sql = "INSERT INTO mail_letters (mailbox, seq, id, key, letter, inode, news, filed)
            SELECT ?, value->>0, value->>1, value->>2, value->3, value->>4, value->>5, value->>6
            FROM jsonb_each(?)";
        let rows = letters.map(|(stored, key)| {
            (
                stored.seq,
                &stored.letter.id,
                key,
                &stored.letter,
                inode_in_out(stored),
                stored.pending_changes,
                stored.is_archived,
            )
        });
        sqlx::query(sql)
            .bind(self.mailbox.clone())
            .bind(json_rows(rows))
    }

    /// Inserts the bytes of small letters, by `seq`. JSON cannot hold bytes, so they are joined
    /// into one parameter, and SQLite cuts that apart again.
    pub(crate) fn insert_contents(contents: &[(i64, Bytes)]) -> StoreQuery {
        let sql = "INSERT INTO mail_contents
            SELECT value->>0, coalesce(substr(?, value->>1, value->>2), x'') FROM jsonb_each(?)";
        let mut joined = Vec::new();
        let mut rows = Vec::with_capacity(contents.len());
        for (seq, bytes) in contents {
            // `substr` counts from 1.
            rows.push((seq, joined.len() + 1, bytes.len()));
            joined.extend_from_slice(bytes);
        }
        sqlx::query(sql).bind(joined).bind(json_rows(rows))
    }

    /// Saves these letters, and subtracts their `pending_changes` from the stored counters. Any
    /// caller but the archiver must set `pending_changes` to 0 first.
    pub(crate) fn update<'a>(letters: impl Iterator<Item = &'a OutgoingLetterRow>) -> StoreQuery {
        let sql = "UPDATE mail_letters SET letter = value->1, inode = value->>2, filed = value->>3,
            news = news - (value->>4), in_err = value->>5 FROM jsonb_each(?) WHERE seq = value->>0";
        let rows = letters.map(|stored| {
            let err_placement = stored.letter.err_placement.as_ref();
            let err_mtime = err_placement.map(|placement| mtime_seconds(placement.mtime));
            (
                stored.seq,
                &stored.letter,
                inode_in_out(stored),
                stored.is_archived,
                stored.pending_changes,
                err_mtime,
            )
        });
        sqlx::query(sql).bind(json_rows(rows))
    }

    /// Makes the archiver look at the letters with these ids, unless they are archived.
    pub(crate) fn add_pending_change<'a>(
        &self,
        ids: impl Iterator<Item = &'a LetterId>,
    ) -> StoreQuery {
        let sql = "UPDATE mail_letters SET news = news + 1
            WHERE id IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ? AND NOT filed";
        sqlx::query(sql)
            .bind(json_rows(ids))
            .bind(self.mailbox.clone())
    }

    /// Subtracts the `pending_changes` of these letters from the stored counters.
    pub(crate) fn mark_changes_seen<'a>(
        letters: impl Iterator<Item = &'a OutgoingLetterRow>,
    ) -> StoreQuery {
        let sql = "UPDATE mail_letters SET news = news - (value->>1)
            FROM jsonb_each(?) WHERE seq = value->>0";
        let rows = letters.map(|stored| (stored.seq, stored.pending_changes));
        sqlx::query(sql).bind(json_rows(rows))
    }

    /// Ends letters to which nothing more can happen. Their bytes in the database are deleted now,
    /// and their rows after [`SENDER_RETENTION`].
    pub(crate) fn end(batch: &mut Batch, seqs: &[i64]) {
        let sql = "UPDATE mail_letters SET forget_at = max(letter->>'deadline', ?) + ?
            WHERE seq IN (SELECT value FROM jsonb_each(?))";
        batch.push(
            sqlx::query(sql)
                .bind(now())
                .bind(SENDER_RETENTION)
                .bind(json_rows(seqs)),
        );
        let sql = "DELETE FROM mail_contents WHERE letter IN (SELECT value FROM jsonb_each(?))";
        batch.push(sqlx::query(sql).bind(json_rows(seqs)));
    }
}

/// Deletes the ended letters of every mailbox whose retention has passed, with their deliveries.
pub(crate) async fn forget_ended(store: &Store, now: i64) -> Result<()> {
    let sql = "DELETE FROM mail_letters
        WHERE seq IN (SELECT seq FROM mail_letters WHERE forget_at < ? LIMIT ?)";
    store
        .commit_in_steps(|limit| sqlx::query(sql).bind(now).bind(limit))
        .await
}

fn read_row(row: &SqliteRow) -> Result<OutgoingLetterRow> {
    Ok(OutgoingLetterRow {
        seq: row.try_get("seq")?,
        letter: serde_json::from_str(row.try_get("letter")?)?,
        is_archived: row.try_get("filed")?,
        pending_changes: row.try_get("news")?,
    })
}

/// The value of the column `inode`, which is null unless the letter's file is in OUT.
fn inode_in_out(stored: &OutgoingLetterRow) -> Option<i64> {
    let file = stored.letter.out_file.as_ref()?;
    (!stored.is_archived).then_some(file.inode.cast_signed())
}
