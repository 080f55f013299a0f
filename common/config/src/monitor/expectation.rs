//! `[[monitor.expect]]`: data that must arrive on time, or else raises an alert.

use std::time::Duration;

use chrono::{NaiveDate, NaiveTime};
use chrono_tz::Tz;
use toml::de::DeValue;
use towpath_wire::{Cause, Filter, Name, Selector, ShareId, cause};

use super::AlertLevel;
use super::display_name::read_display_name;
use crate::reader::{BoundedNumber, ConfigSource, FromToml, TomlSection, ValueError, parse_text};
use crate::value::duration::Interval;
use crate::value::pattern_mistakes::check_pattern;

/// Data that is expected from one share.
#[derive(Debug, Clone, PartialEq)]
pub struct ExpectationConfig {
    pub name: String,
    pub share: ShareId,
    /// The node that must have saved the data. Without one, it is enough that the producer has
    /// announced it.
    pub at: Option<Name>,
    pub files: Option<DatedPattern>,
    pub table: Option<String>,
    pub schedule: ExpectedSchedule,
    /// The time zone in which days begin.
    pub zone: Option<Tz>,
    pub level: AlertLevel,
}

/// When the data must arrive.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ExpectedSchedule {
    /// `count` files each day, by the time `by`. Their names have the date of `days_back` days
    /// before.
    Daily {
        count: u32,
        by: NaiveTime,
        days_back: u32,
    },
    /// Some data, at least this often.
    Every(Duration),
}

/// A file pattern in which `%Y`, `%m`, `%d` and the like stand for a date.
#[derive(Debug, Clone, PartialEq)]
pub struct DatedPattern(String);

impl DatedPattern {
    /// Whether the pattern has any date field.
    pub fn is_dated(&self) -> bool {
        self.0.replace("%%", "").contains('%')
    }

    /// Returns a selector for the files of any of these days, or `None` if the pattern is invalid.
    pub fn selector_for(&self, days: impl IntoIterator<Item = NaiveDate>) -> Option<Selector> {
        let patterns = days.into_iter().map(|day| {
            let mut pattern = String::new();
            day.format(&self.0).write_to(&mut pattern).ok()?;
            Some(pattern)
        });
        Selector::new(Filter {
            include: patterns.collect::<Option<_>>()?,
            ..Filter::default()
        })
        .ok()
    }
}

impl std::fmt::Display for DatedPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromToml for DatedPattern {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            fn expected_format() -> Cause {
                cause!(
                    "config-dated-pattern",
                    "write a file pattern such as 'temp/*_%Y%m%d_*.grb2'; it can hold a date, but no time of day"
                )
            }

            let dated = Self(text.into());
            let on_some_day = dated
                .selector_for([NaiveDate::default()])
                .ok_or_else(expected_format)?;
            if text.to_lowercase().contains("yyyy") {
                return Err(expected_format());
            }
            check_pattern(&on_some_day.filter().include.concat()).map(|()| dated)
        })
    }
}

impl ExpectationConfig {
    pub(super) fn read(section: &mut TomlSection) -> Option<Self> {
        let name = read_display_name(
            section,
            cause!(
                "config-give-expectation-name",
                "say what is expected, as in name = \"morning grids\""
            ),
        );
        let share = section.require(
            "share",
            cause!(
                "config-give-expected-share",
                "name the share, as in share = \"centre.grid\""
            ),
        );
        let at = section.get("at");
        let files = section.get("files");
        let table = section.get("table");
        let zone = section.get("zone");
        let level = section.get("level").unwrap_or(AlertLevel::Major);
        let count = section
            .get("count")
            .map_or(1, |BoundedNumber::<1, 1_000_000>(count)| count);
        let days_back = section
            .get("days_back")
            .map_or(0, |BoundedNumber::<0, 31>(days)| days);
        let daily = section.get("by").map(|by| ExpectedSchedule::Daily {
            count,
            by,
            days_back,
        });
        let every = section
            .get("every")
            .map(|Interval(every)| ExpectedSchedule::Every(every));
        section.needs("count", "by");
        section.needs("days_back", "by");
        section.needs("table", "every");
        if section.has("by") == section.has("every") {
            section.reject(
                "by",
                cause!(
                    "config-by-or-every",
                    "give either a time of day, as in by = \"08:30\", or a gap, as in every = \"10m\""
                ),
            );
        }
        if section.has("files") && section.has("table") {
            section.reject(
                "table",
                cause!(
                    "config-files-or-table",
                    "a share has files or tables; remove `files` or `table`"
                ),
            );
        }
        Some(Self {
            name: name?,
            share: share?,
            at,
            files,
            table,
            schedule: daily.or(every)?,
            zone,
            level,
        })
    }
}
