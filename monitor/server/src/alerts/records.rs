//! The board on disk, and the alerts that have left it.

use anyhow::Result;
use chrono::Utc;
use serde::de::DeserializeOwned;
use towpath_config::{Level, Metric};
use towpath_pager::Pager;
use towpath_store::{Batch, Query, Store};
use towpath_wire::Name;

use super::{
    Alert, AlertEventKind, AlertState, Silence, Time, alert::EventAuthor,
    settings::EffectiveSettings,
};
use crate::access_scope::AccessScope;

/// All that is given must match.
#[derive(Default)]
pub(crate) struct AlertSearch {
    pub(crate) node: Option<Name>,
    pub(crate) metric: Option<Metric>,
    pub(crate) peak: Option<Level>,
    pub(crate) is_open: Option<bool>,
    /// It was open at some time between these.
    pub(crate) since: Option<Time>,
    pub(crate) until: Option<Time>,
    pub(crate) before: Option<i64>,
}

async fn bodies<T: DeserializeOwned>(store: &Store, query: Query) -> Result<Vec<T>> {
    let rows = query.fetch_all(store.reader()).await?;
    rows.iter()
        .map(|row| Ok(serde_json::from_str(sqlx::Row::try_get(row, "body")?)?))
        .collect()
}

impl AlertState {
    pub(crate) async fn load(store: &Store, own: &Name) -> Result<Self> {
        let mut board = Self::new(own.clone(), Utc::now());
        let nodes = sqlx::query("SELECT json_array(name, json(body)) AS body FROM known_nodes");
        board.nodes = bodies(store, nodes).await?.into_iter().collect();
        board.silences =
            bodies(store, sqlx::query("SELECT body FROM silences ORDER BY id")).await?;
        for alert in
            bodies::<Alert>(store, sqlx::query("SELECT body FROM alerts WHERE live")).await?
        {
            match alert.closed_at {
                Some(_) => board.closed.push(alert),
                None => drop(board.open.insert(alert.key.clone(), alert)),
            }
        }
        let last = sqlx::query_scalar(
            "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'alerts'",
        );
        board.next_id = last.fetch_one(store.reader()).await?;
        Ok(board)
    }

    /// An alert counts as told in the same transaction that makes its page a job. After an error, all
    /// is still to be saved.
    pub(crate) async fn save(&mut self, store: &Store, pager: &Pager) -> Result<()> {
        let mut batch = Batch::default();
        for alert in self
            .open
            .values()
            .chain(&self.closed)
            .filter(|alert| alert.is_unsaved)
        {
            let query =
                sqlx::query("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?)").bind(alert.id);
            let query = query
                .bind(alert.key.node.to_string())
                .bind(alert.key.metric.name())
                .bind(alert.peak.name());
            let query = query
                .bind(alert.opened_at.timestamp_millis())
                .bind(alert.closed_at.map(|at| at.timestamp_millis()));
            batch.push(
                query
                    .bind(alert.closed_at.is_none() || !alert.told.is_empty())
                    .bind(serde_json::to_string(alert)?),
            );
        }
        self.unsaved_nodes.sort();
        self.unsaved_nodes.dedup();
        for name in &self.unsaved_nodes {
            batch.push(match self.nodes.get(name) {
                Some(known) => sqlx::query("REPLACE INTO known_nodes VALUES (?, ?)")
                    .bind(name.to_string())
                    .bind(serde_json::to_string(known)?),
                None => {
                    sqlx::query("DELETE FROM known_nodes WHERE name = ?").bind(name.to_string())
                }
            });
        }
        pager.add(&mut batch, self.pages_to_queue.iter().cloned());
        store.commit(batch).await?;

        self.open
            .values_mut()
            .chain(&mut self.closed)
            .for_each(|alert| alert.is_unsaved = false);
        self.closed.retain(|alert| !alert.told.is_empty());
        self.unsaved_nodes.clear();
        self.pages_to_queue.clear();
        Ok(())
    }

    /// Takes these in place of the silences there were. Those that are over are dropped.
    pub(crate) async fn set_silences(
        &mut self,
        store: &Store,
        mut silences: Vec<Silence>,
        setup: &EffectiveSettings,
        now: Time,
    ) -> Result<()> {
        silences.retain(|silence| silence.until > now);
        let insert =
            sqlx::query("INSERT INTO silences SELECT value->>'id', json(value) FROM jsonb_each(?)");
        store
            .commit([
                sqlx::query("DELETE FROM silences"),
                insert.bind(towpath_store::json_rows(&silences)),
            ])
            .await?;
        for silence in silences
            .iter()
            .filter(|silence| self.silences.iter().all(|old| old.id != silence.id))
        {
            for alert in self
                .open
                .values_mut()
                .filter(|alert| silence.covers(alert, setup, now))
            {
                let by = EventAuthor {
                    name: &silence.by,
                    organisation: silence.organisation.as_deref(),
                };
                alert.note(AlertEventKind::Silenced, Some(by), &silence.note, now);
            }
        }
        self.silences = silences;
        Ok(())
    }
}

pub(crate) async fn find(store: &Store, scope: &AccessScope, id: i64) -> Result<Option<Alert>> {
    let mut found: Vec<Alert> = bodies(
        store,
        sqlx::query("SELECT body FROM alerts WHERE id = ?").bind(id),
    )
    .await?;
    let is_in_scope = |Alert { key, closed_at, .. }: &Alert| {
        scope.has_node(&key.node)
            && closed_at.is_none_or(|at| Some(at) >= scope.has_node_since(&key.node))
    };
    Ok(found.pop().filter(is_in_scope))
}

/// Newest first.
pub(crate) async fn history(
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
    let [since, until] =
        [search.since, search.until].map(|time| time.map(|time| time.timestamp_millis()));
    let query = sqlx::query(sql)
        .bind(search.before.unwrap_or(i64::MAX))
        .bind(search.node.as_ref().map(Name::to_string));
    let query = query
        .bind(search.metric.map(Metric::name))
        .bind(search.peak.map(Level::name))
        .bind(search.is_open);
    let nodes = scope.organisation().into_iter().flat_map(|own| &own.nodes);
    let nodes = towpath_store::json_rows(nodes.map(|node| {
        (
            node,
            scope.has_node_since(node).map(|at| at.timestamp_millis()),
        )
    }));
    let query = query
        .bind(since)
        .bind(until)
        .bind(scope.organisation().is_none())
        .bind(nodes);
    bodies(store, query.bind(limit)).await
}

pub(crate) fn trim(horizon: Time) -> Query {
    sqlx::query("DELETE FROM alerts WHERE NOT live AND closed_at < ?")
        .bind(horizon.timestamp_millis())
}
