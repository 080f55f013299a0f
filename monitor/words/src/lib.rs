//! What people are told, in their language and time zone.
//!
//! A phrase is known by its English text. The files in `zh/` have the Simplified Chinese for each, and a test keeps
//! them complete. A `{name}` in a phrase is filled in, so its translation must keep it.

mod causes;
mod durations;
mod times;

use std::{collections::HashMap, fmt::Display, sync::LazyLock};

use bytesize::ByteSize;
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use towpath_config::{Language, Level, Unit};

pub use durations::half_width;

static CHINESE: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let files = concat!(
        include_str!("../zh/common.toml"),
        include_str!("../zh/directory.toml"),
        include_str!("../zh/health.toml"),
        include_str!("../zh/ledger.toml"),
        include_str!("../zh/search.toml"),
    );
    toml::from_str(files).expect("the files are tables of texts, and no phrase is in two of them")
});

#[derive(Debug, Clone, Copy)]
pub struct Voice {
    pub language: Language,
    pub zone: Tz,
}

impl Voice {
    /// What has no translation stays as it is.
    pub fn say<'a>(&self, phrase: &'a str) -> &'a str {
        match self.language {
            Language::English => phrase,
            Language::Chinese => CHINESE.get(phrase).map_or(phrase, String::as_str),
        }
    }

    /// Puts each value in place of its `{name}`. Braces in a value stay text.
    pub fn fill(&self, phrase: &str, values: &[(&str, &dyn Display)]) -> String {
        let pieces = self
            .say(phrase)
            .split(['{', '}'])
            .enumerate()
            .map(|(number, piece)| {
                let value = values
                    .iter()
                    .find(|(name, _)| number % 2 == 1 && *name == piece);
                value.map_or(piece.to_owned(), |(_, value)| value.to_string())
            });
        pieces.collect()
    }

    /// For a phrase whose one value is `{n}`.
    pub fn count(&self, phrase: &str, n: impl Display) -> String {
        self.fill(phrase, &[("n", &n)])
    }

    pub fn level(&self, level: Level) -> &'static str {
        match level {
            Level::Minor => self.say("Minor"),
            Level::Major => self.say("Major"),
            Level::Critical => self.say("Critical"),
        }
    }

    pub fn time(&self, time: DateTime<Utc>) -> String {
        self.time_as(time, "%F %T")
    }

    pub fn time_as(&self, time: DateTime<Utc>, form: &'static str) -> String {
        time.with_timezone(&self.zone).format(form).to_string()
    }

    /// A time that the clocks skip is taken to be an hour later.
    pub fn local(&self, time: NaiveDateTime) -> DateTime<Utc> {
        let at = |time: NaiveDateTime| time.and_local_timezone(self.zone).earliest();
        at(time)
            .or_else(|| at(time + TimeDelta::hours(1)))
            .map_or(time.and_utc(), |time| time.to_utc())
    }

    pub fn day(&self, time: DateTime<Utc>) -> NaiveDate {
        time.with_timezone(&self.zone).date_naive()
    }

    /// When the first of these days begins, and when the last ends.
    pub fn bounds(&self, [first, last]: [NaiveDate; 2]) -> [DateTime<Utc>; 2] {
        [first, last.succ_opt().unwrap_or(last)].map(|day| self.local(day.into()))
    }

    /// In its largest unit.
    pub fn span(&self, seconds: f64) -> String {
        match seconds {
            ..120.0 => self.count("{n} s", number(seconds)),
            ..7200.0 => self.count("{n} min", (seconds / 60.0).round()),
            ..172_800.0 => self.count("{n} h", number(seconds / 3600.0)),
            _ => self.count("{n} d", number(seconds / 86_400.0)),
        }
    }

    pub fn amount(&self, value: f64, unit: Unit) -> String {
        match unit {
            Unit::Count => number(value),
            Unit::Percent => format!("{}%", number(value)),
            Unit::Seconds => self.span(value),
            Unit::Bytes => ByteSize(value as u64).to_string().replace(".0 ", " "),
            Unit::BytesPerSecond => self.amount(value, Unit::Bytes) + "/s",
        }
    }
}

/// With one decimal at most, or two below 1, and thousands set apart.
fn number(value: f64) -> String {
    let scale = if value.abs() < 1.0 { 100.0 } else { 10.0 };
    let mut text = ((value * scale).round() / scale + 0.0).to_string();
    let mut place = text.find('.').unwrap_or(text.len());
    while place > 3 + usize::from(value < 0.0) {
        place -= 3;
        text.insert(place, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_amounts_read_well() {
        let voice = Voice {
            language: Language::Chinese,
            zone: Tz::Asia__Shanghai,
        };
        assert_eq!(
            voice.fill("{a} and {b}", &[("a", &"{b}"), ("b", &2)]),
            "{b} and 2"
        );
        assert_eq!(voice.amount(1_234_567.04, Unit::Count), "1,234,567");
        assert_eq!(voice.amount(-123.0, Unit::Count), "-123");
        assert_eq!(voice.amount(95.26, Unit::Percent), "95.3%");
        assert_eq!(voice.span(600.0), "10 分钟");
        assert_eq!(voice.time(DateTime::UNIX_EPOCH), "1970-01-01 08:00:00");
    }
}
