//! The record of each letter that a mailbox has taken.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use towpath_store::{Batch, Query, Store, json_rows};
use towpath_wire::{
    Address, Cause, Hash, Priority, RelPath,
    cause::beside,
    mail::{FileName, LetterId},
};

use crate::{retention::SENDER_RETENTION, tray::FilePlacement};

/// Times are those of the state.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OutgoingLetter {
    pub(crate) id: LetterId,
    #[serde(flatten)]
    pub(super) name: FileName,
    pub(super) size: u64,
    /// `None` if it could not be read.
    pub(super) hash: Option<Hash>,
    pub(super) origin: Option<OutFile>,
    /// Those whom the sender named apart from the envelope, and those in the envelope.
    pub(super) named: Vec<Address>,
    pub(super) enveloped: Vec<Address>,
    /// The sender that the envelope names.
    pub(super) originator: Option<Address>,
    pub(super) priority: Priority,
    pub(super) wants_receipts: bool,
    pub(super) taken_at: i64,
    pub(super) deadline: i64,
    pub(super) kind: Option<String>,
    pub(super) flight: Option<String>,
    pub(super) awbs: Vec<String>,
    /// Why it cannot reach those that it is meant for. Fixed rules may still send it to others.
    #[serde(flatten, with = "beside::Fault")]
    pub(super) fault: Option<Cause>,
    pub(super) in_err: Option<FilePlacement>,
    /// How many letters its file was split into. It is 0 if the file travels whole.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) messages: usize,
    /// The letter of the file that this one was split from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) part_of: Option<LetterId>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// The file in OUT that a letter was made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OutFile {
    #[serde(flatten)]
    pub(super) path: RelPath,
    pub(super) inode: u64,
    pub(super) mtime: i64,
}

pub(super) struct StoredLetter {
    pub(super) seq: i64,
    pub(super) letter: OutgoingLetter,
    pub(super) is_archived: bool,
    pub(super) pending_changes: i64,
}

pub(crate) struct LetterTable {
    store: Store,
    mailbox: String,
}

/// What a query for records starts with.
macro_rules! records {
    ($rest:literal) => {
        sqlx::query_as(concat!(
            "SELECT seq, letter, filed, news FROM mail_letters ",
            $rest
        ))
    };
}

type Lookup<'a> =
    sqlx::query::QueryAs<'a, sqlx::Sqlite, (i64, String, bool, i64), sqlx::sqlite::SqliteArguments>;

impl LetterTable {
    pub(super) fn new(store: &Store, mailbox: &Address) -> Self {
        Self {
            store: store.clone(),
            mailbox: mailbox.to_string(),
        }
    }

    /// The query's last value is the mailbox.
    async fn find(&self, query: Lookup<'_>) -> Result<Vec<StoredLetter>> {
        let rows = query
            .bind(&self.mailbox)
            .fetch_all(self.store.reader())
            .await?;
        let read = |(seq, letter, is_filed, news): (_, String, _, _)| {
            Ok(StoredLetter {
                seq,
                letter: serde_json::from_str(&letter)?,
                is_archived: is_filed,
                pending_changes: news,
            })
        };
        rows.into_iter().map(read).collect()
    }

    pub(super) async fn numbered(
        &self,
        seqs: impl Iterator<Item = i64>,
    ) -> Result<Vec<StoredLetter>> {
        self.find(
            records!("WHERE seq IN (SELECT value FROM jsonb_each(?)) AND mailbox = ?")
                .bind(json_rows(seqs)),
        )
        .await
    }

    /// Each try at it, oldest first.
    pub(super) async fn with_id(&self, id: &LetterId) -> Result<Vec<StoredLetter>> {
        self.find(records!("WHERE id = ? AND mailbox = ? ORDER BY seq").bind(id.as_str()))
            .await
    }

    /// Each try at each of the letters that this one's file was split into, oldest first.
    pub(super) async fn messages_of(&self, file: &LetterId) -> Result<Vec<StoredLetter>> {
        // Their ids are the file's, a hyphen and a number. The full stop comes next after the hyphen.
        let query =
            records!("WHERE id > ?1 || '-' AND id < ?1 || '.' AND +mailbox = ?2 ORDER BY +seq");
        self.find(query.bind(file.as_str())).await
    }

