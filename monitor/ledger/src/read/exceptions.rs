//! Lists exceptions, which record what went wrong and how it was handled, and the nodes with which
//! the ledger is behind.

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::cause::beside;
use towpath_wire::{Cause, Name};
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::db::sql;

/// Something that went wrong, and how it was handled.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LedgerException {
    pub id: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub node: String,
    /// One of transfer, letter, verification, outage and gap.
    pub kind: String,
    pub share: String,
    pub subscription: String,
    /// The id of the transfer that failed.
    pub item: Option<i64>,
    /// The file, row or letter that failed. For a gap, the number of messages that are lost, if
    /// that is known.
    pub subject: String,
    #[serde(flatten, with = "beside::CauseField")]
    #[schema(value_type = crate::cause_fields::CauseFields)]
    pub cause: Cause,
    /// While the exception lasts: retrying, parked or different. After it has ended: saved,
    /// unchanged, superseded, skipped, delivered, dropped, repaired, reconnected or lost. It is
    /// cleared if the node no longer reports it, and no receipt has said why.
    pub handling: String,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<DateTime<Utc>>,
    /// The account that ordered a retry.
    pub retried_by: Option<String>,
}

/// A filter for exceptions. All that is given must match.
#[derive(Default)]
pub struct ExceptionSearch {
    pub node: Option<Name>,
    pub kind: Option<String>,
    pub only_open: bool,
    /// The exception lasted at some time between `since` and `until`.
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    /// The id of the last exception of the previous page.
    pub before: Option<String>,
}

/// Lists exceptions, newest first.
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
        // If that exception has expired, so have all older ones.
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

/// Returns the nodes whose outboxes have messages that the ledger lacks so far.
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

/// Returns the ids of the exceptions of a node's parked transfers: those with these paths, or all
/// of them.
pub(super) async fn parked_exception_ids(
    db: ScopedDb<'_>,
    node: &Name,
    paths: Option<&[String]>,
) -> Result<Vec<String>> {
    let query = sql!(
        "SELECT * FROM {exceptions} WHERE node = ? AND ended_at IS NULL AND handling = 'parked'
            AND kind = 'transfer' LIMIT 100000",
        node
    );
    let all = db.rows::<LedgerException>(query).await?.into_iter();
    Ok(all
        .filter(|exception| paths.is_none_or(|paths| paths.contains(&exception.subject)))
        .map(|exception| exception.id)
        .collect())
}
