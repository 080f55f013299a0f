//! The SQL for a sender's deliveries (`mail_copies`) and their addresses (`mail_addresses`).
//!
//! The async methods read, except for [`DeliveryTable::forget_unused_addresses`]. The others return
//! queries for the caller to commit. Whenever a delivery is published or ends, a trigger raises its
//! letter's `pending_changes`. When it ends, the trigger also removes it from its ordering groups.

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_store::{Batch, Store, StoreQuery, json_rows};
use towpath_wire::mail::{LetterId, LetterStage, MailRoute};
use towpath_wire::{Address, Cause};

use super::delivery::MailDelivery;
use crate::retention::SENDER_RETENTION;

/// The deliveries of one mailbox.
pub(crate) struct DeliveryTable {
    store: Store,
    mailbox: Address,
}

/// Totals of a mailbox's open deliveries.
pub(crate) struct OpenDeliveries {
    pub(crate) waiting: u64,
    pub(crate) published: u64,
    pub(crate) oldest_taken_at: Option<i64>,
}

/// A route on which deliveries wait to be published.
pub(crate) struct WaitingRoute {
    pub(crate) route: MailRoute,
    /// When the broker last had a queue for the route's address. It is 0 if it never had one.
    pub(crate) queue_seen_at: i64,
}

/// A route with published deliveries that have no receipt, and the range of their publish offsets.
pub(crate) struct UnreceiptedRoute {
    pub(crate) route: MailRoute,
    pub(crate) lowest_offset: i64,
    pub(crate) highest_offset: i64,
}

impl DeliveryTable {
    pub(crate) fn new(store: &Store, mailbox: &Address) -> Self {
        Self {
            store: store.clone(),
            mailbox: mailbox.clone(),
        }
    }

    /// Starts a query whose first parameter is the mailbox.
    fn query(&self, sql: &'static str) -> StoreQuery {
        sqlx::query(sql).bind(self.mailbox.to_string())
    }

    async fn fetch(&self, query: StoreQuery) -> Result<Vec<MailDelivery>> {
        let rows = query.fetch_all(self.store.reader()).await?;
        rows.iter().map(read_row).collect()
    }

