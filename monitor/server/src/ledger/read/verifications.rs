//! Lists verifications.

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::{Deserialize, Serialize};
use towpath_wire::Name;
use utoipa::ToSchema;

use super::LedgerView;
use crate::ledger::{Time, db::sql};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Verified {
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) node: String,
    pub(crate) subscription: String,
    pub(crate) share: String,
    /// Who asked for it in the console.
    pub(crate) asked_by: Option<String>,
    /// What they asked for: verify or repair.
    pub(crate) task: Option<String>,
    /// running, equal, repaired, different or failed.
    pub(crate) outcome: String,
    pub(crate) compared: u64,
    pub(crate) found: u64,
    pub(crate) remaining: u64,
    /// The first differences, or why there is no result.
    pub(crate) detail: String,
}

impl LedgerView<'_> {
    /// Newest first.
    pub(crate) async fn verifications(&self, node: Option<&Name>, limit: u32) -> Result<Vec<Verified>> {
        let find = sql!("SELECT * FROM {verifications}").then(node.map(|node| sql!("WHERE node = ?", node)));
        self.rows(find.then([sql!("ORDER BY at DESC LIMIT ?", i64::from(limit))])).await
    }
}
