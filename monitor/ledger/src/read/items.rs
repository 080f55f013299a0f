//! Reads items with their deliveries. An item is one change of a share, which the API calls a
//! transfer.

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::Cause;
use towpath_wire::cause::beside;
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::columns::truncated;
use crate::db::{Sql, sql};

/// One change of a share: a version of a file, a removal, or some rows of a table.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LedgerItem {
    pub id: i64,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub share: String,
    pub seq: u64,
    /// One of put, remove, rows, load (the first load of a table) and compare (rows that a
    /// comparison has brought).
    pub op: String,
    /// The file's path, or the table's name.
    pub path: String,
    /// The size in bytes, or in rows.
    pub size: u64,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub mtime: Option<DateTime<Utc>>,
    pub blake3: Option<String>,
    /// False while the ledger knows of the item only from a receipt.
    #[serde(deserialize_with = "deserialize_flag")]
    pub is_announced: bool,
    /// When the item was announced. It is set only if a receipt was recorded first, and gave the
    /// item its `at`.
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) announced_at: Option<DateTime<Utc>>,
    #[serde(default)]
    pub deliveries: Vec<ItemDelivery>,
    /// The subscriptions to the share that have sent no receipt for the item.
    #[serde(default)]
    pub lacking: Vec<MissingReceipt>,
}

/// Reads a boolean that is stored as a number.
fn deserialize_flag<'de, D: serde::Deserializer<'de>>(number: D) -> Result<bool, D::Error> {
    Ok(i64::deserialize(number)? != 0)
}

impl LedgerItem {
    /// Returns whether every subscriber should get the item. A first load or a comparison belongs
    /// to one subscription.
    pub fn is_for_all_subscribers(&self) -> bool {
        !matches!(self.op.as_str(), "load" | "compare")
    }

    pub fn announce_time(&self) -> DateTime<Utc> {
        self.announced_at.unwrap_or(self.at)
    }
}

/// A subscription that has sent no receipt for an item.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MissingReceipt {
    pub node: String,
    pub subscription: String,
    /// One of waiting, skipped, superseded and `no receipt`.
    pub state: String,
    /// What is known of the reason, in the caller's language.
    pub why: String,
    /// Whether the subscription has stopped waiting for the item. That does not mean that it has
    /// the item.
    pub is_settled: bool,
}

/// What one subscription did with an item.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ItemDelivery {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    pub item: i64,
    pub node: String,
    pub subscription: String,
    /// One of saved, unchanged, superseded, skipped, loading, retrying, parked and dropped.
    pub outcome: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub failures: u64,
    /// When the delivery first failed.
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub failed_at: Option<DateTime<Utc>>,
    /// Why the delivery last failed.
    #[serde(flatten, with = "beside::NullableReason")]
    #[schema(value_type = crate::cause_fields::ReasonFields)]
    pub reason: Option<Cause>,
    /// For a batch or a first load: how many of its rows the target has.
    pub rows_saved: Option<u64>,
    /// For a batch or a first load: how many of its rows the target still refuses.
    pub rows_refused: Option<u64>,
}

impl ItemDelivery {
    /// Returns whether the destination has the change.
    pub fn has_arrived(&self) -> bool {
        matches!(self.outcome.as_str(), "saved" | "unchanged")
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome.as_str(), "retrying" | "parked")
    }
}

/// Returns an item and the latest other changes of its path, newest first.
pub(super) async fn item(
    db: ScopedDb<'_>,
    id: i64,
) -> Result<Option<(LedgerItem, Vec<LedgerItem>)>> {
    let query = sql!("SELECT * FROM {items} WHERE id = ?", id);
    let Some(item) = db.rows::<LedgerItem>(query).await?.pop() else {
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
    let item = all.remove(0);
    Ok(Some((item, all)))
}

/// Fills in the deliveries of these items, with one query.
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
