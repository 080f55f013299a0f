//! Stores the registry in the table `register` of `state.db`: one row of JSON for each node, share,
//! right and so on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use towpath_store::{Batch, Store};

use crate::registry::Registry;

pub(crate) async fn load(store: &Store) -> Result<Registry> {
    Ok(Registry {
        nodes: load_map(store, "node").await?,
        shares: load_map(store, "share").await?,
        requests: load_map(store, "requests").await?,
        rights: load_set(store, "right").await?,
        categories: load_set(store, "category").await?,
        routes: load_map(store, "routes").await?,
        unjoined_addresses: load_map(store, "unjoined-addresses").await?,
        changed_in: load_map(store, "changed-in").await?,
    })
}

/// The statements that turn the stored `old` into `new`. Only rows that differ are written.
pub(crate) fn changes(old: &Registry, new: &Registry) -> Batch {
    let mut batch = Batch::default();
    diff_map(&mut batch, "node", &old.nodes, &new.nodes);
    diff_map(&mut batch, "share", &old.shares, &new.shares);
    diff_map(&mut batch, "requests", &old.requests, &new.requests);
    diff_set(&mut batch, "right", &old.rights, &new.rights);
    diff_set(&mut batch, "category", &old.categories, &new.categories);
    diff_map(&mut batch, "routes", &old.routes, &new.routes);
    diff_map(
        &mut batch,
        "unjoined-addresses",
        &old.unjoined_addresses,
        &new.unjoined_addresses,
    );
    diff_map(&mut batch, "changed-in", &old.changed_in, &new.changed_in);
    batch
}

async fn load_map<K: DeserializeOwned + Ord, V: DeserializeOwned>(
    store: &Store,
    kind: &str,
) -> Result<BTreeMap<K, V>> {
    let query = sqlx::query_as("SELECT key, body FROM register WHERE kind = ?").bind(kind);
    let parse = |(key, body): (String, String)| {
        Ok((serde_json::from_str(&key)?, serde_json::from_str(&body)?))
    };
    query
        .fetch_all(store.reader())
        .await?
        .into_iter()
        .map(parse)
        .collect()
}

/// A set is stored as a map whose bodies are `null`.
async fn load_set<K: DeserializeOwned + Ord>(store: &Store, kind: &str) -> Result<BTreeSet<K>> {
    let rows: BTreeMap<K, ()> = load_map(store, kind).await?;
    Ok(rows.into_keys().collect())
}

fn diff_map<K: Serialize + Ord, V: Serialize + PartialEq>(
    batch: &mut Batch,
    kind: &'static str,
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) {
    let with_key = |sql, key: &K| sqlx::query(sql).bind(kind).bind(json!(key).to_string());
    for key in old.keys().filter(|key| !new.contains_key(key)) {
        let delete = with_key("DELETE FROM register WHERE kind = ? AND key = ?", key);
        batch.push(delete);
    }
    for (key, body) in new {
        if old.get(key) != Some(body) {
            let replace = with_key("REPLACE INTO register VALUES (?, ?, ?)", key);
            batch.push(replace.bind(json!(body).to_string()));
        }
    }
}

fn diff_set<K: Serialize + Ord>(
    batch: &mut Batch,
    kind: &'static str,
    old: &BTreeSet<K>,
    new: &BTreeSet<K>,
) {
    let old = old.iter().map(|key| (key, ())).collect();
    let new = new.iter().map(|key| (key, ())).collect();
    diff_map(batch, kind, &old, &new);
}
