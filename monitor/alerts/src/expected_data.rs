//! Raises alerts for expected data that did not arrive, by looking for it in the ledger.
//!
//! An expectation is either daily (so many files by a time of day) or continuous (something at
//! least every so often). Each is checked as of the time up to which the ledger is complete.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Days, NaiveDate, NaiveTime, TimeDelta, Utc};
use tokio::sync::Mutex;
use towpath_access::AccessScope;
use towpath_config::{ExpectationConfig, ExpectedSchedule};
use towpath_ledger::{ExpectedArrivals, Ledger};
use towpath_runtime::Periodic;
use towpath_wire::{Cause, cause};
use towpath_words::Locale;

use crate::key::AlertKey;
use crate::readings::MetricReading;
use crate::service::AlertService;

/// A file with a date in its name may arrive this long before that day begins.
const MAX_EARLY_ARRIVAL: TimeDelta = TimeDelta::days(1);
/// How far beyond its interval a continuous expectation looks back for the last arrival.
const EXTRA_LOOKBACK: TimeDelta = TimeDelta::days(2);
/// For how many days a continuous expectation expands a dated file pattern.
const MAX_PATTERN_DAYS: usize = 40;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const CHECK_SCHEDULE: Periodic = Periodic::every(CHECK_INTERVAL).with_cooldown(20);
/// Barriers have a schedule of their own, so that a wait for the broker causes no cooldown.
const BARRIER_SCHEDULE: Periodic = Periodic::every(CHECK_INTERVAL);

/// For each daily expectation, by name: its definition and the last day on which it was met. That
/// day need not be counted again.
type MetExpectations = HashMap<String, (ExpectationConfig, NaiveDate)>;

/// Checks the expectations against the ledger, and gives the results to the alerts.
#[derive(Clone)]
pub struct ExpectedDataChecker {
    alerts: Arc<AlertService>,
    ledger: Arc<Ledger>,
}

/// The result of checking one expectation. The default is "nothing is missing".
#[derive(Default)]
struct ExpectationCheck {
    /// The seconds without an arrival, or the number of missing files.
    value: f64,
    is_unmet: bool,
    detail: Cause,
}

impl ExpectedDataChecker {
    pub fn new(alerts: Arc<AlertService>, ledger: Arc<Ledger>) -> Self {
        Self { alerts, ledger }
    }

    /// The task that checks all expectations, round after round.
    pub async fn run(self) -> Result<()> {
        let checker = self.clone();
        let met = Arc::new(Mutex::new(MetExpectations::new()));
        let checks = CHECK_SCHEDULE.run(move || checker.clone().evaluate_all(met.clone()));
        let barriers = BARRIER_SCHEDULE.run(move || self.clone().send_barrier());
        tokio::try_join!(checks, barriers)?;
        Ok(())
    }

    async fn evaluate_all(self, met: Arc<Mutex<MetExpectations>>) -> Result<()> {
        let mut met = met.lock().await;
        let settings = self.alerts.settings();
        for expectation in &settings.expectations {
            let locale = Locale {
                zone: expectation.zone.unwrap_or(settings.locale.zone),
                ..settings.locale
            };
            self.evaluate(expectation, locale, &mut met).await?;
        }
        Ok(())
    }

    /// Advances the time up to which the ledger is known to be complete.
    async fn send_barrier(self) -> Result<()> {
        if !self.alerts.settings().expectations.is_empty() {
            self.alerts.send_barrier().await;
        }
        Ok(())
    }

    /// Checks one expectation, and opens, updates or closes its alert.
    async fn evaluate(
        &self,
        expectation: &ExpectationConfig,
        locale: Locale,
        met: &mut MetExpectations,
    ) -> Result<()> {
        let Some(as_of) = self.ledger.recorded_until() else {
            return Ok(());
        };
        let nodes = Vec::from_iter(expectation.at.iter().chain([&expectation.share.source]));
        let is_catching_up = self.ledger.is_catching_up(&nodes).await?;
        let check = match expectation.schedule {
            ExpectedSchedule::Every(interval) => {
                self.check_continuous(expectation, interval, locale, as_of)
                    .await?
            }
            ExpectedSchedule::Daily { by, .. } => {
                let day = last_due_day(by, locale, as_of);
                let this_day = (expectation.clone(), day);
                if met.get(&expectation.name) == Some(&this_day) {
                    return Ok(());
                }
                let check = self.check_daily(expectation, day, locale, as_of).await?;
                if !check.is_unmet {
                    met.insert(expectation.name.clone(), this_day);
                }
                check
            }
        };
        // The missing records may still be on their way to the ledger.
        if check.is_unmet && is_catching_up {
            return Ok(());
        }
        let reading = MetricReading {
            key: AlertKey::for_expectation(expectation),
            share: Some(expectation.share.clone()),
            value: check.value,
            detail: check.detail,
            at: as_of,
            is_provisional: false,
        };
        let level = check.is_unmet.then_some(expectation.level);
        let mut state = self.alerts.lock_state().await;
        // The expectation may have been changed or removed during the check.
        if self.alerts.settings().expectations.contains(expectation) {
            state.alerts.apply(reading, level, Utc::now());
        }
        Ok(())
    }