    /// The deliveries of the letters with these sequence numbers, oldest first.
    pub(crate) async fn of_letters(
        &self,
        letter_seqs: impl Iterator<Item = i64>,
    ) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies
            WHERE letter IN (SELECT value FROM jsonb_each(?)) ORDER BY seq";
        self.fetch(sqlx::query(sql).bind(json_rows(letter_seqs)))
            .await
    }

    /// The deliveries that are published under these ids, oldest first.
    pub(crate) async fn with_ids(&self, ids: &[&LetterId]) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies
            WHERE +mailbox = ? AND id IN (SELECT value FROM jsonb_each(?)) ORDER BY seq";
        self.fetch(self.query(sql).bind(json_rows(ids))).await
    }

    /// The recipients that have these letters or may yet get them, as pairs of id and recipient.
    pub(crate) async fn unfailed_recipients(
        &self,
        ids: impl Iterator<Item = &LetterId>,
    ) -> Result<Vec<(String, String)>> {
        let sql = "SELECT letters.id, recipient FROM jsonb_each(?)
            CROSS JOIN mail_letters AS letters ON letters.id = value
            CROSS JOIN mail_copies ON mail_copies.letter = letters.seq
            WHERE letters.mailbox = ? AND stage <> 'failed'";
        let query = sqlx::query_as(sql)
            .bind(json_rows(ids))
            .bind(self.mailbox.as_str());
        Ok(query.fetch_all(self.store.reader()).await?)
    }

    /// The first deliveries that wait on a route, in the order in which they are to be published.
    pub(crate) async fn waiting(&self, route: &MailRoute, limit: u32) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies INDEXED BY mail_copies_waiting
            WHERE stage = 'waiting' AND mailbox = ? AND address = ? AND urgent = ?
            ORDER BY turn, seq LIMIT ?";
        self.fetch(route_query(sql, route).bind(limit)).await
    }

    /// The deliveries without a receipt that were published on a route at or before an offset.
    pub(crate) async fn published_up_to(
        &self,
        route: &MailRoute,
        publish_offset: i64,
        limit: u32,
    ) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies INDEXED BY mail_copies_posted
            WHERE stage = 'posted' AND mailbox = ? AND address = ? AND urgent = ? AND mark <= ?
            ORDER BY mark, seq LIMIT ?";
        self.fetch(route_query(sql, route).bind(publish_offset).bind(limit))
            .await
    }

    /// Open deliveries whose deadline has passed.
    pub(crate) async fn overdue(&self, now: i64, limit: u32) -> Result<Vec<MailDelivery>> {
        let sql = "SELECT * FROM mail_copies INDEXED BY mail_copies_open
            WHERE stage IN ('waiting', 'posted') AND mailbox = ? AND deadline <= ? LIMIT ?";
        self.fetch(self.query(sql).bind(now).bind(limit)).await
    }

    /// The earliest deadline of an open delivery.
    pub(crate) async fn earliest_deadline(&self) -> Result<Option<i64>> {
        let sql = "SELECT min(deadline) FROM mail_copies INDEXED BY mail_copies_open
            WHERE stage IN ('waiting', 'posted') AND mailbox = ?";
        let query = sqlx::query_scalar(sql).bind(self.mailbox.as_str());
        Ok(query.fetch_one(self.store.reader()).await?)
    }

    pub(crate) async fn count_open(&self) -> Result<OpenDeliveries> {
        let sql = "SELECT count(*) FILTER (WHERE stage = 'waiting') AS waiting,
                count(*) FILTER (WHERE stage = 'posted') AS published,
                min(taken_at) AS oldest_taken_at
            FROM mail_copies WHERE stage IN ('waiting', 'posted') AND mailbox = ?";
        let row = self.query(sql).fetch_one(self.store.reader()).await?;
        Ok(OpenDeliveries {
            waiting: row.try_get("waiting")?,
            published: row.try_get("published")?,
            oldest_taken_at: row.try_get("oldest_taken_at")?,
        })
    }

    /// The routes on which deliveries wait, ordered by their lowest sort key.
    pub(crate) async fn waiting_routes(&self) -> Result<Vec<WaitingRoute>> {
        let sql = "SELECT address, urgent, seen_at,
                (SELECT min(turn) FROM mail_copies AS copies
                    WHERE stage = 'waiting' AND copies.mailbox = ?1
                    AND copies.address = addresses.address AND copies.urgent = lanes.urgent)
                    AS first
            FROM mail_addresses AS addresses, (SELECT 0 AS urgent UNION ALL SELECT 1) AS lanes
            WHERE mailbox = ?1 AND first IS NOT NULL ORDER BY first";
        let rows = self.query(sql).fetch_all(self.store.reader()).await?;
        let read = |row: &SqliteRow| {
            Ok(WaitingRoute {
                route: self.read_route(row)?,
                queue_seen_at: row.try_get("seen_at")?,
            })
        };
        rows.iter().map(read).collect()
    }

    pub(crate) async fn unreceipted_routes(&self) -> Result<Vec<UnreceiptedRoute>> {
        let sql = "SELECT address, urgent,
                (SELECT min(mark) FROM mail_copies AS copies
                    WHERE stage = 'posted' AND copies.mailbox = ?1
                    AND copies.address = addresses.address AND copies.urgent = lanes.urgent)
                    AS lowest,
                (SELECT max(mark) FROM mail_copies AS copies
                    WHERE stage = 'posted' AND copies.mailbox = ?1
                    AND copies.address = addresses.address AND copies.urgent = lanes.urgent)
                    AS highest
            FROM mail_addresses AS addresses, (SELECT 0 AS urgent UNION ALL SELECT 1) AS lanes
            WHERE mailbox = ?1 AND lowest IS NOT NULL";
        let rows = self.query(sql).fetch_all(self.store.reader()).await?;
        let read = |row: &SqliteRow| {
            Ok(UnreceiptedRoute {
                route: self.read_route(row)?,
                lowest_offset: row.try_get("lowest")?,
                highest_offset: row.try_get("highest")?,
            })
        };
        rows.iter().map(read).collect()
    }

    fn read_route(&self, row: &SqliteRow) -> Result<MailRoute> {
        Ok(MailRoute {
            from: self.mailbox.clone(),
            address: row.try_get::<&str, _>("address")?.parse()?,
            urgent: row.try_get("urgent")?,
        })
    }

    /// Inserts new deliveries as waiting, and their addresses.
    pub(crate) fn insert(&self, batch: &mut Batch, deliveries: &[MailDelivery]) {
        let sql = "INSERT INTO mail_copies
                (mailbox, seq, letter, recipient, address, id, urgent, turn, taken_at, deadline, at)
            SELECT ?, value->>0, value->>1, value->>2, value->>2, value->>3, value->>4, value->>5,
                value->>6, value->>7, value->>6
            FROM jsonb_each(?)";
        let rows = deliveries.iter().map(|delivery| {
            (
                delivery.seq,
                delivery.letter_seq,
                &delivery.recipient,
                &delivery.id,
                delivery.urgent,
                delivery.sort_key,
                delivery.taken_at,
                delivery.deadline,
            )
        });
        batch.push(self.query(sql).bind(json_rows(rows)));
        batch.push(self.add_addresses(deliveries.iter().map(|delivery| &delivery.address)));
    }

    /// Saves deliveries that were read in the stage `expected`. A row is left alone if another task
    /// has since changed its stage or moved it to the urgent queue. A sort key never rises.
    pub(crate) fn update_if_in_stage(
        expected: LetterStage,
        deliveries: &[MailDelivery],
    ) -> StoreQuery {
        let sql = "UPDATE mail_copies SET stage = value->>'stage', at = value->>'at',
                address = value->>'address', id = value->>'id', turn = min(turn, value->>'turn'),
                unsent = value->>'unsent', mark = value->>'mark', reason = value->>'reason',
                reason_coded = value->>'reason_coded'
            FROM jsonb_each(?)
            WHERE seq = value->>'seq' AND +urgent = value->>'urgent' AND +stage = ?";
        sqlx::query(sql)
            .bind(json_rows(deliveries))
            .bind(expected.as_str())
    }

    /// Saves deliveries as delivered or failed. Success wins over failure, whichever comes first.
    pub(crate) fn close(deliveries: &[MailDelivery]) -> StoreQuery {
        let sql = "UPDATE mail_copies
            SET stage = value->>1, at = value->>2, reason = value->>3, reason_coded = value->>4
            FROM jsonb_each(?) WHERE seq = value->>0 AND +stage NOT IN ('delivered', value->>1)";
        let rows = deliveries.iter().map(|delivery| {
            let coded = delivery.reason.as_ref().and_then(Cause::stored_code);
            (
                delivery.seq,
                delivery.stage,
                delivery.stage_since,
                &delivery.reason,
                coded,
            )
        });
        sqlx::query(sql).bind(json_rows(rows))
    }

    pub(crate) fn mark_failures_reported(seqs: impl Iterator<Item = i64>) -> StoreQuery {
        let sql = "UPDATE mail_copies SET reported = 1
            WHERE seq IN (SELECT value FROM jsonb_each(?))";
        sqlx::query(sql).bind(json_rows(seqs))
    }

    /// Registers addresses. A delivery is found only if its address is registered.
    pub(crate) fn add_addresses<'a>(
        &self,
        addresses: impl Iterator<Item = &'a Address>,
    ) -> StoreQuery {
        let sql = "INSERT OR IGNORE INTO mail_addresses (mailbox, address)
            SELECT DISTINCT ?, value FROM jsonb_each(?)";
        self.query(sql).bind(json_rows(addresses))
    }

    /// Records that the broker has a queue for the address.
    pub(crate) fn mark_queue_seen(&self, address: &Address, now: i64) -> StoreQuery {
        let sql = "UPDATE mail_addresses SET seen_at = ?3 WHERE mailbox = ?1 AND address = ?2";
        self.query(sql).bind(address.to_string()).bind(now)
    }

    /// Deletes the addresses that have no open delivery, and no queue that was seen lately.
    pub(crate) async fn forget_unused_addresses(&self, now: i64) -> Result<()> {
        let sql = "DELETE FROM mail_addresses WHERE mailbox = ?1 AND seen_at < ?2
            AND address NOT IN (SELECT address FROM mail_copies
                WHERE mailbox = ?1 AND stage IN ('waiting', 'posted'))";
        let delete = self.query(sql).bind(now - SENDER_RETENTION);
        self.store.commit([delete]).await?;
        Ok(())
    }
}

