//! A rule's threshold, which may be written with a unit.

use bytesize::ByteSize;
use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use super::MetricUnit;
use crate::reader::{ConfigSource, FromToml, ValueError, ValueShape};
use crate::value::duration::parse_duration;

/// A threshold as it was written. What a text means depends on the rule's metric.
pub(super) enum RawThreshold {
    Number(f64),
    Text(String),
}

impl FromToml for RawThreshold {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        match value {
            DeValue::Integer(number) => {
                let number = i64::from_str_radix(number.as_str(), number.radix())?;
                Ok(Self::Number(number as f64))
            }
            DeValue::Float(number) => Ok(Self::Number(number.as_str().parse()?)),
            _ => {
                let text = String::read(value, source)?;
                let text = text.trim();
                Ok(text.parse().map_or(Self::Text(text.into()), Self::Number))
            }
        }
    }

    fn shape() -> ValueShape {
        ValueShape::Amount
    }
}

impl RawThreshold {
    /// Converts the threshold into a number of `unit`.
    pub(super) fn in_unit(self, unit: MetricUnit) -> Result<f64, Cause> {
        let bytes = |text: &str| text.parse().ok().map(|ByteSize(size)| size as f64);
        let amount = match (self, unit) {
            (Self::Number(number), _) => Some(number),
            (Self::Text(text), MetricUnit::Percent) => text
                .strip_suffix('%')
                .and_then(|text| text.trim().parse().ok()),
            (Self::Text(text), MetricUnit::Seconds) => {
                parse_duration(&text).ok().map(|time| time.as_secs_f64())
            }
            (Self::Text(text), MetricUnit::Bytes) => bytes(&text),
            (Self::Text(text), MetricUnit::BytesPerSecond) => bytes(text.trim_end_matches("/s")),
            (Self::Text(_), MetricUnit::Count) => None,
        };
        amount
            .filter(|amount| amount.is_finite() && *amount >= 0.0)
            .ok_or_else(|| match unit {
                MetricUnit::Count | MetricUnit::Percent => {
                    cause!("config-threshold-number", "write a number, 0 or more")
                }
                MetricUnit::Seconds => {
                    cause!(
                        "config-threshold-seconds",
                        "write a number of seconds, or a time such as '10m'"
                    )
                }
                MetricUnit::Bytes | MetricUnit::BytesPerSecond => {
                    cause!(
                        "config-threshold-bytes",
                        "write a number of bytes, or a size such as '10GB'"
                    )
                }
            })
    }
}
