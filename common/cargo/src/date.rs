//! Dates as Cargo-IMP has them: local, and mostly without a year.

use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PartialDate {
    day: u32,
    month: Option<u32>,
    year: Option<i32>,
    pub(crate) time: Option<NaiveTime>,
}

const MONTHS: [&str; 12] = [
    "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC",
];

pub(crate) fn time(hhmm: &str) -> Option<NaiveTime> {
    NaiveTime::parse_from_str(hhmm, "%H%M").ok()
}

impl PartialDate {
    /// `18`, `18JUL`, `18JUL26` or `18JUL1400`.
    pub(crate) fn from_imp(text: &str) -> Option<Self> {
        let [day, month, clock, year] =
            fields!(text, "([0-9]{2})(?:([A-Z]{3})(?:([0-9]{4})|([0-9]{2}))?)?")?;
        let number = (1..)
            .zip(MONTHS)
            .find(|(_, name)| *name == month)
            .map(|(number, _)| number);
        let when = Self {
            day: day.parse().ok()?,
            month: number,
            year: year.parse().ok().map(|year: i32| 2000 + year),
            time: time(clock),
        };
        let exists =
            NaiveDate::from_ymd_opt(when.year.unwrap_or(2000), number.unwrap_or(1), when.day)
                .is_some();
        (exists && number.is_none() == month.is_empty() && when.time.is_none() == clock.is_empty())
            .then_some(when)
    }

    /// The time is taken as local, whatever zone follows it. Midnight stands for a date alone unless `is_timed`.
    pub(crate) fn from_xml(text: &str, is_timed: bool) -> Option<Self> {
        let [date, clock] = fields!(
            text,
            "([0-9]{4}-[0-9]{2}-[0-9]{2})(?:T([0-9]{2}:[0-9]{2}))?.*"
        )?;
        let (date, time) = (
            date.parse::<NaiveDate>().ok()?,
            clock
                .parse()
                .ok()
                .filter(|time| is_timed || *time != NaiveTime::MIN),
        );
        Some(Self {
            day: date.day(),
            month: Some(date.month()),
            year: Some(date.year()),
            time,
        })
    }

    /// So many days later. What it does not state is chosen to be nearest to `near`.
    pub(crate) fn days_later(self, days: i64, near: NaiveDate) -> Self {
        let date = self.resolve(near).date() + TimeDelta::days(days);
        Self {
            day: date.day(),
            month: Some(date.month()),
            year: Some(date.year()),
            time: self.time,
        }
    }

    /// Only its day, as an FWB gives a flight's.
    pub(crate) fn day(self) -> String {
        format!("{:02}", self.day)
    }

    pub(crate) fn date(self) -> String {
        self.day() + self.month.map_or("", |month| MONTHS[month as usize - 1])
    }

    pub(crate) fn date_and_year(self) -> String {
        self.date()
            + &self
                .year
                .map(|year| format!("{:02}", year % 100))
                .unwrap_or_default()
    }

    pub(crate) fn date_and_time(self) -> String {
        self.date()
            + &self
                .time
                .map(|time| time.format("%H%M").to_string())
                .unwrap_or_default()
    }

    /// What it does not state is chosen to be nearest to `near`.
    pub(crate) fn resolve(self, near: NaiveDate) -> NaiveDateTime {
        let exact = self
            .year
            .zip(self.month)
            .and_then(|(year, month)| NaiveDate::from_ymd_opt(year, month, self.day));
        // A 29 February can be four years away.
        let months = (0..=96).filter_map(|count| {
            near.with_day(1)?
                .checked_sub_months(Months::new(48))?
                .checked_add_months(Months::new(count))
        });
        let candidates = months
            .filter(|first| self.month.is_none_or(|month| month == first.month()))
            .filter_map(|first| first.with_day(self.day));
        let date = exact.or_else(|| candidates.min_by_key(|date| (*date - near).abs()));
        date.unwrap_or(near).and_time(self.time.unwrap_or_default())
    }
}

/// Without its year, which a conversion adds or leaves out as a matter of course.
impl Serialize for PartialDate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(
            &Self {
                time: self.time.filter(|time| *time != NaiveTime::MIN),
                ..*self
            }
            .date_and_time(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_without_year_or_month_is_the_nearest_such() {
        let near = "2026-01-02".parse().unwrap();
        for (text, meant) in [
            ("31DEC2350", "2025-12-31 23:50"),
            ("30", "2025-12-30 00:00"),
            ("05", "2026-01-05 00:00"),
            ("29FEB", "2024-02-29 00:00"),
            ("01OCT06", "2006-10-01 00:00"),
        ] {
            assert_eq!(
                PartialDate::from_imp(text)
                    .unwrap()
                    .resolve(near)
                    .format("%F %R")
                    .to_string(),
                meant
            );
        }
        assert_eq!(
            ["31APR", "32", "01XYZ", "01JAN2500"].map(PartialDate::from_imp),
            [None; 4]
        );
    }
}
