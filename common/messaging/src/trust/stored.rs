//! The state's table `trust`, which holds a few named JSON values.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towpath_store::{Store, StoreQuery};

/// The signed directory that the node has adopted.
pub(super) const DIRECTORY: &str = "directory";
/// What the monitor has granted to this node alone.
pub(super) const GRANTS: &str = "standing";
/// The session in which the node numbers its messages.
pub(super) const SESSION: &str = "run";

pub(super) async fn load<T: DeserializeOwned>(store: &Store, name: &str) -> Result<Option<T>> {
    let json: Option<String> = sqlx::query_scalar("SELECT body FROM trust WHERE name = ?")
        .bind(name)
        .fetch_optional(store.reader())
        .await?;
    Ok(json.as_deref().map(serde_json::from_str).transpose()?)
}

/// The statement that stores a value.
pub(super) fn save(name: &'static str, value: &impl Serialize) -> Result<StoreQuery> {
    let json = serde_json::to_string(value)?;
    Ok(sqlx::query("REPLACE INTO trust VALUES (?, ?)")
        .bind(name)
        .bind(json))
}