    /// Measures the time since the last arrival. Without an arrival, the time counts from the start
    /// of the lookback, or from when the ledger began if that is later.
    async fn check_continuous(
        &self,
        expectation: &ExpectationConfig,
        interval: Duration,
        locale: Locale,
        as_of: DateTime<Utc>,
    ) -> Result<ExpectationCheck> {
        let since = as_of - EXTRA_LOOKBACK - interval;
        let days = locale
            .day(as_of + MAX_EARLY_ARRIVAL)
            .iter_days()
            .rev()
            .take_while(|day| *day >= locale.day(since))
            .take(MAX_PATTERN_DAYS);
        let files = expectation
            .files
            .as_ref()
            .and_then(|pattern| pattern.selector_for(days));
        let arrivals = ExpectedArrivals {
            expectation,
            files,
            since,
        };
        let last_arrival = self
            .ledger
            .view(&AccessScope::Network)
            .last_arrival(&arrivals)
            .await?;
        let watched_since = since.max(self.ledger.created_at().await?);
        let quiet_since = last_arrival.unwrap_or(watched_since);
        let quiet_for = (as_of - quiet_since).to_std().unwrap_or_default();
        let detail = match last_arrival {
            Some(last) => cause!(
                "last-arrival",
                "{share}, last at {time}",
                share = expectation.share,
                time = locale.time(last)
            ),
            None => expectation.share.to_string().into(),
        };
        Ok(ExpectationCheck {
            value: quiet_for.as_secs() as f64,
            is_unmet: quiet_for > interval,
            detail,
        })
    }

    /// Counts the files that were due on `day`.
    async fn check_daily(
        &self,
        expectation: &ExpectationConfig,
        day: NaiveDate,
        locale: Locale,
        as_of: DateTime<Utc>,
    ) -> Result<ExpectationCheck> {
        let ExpectedSchedule::Daily {
            count,
            by,
            days_back,
        } = expectation.schedule
        else {
            return Ok(ExpectationCheck::default());
        };
        let deadline = day.and_time(by);
        // The ledger cannot know about an earlier day whose deadline had passed before it began.
        if day < locale.day(as_of)
            && locale.local_to_utc(deadline) < self.ledger.created_at().await?
        {
            return Ok(ExpectationCheck::default());
        }
        let file_date = day - Days::new(days_back.into());
        let since = match &expectation.files {
            Some(pattern) if pattern.is_dated() => {
                locale.local_to_utc(file_date.and_time(NaiveTime::MIN)) - MAX_EARLY_ARRIVAL
            }
            _ => locale.local_to_utc(day.and_time(NaiveTime::MIN)),
        };
        let files = expectation
            .files
            .as_ref()
            .and_then(|pattern| pattern.selector_for([file_date]));
        let pattern = files.as_ref().map_or(String::new(), |files| {
            format!(" {}", files.filter().include.concat())
        });
        let arrivals = ExpectedArrivals {
            expectation,
            files,
            since,
        };
        let arrived = self
            .ledger
            .view(&AccessScope::Network)
            .count_arrivals(&arrivals, count)
            .await?;
        let detail = format!(
            "{}{pattern}: {arrived}/{count}, {deadline}",
            expectation.share
        );
        Ok(ExpectationCheck {
            value: (count - arrived).into(),
            is_unmet: arrived < count,
            detail: detail.into(),
        })
    }
}

/// The latest day on which the time `by` has passed, in the locale's zone.
fn last_due_day(by: NaiveTime, locale: Locale, now: DateTime<Utc>) -> NaiveDate {
    let today = locale.day(now);
    if locale.local_to_utc(today.and_time(by)) <= now {
        today
    } else {
        today - Days::new(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_evaluated_from_its_deadline_in_its_zone_until_the_next() {
        let locale = Locale {
            language: Default::default(),
            zone: chrono_tz::Asia::Shanghai,
        };
        let by = "08:30".parse().unwrap();
        for (now, day) in [
            ("01-01T00:29:59", "2025-12-31"),
            ("01-01T00:30:00", "2026-01-01"),
            ("01-01T17:00:00", "2026-01-01"),
        ] {
            assert_eq!(
                last_due_day(by, locale, format!("2026-{now}Z").parse().unwrap()).to_string(),
                day
            );
        }
    }
}
