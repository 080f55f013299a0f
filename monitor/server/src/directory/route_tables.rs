//! The route tables as people see them, and their earlier versions.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_cargo::Routes;
use towpath_store::Batch;
use towpath_wire::{Address, Name};
use utoipa::ToSchema;

use super::{Actor, Keeper, Register, register::RegistryDraft, to_strings};

/// How many earlier versions of each table are kept.
const MAX_VERSIONS: u32 = 20;

pub(crate) struct RouteTable {
    pub(crate) name: String,
    pub(crate) csv: String,
    pub(crate) version: String,
    /// The nodes in the reader's scope whose mailboxes use it.
    pub(crate) used_by: Vec<String>,
}

impl RouteTable {
    pub(crate) fn rule_count(&self) -> usize {
        rule_count(&self.csv)
    }
}

/// What a table held before it was changed or removed.
#[derive(Serialize, ToSchema)]
pub(crate) struct EarlierRoutes {
    pub(crate) name: String,
    /// What `restore-routes` takes.
    pub(crate) version: i64,
    pub(crate) replaced_at: DateTime<Utc>,
    pub(crate) replaced_by: String,
    pub(crate) rules: u32,
}

fn rule_count(csv: &str) -> usize {
    Routes::parse(csv).map_or(0, |routes| routes.rule_count())
}

impl Register {
    pub(super) fn users_of_routes<'a>(&'a self, table: &'a Name) -> impl Iterator<Item = &'a Name> {
        let users = self.nodes.iter().filter(move |(_, node)| {
            node.mailboxes
                .iter()
                .any(|mailbox| mailbox.central_routes.as_ref() == Some(table))
        });
        users.map(|(name, _)| name)
    }

    /// An organisation sees the tables that its own mailboxes use.
    pub(crate) fn route_tables(&self, reader: &Actor) -> Vec<RouteTable> {
        let tables = self.routes.iter().filter_map(|(name, csv)| {
            let used_by = to_strings(
                self.users_of_routes(name)
                    .filter(|node| self.shows(reader, node)),
            );
            (reader.sees_network() || !used_by.is_empty()).then(|| RouteTable {
                name: name.to_string(),
                csv: csv.clone(),
                version: self.routes_version(name),
                used_by,
            })
        });
        tables.collect()
    }

    /// The address and the aliases of the mailbox that has `sender`, if the reader may see that mailbox.
    pub(crate) fn sender_addresses(&self, reader: &Actor, sender: Address) -> Vec<Address> {
        let nodes = self.nodes.iter().filter(|(name, node)| {
            self.shows(reader, name)
                && node
                    .member
                    .as_ref()
                    .is_some_and(|one| one.addresses.contains(&sender))
        });
        let mailbox = nodes
            .flat_map(|(_, node)| &node.mailboxes)
            .find(|one| one.addresses.contains(&sender));
        mailbox.map_or(vec![sender.clone()], |mailbox| mailbox.addresses.clone())
    }
}

/// Keeps each table that the draft changes or removes, as it was before.
pub(super) fn keep_earlier(batch: &mut Batch, before: &Register, draft: &RegistryDraft) {
    for (name, csv) in before
        .routes
        .iter()
        .filter(|(name, csv)| draft.register.routes.get(name) != Some(csv))
    {
        let keep = sqlx::query("INSERT INTO route_versions VALUES (NULL, ?, ?, ?, ?, ?)")
            .bind(name.to_string())
            .bind(draft.now.timestamp_millis())
            .bind(draft.by.name.clone())
            .bind(rule_count(csv) as i64)
            .bind(csv.clone());
        batch.push(keep);
        let trim = "DELETE FROM route_versions WHERE name = ?1
            AND id NOT IN (SELECT id FROM route_versions WHERE name = ?1 ORDER BY id DESC LIMIT ?2)";
        batch.push(sqlx::query(trim).bind(name.to_string()).bind(MAX_VERSIONS));
    }
}

impl Keeper {
    /// Newest first. Only those who can restore them see any.
    pub(crate) async fn earlier_routes(&self, reader: &Actor) -> Result<Vec<EarlierRoutes>> {
        let sql = "SELECT name, id, replaced_at, replaced_by, rules FROM route_versions WHERE ? ORDER BY id DESC";
        let rows = sqlx::query_as(sql)
            .bind(reader.is_network_admin())
            .fetch_all(self.node.store.reader())
            .await?;
        let read = |(name, version, replaced_at, replaced_by, rules)| EarlierRoutes {
            name,
            version,
            replaced_at: towpath_store::time(replaced_at),
            replaced_by,
            rules,
        };
        Ok(rows.into_iter().map(read).collect())
    }

    pub(crate) async fn earlier_csv(
        &self,
        reader: &Actor,
        name: &str,
        version: i64,
    ) -> Result<Option<String>> {
        let query =
            sqlx::query_scalar("SELECT csv FROM route_versions WHERE ? AND name = ? AND id = ?")
                .bind(reader.is_network_admin())
                .bind(name.trim().to_lowercase())
                .bind(version);
        Ok(query.fetch_optional(self.node.store.reader()).await?)
    }
}
