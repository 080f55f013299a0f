//! Translates, formats and parses text for one reader.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use towpath_config::{AlertLevel, Language, MetricUnit};
use towpath_wire::Cause;

use crate::numbers::number;
use crate::times::{self, ParsedTime};
use crate::{causes, durations, phrases};

/// The language and the time zone of one reader.
#[derive(Debug, Clone, Copy)]
pub struct Locale {
    pub language: Language,
    pub zone: Tz,
}

impl Locale {
    /// Translates a phrase. One without a translation is returned as it is.
    pub fn say<'a>(&self, phrase: &'a str) -> &'a str {
        match self.language {
            Language::English => phrase,
            Language::Chinese => phrases::in_chinese(phrase).unwrap_or(phrase),
        }
    }

    /// Translates a phrase, and puts each value in place of its `{name}`. Braces inside a value
    /// stay as they are.
    pub fn fill(&self, phrase: &str, values: &[(&str, &dyn Display)]) -> String {
        // The pieces alternate between text and the name of a placeholder.
        let pieces = self.say(phrase).split(['{', '}']);
        let filled = pieces.enumerate().map(|(index, piece)| {
            let is_placeholder = index % 2 == 1;
            let value = values
                .iter()
                .find(|(name, _)| is_placeholder && *name == piece);
            value.map_or(piece.to_owned(), |(_, value)| value.to_string())
        });
        filled.collect()
    }

    /// Like [`Self::fill`], for a phrase whose only placeholder is `{n}`.
    pub fn count(&self, phrase: &str, n: impl Display) -> String {
        self.fill(phrase, &[("n", &n)])
    }

    /// Translates a cause. One without a code, or with a code that this release does not know,
    /// keeps its English text.
    pub fn cause(&self, cause: &Cause) -> String {
        let translated = match self.language {
            Language::English => None,
            Language::Chinese => cause.coded().and_then(causes::in_chinese),
        };
        translated.unwrap_or_else(|| cause.to_string())
    }

    /// The name of an alert's level.
    pub fn level(&self, level: AlertLevel) -> &'static str {
        match level {
            AlertLevel::Minor => self.say("Minor"),
            AlertLevel::Major => self.say("Major"),
            AlertLevel::Critical => self.say("Critical"),
        }
    }

    /// Formats a time in the reader's zone, as in `2026-01-31 08:30:00`.
    pub fn time(&self, time: DateTime<Utc>) -> String {
        self.time_as(time, "%F %T")
    }

    /// Formats a time in the reader's zone, by a `strftime` pattern.
    pub fn time_as(&self, time: DateTime<Utc>, form: &'static str) -> String {
        time.with_timezone(&self.zone).format(form).to_string()
    }

    /// Converts a time on the reader's clock to UTC. A time that the clocks skip, at the start of
    /// summer time, is taken to be an hour later.
    pub fn local_to_utc(&self, time: NaiveDateTime) -> DateTime<Utc> {
        let at = |time: NaiveDateTime| time.and_local_timezone(self.zone).earliest();
        at(time)
            .or_else(|| at(time + TimeDelta::hours(1)))
            .map_or(time.and_utc(), |time| time.to_utc())
    }

    /// The date that the reader's calendar shows at `time`.
    pub fn day(&self, time: DateTime<Utc>) -> NaiveDate {
        time.with_timezone(&self.zone).date_naive()
    }

    /// Returns when the day `first` begins and when the day `last` ends, in the reader's zone.
    pub fn day_bounds(&self, [first, last]: [NaiveDate; 2]) -> [DateTime<Utc>; 2] {
        [first, last.succ_opt().unwrap_or(last)].map(|day| self.local_to_utc(day.into()))
    }

    /// Formats a length of time in one unit: the largest of which it has at least two.
    pub fn format_duration(&self, seconds: f64) -> String {
        match seconds {
            ..120.0 => self.count("{n} s", number(seconds)),
            ..7200.0 => self.count("{n} min", (seconds / 60.0).round()),
            ..172_800.0 => self.count("{n} h", number(seconds / 3600.0)),
            _ => self.count("{n} d", number(seconds / 86_400.0)),
        }
    }

    /// Formats the value of a metric with its unit.
    pub fn amount(&self, value: f64, unit: MetricUnit) -> String {
        match unit {
            MetricUnit::Count => number(value),
            MetricUnit::Percent => format!("{}%", number(value)),
            MetricUnit::Seconds => self.format_duration(value),
            MetricUnit::Bytes => ByteSize(value as u64).to_string().replace(".0 ", " "),
            MetricUnit::BytesPerSecond => self.amount(value, MetricUnit::Bytes) + "/s",
        }
    }

    /// Parses `2h`, `2H`, `1h 30m`, `2小时`, `10分钟` and the like, whatever the reader's language. The
    /// error is a sentence for the reader.
    pub fn parse_duration(&self, written: &str) -> Result<Duration, String> {
        durations::parse(written).ok_or_else(|| {
            let text = format!("{:.40}", written.trim());
            self.fill(
                "“{text}” is not a length of time. Write 10m, 2h or 3d.",
                &[("text", &text)],
            )
        })
    }

    /// Parses a point in time: a time with its UTC offset, a time or a day in the reader's zone, or
    /// how long ago it was. A day means the start of that day.
    pub fn parse_time(&self, written: &str, now: DateTime<Utc>) -> Result<DateTime<Utc>, String> {
        self.parse_time_or_day(written, now, TimeDelta::zero())
    }

    /// Like [`Self::parse_time`], for the exclusive end of a period. A day means the end of that day,
    /// so that the period includes it.
    pub fn parse_period_end(
        &self,
        written: &str,
        now: DateTime<Utc>,
    ) -> Result<DateTime<Utc>, String> {
        self.parse_time_or_day(written, now, TimeDelta::days(1))
    }

    /// A day without a time stands for `into_day` after its start.
    fn parse_time_or_day(
        &self,
        written: &str,
        now: DateTime<Utc>,
        into_day: TimeDelta,
    ) -> Result<DateTime<Utc>, String> {
        match times::parse(written, now, self.day(now)) {
Some(ParsedTime::Day(day)) => Ok(self.local_to_utc(NaiveDateTime::from(day) + into_day)),
Some(ParsedTime::Local(time)) => Ok(self.local_to_utc(time)),
Some(ParsedTime::Instant(time)) => Ok(time),
None => Err(self.fill(
                "“{text}” is not a time. Write 08:30, today, 2026-01-31, 2026-01-31 08:30, or 2h for two hours ago.",
                &[("text", &format!("{:.40}", written.trim()))],
)),
}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_amounts_read_well() {
        let locale = Locale {
            language: Language::Chinese,
            zone: Tz::Asia__Shanghai,
        };
        assert_eq!(
            locale.fill("{a} and {b}", &[("a", &"{b}"), ("b", &2)]),
            "{b} and 2"
        );
        assert_eq!(locale.amount(1_234_567.04, MetricUnit::Count), "1,234,567");
        assert_eq!(locale.amount(-123.0, MetricUnit::Count), "-123");
        assert_eq!(locale.amount(95.26, MetricUnit::Percent), "95.3%");
        assert_eq!(locale.format_duration(600.0), "10 分钟");
        assert_eq!(locale.time(DateTime::UNIX_EPOCH), "1970-01-01 08:00:00");
    }
}
