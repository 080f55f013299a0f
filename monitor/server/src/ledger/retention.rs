//! Removes what is past its time, a little at once, so that recording goes on meanwhile.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use futures_util::StreamExt;
use towpath_node::{every, lock};

use super::{
    Ledger, Time,
    db::{Sql, sql},
    totals::node_minutes_condition,
};
use crate::{Monitor, alerts, directory::Keeper};

const ROWS_PER_DELETE: i64 = 2000;
/// The overview's charts reach back a week.
const MINUTE_TOTALS_RETENTION: TimeDelta = TimeDelta::days(8);
/// With a change of the clocks in it.
const MAX_DAY_LENGTH: TimeDelta = TimeDelta::hours(26);

impl Monitor {
    pub(crate) async fn trim(self) -> Result<()> {
        let mut hours = every(Duration::from_secs(3600), DateTime::UNIX_EPOCH);
        while hours.next().await.is_some() {
            let (settings, now, ledger) = (&self.setup().settings, Utc::now(), &self.ledger);
            let (horizon, ms) = (now - settings.keep_for, |time: Time| {
                time.timestamp_millis()
            });
            self.node
                .store
                .commit([
                    alerts::trim(horizon),
                    Keeper::trim(now - settings.keep_totals_for),
                ])
                .await?;
            ledger.trim_items(horizon).await?;
            ledger.trim_letters(horizon).await?;
            let totals_horizon = ms(now - settings.keep_totals_for - TimeDelta::days(1));
            let gap_horizon = ms(now - settings.keep_totals_for.max(settings.keep_for));
            // The day on which a node moved is divided between its organisations by its minutes, so those are kept.
            let register = self.directory.register();
            let unless_split = Vec::from_iter(register.handovers().flat_map(|(node, at)| {
                [
                    sql!("NOT"),
                    node_minutes_condition(node, [at - MAX_DAY_LENGTH, at + MAX_DAY_LENGTH]),
                    sql!("AND"),
                ]
            }));
            for (rows, horizon) in [
                (sql!("exceptions WHERE kind <> 'gap' AND"), ms(horizon)),
                // A gap is kept as long as the totals that it leaves short.
                (
                    sql!("exceptions WHERE ended_at < ? AND", gap_horizon),
                    gap_horizon,
                ),
                (sql!("verifications WHERE"), ms(horizon)),
                (sql!("log_lines WHERE"), horizon.timestamp_micros()),
                (sql!("samples WHERE"), ms(now - settings.keep_samples_for)),
                (
                    sql!("totals WHERE span = 'minute' AND").append(unless_split),
                    ms(now - MINUTE_TOTALS_RETENTION),
                ),
                (sql!("totals WHERE span = 'minute' AND"), totals_horizon),
                (sql!("totals WHERE span = 'day' AND"), totals_horizon),
                (sql!("counted_letters WHERE"), ms(horizon)),
                (sql!("loads WHERE"), ms(horizon)),
                (
                    sql!("outbox_offsets WHERE is_behind = 0 AND"),
                    ms(now - settings.keep_totals_for),
                ),
            ] {
                ledger.trim_rows(rows, horizon).await?;
            }
            ledger.db().await?.compact().await?;
            // At worst, each node's latest sample is recorded once more.
            lock(&ledger.last_sample_at).retain(|_, at| *at > now - TimeDelta::days(1));
        }
        Ok(())
    }
}

impl Ledger {
    async fn trim_items(&self, horizon: Time) -> Result<()> {
        let db = self.db().await?;
        let oldest = || {
            sql!(
                "SELECT id FROM items WHERE at < ? ORDER BY at, id LIMIT ?",
                horizon,
                ROWS_PER_DELETE
            )
        };
        while let ids @ [_, ..] = &db.numbers(oldest()).await?[..] {
            let tables = [
                sql!("DELETE FROM deliveries WHERE item IN"),
                sql!("DELETE FROM relayed WHERE item IN"),
                sql!("DELETE FROM items WHERE id IN"),
            ];
            db.commit(
                tables
                    .map(|delete| delete.append([Sql::list(ids.iter().copied())]))
                    .into(),
            )
            .await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn trim_letters(&self, horizon: Time) -> Result<()> {
        let db = self.db().await?;
        let oldest = || {
            sql!(
                "SELECT id FROM letters WHERE at < ? ORDER BY at LIMIT ?",
                horizon,
                ROWS_PER_DELETE
            )
        };
        while let old @ [_, ..] = &db.rows::<HashMap<String, String>>(oldest()).await?[..] {
            let tables = [
                sql!("DELETE FROM letter_steps WHERE letter IN"),
                sql!("DELETE FROM letter_terms WHERE letter IN"),
                sql!("DELETE FROM letters WHERE id IN"),
            ];
            db.commit(
                tables
                    .map(|delete| delete.append([Sql::list(old.iter().flat_map(HashMap::values))]))
                    .into(),
            )
            .await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn trim_rows(&self, rows: Sql, horizon: i64) -> Result<()> {
        let db = self.db().await?;
        let oldest = sql!("SELECT at FROM").append([
            rows.clone(),
            sql!("at < ? ORDER BY at LIMIT ?", horizon, ROWS_PER_DELETE),
        ]);
        while let Some(last) = db.number(oldest.clone()).await? {
            db.commit(vec![
                sql!("DELETE FROM").append([rows.clone(), sql!("at <= ?", last)]),
            ])
            .await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
