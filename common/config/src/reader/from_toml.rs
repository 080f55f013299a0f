//! The trait for reading a key's value, and its implementations for plain types.

use std::fmt::Display;

use toml::de::DeValue;
use towpath_wire::log::Severity;
use towpath_wire::trust::Category;
use towpath_wire::{Address, Cause, Name, Priority, ShareId, SharePattern, cause};

use super::environment::expand_variables;
use super::{ConfigSource, ValueError, ValueShape};

/// A type that a key's value can be read as.
pub(crate) trait FromToml: Sized {
    /// Reads and checks `value`. The error tells the user what to write instead.
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError>;

    /// The form of the value, for the JSON Schema.
    fn shape() -> ValueShape {
        ValueShape::Text
    }
}

/// Reads a string, fills in its variables, and gives it to `parse`. If the string may hold a
/// secret, all that the error quotes is masked.
pub(crate) fn parse_text<T, E: Display>(
    value: &DeValue,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, ValueError> {
    let written = value
        .as_str()
        .ok_or_else(|| cause!("config-text", "write the value as text, in quotes"))?;
    let text = expand_variables(written, |name| std::env::var(name).ok())?;
    // A parser may quote what it was given, and that may be a secret in the wrong place.
    let may_be_secret = text != written || text.contains('@');
    parse(&text).map_err(|error| {
        let why = Cause::from_display(&error);
        if !may_be_secret || !why.contains('"') {
            return why.into();
        }
        // The masked text has no code, because the code's parameters would still hold the secret.
        let outside_quotes = Vec::from_iter(why.split('"').step_by(2));
        outside_quotes.join("\"***\"").into()
    })
}

/// Reads one of a few words, in any letter case.
pub(crate) fn parse_choice<T: Copy>(
    value: &DeValue,
    choices: &[(&str, T)],
) -> Result<T, ValueError> {
    parse_text(value, |text| {
        let found = choices
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
            cause!(
                "config-choose",
                "choose one of {choices}",
                choices = words.join(", ")
            )
        })
    })
}

/// Implements [`FromToml`] for a type whose values are each written as one word.
macro_rules! choices {
    ($type:ty: $($word:literal => $value:expr),* $(,)?) => {
        impl $crate::reader::FromToml for $type {
            fn read(
                value: &toml::de::DeValue,
                _: &$crate::reader::ConfigSource,
            ) -> Result<Self, $crate::reader::ValueError> {
                $crate::reader::parse_choice(value, &[$(($word, $value)),*])
            }

            fn shape() -> $crate::reader::ValueShape {
                $crate::reader::ValueShape::Word(vec![$($word),*])
            }
        }
    };
}
pub(crate) use choices;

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

/// A single value counts as a list of one.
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

/// Implements [`FromToml`] through `FromStr`.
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
    Severity
);