/// Starts a query whose first three parameters are a route's mailbox, address and urgency.
fn route_query(sql: &'static str, route: &MailRoute) -> StoreQuery {
    sqlx::query(sql)
        .bind(route.from.to_string())
        .bind(route.address.to_string())
        .bind(route.urgent)
}

fn read_row(row: &SqliteRow) -> Result<MailDelivery> {
    let text = |column| row.try_get::<&str, _>(column);
    let unsent: Option<&str> = row.try_get("unsent")?;
    Ok(MailDelivery {
        seq: row.try_get("seq")?,
        letter_seq: row.try_get("letter")?,
        recipient: text("recipient")?.parse()?,
        address: text("address")?.parse()?,
        id: text("id")?.parse()?,
        urgent: row.try_get("urgent")?,
        sort_key: row.try_get("turn")?,
        taken_at: row.try_get("taken_at")?,
        deadline: row.try_get("deadline")?,
        stage: serde_json::from_value(text("stage")?.into())?,
        stage_since: row.try_get("at")?,
        unsent: unsent.map(serde_json::from_str).transpose()?,
        publish_offset: row.try_get("mark")?,
        reason: Cause::from_optional_stored(row.try_get("reason")?, row.try_get("reason_coded")?),
        is_failure_reported: row.try_get("reported")?,
    })
}
