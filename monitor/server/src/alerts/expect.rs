//! Data that did not come.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use chrono::{Days, NaiveDate, NaiveTime, TimeDelta, Utc};
use tokio::time::{Instant, sleep};
use towpath_config::{Due, Expectation, Metric};
use towpath_wire::{Cause, cause};
use towpath_words::Voice;

use super::{Time, alert::AlertKey, readings::Reading};
use crate::{Monitor, access_scope::AccessScope, ledger::Arrivals};

/// Files that bear a date may come this long before their day begins.
const MAX_EARLY_ARRIVAL: TimeDelta = TimeDelta::days(1);

pub(super) fn key(expectation: &Expectation) -> AlertKey {
    let metric = if matches!(expectation.due, Due::Every(_)) {
        Metric::QuietSeconds
    } else {
        Metric::FilesMissing
    };
    let node = expectation
        .at
        .as_ref()
        .unwrap_or(&expectation.share.source)
        .clone();
    AlertKey {
        node,
        metric,
        subject: expectation.name.clone(),
    }
}

/// The latest day whose deadline has passed.
fn last_due(by: NaiveTime, voice: Voice, now: Time) -> NaiveDate {
    let today = voice.day(now);
    if voice.local(today.and_time(by)) <= now {
        today
    } else {
        today - Days::new(1)
    }
}

impl Monitor {
    pub(crate) async fn expect(self) -> Result<()> {
        // The last day on which each was met, which need not be counted again.
        let mut met = HashMap::<String, (Expectation, NaiveDate)>::new();
        loop {
            let (began, setup) = (Instant::now(), self.setup());
            for expectation in &setup.all.expectations {
                let voice = Voice {
                    zone: expectation.zone.unwrap_or(setup.voice.zone),
                    ..setup.voice
                };
                // It is judged as of the time up to which the ledger is known to be complete.
                let Some(upto) = self.ledger.heard_upto() else {
                    continue;
                };
                let ends = Vec::from_iter(expectation.at.iter().chain([&expectation.share.source]));
                let is_catching_up = self.ledger.is_catching_up(&ends).await?;
                let (value, is_bad, detail) = match expectation.due {
                    Due::Every(every) => self.quiet(expectation, every, voice, upto).await?,
                    Due::Daily { by, .. } => {
                        let today = (expectation.clone(), last_due(by, voice, upto));
                        if met.get(&expectation.name) == Some(&today) {
                            continue;
                        }
                        let found = self.missing(expectation, today.1, voice, upto).await?;
                        met.extend((!found.1).then(|| (expectation.name.clone(), today)));
                        found
                    }
                };
                if is_bad && is_catching_up {
                    continue;
                }
                let reading = Reading {
                    key: key(expectation),
                    share: Some(expectation.share.clone()),
                    value,
                    detail,
                    at: upto,
                    is_provisional: false,
                };
                let mut board = self.board.lock().await;
                if self.setup().all.expectations.contains(expectation) {
                    board.set(reading, is_bad.then_some(expectation.level), Utc::now());
                }
            }
            let pause = Duration::from_secs(2).max(began.elapsed() * 20);
            if !setup.all.expectations.is_empty() {
                self.mark().await;
            }
            sleep(pause).await;
        }
    }

    async fn quiet(
        &self,
        expectation: &Expectation,
        every: Duration,
        voice: Voice,
        now: Time,
    ) -> Result<(f64, bool, Cause)> {
        let since = now - TimeDelta::days(2) - every;
        let days = voice
            .day(now + MAX_EARLY_ARRIVAL)
            .iter_days()
            .rev()
            .take_while(|day| *day >= voice.day(since))
            .take(40);
        let files = expectation
            .files
            .as_ref()
            .and_then(|pattern| pattern.on(days));
        let last = self
            .ledger
            .view(&AccessScope::Network)
            .last_arrival(&Arrivals {
                expectation,
                files,
                since,
            })
            .await?;
        let quiet = (now - last.unwrap_or(since.max(self.ledger.begun().await?)))
            .to_std()
            .unwrap_or_default();
        let detail = last.map(|last| {
            cause!(
                "last-arrival",
                "{share}, last at {time}",
                share = expectation.share,
                time = voice.time(last)
            )
        });
        Ok((
            quiet.as_secs() as f64,
            quiet > every,
            detail.unwrap_or_else(|| expectation.share.to_string().into()),
        ))
    }

    async fn missing(
        &self,
        expectation: &Expectation,
        day: NaiveDate,
        voice: Voice,
        now: Time,
    ) -> Result<(f64, bool, Cause)> {
        let Due::Daily {
            count,
            by,
            days_back,
        } = expectation.due
        else {
            return Ok(Default::default());
        };
        if day < voice.day(now) && voice.local(day.and_time(by)) < self.ledger.begun().await? {
            return Ok(Default::default());
        }
        let dated = day - Days::new(days_back.into());
        let since = match &expectation.files {
            Some(pattern) if pattern.is_dated() => {
                voice.local(dated.and_time(NaiveTime::MIN)) - MAX_EARLY_ARRIVAL
            }
            _ => voice.local(day.and_time(NaiveTime::MIN)),
        };
        let files = expectation
            .files
            .as_ref()
            .and_then(|pattern| pattern.on([dated]));
        let pattern = files.as_ref().map_or(String::new(), |files| {
            format!(" {}", files.filter().include.concat())
        });
        let came = self
            .ledger
            .view(&AccessScope::Network)
            .count_arrivals(
                &Arrivals {
                    expectation,
                    files,
                    since,
                },
                count,
            )
            .await?;
        let detail = format!(
            "{}{pattern}: {came}/{count}, {}",
            expectation.share,
            day.and_time(by)
        );
        Ok(((count - came).into(), came < count, detail.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_judged_from_its_deadline_in_its_zone_until_the_next() {
        let (voice, by) = (
            Voice {
                language: Default::default(),
                zone: chrono_tz::Asia::Shanghai,
            },
            "08:30".parse().unwrap(),
        );
        for (now, day) in [
            ("01-01T00:29:59", "2025-12-31"),
            ("01-01T00:30:00", "2026-01-01"),
            ("01-01T17:00:00", "2026-01-01"),
        ] {
            assert_eq!(
                last_due(by, voice, format!("2026-{now}Z").parse().unwrap()).to_string(),
                day
            );
        }
    }
}