    /// Whether one of the letters that this one's file was split into is neither in BAK nor in ERR.
    pub(super) async fn has_unfiled_messages(&self, file: &LetterId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM mail_letters
            WHERE id > ?1 || '-' AND id < ?1 || '.' AND +mailbox = ?2 AND NOT filed)";
        Ok(sqlx::query_scalar(sql)
            .bind(file.as_str())
            .bind(&self.mailbox)
            .fetch_one(self.store.reader())
            .await?)
    }

    /// Has the letters with these ids looked at for filing, unless they are filed.
    pub(super) fn add_news<'a>(&self, ids: impl Iterator<Item = &'a LetterId>) -> Query {
        let sql = "UPDATE mail_letters SET news = news + 1
            WHERE id IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ? AND NOT filed";
        sqlx::query(sql)
            .bind(json_rows(ids))
            .bind(self.mailbox.clone())
    }

    /// A page of all whose file is still in OUT.
    pub(super) async fn all_in_out(&self, after: i64, limit: u32) -> Result<Vec<StoredLetter>> {
        let query = records!(
            "WHERE seq IN (SELECT seq FROM mail_letters INDEXED BY mail_letters_in_out_by_mailbox
                WHERE inode IS NOT NULL AND seq > ?1 AND mailbox = ?3 ORDER BY seq LIMIT ?2) ORDER BY seq"
        );
        self.find(query.bind(after).bind(limit)).await
    }

    /// Whether each try at these has ended, by its id and when it was taken.
    pub(super) async fn tries(
        &self,
        ids: impl Iterator<Item = &LetterId>,
    ) -> Result<HashMap<(String, i64), bool>> {
        let sql = "SELECT id, letter->>'taken_at', forget_at IS NOT NULL FROM mail_letters
            WHERE id IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ?";
        let rows: Vec<(String, i64, bool)> = sqlx::query_as(sql)
            .bind(json_rows(ids))
            .bind(&self.mailbox)
            .fetch_all(self.store.reader())
            .await?;
        Ok(rows
            .into_iter()
            .map(|(id, taken_at, has_ended)| ((id, taken_at), has_ended))
            .collect())
    }

    pub(super) async fn with_key(&self, key: &str) -> Result<Option<StoredLetter>> {
        Ok(self
            .find(records!("WHERE key = ? AND mailbox = ?").bind(key))
            .await?
            .pop())
    }

    /// Those whose file is still in OUT.
    pub(super) async fn in_out(
        &self,
        inodes: impl Iterator<Item = u64>,
    ) -> Result<Vec<StoredLetter>> {
        let query = records!("WHERE inode IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ?");
        self.find(query.bind(json_rows(inodes.map(u64::cast_signed))))
            .await
    }

    /// Those whose file went to ERR with one of these mtimes.
    pub(super) async fn in_err(
        &self,
        mtimes: impl Iterator<Item = i64>,
    ) -> Result<Vec<StoredLetter>> {
        let query = records!("WHERE in_err IN (SELECT value FROM jsonb_each(?)) AND +mailbox = ?");
        self.find(query.bind(json_rows(mtimes.map(second)))).await
    }

    pub(super) async fn with_news(&self, after: i64, limit: u32) -> Result<Vec<StoredLetter>> {
        let query = records!(
            "INDEXED BY mail_letters_with_news WHERE news > 0 AND seq > ?1 AND mailbox = ?3 ORDER BY seq LIMIT ?2"
        );
        self.find(query.bind(after).bind(limit)).await
    }

    /// Whether one has changed since it was last looked at for filing.
    pub(crate) async fn has_news(&self) -> Result<bool> {
        Ok(!self.with_news(0, 1).await?.is_empty())
    }

    /// Of those that are small.
    pub(super) async fn contents(
        &self,
        seqs: impl Iterator<Item = i64>,
    ) -> Result<Vec<(i64, Bytes)>> {
        let query = sqlx::query_as(
            "SELECT letter, bytes FROM mail_contents WHERE letter IN (SELECT value FROM jsonb_each(?))",
        );
        let rows: Vec<(i64, Vec<u8>)> = query
            .bind(json_rows(seqs))
            .fetch_all(self.store.reader())
            .await?;
        Ok(rows
            .into_iter()
            .map(|(seq, bytes)| (seq, bytes.into()))
            .collect())
    }

    /// Each has its key, if any. One with `news` is filed without waiting for a copy.
    pub(super) fn add<'a>(
        &self,
        records: impl Iterator<Item = (&'a StoredLetter, Option<&'a str>)>,
    ) -> Query {
        let rows = records.map(|(record, key)| {
            (
                record.seq,
                &record.letter.id,
                key,
                &record.letter,
                inode(record),
                record.pending_changes,
                record.is_archived,
            )
        });
        let sql = "INSERT INTO mail_letters (mailbox, seq, id, key, letter, inode, news, filed)
            SELECT ?, value->>0, value->>1, value->>2, value->3, value->>4, value->>5, value->>6 FROM jsonb_each(?)";
        sqlx::query(sql)
            .bind(self.mailbox.clone())
            .bind(json_rows(rows))
    }

    pub(super) fn add_contents(contents: &[(i64, Bytes)]) -> Query {
        let mut all = Vec::new();
        let rows = json_rows(contents.iter().map(|(seq, bytes)| {
            all.extend_from_slice(bytes);
            (seq, all.len() - bytes.len() + 1, bytes.len())
        }));
        let sql = "INSERT INTO mail_contents SELECT value->>0, coalesce(substr(?, value->>1, value->>2), x'') FROM jsonb_each(?)";
        sqlx::query(sql).bind(all).bind(rows)
    }

    /// Saves these as they are now, and counts their `news` as heard.
    pub(super) fn update<'a>(records: impl Iterator<Item = &'a StoredLetter>) -> Query {
        let rows = records.map(|record| {
            let in_err = record
                .letter
                .in_err
                .as_ref()
                .map(|place| second(place.mtime));
            (
                record.seq,
                &record.letter,
                inode(record),
                record.is_archived,
                record.pending_changes,
                in_err,
            )
        });
        let sql = "UPDATE mail_letters SET letter = value->1, inode = value->>2, filed = value->>3,
            news = news - (value->>4), in_err = value->>5 FROM jsonb_each(?) WHERE seq = value->>0";
        sqlx::query(sql).bind(json_rows(rows))
    }

    /// Counts their `news` as heard.
    pub(super) fn hear<'a>(records: impl Iterator<Item = &'a StoredLetter>) -> Query {
        let sql = "UPDATE mail_letters SET news = news - (value->>1) FROM jsonb_each(?) WHERE seq = value->>0";
        sqlx::query(sql).bind(json_rows(
            records.map(|record| (record.seq, record.pending_changes)),
        ))
    }

    /// Their bytes go now, and their records in time.
    pub(super) fn end(batch: &mut Batch, seqs: &[i64]) {
        let sql = "UPDATE mail_letters SET forget_at = max(letter->>'deadline', ?) + ? WHERE seq IN (SELECT value FROM jsonb_each(?))";
        batch.push(
            sqlx::query(sql)
                .bind(towpath_store::now())
                .bind(SENDER_RETENTION)
                .bind(json_rows(seqs)),
        );
        let sql = "DELETE FROM mail_contents WHERE letter IN (SELECT value FROM jsonb_each(?))";
        batch.push(sqlx::query(sql).bind(json_rows(seqs)));
    }

    pub(crate) async fn forget_addresses(&self, now: i64) -> Result<()> {
        let sql = "DELETE FROM mail_addresses WHERE mailbox = ?1 AND seen_at < ?2 AND address NOT IN
            (SELECT address FROM mail_copies WHERE mailbox = ?1 AND stage IN ('waiting', 'posted'))";
        self.store
            .commit([sqlx::query(sql)
                .bind(self.mailbox.clone())
                .bind(now - SENDER_RETENTION)])
            .await
            .map(drop)
    }
}

/// Of every mailbox.
pub(crate) async fn forget_ended(store: &Store, now: i64) -> Result<()> {
    let sql = "DELETE FROM mail_letters WHERE seq IN (SELECT seq FROM mail_letters WHERE forget_at < ? LIMIT ?)";
    store
        .commit_in_steps(|limit| sqlx::query(sql).bind(now).bind(limit))
        .await
}

fn inode(record: &StoredLetter) -> Option<i64> {
    record
        .letter
        .origin
        .as_ref()
        .filter(|_| !record.is_archived)
        .map(|origin| origin.inode.cast_signed())
}

/// A file that is moved may lose the rest of its mtime.
pub(super) fn second(mtime: i64) -> i64 {
    mtime / 1_000_000_000
}
