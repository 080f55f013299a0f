//! Deletes expired records. It deletes a few at a time, so that recording can go on meanwhile.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use towpath_access::RegistryFacts;

use crate::db::{LedgerDb, Sql, sql};
use crate::totals::node_minutes_condition;

const ROWS_PER_DELETE: i64 = 2000;
/// The pause after each delete, in which the ledger's writer can have the database.
const DELETE_DELAY: Duration = Duration::from_millis(20);
/// Totals by the minute are kept this long, because the overview's charts reach back a week.
const MINUTE_TOTALS_RETENTION: TimeDelta = TimeDelta::days(8);
/// No day is longer than this, even when the clocks are changed in it.
const MAX_DAY_LENGTH: TimeDelta = TimeDelta::hours(26);

/// How long each kind of record is kept.
#[derive(Clone, Copy)]
pub struct RetentionPeriods {
    /// The setting `keep_for`, for transfers, letters, exceptions, verifications and log lines.
    pub records: Duration,
    /// The setting `keep_totals_for`.
    pub totals: Duration,
    /// The setting `keep_samples_for`.
    pub samples: Duration,
}

/// Deletes all that has expired at `now`, and then gives the free space back to the file system.
pub(crate) async fn delete_expired(
    db: &LedgerDb,
    periods: RetentionPeriods,
    registry: &dyn RegistryFacts,
    now: DateTime<Utc>,
) -> Result<()> {
    let horizon = now - periods.records;
    trim_items(db, horizon).await?;
    trim_letters(db, horizon).await?;
    for (rows, horizon) in row_horizons(periods, registry, now) {
        trim_rows(db, rows, horizon).await?;
    }
    db.compact().await
}

/// Lists the rows that expire by their column `at` alone. Each entry is a table with the start of a
/// condition, and the value of `at` below which those rows are deleted.
fn row_horizons(
    periods: RetentionPeriods,
    registry: &dyn RegistryFacts,
    now: DateTime<Utc>,
) -> Vec<(Sql, i64)> {
    let millis_before = |period: Duration| (now - period).timestamp_millis();
    let records = millis_before(periods.records);
    let log_lines = (now - periods.records).timestamp_micros();
    let samples = millis_before(periods.samples);
    let minutes = (now - MINUTE_TOTALS_RETENTION).timestamp_millis();
    let totals = (now - periods.totals - TimeDelta::days(1)).timestamp_millis();
    let offsets = millis_before(periods.totals);
    // A gap is kept as long as the totals that are too low because of it.
    let gaps = millis_before(periods.totals.max(periods.records));

    // The day of a handover is divided between the two organisations by its minutes. So those
    // minutes are kept as long as the daily totals.
    let not_near_handover = registry.handovers().into_iter().flat_map(|(node, at)| {
        let near = node_minutes_condition(node, [at - MAX_DAY_LENGTH, at + MAX_DAY_LENGTH]);
        [sql!("NOT"), near, sql!("AND")]
    });
    let ordinary_minutes = sql!("totals WHERE span = 'minute' AND").append(not_near_handover);

    vec![
        (sql!("exceptions WHERE kind <> 'gap' AND"), records),
        (sql!("exceptions WHERE ended_at < ? AND", gaps), gaps),
        (sql!("verifications WHERE"), records),
        (sql!("log_lines WHERE"), log_lines),
        (sql!("samples WHERE"), samples),
        (ordinary_minutes, minutes),
        (sql!("totals WHERE span = 'minute' AND"), totals),
        (sql!("totals WHERE span = 'day' AND"), totals),
        (sql!("counted_letters WHERE"), records),
        (sql!("loads WHERE"), records),
        (sql!("outbox_offsets WHERE is_behind = 0 AND"), offsets),
    ]
}

/// Deletes the items from before `horizon`, with their deliveries and relay links.
async fn trim_items(db: &LedgerDb, horizon: DateTime<Utc>) -> Result<()> {
    let oldest = sql!(
        "SELECT id FROM items WHERE at < ? ORDER BY at, id LIMIT ?",
        horizon,
        ROWS_PER_DELETE
    );
    loop {
        let ids = db.numbers(oldest.clone()).await?;
        if ids.is_empty() {
            return Ok(());
        }
        let deletes = [
            sql!("DELETE FROM deliveries WHERE item IN"),
            sql!("DELETE FROM relayed WHERE item IN"),
            sql!("DELETE FROM items WHERE id IN"),
        ];
        let deletes = deletes.map(|delete| delete.append([Sql::list(ids.iter().copied())]));
        db.commit(deletes.into()).await?;
        towpath_runtime::time::sleep(DELETE_DELAY).await;
    }
}

/// Deletes the letters from before `horizon`, with their steps and search terms.
async fn trim_letters(db: &LedgerDb, horizon: DateTime<Utc>) -> Result<()> {
    let oldest = sql!(
        "SELECT id FROM letters WHERE at < ? ORDER BY at LIMIT ?",
        horizon,
        ROWS_PER_DELETE
    );
    loop {
        let rows: Vec<HashMap<String, String>> = db.rows(oldest.clone()).await?;
        if rows.is_empty() {
            return Ok(());
        }
        let ids = || Sql::list(rows.iter().flat_map(HashMap::values));
        let deletes = [
            sql!("DELETE FROM letter_steps WHERE letter IN"),
            sql!("DELETE FROM letter_terms WHERE letter IN"),
            sql!("DELETE FROM letters WHERE id IN"),
        ];
        let deletes = deletes.map(|delete| delete.append([ids()]));
        db.commit(deletes.into()).await?;
        towpath_runtime::time::sleep(DELETE_DELAY).await;
    }
}

/// Deletes the rows of one entry of [`row_horizons`], oldest first.
async fn trim_rows(db: &LedgerDb, rows: Sql, horizon: i64) -> Result<()> {
    let oldest = sql!("SELECT at FROM").append([
        rows.clone(),
        sql!("at < ? ORDER BY at LIMIT ?", horizon, ROWS_PER_DELETE),
    ]);
    while let Some(last_at) = db.number(oldest.clone()).await? {
        let delete = sql!("DELETE FROM").append([rows.clone(), sql!("at <= ?", last_at)]);
        db.commit(vec![delete]).await?;
        towpath_runtime::time::sleep(DELETE_DELAY).await;
    }
    Ok(())
}
