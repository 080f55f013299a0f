//! Reads the totals by minute and by day.

use std::cmp::Reverse;

use anyhow::Result;
use chrono::{DateTime, NaiveDate, Utc, serde::ts_milliseconds};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::ledger::{
    db::{Sql, sql},
    totals::{TransferAmount, midnight_millis, node_minutes_condition},
};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct PeriodTotal {
    /// When its stretch of time began. For a day, its date's midnight in UTC.
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: DateTime<Utc>,
    pub(crate) share: String,
    /// Who saved it. Empty for what the share announced.
    pub(crate) node: String,
    #[serde(flatten)]
    pub(crate) amount: TransferAmount,
}

fn sums() -> Sql {
    sql!(
        "CAST(sum(files) AS SIGNED) AS files, CAST(sum(bytes) AS SIGNED) AS bytes, CAST(sum(records) AS SIGNED) AS records,
        CAST(sum(failures) AS SIGNED) AS failures, CAST(sum(mail) AS SIGNED) AS mail"
    )
}

/// Newest first.
pub(super) async fn daily_totals(
    db: ScopedDb<'_>,
    days: [NaiveDate; 2],
    share: Option<&str>,
    node: Option<&str>,
    limit: u32,
) -> Result<Vec<PeriodTotal>> {
    let filters = Sql::default()
        .append(share.map(|share| sql!("AND share = ?", share)))
        .append(node.map(|node| sql!("AND node = ?", node)));
    let [first, last] = days.map(midnight_millis);
    let whole_days = sql!(
        "SELECT * FROM {totals} WHERE span = 'day' AND at BETWEEN ? AND ?",
        first,
        last
    )
    .append([
        filters.clone(),
        sql!("ORDER BY at DESC, share, node LIMIT ?", i64::from(limit)),
    ]);
    let mut totals: Vec<PeriodTotal> = db.rows(whole_days).await?;

    // An organisation's part of the day on which a node moved is summed from its minutes.
    let moves = Vec::from_iter(
        db.moves()
            .filter(|(_, when)| (days[0]..=days[1]).contains(&when.day)),
    );
    for (moved, when) in moves {
        let parts = sql!(
            "SELECT CAST(? AS SIGNED) AS at, share, node,",
            midnight_millis(when.day)
        )
        .append([
            sums(),
            sql!("FROM {totals} WHERE"),
            node_minutes_condition(moved, when.day_bounds),
        ])
        .append([filters.clone(), sql!("GROUP BY share, node")]);
        totals.extend(db.rows::<PeriodTotal>(parts).await?);
        totals.sort_by_cached_key(|total| {
            (Reverse(total.at), total.share.clone(), total.node.clone())
        });
        // Whoever has the other end of a feed sees its whole day, but not the moved node's failures in that.
        totals.dedup_by(|part, whole| {
            let is_same =
                (part.at, &part.share, &part.node) == (whole.at, &whole.share, &whole.node);
            if is_same {
                whole.amount.failures = whole.amount.failures.max(part.amount.failures);
            }
            is_same
        });
        totals.truncate(limit as usize);
    }
    Ok(totals)
}

/// What subscribers saved, all together, in stretches of so many milliseconds.
pub(super) async fn throughput(
    db: ScopedDb<'_>,
    since: DateTime<Utc>,
    step: i64,
) -> Result<Vec<PeriodTotal>> {
    let minutes = "FROM (SELECT CAST(at - at % ? AS SIGNED) AS at, files, bytes, records, failures, mail FROM {totals}
        WHERE span = 'minute' AND at >= ? AND node <> '') AS minutes GROUP BY at ORDER BY at";
    db.rows(
        sql!("SELECT at, '' AS share, '' AS node,").append([sums(), sql!(minutes, step, since)]),
    )
    .await
}

/// What each subscriber saved of each share since then.
pub(super) async fn flows(db: ScopedDb<'_>, since: DateTime<Utc>) -> Result<Vec<PeriodTotal>> {
    let minutes =
        "FROM {totals} WHERE span = 'minute' AND at >= ? AND node <> '' GROUP BY share, node";
    db.rows(sql!("SELECT min(at) AS at, share, node,").append([sums(), sql!(minutes, since)]))
        .await
}
