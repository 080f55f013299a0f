//! Lists what went wrong, and how each was handled.

use anyhow::Result;
use chrono::{
    DateTime, Utc,
    serde::{ts_milliseconds, ts_milliseconds_option},
};
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, Name, cause::beside};
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::ledger::db::sql;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct LedgerException {
    pub(crate) id: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: DateTime<Utc>,
    pub(crate) node: String,
    /// transfer, letter, verification, outage or gap.
    pub(crate) kind: String,
    pub(crate) share: String,
    pub(crate) subscription: String,
    /// The transfer that it is about.
    pub(crate) item: Option<i64>,
    pub(crate) subject: String,
    #[serde(flatten, with = "beside::CauseField")]
    #[schema(value_type = crate::cause_fields::CauseFields)]
    pub(crate) cause: Cause,
    /// While it lasts: retrying, parked or different. Then: saved, unchanged, superseded, skipped, delivered, dropped,
    /// repaired, reconnected or lost; or cleared, if the node no longer reports it and no receipt has told why.
    pub(crate) handling: String,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) ended_at: Option<DateTime<Utc>>,
    pub(crate) retried_by: Option<String>,
}

#[derive(Default)]
pub(crate) struct ExceptionSearch {
    pub(crate) node: Option<Name>,
    pub(crate) kind: Option<String>,
    pub(crate) only_open: bool,
    /// It lasted at some time between these.
    pub(crate) since: Option<DateTime<Utc>>,
    pub(crate) until: Option<DateTime<Utc>>,
    /// The id of the exception after which to go on.
    pub(crate) before: Option<String>,
}

/// Newest first.
pub(super) async fn exceptions(
    db: ScopedDb<'_>,
    search: &ExceptionSearch,
    limit: u32,
) -> Result<Vec<LedgerException>> {
    let mut query = sql!("SELECT * FROM {exceptions} WHERE 1 = 1")
        .append(search.node.as_ref().map(|node| sql!("AND node = ?", node)))
        .append(search.kind.as_ref().map(|kind| sql!("AND kind = ?", kind)))
        .append(search.only_open.then(|| sql!("AND ended_at IS NULL")))
        .append(
            search
                .since
                .map(|since| sql!("AND (ended_at IS NULL OR ended_at >= ?)", since)),
        )
        .append(search.until.map(|until| sql!("AND at < ?", until)));
    if let Some(id) = &search.before {
        // If that one is past `keep_for`, so are all that follow it.
        let Some(at) = db
            .number(sql!("SELECT at FROM {exceptions} WHERE id = ?", id))
            .await?
        else {
            return Ok(Vec::new());
        };
        query = query.append([sql!("AND at <= ? AND (at < ? OR id < ?)", at, at, id)]);
    }
    db.rows(query.append([sql!("ORDER BY at DESC, id DESC LIMIT ?", i64::from(limit))]))
        .await
}

/// The nodes whose outboxes have messages that the ledger lacks so far.
pub(super) async fn nodes_behind(db: ScopedDb<'_>) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct BehindNode {
        node: String,
    }
    let nodes = db
        .rows(sql!(
            "SELECT node FROM {outbox_offsets} WHERE is_behind = 1 ORDER BY node"
        ))
        .await?;
    Ok(nodes.into_iter().map(|BehindNode { node }| node).collect())
}

/// The ids of a node's parked transfers: those with these paths, or all.
pub(super) async fn open_exceptions(
    db: ScopedDb<'_>,
    node: &Name,
    paths: Option<&[String]>,
) -> Result<Vec<String>> {
    let query = sql!(
        "SELECT * FROM {exceptions} WHERE node = ? AND ended_at IS NULL AND handling = 'parked' AND kind = 'transfer' LIMIT 100000",
        node
    );
    let all = db.rows::<LedgerException>(query).await?.into_iter();
    Ok(all
        .filter(|exception| paths.is_none_or(|paths| paths.contains(&exception.subject)))
        .map(|exception| exception.id)
        .collect())
}
