//! Items and their deliveries.

use anyhow::Result;
use chrono::{
    DateTime, Utc,
    serde::{ts_milliseconds, ts_milliseconds_option},
};
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, cause::beside};
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::ledger::{
    columns::truncated,
    db::{Sql, sql},
};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct LedgerItem {
    pub(crate) id: i64,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: DateTime<Utc>,
    pub(crate) share: String,
    pub(crate) seq: u64,
    /// put, remove, rows, load for the first load of a table, or compare for rows that a comparison has brought.
    pub(crate) op: String,
    /// For rows, the table.
    pub(crate) path: String,
    /// In bytes, or in rows.
    pub(crate) size: u64,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) mtime: Option<DateTime<Utc>>,
    pub(crate) blake3: Option<String>,
    /// False while only a receipt has told of it.
    #[serde(deserialize_with = "deserialize_flag")]
    pub(crate) is_announced: bool,
    /// When it was announced, if a receipt was recorded first and gave it its `at`.
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) announced_at: Option<DateTime<Utc>>,
    #[serde(default)]
    pub(crate) deliveries: Vec<ItemDelivery>,
    /// The subscriptions to its share that have sent no receipt for it.
    #[serde(default)]
    pub(crate) lacking: Vec<MissingReceipt>,
}

fn deserialize_flag<'de, D: serde::Deserializer<'de>>(number: D) -> Result<bool, D::Error> {
    Ok(i64::deserialize(number)? != 0)
}

impl LedgerItem {
    /// Whether it is for all subscribers. A first load or a comparison is one subscription's alone.
    pub(crate) fn is_for_all_subscribers(&self) -> bool {
        !matches!(self.op.as_str(), "load" | "compare")
    }

    pub(crate) fn announce_time(&self) -> DateTime<Utc> {
        self.announced_at.unwrap_or(self.at)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct MissingReceipt {
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// waiting, skipped, superseded or `no receipt`.
    pub(crate) state: String,
    pub(crate) why: String,
    /// It is not waiting for it. That does not mean that it has it.
    pub(crate) is_settled: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct ItemDelivery {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    pub(crate) item: i64,
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// saved, unchanged, superseded, skipped, loading, retrying, parked or dropped.
    pub(crate) outcome: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: DateTime<Utc>,
    pub(crate) failures: u64,
    /// When it first failed.
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) failed_at: Option<DateTime<Utc>>,
    /// Why it last failed.
    #[serde(flatten, with = "beside::NullableReason")]
    #[schema(value_type = crate::cause_fields::ReasonFields)]
    pub(crate) reason: Option<Cause>,
    /// Of a batch or a first load: the rows that the target has, and those that it still refuses.
    pub(crate) rows_saved: Option<u64>,
    pub(crate) rows_refused: Option<u64>,
}

impl ItemDelivery {
    /// Whether the destination shows the change.
    pub(crate) fn has_arrived(&self) -> bool {
        matches!(self.outcome.as_str(), "saved" | "unchanged")
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.outcome.as_str(), "retrying" | "parked")
    }
}

/// The item, and then the other changes of its path, newest first.
pub(super) async fn item(
    db: ScopedDb<'_>,
    id: i64,
) -> Result<Option<(LedgerItem, Vec<LedgerItem>)>> {
    let Some(item) = db
        .rows::<LedgerItem>(sql!("SELECT * FROM {items} WHERE id = ?", id))
        .await?
        .pop()
    else {
        return Ok(None);
    };
    let others = sql!("SELECT * FROM {items by items_by_path}").append([sql!(
        "WHERE path_key = ? AND path = ? AND share = ? AND id <> ? ORDER BY id DESC LIMIT 20",
        truncated(&item.path.to_lowercase(), 100),
        &item.path,
        &item.share,
        id
    )]);
    let mut all = [vec![item], db.rows(others).await?].concat();
    attach_deliveries(db, &mut all).await?;
    Ok(Some((all.remove(0), all)))
}

pub(super) async fn attach_deliveries(db: ScopedDb<'_>, items: &mut [LedgerItem]) -> Result<()> {
    let ids = Sql::list(items.iter().map(|item| item.id));
    let query =
        sql!("SELECT * FROM {deliveries} WHERE item IN").append([ids, sql!("ORDER BY item, node")]);
    for delivery in db.rows::<ItemDelivery>(query).await? {
        if let Some(item) = items.iter_mut().find(|item| item.id == delivery.item) {
            item.deliveries.push(delivery);
        }
    }
    Ok(())
}
