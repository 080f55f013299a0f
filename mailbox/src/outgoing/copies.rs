//! The record of each letter's way to each of its recipients.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use sqlx::{Row, sqlite::SqliteRow};
use towpath_store::{Batch, Query, Store, json_rows, now};
use towpath_wire::{
    Address, Cause,
    cause::beside,
    mail::{LetterId, Line, MOST_PREDECESSORS, Stage},
};

use crate::ranges::ByteRanges;

/// The columns of `mail_copies` say what these are.
#[derive(Debug, Clone, Serialize)]
pub(super) struct MailDelivery {
    pub(super) seq: i64,
    pub(super) letter: i64,
    pub(super) recipient: Address,
    pub(super) address: Address,
    pub(super) id: LetterId,
    pub(super) urgent: bool,
    pub(super) turn: i64,
    pub(super) taken_at: i64,
    pub(super) deadline: i64,
    pub(super) stage: Stage,
    pub(super) at: i64,
    pub(super) unsent: Option<ByteRanges>,
    pub(super) mark: Option<i64>,
    #[serde(flatten, with = "beside::OptionalReason")]
    pub(super) reason: Option<Cause>,
    pub(super) reported: bool,
}

impl MailDelivery {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Waiting | Stage::Posted)
    }

    pub(super) fn moved_on(self, stage: Stage, reason: Option<Cause>) -> Self {
        Self {
            stage,
            reason,
            at: now(),
            ..self
        }
    }

    fn read(row: &SqliteRow) -> Result<Self> {
        let text = |column| row.try_get::<&str, _>(column);
        Ok(Self {
            seq: row.try_get("seq")?,
            letter: row.try_get("letter")?,
            recipient: text("recipient")?.parse()?,
            address: text("address")?.parse()?,
            id: text("id")?.parse()?,
            urgent: row.try_get("urgent")?,
            turn: row.try_get("turn")?,
            taken_at: row.try_get("taken_at")?,
            deadline: row.try_get("deadline")?,
            stage: serde_json::from_value(text("stage")?.into())?,
            at: row.try_get("at")?,
            unsent: row
                .try_get::<Option<&str>, _>("unsent")?
                .map(serde_json::from_str)
                .transpose()?,
            mark: row.try_get("mark")?,
            reason: Cause::restored_if_any(row.try_get("reason")?, row.try_get("reason_coded")?),
            reported: row.try_get("reported")?,
        })
    }
}

pub(crate) struct DeliveryTable {
    store: Store,
    mailbox: Address,
}

/// A query whose first values are those of a line.
fn on_line(sql: &'static str, line: &Line) -> Query {
    sqlx::query(sql)
        .bind(line.from.to_string())
        .bind(line.address.to_string())
        .bind(line.urgent)
}

impl DeliveryTable {
    pub(super) fn new(store: &Store, mailbox: &Address) -> Self {
        Self {
            store: store.clone(),
            mailbox: mailbox.clone(),
        }
    }

    /// A query whose first value is the mailbox.
    fn query(&self, sql: &'static str) -> Query {
        sqlx::query(sql).bind(self.mailbox.to_string())
    }

    async fn find(&self, query: Query) -> Result<Vec<MailDelivery>> {
        query
            .fetch_all(self.store.reader())
            .await?
            .iter()
            .map(MailDelivery::read)
            .collect()
    }

