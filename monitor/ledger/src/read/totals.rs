//! Reads the totals by minute and by day.

use std::cmp::Reverse;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scoped_db::ScopedDb;
use crate::db::{Sql, sql};
use crate::totals::{TransferAmount, midnight_millis, node_minutes_condition};

/// What was announced or saved of one share in a minute, a day or another period.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PeriodTotal {
    /// When the period began. For a day, it is the midnight of its date in UTC.
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub at: DateTime<Utc>,
    pub share: String,
    /// The node that saved the data. It is empty for what the share announced.
    pub node: String,
    #[serde(flatten)]
    pub amount: TransferAmount,
}

/// Returns the columns that sum the amounts. MySQL's sums are decimals unless they are cast.
fn sums() -> Sql {
    sql!(
        "CAST(sum(files) AS SIGNED) AS files, CAST(sum(bytes) AS SIGNED) AS bytes,
            CAST(sum(records) AS SIGNED) AS records,
        CAST(sum(failures) AS SIGNED) AS failures, CAST(sum(mail) AS SIGNED) AS mail"
    )
}

/// Returns the totals from the first of `days` to the second, both included, newest first.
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

    // An organisation's part of the day of a handover is summed from its minutes.
    let handovers_in_range = Vec::from_iter(
        db.handovers()
            .filter(|(_, handover)| (days[0]..=days[1]).contains(&handover.day)),
    );
    for (moved_node, handover) in handovers_in_range {
        let parts = sql!(
            "SELECT CAST(? AS SIGNED) AS at, share, node,",
            midnight_millis(handover.day)
        )
        .append([
            sums(),
            sql!("FROM {totals} WHERE"),
            node_minutes_condition(moved_node, handover.day_bounds),
        ])
        .append([filters.clone(), sql!("GROUP BY share, node")]);
        totals.extend(db.rows::<PeriodTotal>(parts).await?);
        totals.sort_by_cached_key(|total| {
            (Reverse(total.at), total.share.clone(), total.node.clone())
        });
        // The organisation at the other end of a feed sees the whole day too, but without the
        // failures of the node that moved. So the two rows are merged.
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

/// Returns what all subscribers saved together, in buckets of `step` milliseconds.
pub(super) async fn throughput(
    db: ScopedDb<'_>,
    since: DateTime<Utc>,
    step: i64,
) -> Result<Vec<PeriodTotal>> {
    let minutes = "FROM (SELECT CAST(at - at % ? AS SIGNED) AS at, files, bytes, records, failures,
        mail FROM {totals}
        WHERE span = 'minute' AND at >= ? AND node <> '') AS minutes GROUP BY at ORDER BY at";
    db.rows(
        sql!("SELECT at, '' AS share, '' AS node,").append([sums(), sql!(minutes, step, since)]),
    )
    .await
}

/// Returns what each subscriber has saved of each share since that time.
pub(super) async fn flows(db: ScopedDb<'_>, since: DateTime<Utc>) -> Result<Vec<PeriodTotal>> {
    let minutes =
        "FROM {totals} WHERE span = 'minute' AND at >= ? AND node <> '' GROUP BY share, node";
    db.rows(sql!("SELECT min(at) AS at, share, node,").append([sums(), sql!(minutes, since)]))
        .await
}
