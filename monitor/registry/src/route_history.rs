//! Keeps the earlier versions of route tables, so that an admin can restore one. Only an admin of
//! the whole network can read them.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_cargo::RouteTable;
use towpath_store::{Batch, Store};
use utoipa::ToSchema;

use crate::accounts::Actor;
use crate::draft::RegistryDraft;
use crate::registry::Registry;

/// How many earlier versions of each table are kept.
const MAX_VERSIONS: u32 = 20;

/// An earlier version of a route table, from before it was changed or removed.
#[derive(Serialize, ToSchema)]
#[schema(as = EarlierRoutes)]
pub struct RouteTableVersion {
    pub name: String,
    /// The number that `restore-routes` takes.
    pub version: i64,
    pub replaced_at: DateTime<Utc>,
    pub replaced_by: String,
    /// How many rules the table had.
    pub rules: u32,
}

/// Adds the statements that archive each table that the draft changes or removes.
pub(crate) fn archive_replaced(batch: &mut Batch, before: &Registry, draft: &RegistryDraft) {
    for (name, csv) in &before.routes {
        if draft.registry.routes.get(name) == Some(csv) {
            continue;
        }
        let insert = sqlx::query("INSERT INTO route_versions VALUES (NULL, ?, ?, ?, ?, ?)")
            .bind(name.to_string())
            .bind(draft.now.timestamp_millis())
            .bind(draft.actor.name.clone())
            .bind(rule_count(csv) as i64)
            .bind(csv.clone());
        batch.push(insert);
        let trim = "DELETE FROM route_versions WHERE name = ?1
            AND id NOT IN (SELECT id FROM route_versions WHERE name = ?1 ORDER BY id DESC LIMIT ?2)";
        batch.push(sqlx::query(trim).bind(name.to_string()).bind(MAX_VERSIONS));
    }
}

/// Lists the earlier versions of all tables, newest first.
pub(crate) async fn list(store: &Store, reader: &Actor) -> Result<Vec<RouteTableVersion>> {
    let sql = "SELECT name, id, replaced_at, replaced_by, rules FROM route_versions
        WHERE ? ORDER BY id DESC";
    let query = sqlx::query(sql).bind(reader.is_network_admin());
    let from_row = |row: &SqliteRow| {
        Ok(RouteTableVersion {
            name: row.try_get("name")?,
            version: row.try_get("id")?,
            replaced_at: towpath_store::datetime_from_millis(row.try_get("replaced_at")?),
            replaced_by: row.try_get("replaced_by")?,
            rules: row.try_get("rules")?,
        })
    };
    let rows = query.fetch_all(store.reader()).await?;
    rows.iter().map(from_row).collect()
}

/// The text of one earlier version.
pub(crate) async fn load_csv(
    store: &Store,
    reader: &Actor,
    name: &str,
    version: i64,
) -> Result<Option<String>> {
    let query =
        sqlx::query_scalar("SELECT csv FROM route_versions WHERE ? AND name = ? AND id = ?")
            .bind(reader.is_network_admin())
            .bind(name.trim().to_lowercase())
            .bind(version);
    Ok(query.fetch_optional(store.reader()).await?)
}

/// How many rules a route table has. A table that cannot be parsed has none.
pub(crate) fn rule_count(csv: &str) -> usize {
    RouteTable::parse(csv).map_or(0, |routes| routes.rule_count())
}
