//! Dates as Cargo-IMP gives them: in local time, and mostly without a year.

use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use serde::Serialize;

/// A day of the month. The month, the year and the time of day may each be unknown.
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

/// Parses a time of day such as `1400`.
pub(crate) fn time(hhmm: &str) -> Option<NaiveTime> {
    NaiveTime::parse_from_str(hhmm, "%H%M").ok()
}

impl PartialDate {
    /// Parses `18`, `18JUL`, `18JUL26` or `18JUL1400`. Returns `None` if no such date can exist.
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
        // Without a year or month, the day is checked against a leap year and a month of 31 days.
        let exists =
            NaiveDate::from_ymd_opt(when.year.unwrap_or(2000), number.unwrap_or(1), when.day)
                .is_some();
        let is_month_valid = number.is_some() || month.is_empty();
        let is_time_valid = when.time.is_some() || clock.is_empty();
        (exists && is_month_valid && is_time_valid).then_some(when)
    }

    /// Parses an XML date or timestamp. The time is taken as local, whatever zone follows it.
    /// Midnight means "no time of day", unless `is_timed` is set.
    pub(crate) fn from_xml(text: &str, is_timed: bool) -> Option<Self> {
        let [date, clock] = fields!(
            text,
            "([0-9]{4}-[0-9]{2}-[0-9]{2})(?:T([0-9]{2}:[0-9]{2}))?.*"
        )?;
        let date = date.parse::<NaiveDate>().ok()?;
        let time = clock
            .parse()
            .ok()
            .filter(|time| is_timed || *time != NaiveTime::MIN);
        Some(Self {
            day: date.day(),
            month: Some(date.month()),
            year: Some(date.year()),
            time,
        })
    }

    /// Adds `days`, after completing the date as [`Self::resolve`] does.
    pub(crate) fn days_later(self, days: i64, near: NaiveDate) -> Self {
        let date = self.resolve(near).date() + TimeDelta::days(days);
        Self {
            day: date.day(),
            month: Some(date.month()),
            year: Some(date.year()),
            time: self.time,
        }
    }

    /// Formats the day alone, such as `18`. An FWB gives a flight's date in this form.
    pub(crate) fn day(self) -> String {
        format!("{:02}", self.day)
    }

    /// Formats the date as `18JUL`.
    pub(crate) fn date(self) -> String {
        self.day() + self.month.map_or("", |month| MONTHS[month as usize - 1])
    }

    /// Formats the date as `18JUL26`.
    pub(crate) fn date_and_year(self) -> String {
        match self.year {
            Some(year) => format!("{}{:02}", self.date(), year % 100),
            None => self.date(),
        }
    }

    /// Formats the date as `18JUL1400`.
    pub(crate) fn date_and_time(self) -> String {
        match self.time {
            Some(time) => format!("{}{}", self.date(), time.format("%H%M")),
            None => self.date(),
        }
    }

    /// Completes the date, with the month and year that bring it nearest to `near`.
    pub(crate) fn resolve(self, near: NaiveDate) -> NaiveDateTime {
        let exact = self
            .year
            .zip(self.month)
            .and_then(|(year, month)| NaiveDate::from_ymd_opt(year, month, self.day));
        // The search covers 48 months each way, because the nearest 29 February can be that far.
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

/// Serialises the date for comparison. The year and a time of midnight are left out, because
/// conversions routinely add or drop them.
impl Serialize for PartialDate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = self.time.filter(|time| *time != NaiveTime::MIN);
        serializer.serialize_str(&Self { time, ..*self }.date_and_time())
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
            let resolved = PartialDate::from_imp(text).unwrap().resolve(near);
            assert_eq!(resolved.format("%F %R").to_string(), meant);
        }
        assert_eq!(
            ["31APR", "32", "01XYZ", "01JAN2500"].map(PartialDate::from_imp),
            [None; 4]
        );
    }
}
