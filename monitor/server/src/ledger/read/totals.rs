//! Reads the totals by minute and by day.

use anyhow::Result;
use chrono::{NaiveDate, serde::ts_milliseconds};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::LedgerView;
use crate::ledger::{Amount, Time, db::sql, totals::midnight};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Total {
    /// When its stretch of time began. For a day, its date's midnight in UTC.
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) share: String,
    /// Who saved it. Empty for what the share announced.
    pub(crate) node: String,
    #[serde(flatten)]
    pub(crate) amount: Amount,
}

impl LedgerView<'_> {
    /// Newest first.
    pub(crate) async fn daily(
        &self,
        days: [NaiveDate; 2],
        share: Option<&str>,
        node: Option<&str>,
        limit: u32,
    ) -> Result<Vec<Total>> {
        let find = sql!(
            "SELECT * FROM {totals} WHERE span = 'day' AND at BETWEEN ? AND ?",
            midnight(days[0]),
            midnight(days[1])
        );
        let find = find
            .then(share.map(|share| sql!("AND share = ?", share)))
            .then(node.map(|node| sql!("AND node = ?", node)));
        self.rows(find.then([sql!("ORDER BY at DESC, share, node LIMIT ?", i64::from(limit))])).await
    }

    /// What subscribers saved, all together, in stretches of so many milliseconds.
    pub(crate) async fn throughput(&self, since: Time, step: i64) -> Result<Vec<Total>> {
        let text = "SELECT at, '' AS share, '' AS node, CAST(sum(files) AS SIGNED) AS files, CAST(sum(bytes) AS SIGNED) AS bytes,
                CAST(sum(records) AS SIGNED) AS records, CAST(sum(failures) AS SIGNED) AS failures, CAST(sum(mail) AS SIGNED) AS mail
            FROM (SELECT CAST(at - at % ? AS SIGNED) AS at, files, bytes, records, failures, mail FROM {totals}
                WHERE span = 'minute' AND at >= ? AND node <> '') AS minutes GROUP BY at ORDER BY at";
        self.rows(sql!(text, step, since)).await
    }

    /// What each subscriber saved of each share since then.
    pub(crate) async fn flows(&self, since: Time) -> Result<Vec<Total>> {
        let text = "SELECT min(at) AS at, share, node, CAST(sum(files) AS SIGNED) AS files, CAST(sum(bytes) AS SIGNED) AS bytes,
                CAST(sum(records) AS SIGNED) AS records, CAST(sum(failures) AS SIGNED) AS failures, CAST(sum(mail) AS SIGNED) AS mail
            FROM {totals} WHERE span = 'minute' AND at >= ? AND node <> '' GROUP BY share, node";
        self.rows(sql!(text, since)).await
    }
}
