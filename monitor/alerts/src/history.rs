//! Searches the stored alerts, open and closed, within an access scope.
//!
//! An organisation does not see the alerts that had closed before it got their node.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_access::AccessScope;
use towpath_config::{AlertLevel, Metric};
use towpath_store::{Store, StoreQuery};
use towpath_wire::Name;

use crate::alert::Alert;
use crate::storage::fetch_bodies;

/// The conditions of a search. An alert must match every field that is set.
#[derive(Default)]
pub struct AlertSearch {
    pub node: Option<Name>,
    pub metric: Option<Metric>,
    pub peak: Option<AlertLevel>,
    pub is_open: Option<bool>,
    /// The alert was open at some time between `since` and `until`.
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    /// Only alerts with a lower id than this, for fetching the next page.
    pub before: Option<i64>,
}

/// Finds an alert by its id, if it is in the scope.
pub async fn find_alert(store: &Store, scope: &AccessScope, id: i64) -> Result<Option<Alert>> {
    let query = sqlx::query("SELECT body FROM alerts WHERE id = ?").bind(id);
    let mut alerts: Vec<Alert> = fetch_bodies(store, query).await?;
    let is_in_scope = |Alert { key, closed_at, .. }: &Alert| {
        scope.has_node(&key.node)
            && closed_at.is_none_or(|at| Some(at) >= scope.owned_since(&key.node))
    };
    Ok(alerts.pop().filter(is_in_scope))
}

/// Returns the matching alerts in the scope, newest first.
pub async fn search_alerts(
    store: &Store,
    scope: &AccessScope,
    search: &AlertSearch,
    limit: u32,
) -> Result<Vec<Alert>> {
    let sql =
        "SELECT body FROM alerts WHERE id < ? AND node = coalesce(?, node) AND metric = coalesce(?, metric)
        AND peak = coalesce(?, peak) AND coalesce(? = (closed_at IS NULL), 1)
        AND coalesce(closed_at >= ?, 1) AND coalesce(opened_at < ?, 1)
        AND (? OR EXISTS (SELECT 1 FROM jsonb_each(?) AS own
            WHERE own.value->>0 = node AND coalesce(closed_at >= own.value->>1, 1)))
        ORDER BY id DESC LIMIT ?";
    let millis = |time: Option<DateTime<Utc>>| time.map(|time| time.timestamp_millis());
    let own_nodes = scope.organisation().into_iter().flat_map(|own| &own.nodes);
    let owned_since = own_nodes.map(|node| (node, millis(scope.owned_since(node))));
    let query = sqlx::query(sql)
        .bind(search.before.unwrap_or(i64::MAX))
        .bind(search.node.as_ref().map(Name::to_string))
        .bind(search.metric.map(Metric::name))
        .bind(search.peak.map(AlertLevel::name))
        .bind(search.is_open)
        .bind(millis(search.since))
        .bind(millis(search.until))
        .bind(scope.organisation().is_none())
        .bind(towpath_store::json_rows(owned_since))
        .bind(limit);
    fetch_bodies(store, query).await
}

/// The statement that deletes the alerts that closed before `horizon`, and whose recovery has been
/// paged.
pub fn delete_closed_alerts(horizon: DateTime<Utc>) -> StoreQuery {
    sqlx::query("DELETE FROM alerts WHERE NOT live AND closed_at < ?")
        .bind(horizon.timestamp_millis())
}
