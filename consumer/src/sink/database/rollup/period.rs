//! Finds the hour, day or month that a time belongs to.

use anyhow::{Result, bail, ensure};
use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike,
    Utc,
};
use chrono_tz::Tz;
use towpath_config::{RollupConfig, RollupPeriod};
use towpath_sql::mapping::rule::time_zone;
use towpath_sql::table::Column;
use towpath_sql::value::{ColumnType, Value};
use towpath_wire::cause;

/// How a roll-up divides time into periods.
pub(super) struct RollupCalendar {
    every: RollupPeriod,
    /// The zone whose clock counts. It is UTC for a column without a zone.
    zone: Tz,
    /// How long after midnight a day begins.
    day_starts: TimeDelta,
}

impl RollupCalendar {
    /// Fails if the settings do not suit the type of the time column.
    pub(super) fn new(settings: &RollupConfig, time: &Column) -> Result<Self> {
        let name = &time.name;
        match (&time.kind, &settings.zone) {
            (ColumnType::Instant(_), None) => {
                bail!(cause!(
                    "rollup-needs-zone",
                    "{column} has a time zone, so say whose days count, as in zone = \"Asia/Shanghai\"",
                    column = name
                ))
            }
            (ColumnType::DateTime(_) | ColumnType::Date, Some(_)) => {
                bail!(cause!(
                    "rollup-has-no-zone",
                    "{column} has no time zone, and is grouped as it is written; remove `zone`, or map it with `from_zone`",
                    column = name
                ))
            }
            (ColumnType::Date, _) => ensure!(
                settings.every != RollupPeriod::Hour && settings.day_starts == 0,
                cause!(
                    "rollup-has-no-time",
                    "{column} has no time of day",
                    column = name
                )
            ),
            (ColumnType::Instant(_) | ColumnType::DateTime(_), _) => {}
            _ => {
                bail!(cause!(
                    "rollup-not-date",
                    "{column} is not a date; map it with `parse`",
                    column = name
                ))
            }
        }
        let zone = settings.zone.as_deref().map_or(Ok(Tz::UTC), time_zone)?;
        Ok(Self {
            every: settings.every,
            zone,
            day_starts: TimeDelta::minutes(settings.day_starts.into()),
        })
    }

    /// The start of the period that holds this time, and the start of the next. Both have the type
    /// of `time`.
    pub(super) fn period_of(&self, time: &Value) -> Option<[Value; 2]> {
        Some(match time {
            Value::Instant(time) => self.bounds(*time)?.map(Value::Instant),
            Value::DateTime(time) => self
                .bounds(time.and_utc())?
                .map(|bound| Value::DateTime(bound.naive_utc())),
            Value::Date(date) => self
                .bounds(date.and_time(NaiveTime::MIN).and_utc())?
                .map(|bound| Value::Date(bound.date_naive())),
            _ => return None,
        })
    }

    fn bounds(&self, time: DateTime<Utc>) -> Option<[DateTime<Utc>; 2]> {
        let local = time
            .with_timezone(&self.zone)
            .naive_local()
            .checked_sub_signed(self.day_starts)?;
        match self.every {
            RollupPeriod::Hour => {
                let seconds = local.minute() * 60 + local.second();
                let start = time - TimeDelta::new(seconds.into(), local.nanosecond())?;
                Some([start, start + TimeDelta::hours(1)])
            }
            RollupPeriod::Day => self.bounds_by_days(time, local.date(), |day| day.succ_opt()),
            RollupPeriod::Month => {
                let next_month = |day: NaiveDate| day.checked_add_months(Months::new(1));
                self.bounds_by_days(time, local.date().with_day(1)?, next_month)
            }
        }
    }

    /// The bounds of a period that by the local clock begins on `first_day`. `next` gives the first
    /// day of the following period.
    fn bounds_by_days(
        &self,
        time: DateTime<Utc>,
        first_day: NaiveDate,
        next: impl Fn(NaiveDate) -> Option<NaiveDate>,
    ) -> Option<[DateTime<Utc>; 2]> {
        let following = next(first_day)?;
        let start = self.start(first_day)?;
        let end = self.start(following)?;
        if time < end {
            return Some([start, end]);
        }
        // The clocks have gone back across the start of a day. The next period has begun, although
        // the clock shows an earlier time.
        Some([end, self.start(next(following)?)?])
    }

    /// The first moment at which the clock shows the start of this day, or has jumped over it.
    fn start(&self, day: NaiveDate) -> Option<DateTime<Utc>> {
        let local = NaiveDateTime::from(day) + self.day_starts;
        let mut later = (0..=1440).map(|minutes| local + TimeDelta::minutes(minutes));
        later
            .find_map(|local| self.zone.from_local_datetime(&local).earliest())
            .map(|start| start.to_utc())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_zone_and_the_start_of_the_day() {
        #[rustfmt::skip]
        let cases = [
            (RollupPeriod::Day, "Asia/Shanghai", 480, "2026-03-01T07:59:59+08:00", "2026-02-28T08:00:00+08:00", 24 * 60),
            (RollupPeriod::Day, "Asia/Shanghai", 480, "2026-03-01T08:00:00+08:00", "2026-03-01T08:00:00+08:00", 24 * 60),
            (RollupPeriod::Month, "Asia/Shanghai", 480, "2026-03-01T07:00:00+08:00", "2026-02-01T08:00:00+08:00", 28 * 24 * 60),
            (RollupPeriod::Hour, "Asia/Kathmandu", 0, "2026-03-01T07:10:00+05:45", "2026-03-01T07:00:00+05:45", 60),
            (RollupPeriod::Hour, "Europe/Berlin", 0, "2026-10-25T02:30:00+01:00", "2026-10-25T02:00:00+01:00", 60),
            (RollupPeriod::Day, "Europe/Berlin", 0, "2026-10-25T23:30:00+01:00", "2026-10-25T00:00:00+02:00", 25 * 60),
            (RollupPeriod::Day, "Europe/Berlin", 150, "2026-03-29T12:00:00+02:00", "2026-03-29T03:00:00+02:00", 23 * 60 + 30),
            (RollupPeriod::Day, "Europe/Berlin", 150, "2026-10-25T02:10:00+01:00", "2026-10-25T02:30:00+02:00", 25 * 60),
        ];
        for (every, zone, day_starts, time, start, minutes) in cases {
            let calendar = RollupCalendar {
                every,
                zone: zone.parse().unwrap(),
                day_starts: TimeDelta::minutes(day_starts),
            };
            let start: DateTime<Utc> = start.parse().unwrap();
            assert_eq!(
                calendar.bounds(time.parse().unwrap()),
                Some([start, start + TimeDelta::minutes(minutes)]),
                "{time}"
            );
        }
    }
}
