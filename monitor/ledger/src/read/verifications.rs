//! Lists the verifications of feeds, with their results.

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::cause::beside;
use towpath_wire::{Cause, Name};
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::db::sql;

/// A comparison of a subscriber's copy with its source.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct VerificationRecord {
    pub id: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub node: String,
    pub subscription: String,
    pub share: String,
    /// The account that ordered it in the console.
    pub asked_by: Option<String>,
    /// What was ordered: verify or repair.
    pub task: Option<String>,
    /// One of running, equal, repaired, different and failed.
    pub outcome: String,
    pub compared: u64,
    /// How many of the compared files or rows differed.
    pub found: u64,
    /// How many of the differences are not repaired.
    pub remaining: u64,
    /// The first differences, or why there is no result.
    #[serde(flatten, with = "beside::Detail")]
    #[schema(value_type = crate::cause_fields::DetailFields)]
    pub detail: Cause,
}

/// A filter for verifications. All that is given must match.
#[derive(Default)]
pub struct VerificationSearch {
    pub node: Option<Name>,
    /// The id of the last verification of the previous page.
    pub before: Option<String>,
    /// Only those match that were ordered in the console, and began or ended after this time.
    pub ordered_since: Option<DateTime<Utc>>,
}

/// Lists verifications, newest first.
pub(super) async fn verifications(
    db: ScopedDb<'_>,
    search: &VerificationSearch,
    limit: u32,
) -> Result<Vec<VerificationRecord>> {
    let mut query = sql!("SELECT * FROM {verifications} WHERE 1 = 1")
        .append(search.node.as_ref().map(|node| sql!("AND node = ?", node)))
        .append(
            search
                .ordered_since
                .map(|since| sql!("AND asked_by IS NOT NULL AND at >= ?", since)),
        );
    // The row of a running verification is deleted when it ends. If that was the cursor, the list
    // starts again from the newest.
    if let Some(id) = search.before.as_deref()
        && let Some(at) = db
            .number(sql!("SELECT at FROM {verifications} WHERE id = ?", id))
            .await?
    {
        query = query.append([sql!("AND at <= ? AND (at < ? OR id < ?)", at, at, id)]);
    }
    db.rows(query.append([sql!("ORDER BY at DESC, id DESC LIMIT ?", i64::from(limit))]))
        .await
}
