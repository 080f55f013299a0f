//! Sizes such as `10GiB`, and rates such as `16Mbit/s`.

use bytesize::ByteSize;
use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::reader::{ConfigSource, FromToml, ValueError, ValueShape, parse_text};

/// A number of bytes from `MIN` to `MAX`.
pub(crate) struct BoundedSize<const MIN: u64, const MAX: u64>(pub(crate) u64);

impl<const MIN: u64, const MAX: u64> FromToml for BoundedSize<MIN, MAX> {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let size = read_amount(value, |text| {
            Ok(text.parse().ok().map(|ByteSize(size)| size))
        })?;
        size.filter(|size| (MIN..=MAX).contains(size))
            .map(Self)
            .ok_or_else(|| match MAX {
                u64::MAX => {
                    cause!("config-size", "write a size, such as '500MB' or '10GiB'").into()
                }
                _ => cause!(
                    "config-size-range",
                    "write a size from {least} to {most}",
                    least = ByteSize(MIN),
                    most = ByteSize(MAX)
                )
                .into(),
            })
    }

    fn shape() -> ValueShape {
        ValueShape::Amount
    }
}

/// A rate in bytes a second.
pub(crate) struct ByteRate(pub(crate) u64);

impl FromToml for ByteRate {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        let rate = read_amount(value, parse_rate)?;
        let rate = rate.filter(|&rate| rate >= 1000);
        Ok(Self(rate.ok_or_else(|| {
            cause!(
                "config-rate",
                "write a rate of at least '1kB/s', such as '2MB/s' or '16Mbit/s'"
            )
        })?))
    }

    fn shape() -> ValueShape {
        ValueShape::Amount
    }
}

/// Reads an integer as bytes, and gives a text to `parse`. `None` means that the value is no
/// amount.
fn read_amount(
    value: &DeValue,
    parse: impl FnOnce(&str) -> Result<Option<u64>, Cause>,
) -> Result<Option<u64>, ValueError> {
    match value.as_integer() {
        Some(number) => Ok(u64::from_str_radix(number.as_str(), number.radix()).ok()),
        None => parse_text(value, |text| parse(text.trim())),
    }
}

/// Parses a rate such as `2MB/s` or `16Mbit/s` into bytes a second. `None` means that the text is
/// no rate, and an error that its unit is ambiguous.
fn parse_rate(text: &str) -> Result<Option<u64>, Cause> {
    let text = text
        .strip_suffix("/s")
        .or(text.strip_suffix("/S"))
        .unwrap_or(text);
    if ["Kb", "Mb", "Gb"].iter().any(|unit| text.ends_with(unit)) {
        return Err(cause!(
            "config-bits-or-bytes",
            "that unit could be bits or bytes; write it as in '8Mbit/s' or '1MB/s'"
        ));
    }
    let parse_size = |text: &str| text.parse().ok().map(|ByteSize(size)| size);
    if text.ends_with("Bps") {
        return Ok(parse_size(&text.replace("Bps", "B")));
    }
    let text = text.to_lowercase();
    if text.ends_with("bps") || text.ends_with("bit") {
        let bits = parse_size(&text.replace("bps", "b").replace("bit", "b"));
        return Ok(bits.map(|bits| bits / 8));
    }
    Ok(parse_size(&text))
}
