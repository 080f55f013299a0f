//! Lists what went wrong, and how each was handled.

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use serde::{Deserialize, Serialize};
use towpath_wire::Name;
use utoipa::ToSchema;

use super::LedgerView;
use crate::ledger::{Time, db::sql};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Exception {
    pub(crate) id: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) node: String,
    /// transfer, verification or outage.
    pub(crate) kind: String,
    pub(crate) share: String,
    pub(crate) subscription: String,
    /// The transfer that it is about.
    pub(crate) item: Option<i64>,
    pub(crate) subject: String,
    pub(crate) cause: String,
    /// While it lasts: retrying, parked or different. Then: saved, unchanged, superseded, repaired, reconnected or cleared.
    pub(crate) handling: String,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) ended_at: Option<Time>,
    pub(crate) retried_by: Option<String>,
}

impl LedgerView<'_> {
    /// Newest first.
    pub(crate) async fn exceptions(
        &self,
        node: Option<&Name>,
        only_open: bool,
        until: Option<Time>,
        limit: u32,
    ) -> Result<Vec<Exception>> {
        let find = sql!(
            "SELECT * FROM {exceptions} WHERE at < ?",
            until.map_or(i64::MAX, |until| until.timestamp_millis())
        )
        .then(node.map(|node| sql!("AND node = ?", node)))
        .then(only_open.then(|| sql!("AND ended_at IS NULL")));
        self.rows(find.then([sql!("ORDER BY at DESC, id LIMIT ?", i64::from(limit))])).await
    }

    /// The ids of a node's parked transfers: those with these paths, or all.
    pub(crate) async fn open_exceptions(&self, node: &Name, paths: Option<&[String]>) -> Result<Vec<String>> {
        let find = sql!(
            "SELECT * FROM {exceptions} WHERE node = ? AND ended_at IS NULL AND handling = 'parked' LIMIT 100000",
            node
        );
        let all = self.rows::<Exception>(find).await?.into_iter();
        Ok(all
            .filter(|one| paths.is_none_or(|paths| paths.contains(&one.subject)))
            .map(|one| one.id)
            .collect())
    }
}
