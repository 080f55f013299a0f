//! Durations such as `30s`, and times of day.

use std::time::Duration;

use chrono::NaiveTime;
use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::reader::{ConfigSource, FromToml, ValueError, parse_choice, parse_text};

/// Parses a duration with its unit, in any letter case.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, Cause> {
    const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);
    // An upper-case M is a month to the parser and a minute to most people.
    let lower_case = text.to_lowercase();
    if text.contains('M') && !lower_case.contains("min") && !lower_case.contains("ms") {
        return Err(cause!(
            "config-minutes-or-months",
            "M could be minutes or months; write m for minutes, or d for days"
        ));
    }
    match humantime::parse_duration(lower_case.trim()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(cause!("config-too-long", "the limit is 100 years")),
        Err(_) => Err(duration_needs_unit()),
    }
}

fn duration_needs_unit() -> Cause {
    cause!(
        "config-duration",
        "write a time with its unit, in quotes, such as '500ms', '30s', '5m', '24h' or '7d'"
    )
}

impl FromToml for Duration {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        if value.is_str() {
            parse_text(value, parse_duration)
        } else {
            Err(duration_needs_unit().into())
        }
    }
}

/// A duration of at least one second.
pub(crate) struct Interval(pub(crate) Duration);

impl FromToml for Interval {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        match Duration::read(value, source)? {
            time if time < Duration::from_secs(1) => {
                Err(cause!("config-under-a-second", "the least is '1s'").into())
            }
            time => Ok(Self(time)),
        }
    }
}

/// An [`Interval`], or the word `never`, which is `None`.
pub(crate) struct IntervalOrNever(pub(crate) Option<Duration>);

impl FromToml for IntervalOrNever {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        if parse_choice(value, &[("never", ())]).is_ok() {
            return Ok(Self(None));
        }
        Interval::read(value, source).map(|Interval(every)| Self(Some(every)))
    }
}

impl FromToml for NaiveTime {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let parse = |text: &str| {
            text.trim()
                .replace('：', ":")
                .parse()
                .map_err(|_| cause!("config-time-of-day", "write a time of day, such as '08:30'"))
        };
        match value.as_datetime() {
            Some(bare) => Ok(parse(&bare.to_string())?),
            None => parse_text(value, parse),
        }
    }
}
