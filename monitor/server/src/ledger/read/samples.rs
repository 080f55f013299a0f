//! Reads each node's health over time.

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::{Deserialize, Serialize};
use towpath_wire::{Name, health::Host};
use utoipa::ToSchema;

use super::LedgerView;
use crate::ledger::{Time, db::sql};

/// The worst lag, and the largest backlog of a node, in one stretch of time.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Delay {
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) lag_seconds: u64,
    pub(crate) backlog: u64,
}

impl LedgerView<'_> {
    /// The last sample of each stretch of so many milliseconds, oldest first.
    pub(crate) async fn hosts(&self, node: &Name, since: Time, step: i64) -> Result<Vec<Host>> {
        #[derive(Deserialize)]
        struct Sample {
            #[serde(with = "ts_milliseconds")]
            at: Time,
            host: String,
        }
        let text = "SELECT at, host FROM {samples} JOIN (SELECT max(at) AS last FROM {samples} WHERE node = ? AND at >= ?
            AND host IS NOT NULL GROUP BY at - at % ?) AS stretches ON node = ? AND at = last ORDER BY at";
        let samples = self.rows::<Sample>(sql!(text, node, since, step, node)).await?;
        samples
            .iter()
            .map(|sample| Ok(Host { at: sample.at, ..serde_json::from_str(&sample.host)? }))
            .collect()
    }

    /// Of one node or of all, oldest first.
    pub(crate) async fn delays(&self, node: Option<&Name>, since: Time, step: i64) -> Result<Vec<Delay>> {
        let find = sql!(
            "SELECT max(at) AS at, max(lag_seconds) AS lag_seconds, max(backlog) AS backlog FROM {samples} WHERE at >= ?",
            since
        );
        let find = find.then(node.map(|node| sql!("AND node = ?", node)));
        self.rows(find.then([sql!("GROUP BY samples.at - samples.at % ? ORDER BY 1", step)])).await
    }
}