    pub(super) async fn of_letters(
        &self,
        letters: impl Iterator<Item = i64>,
    ) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies WHERE letter IN (SELECT value FROM jsonb_each(?)) ORDER BY seq";
        self.find(sqlx::query(sql).bind(json_rows(letters))).await
    }

    /// The recipients that have, or may yet get, the letters with these ids.
    pub(super) async fn served(
        &self,
        ids: impl Iterator<Item = &LetterId>,
    ) -> Result<Vec<(String, String)>> {
        let sql = "SELECT letters.id, recipient FROM jsonb_each(?) CROSS JOIN mail_letters AS letters ON letters.id = value
            CROSS JOIN mail_copies ON mail_copies.letter = letters.seq WHERE letters.mailbox = ? AND stage <> 'failed'";
        let query = sqlx::query_as(sql)
            .bind(json_rows(ids))
            .bind(self.mailbox.as_str());
        Ok(query.fetch_all(self.store.reader()).await?)
    }

    /// Those that were posted under these ids, oldest first.
    pub(super) async fn with_ids(&self, ids: &[&LetterId]) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies WHERE +mailbox = ? AND id IN (SELECT value FROM jsonb_each(?)) ORDER BY seq";
        self.find(self.query(sql).bind(json_rows(ids))).await
    }

    /// In their turn.
    pub(super) async fn waiting(&self, line: &Line, limit: u32) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies INDEXED BY mail_copies_waiting
            WHERE stage = 'waiting' AND mailbox = ? AND address = ? AND urgent = ? ORDER BY turn, seq LIMIT ?";
        self.find(on_line(sql, line).bind(limit)).await
    }

    pub(super) async fn posted_upto(
        &self,
        line: &Line,
        mark: i64,
        limit: u32,
    ) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies INDEXED BY mail_copies_posted
            WHERE stage = 'posted' AND mailbox = ? AND address = ? AND urgent = ? AND mark <= ? ORDER BY mark, seq LIMIT ?";
        self.find(on_line(sql, line).bind(mark).bind(limit)).await
    }

    pub(super) async fn overdue(&self, limit: u32) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies INDEXED BY mail_copies_open
            WHERE stage IN ('waiting', 'posted') AND mailbox = ? AND deadline <= ? LIMIT ?";
        self.find(self.query(sql).bind(now()).bind(limit)).await
    }

    /// The first deadline among those that are open.
    pub(super) async fn first_deadline(&self) -> Result<Option<i64>> {
        let sql = "SELECT min(deadline) FROM mail_copies INDEXED BY mail_copies_open
            WHERE stage IN ('waiting', 'posted') AND mailbox = ?";
        Ok(sqlx::query_scalar(sql)
            .bind(self.mailbox.as_str())
            .fetch_one(self.store.reader())
            .await?)
    }

    /// How many are waiting, how many are posted, and when the oldest of them all was taken.
    pub(crate) async fn open(&self) -> Result<(u64, u64, Option<i64>)> {
        let sql = "SELECT count(*) FILTER (WHERE stage = 'waiting'), count(*) FILTER (WHERE stage = 'posted'), min(taken_at)
            FROM mail_copies WHERE stage IN ('waiting', 'posted') AND mailbox = ?";
        Ok(sqlx::query_as(sql)
            .bind(self.mailbox.as_str())
            .fetch_one(self.store.reader())
            .await?)
    }

    /// The lines on which copies wait, in their turn. With each comes when the broker last had a queue for it.
    pub(super) async fn waiting_lines(&self) -> Result<Vec<(Line, i64)>> {
        let sql = "SELECT address, urgent, seen_at, (SELECT min(turn) FROM mail_copies AS copies WHERE stage = 'waiting'
                AND copies.mailbox = ?1 AND copies.address = addresses.address AND copies.urgent = lanes.urgent) AS first
            FROM mail_addresses AS addresses, (SELECT 0 AS urgent UNION ALL SELECT 1) AS lanes
            WHERE mailbox = ?1 AND first IS NOT NULL ORDER BY first";
        self.lines(sql, |row| row.try_get("seen_at")).await
    }

    /// The lines with copies that have no receipt, each with the lowest and the highest of their marks.
    pub(super) async fn posted_lines(&self) -> Result<Vec<(Line, [i64; 2])>> {
        let sql = "SELECT address, urgent, (SELECT min(mark) FROM mail_copies AS copies WHERE stage = 'posted'
                AND copies.mailbox = ?1 AND copies.address = addresses.address AND copies.urgent = lanes.urgent) AS lowest,
                (SELECT max(mark) FROM mail_copies AS copies WHERE stage = 'posted'
                AND copies.mailbox = ?1 AND copies.address = addresses.address AND copies.urgent = lanes.urgent) AS highest
            FROM mail_addresses AS addresses, (SELECT 0 AS urgent UNION ALL SELECT 1) AS lanes
            WHERE mailbox = ?1 AND lowest IS NOT NULL";
        self.lines(sql, |row| {
            Ok([row.try_get("lowest")?, row.try_get("highest")?])
        })
        .await
    }

    async fn lines<T>(
        &self,
        sql: &'static str,
        more: fn(&SqliteRow) -> sqlx::Result<T>,
    ) -> Result<Vec<(Line, T)>> {
        let read = |row: &SqliteRow| {
            let (address, urgent) = (
                row.try_get::<&str, _>("address")?.parse()?,
                row.try_get("urgent")?,
            );
            Ok((
                Line {
                    from: self.mailbox.clone(),
                    address,
                    urgent,
                },
                more(row)?,
            ))
        };
        self.query(sql)
            .fetch_all(self.store.reader())
            .await?
            .iter()
            .map(read)
            .collect()
    }

    /// By copy: the ids of the open copies that come just before it in its threads.
    pub(super) async fn predecessors(
        &self,
        copies: &[MailDelivery],
    ) -> Result<HashMap<i64, Vec<LetterId>>> {
        let sql = "SELECT DISTINCT copy, copies.id, predecessor FROM jsonb_each(?) CROSS JOIN mail_predecessors ON copy = value
            CROSS JOIN mail_copies AS copies ON seq = predecessor ORDER BY predecessor DESC";
        let query = sqlx::query_as(sql).bind(json_rows(copies.iter().map(|copy| copy.seq)));
        let rows: Vec<(i64, String, i64)> = query.fetch_all(self.store.reader()).await?;
        let mut found = HashMap::<_, Vec<_>>::new();
        for (copy, id, _) in rows {
            let ids = found.entry(copy).or_default();
            // The queue's own order covers the rest.
            ids.extend((ids.len() < MOST_PREDECESSORS).then_some(id.parse()?));
        }
        Ok(found)
    }

    /// Each comes with what it is about: air waybills, and a flight.
    pub(super) fn add(&self, batch: &mut Batch, copies: &[(MailDelivery, Vec<&str>)]) {
        let sql = "INSERT INTO mail_copies (mailbox, seq, letter, recipient, address, id, urgent, turn, taken_at, deadline, at)
            SELECT ?, value->>0, value->>1, value->>2, value->>2, value->>3, value->>4, value->>5, value->>6, value->>7, value->>6
            FROM jsonb_each(?)";
        let rows = copies.iter().map(|(copy, _)| {
            (
                copy.seq,
                copy.letter,
                &copy.recipient,
                &copy.id,
                copy.urgent,
                copy.turn,
                copy.taken_at,
                copy.deadline,
            )
        });
        batch.push(self.query(sql).bind(json_rows(rows)));
        batch.push(self.add_addresses(copies.iter().map(|(copy, _)| &copy.address)));
        let threads = copies.iter().flat_map(|(copy, subjects)| {
            subjects.iter().map(|subject| {
                (
                    format!("{} {} {subject}", self.mailbox, copy.recipient),
                    copy.seq,
                )
            })
        });
        let sql =
            "INSERT OR IGNORE INTO mail_threads SELECT value->>0, value->>1 FROM jsonb_each(?)";
        batch.push(sqlx::query(sql).bind(json_rows(threads)));
        batch.push(Self::promote_predecessors(
            copies.iter().map(|(copy, _)| copy),
        ));
    }

    /// Gives the copies that must come before these a turn that is no later, and the urgent queue if these have it.
    /// One that is in the other queue already is posted again, which is harmless.
    pub(super) fn promote_predecessors<'a>(
        copies: impl Iterator<Item = &'a MailDelivery>,
    ) -> Query {
        let sql = "WITH RECURSIVE owed (seq, turn, urgent) AS (
                SELECT seq, turn, urgent FROM mail_copies WHERE seq IN (SELECT value FROM jsonb_each(?))
                UNION SELECT earlier.seq, owed.turn, owed.urgent FROM owed
                    CROSS JOIN mail_predecessors ON copy = owed.seq CROSS JOIN mail_copies AS earlier ON earlier.seq = predecessor
                    WHERE earlier.turn > owed.turn OR earlier.urgent < owed.urgent)
            UPDATE mail_copies SET turn = min(turn, due.first), urgent = max(urgent, due.lane),
                stage = iif(urgent < due.lane, 'waiting', stage), unsent = iif(urgent < due.lane, NULL, unsent)
            FROM (SELECT seq AS copy, min(turn) AS first, max(urgent) AS lane FROM owed GROUP BY seq) AS due
            WHERE seq = due.copy AND (turn > due.first OR urgent < due.lane)";
        sqlx::query(sql).bind(json_rows(copies.map(|copy| copy.seq)))
    }

    pub(super) fn add_addresses<'a>(&self, addresses: impl Iterator<Item = &'a Address>) -> Query {
        let sql = "INSERT OR IGNORE INTO mail_addresses (mailbox, address) SELECT DISTINCT ?, value FROM jsonb_each(?)";
        self.query(sql).bind(json_rows(addresses))
    }

    pub(super) fn set_seen(&self, address: &Address) -> Query {
        let sql = "UPDATE mail_addresses SET seen_at = ?3 WHERE mailbox = ?1 AND address = ?2";
        self.query(sql).bind(address.to_string()).bind(now())
    }

    /// Saves copies that were read in the stage `from`, unless another task has moved or pulled them since.
    pub(super) fn advance(from: Stage, copies: &[MailDelivery]) -> Query {
        let sql = "UPDATE mail_copies SET stage = value->>'stage', at = value->>'at', address = value->>'address',
                id = value->>'id', turn = min(turn, value->>'turn'), unsent = value->>'unsent', mark = value->>'mark',
                reason = value->>'reason',
                reason_coded = value->>'reason_coded'
            FROM jsonb_each(?) WHERE seq = value->>'seq' AND +urgent = value->>'urgent' AND +stage = ?";
        sqlx::query(sql).bind(json_rows(copies)).bind(from.as_str())
    }

    /// Saves copies as delivered or failed. A delivery outweighs a failure, whichever is known first.
    pub(super) fn close(copies: &[MailDelivery]) -> Query {
        let sql = "UPDATE mail_copies SET stage = value->>1, at = value->>2, reason = value->>3, reason_coded = value->>4
            FROM jsonb_each(?) WHERE seq = value->>0 AND +stage NOT IN ('delivered', value->>1)";
        let rows = copies.iter().map(|copy| {
            let coded = copy.reason.as_ref().and_then(Cause::stored_code);
            (copy.seq, copy.stage, copy.at, &copy.reason, coded)
        });
        sqlx::query(sql).bind(json_rows(rows))
    }

    pub(super) fn set_reported(seqs: impl Iterator<Item = i64>) -> Query {
        sqlx::query(
            "UPDATE mail_copies SET reported = 1 WHERE seq IN (SELECT value FROM jsonb_each(?))",
        )
        .bind(json_rows(seqs))
    }
}
