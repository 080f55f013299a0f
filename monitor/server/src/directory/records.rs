//! The register in the state: a row for each node, share and so on.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use towpath_store::{Batch, Store};

use super::Register;

pub(super) async fn load(store: &Store) -> Result<Register> {
    Ok(Register {
        nodes: read(store, "node").await?,
        shares: read(store, "share").await?,
        requests: read(store, "requests").await?,
        rights: read::<_, ()>(store, "right").await?.into_keys().collect(),
        categories: read::<_, ()>(store, "category")
            .await?
            .into_keys()
            .collect(),
        routes: read(store, "routes").await?,
        unjoined_addresses: read(store, "unjoined-addresses").await?,
        changed_in: read(store, "changed-in").await?,
    })
}

async fn read<K: DeserializeOwned + Ord, V: DeserializeOwned>(
    store: &Store,
    kind: &str,
) -> Result<BTreeMap<K, V>> {
    let query = sqlx::query_as("SELECT key, body FROM register WHERE kind = ?").bind(kind);
    let read = |(key, body): (String, String)| {
        Ok((serde_json::from_str(&key)?, serde_json::from_str(&body)?))
    };
    query
        .fetch_all(store.reader())
        .await?
        .into_iter()
        .map(read)
        .collect()
}

pub(super) fn changes(before: &Register, after: &Register) -> Batch {
    let (mut batch, both) = (Batch::default(), [before, after]);
    compare(
        &mut batch,
        "node",
        both.map(|one| one.nodes.iter().collect()),
    );
    compare(
        &mut batch,
        "share",
        both.map(|one| one.shares.iter().collect()),
    );
    compare(
        &mut batch,
        "requests",
        both.map(|one| one.requests.iter().collect()),
    );
    compare(
        &mut batch,
        "right",
        both.map(|one| one.rights.iter().map(|right| (right, &())).collect()),
    );
    compare(
        &mut batch,
        "category",
        both.map(|one| {
            one.categories
                .iter()
                .map(|category| (category, &()))
                .collect()
        }),
    );
    compare(
        &mut batch,
        "routes",
        both.map(|one| one.routes.iter().collect()),
    );
    compare(
        &mut batch,
        "unjoined-addresses",
        both.map(|one| one.unjoined_addresses.iter().collect()),
    );
    compare(
        &mut batch,
        "changed-in",
        both.map(|one| one.changed_in.iter().collect()),
    );
    batch
}

fn compare<K: Serialize + Ord, V: Serialize + PartialEq>(
    batch: &mut Batch,
    kind: &'static str,
    [before, after]: [BTreeMap<&K, &V>; 2],
) {
    let keyed = |sql, key: &K| sqlx::query(sql).bind(kind).bind(json!(key).to_string());
    for key in before.keys().filter(|key| !after.contains_key(*key)) {
        batch.push(keyed(
            "DELETE FROM register WHERE kind = ? AND key = ?",
            key,
        ));
    }
    for (key, body) in after
        .iter()
        .filter(|(key, body)| before.get(*key) != Some(body))
    {
        batch.push(
            keyed("REPLACE INTO register VALUES (?, ?, ?)", key).bind(json!(body).to_string()),
        );
    }
}
