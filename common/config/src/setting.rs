//! The kinds of value that a key can have.

use std::{fmt::Display, time::Duration};

use chrono::NaiveTime;
use toml::de::DeValue;
use towpath_wire::{
    Address, Cause, Name, Priority, ShareId, SharePattern, cause, log::Severity, trust::Category,
};

use crate::{Language, Metric, environment, schema::ValueShape, section::ConfigSource};

pub(crate) trait FromToml: Sized {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError>;

    fn shape() -> ValueShape {
        ValueShape::Text
    }
}

pub(crate) struct ValueError {
    pub(crate) why: Cause,
    pub(crate) is_unset_variable: bool,
}

impl<T: Display> From<T> for ValueError {
    fn from(why: T) -> Self {
        Self {
            why: Cause::shown(&why),
            is_unset_variable: false,
        }
    }
}

/// Reads a string, fills in its variables, and hands it to `parse`.
pub(crate) fn parse_text<T, E: Display>(
    value: &DeValue,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, ValueError> {
    let written = value
        .as_str()
        .ok_or_else(|| cause!("config-text", "write the value as text, in quotes"))?;
    let text = environment::expand(written, |name| std::env::var(name).ok())?;
    // A parser may quote what it was given, and that may be a secret in the wrong place.
    let secret = text != written || text.contains('@');
    parse(&text).map_err(|error| match Cause::shown(&error) {
        // The masked text goes without its code, whose parameters would still hold the secret.
        why if secret && why.contains('"') => why
            .split('"')
            .step_by(2)
            .collect::<Vec<_>>()
            .join("\"***\"")
            .into(),
        why => why.into(),
    })
}

/// One of a few words, in any letter case.
pub(crate) fn parse_choice<T: Copy>(
    value: &DeValue,
    choices: &[(&str, T)],
) -> Result<T, ValueError> {
    parse_text(value, |text| {
        let found = choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            cause!(
                "config-choose",
                "choose one of {choices}",
                choices = choices
                    .iter()
                    .map(|(word, _)| *word)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        })
    })
}

/// Makes a setting of a type whose values are each one word.
macro_rules! choices {
    ($type:ty: $($word:literal => $value:expr),* $(,)?) => {
        impl $crate::setting::FromToml for $type {
            fn read(value: &toml::de::DeValue, _: &$crate::section::ConfigSource) -> Result<Self, $crate::setting::ValueError> {
                $crate::setting::parse_choice(value, &[$(($word, $value)),*])
            }

            fn shape() -> $crate::schema::ValueShape {
                $crate::schema::ValueShape::Word(vec![$($word),*])
            }
        }
    };
}
pub(crate) use choices;

pub(crate) fn parse_duration(text: &str) -> Result<Duration, Cause> {
    const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);
    // An upper-case M is a month to the parser and a minute to most people.
    if text.contains('M')
        && !text.to_lowercase().contains("min")
        && !text.to_lowercase().contains("ms")
    {
        return Err(cause!(
            "config-minutes-or-months",
            "M could be minutes or months; write m for minutes, or d for days"
        ));
    }
    match humantime::parse_duration(&text.trim().to_lowercase()) {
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

/// A time of a second or more.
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

/// How often or how long something is done: an [`Interval`], or `never`.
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

impl FromToml for bool {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        Ok(value
            .as_bool()
            .ok_or_else(|| cause!("config-flag", "write true or false, without quotes"))?)
    }

    fn shape() -> ValueShape {
        ValueShape::Flag
    }
}

/// A whole number from `MIN` to `MAX`.
pub(crate) struct BoundedNumber<const MIN: u32, const MAX: u32>(pub(crate) u32);

impl<const MIN: u32, const MAX: u32> FromToml for BoundedNumber<MIN, MAX> {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let number = value
            .as_integer()
            .and_then(|number| u32::from_str_radix(number.as_str(), number.radix()).ok());
        let number = number.filter(|number| (MIN..=MAX).contains(number));
        Ok(Self(number.ok_or_else(|| {
            cause!(
                "config-whole-number",
                "write a whole number from {min} to {max}, without quotes",
                min = MIN,
                max = MAX
            )
        })?))
    }

    fn shape() -> ValueShape {
        ValueShape::Integer(MIN.into(), MAX.into())
    }
}

/// One value alone counts as a list of one.
impl<T: FromToml> FromToml for Vec<T> {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        match value.as_array() {
            Some(values) => values
                .iter()
                .map(|value| T::read(value.get_ref(), source))
                .collect(),
            None => Ok(vec![T::read(value, source)?]),
        }
    }

    fn shape() -> ValueShape {
        ValueShape::List(T::shape().into())
    }
}

macro_rules! parsed_from_text {
    ($($type:ty),*) => {$(
        impl FromToml for $type {
            fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
                parse_text(value, str::parse)
            }
        }
    )*};
}

parsed_from_text!(
    String,
    Address,
    Category,
    Name,
    Priority,
    ShareId,
    SharePattern,
    Severity,
    Language,
    Metric
);
