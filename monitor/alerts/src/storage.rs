//! Loads the alert state from `state.db`, and saves its changes.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use sqlx::Row;
use towpath_pager::Pager;
use towpath_store::{Batch, Store, StoreQuery};
use towpath_wire::Name;

use crate::alert::Alert;
use crate::silence::Silence;
use crate::state::AlertState;

/// Loads the known nodes, the silences, and the alerts that are open or whose recovery has not been
/// paged yet.
pub(crate) async fn load(
    store: &Store,
    monitor_node: &Name,
    now: DateTime<Utc>,
) -> Result<AlertState> {
    let mut state = AlertState::new(monitor_node.clone(), now);
    let nodes = sqlx::query("SELECT json_array(name, json(body)) AS body FROM known_nodes");
    state.nodes = fetch_bodies(store, nodes).await?.into_iter().collect();
    let silences = sqlx::query("SELECT body FROM silences ORDER BY id");
    state.silences = fetch_bodies(store, silences).await?;
    let live_alerts = sqlx::query("SELECT body FROM alerts WHERE live");
    for alert in fetch_bodies::<Alert>(store, live_alerts).await? {
        if alert.closed_at.is_some() {
            state.alerts.closed.push(alert);
        } else {
            state.alerts.open.insert(alert.key.clone(), alert);
        }
    }
    let next_id = sqlx::query_scalar(
        "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'alerts'",
    );
    state.alerts.next_id = next_id.fetch_one(store.reader()).await?;
    Ok(state)
}

/// Commits all unsaved changes in one transaction. So an alert counts as paged exactly when its
/// page has become a job. After an error, everything is still marked as unsaved.
pub(crate) async fn save(state: &mut AlertState, store: &Store, pager: &Pager) -> Result<()> {
    let mut batch = Batch::default();
    for alert in state.alerts.iter().filter(|alert| alert.is_unsaved) {
        batch.push(replace_alert(alert)?);
    }
    state.unsaved_nodes.sort();
    state.unsaved_nodes.dedup();
    for name in &state.unsaved_nodes {
        batch.push(match state.nodes.get(name) {
            Some(known) => sqlx::query("REPLACE INTO known_nodes VALUES (?, ?)")
                .bind(name.to_string())
                .bind(serde_json::to_string(known)?),
            None => sqlx::query("DELETE FROM known_nodes WHERE name = ?").bind(name.to_string()),
        });
    }
    pager.enqueue(&mut batch, state.unsaved_pages.iter().cloned());
    store.commit(batch).await?;

    for alert in state.alerts.iter_mut() {
        alert.is_unsaved = false;
    }
    state
        .alerts
        .closed
        .retain(|alert| !alert.last_pages.is_empty());
    state.unsaved_nodes.clear();
    state.unsaved_pages.clear();
    Ok(())
}

fn replace_alert(alert: &Alert) -> Result<StoreQuery> {
    let is_live = alert.closed_at.is_none() || !alert.last_pages.is_empty();
    let query = sqlx::query("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?)")
        .bind(alert.id)
        .bind(alert.key.node.to_string())
        .bind(alert.key.metric.name())
        .bind(alert.peak.name())
        .bind(alert.opened_at.timestamp_millis())
        .bind(alert.closed_at.map(|at| at.timestamp_millis()))
        .bind(is_live)
        .bind(serde_json::to_string(alert)?);
    Ok(query)
}

/// Replaces all stored silences.
pub(crate) async fn save_silences(store: &Store, silences: &[Silence]) -> Result<()> {
    let delete = sqlx::query("DELETE FROM silences");
    let insert =
        sqlx::query("INSERT INTO silences SELECT value->>'id', json(value) FROM jsonb_each(?)")
            .bind(towpath_store::json_rows(silences));
    store.commit([delete, insert]).await?;
    Ok(())
}

/// Runs a query, and parses the JSON in the `body` column of each row.
pub(crate) async fn fetch_bodies<T: DeserializeOwned>(
    store: &Store,
    query: StoreQuery,
) -> Result<Vec<T>> {
    let rows = query.fetch_all(store.reader()).await?;
    rows.iter()
        .map(|row| Ok(serde_json::from_str(row.try_get("body")?)?))
        .collect()
}
