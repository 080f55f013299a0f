//! Values that are compared with a database's cells, or stored in them.

use toml::de::DeValue;

use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, ValueShape};

/// Any single value, kept as text. So `0.1` is never rounded to a float.
struct TomlLiteral(String);

impl FromToml for TomlLiteral {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        Ok(Self(match value {
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix())?.to_string()
            }
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Boolean(truth) => truth.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            other => String::read(other, source)?,
        }))
    }

    fn shape() -> ValueShape {
        ValueShape::Single
    }
}

/// Reads one value of any type as text.
pub(crate) fn read_literal<'a>(section: &mut TomlSection<'a>, key: &'a str) -> Option<String> {
    section.get(key).map(|TomlLiteral(text)| text)
}

/// Reads a list of values of any type as texts.
pub(crate) fn read_literals<'a>(section: &mut TomlSection<'a>, key: &'a str) -> Vec<String> {
    section
        .get::<Vec<TomlLiteral>>(key)
        .into_iter()
        .flatten()
        .map(|TomlLiteral(text)| text)
        .collect()
}
