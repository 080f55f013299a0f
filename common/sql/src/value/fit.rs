//! Converts a value to a column's type, but only if its meaning stays exactly the same.
//!
//! Nothing is rounded, cut or guessed. The causes here are phrases that follow the value in a
//! message, and they say which setting of the mapping would help.

use std::borrow::Cow;

use bigdecimal::{BigDecimal, ToPrimitive};
use chrono::{NaiveTime, Timelike};
use towpath_wire::{Cause, cause};

use super::types::{ColumnLength, ColumnType};
use super::{Value, literal};

/// A value that does not fit, given back with the reason.
pub(crate) type Misfit = (Value, Cause);

/// Converts a value to the type `kind`. NULL fits every type.
pub fn fit(value: Value, kind: &ColumnType) -> Result<Value, Misfit> {
    if value == Value::Null || is_fitting_decimal(&value, kind) {
        return Ok(value);
    }
    let fitted = match kind {
        ColumnType::Text(_) | ColumnType::Json | ColumnType::Enum(_) => {
            return fit_text(value, kind);
        }
        ColumnType::Bytes(_) | ColumnType::Geometry => return fit_bytes(value, kind),
        ColumnType::Any => return Ok(to_storage_class(value)),
        ColumnType::Bool => fit_bool(&value),
        ColumnType::Int { .. }
        | ColumnType::Decimal(_)
        | ColumnType::Numeric
        | ColumnType::Float32
        | ColumnType::Float64 => fit_number(&value, kind),
        ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Instant(_) => {
            fit_date_time(&value, kind)
        }
        ColumnType::Time(digits) => fit_time(&value, *digits),
        ColumnType::Uuid => fit_uuid(&value),
    };
    fitted.map_err(|why| (value, why))
}

/// The fast path for decimals. Most have their column's scale already, and need no arithmetic.
fn is_fitting_decimal(value: &Value, kind: &ColumnType) -> bool {
    let (Value::Decimal(number), &ColumnType::Decimal(Some((digits, scale)))) = (value, kind)
    else {
        return false;
    };
    number.fractional_digit_count() == i64::from(scale) && number.digits() <= u64::from(digits)
}

/// Gives a value that was read the type of its column, if it fits. Otherwise it stays as it is,
/// since an SQLite column may hold anything.
pub fn interpret(value: Value, kind: &ColumnType) -> Value {
    fit(value, kind).unwrap_or_else(|(value, _)| value)
}

/// [`interpret`] for a value that has been through it already. Only a key that SQLite stores in an
/// unusual spelling is still untyped then.
pub(crate) fn fully_typed<'a>(value: &'a Value, kind: &ColumnType) -> Cow<'a, Value> {
    match (value, kind) {
        (_, ColumnType::Text(_) | ColumnType::Json | ColumnType::Enum(_) | ColumnType::Any) => {
            Cow::Borrowed(value)
        }
        (Value::Text(_), _) | (Value::Bytes(_), ColumnType::Uuid) => {
            Cow::Owned(interpret(value.clone(), kind))
        }
        _ => Cow::Borrowed(value),
    }
}

fn fit_bool(value: &Value) -> Result<Value, Cause> {
    match value {
        Value::Bool(_) => Ok(value.clone()),
        Value::Text(text) if text == "1" || text.eq_ignore_ascii_case("true") => {
            Ok(Value::Bool(true))
        }
        Value::Text(text) if text == "0" || text.eq_ignore_ascii_case("false") => {
            Ok(Value::Bool(false))
        }
        Value::Int(_) | Value::Decimal(_) => fit_bool(&Value::Text(value.to_string())),
        _ => Err(cause!(
            "value-not-boolean",
            "is neither true nor false; give a `lookup`"
        )),
    }
}

/// A number as an exact decimal. A float stands for the shortest decimal that reads back as the
/// same float.
pub fn decimal(value: &Value) -> Option<BigDecimal> {
    match value {
        Value::Bool(boolean) => Some(u8::from(*boolean).into()),
        Value::Int(number) => Some((*number).into()),
        Value::Decimal(number) => Some(number.clone()),
        Value::Float(number) => format!("{number:e}").parse().ok(),
        Value::Text(text) => decimal(&literal::number(text)?),
        _ => None,
    }
}

fn fit_number(value: &Value, kind: &ColumnType) -> Result<Value, Cause> {
    match (value, kind) {
        // A fast path: a 64-bit float keeps this many digits exactly, whatever they are.
        (Value::Text(text), ColumnType::Float64)
            if let Ok(float) = text.parse::<f64>()
                && float.is_normal()
                && text.len() <= f64::DIGITS as usize =>
        {
            Ok(Value::Float(float))
        }
        (Value::Text(text), _) => {
            let number = literal::number(text).ok_or_else(not_a_number)?;
            if is_fitting_decimal(&number, kind) {
                Ok(number)
            } else {
                fit_number(&number, kind)
            }
        }
        (Value::Int(number), ColumnType::Int { min, max }) if (min..=max).contains(&number) => {
            Ok(value.clone())
        }
        (Value::Int(_), ColumnType::Int { .. }) => Err(out_of_range()),
        // A zero must not pass through a decimal, which would lose its sign.
        (Value::Float(0.0), ColumnType::Float32) | (Value::Float(_), ColumnType::Float64) => {
            Ok(value.clone())
        }
        (
            Value::Float(float),
            ColumnType::Float32 | ColumnType::Decimal(_) | ColumnType::Numeric,
        ) if !float.is_finite() => Ok(value.clone()),
        _ => fit_decimal(decimal(value).ok_or_else(not_a_number)?, kind),
    }
}

/// Converts an exact number to any numeric type.
fn fit_decimal(exact: BigDecimal, kind: &ColumnType) -> Result<Value, Cause> {
    match *kind {
        ColumnType::Int { .. } if !exact.is_integer() => Err(would_be_rounded()),
        ColumnType::Int { .. } => {
            let integer = exact.to_i128().ok_or_else(out_of_range)?;
            fit_number(&Value::Int(integer), kind)
        }
        ColumnType::Decimal(Some((digits, scale))) => {
            let scaled = exact.with_scale(scale.into());
            if scaled != exact {
                Err(would_be_rounded())
            } else if scaled.digits() > digits.into() {
                Err(out_of_range())
            } else {
                Ok(Value::Decimal(scaled))
            }
        }
        ColumnType::Decimal(None) => Ok(Value::Decimal(exact)),
        ColumnType::Numeric => {
            if exact.is_integer()
                && let Some(integer) = exact.to_i64()
            {
                return Ok(Value::Int(integer.into()));
            }
            exact_f64(&exact).map(Value::Float).ok_or_else(|| {
                cause!(
                    "value-made-float",
                    "would be made a float; declare the column TEXT"
                )
            })
        }
        ColumnType::Float32 => exact_f32(&exact)
            .map(Value::Float)
            .ok_or_else(would_be_rounded),
        _ => exact_f64(&exact)
            .map(Value::Float)
            .ok_or_else(would_be_rounded),
    }
}

/// The 64-bit float that stands for exactly this number, if there is one.
fn exact_f64(exact: &BigDecimal) -> Option<f64> {
    let float = exact.to_scientific_notation().parse().ok()?;
    (decimal(&Value::Float(float))? == *exact).then_some(float)
}

/// The shortest form of the 32-bit float that stands for this number, if there is one.
fn exact_f32(exact: &BigDecimal) -> Option<f64> {
    let wide = exact_f64(exact)?;
    let narrow: f32 = format!("{wide:e}").parse().ok()?;
    let shortest: f64 = format!("{narrow:e}").parse().ok()?;
    // The number may be a 32-bit float in its shortest form, or one that was widened to 64 bits.
    (shortest == wide || f64::from(narrow) == wide).then_some(shortest)
}

fn not_a_number() -> Cause {
    cause!("value-not-number", "is not a number")
}

fn would_be_rounded() -> Cause {
    cause!(
        "value-rounded",
        "would be rounded; say so with `round`, or widen the column"
    )
}

fn out_of_range() -> Cause {
    cause!("value-out-of-range", "is out of the column's range")
}

fn fit_date_time(value: &Value, kind: &ColumnType) -> Result<Value, Cause> {
    match (value, kind) {
        (Value::Text(text), _) => {
            let parsed = literal::date_time(text).ok_or_else(|| {
                cause!(
                    "value-not-iso-date",
                    "is not a valid ISO 8601 date; give `parse`, or list it under `null`"
                )
            })?;
            fit_date_time(&parsed, kind)
        }
        (Value::Date(_), ColumnType::Date) => Ok(value.clone()),
        (Value::Date(date), _) => {
            fit_date_time(&Value::DateTime(date.and_time(NaiveTime::MIN)), kind)
        }
        (Value::DateTime(time), ColumnType::Date) if time.time() == NaiveTime::MIN => {
            Ok(Value::Date(time.date()))
        }
        (Value::DateTime(_), ColumnType::Date) => Err(cause!(
            "value-loses-time",
            "would lose its time of day; say so with `format`"
        )),
        (Value::DateTime(time), ColumnType::DateTime(digits)) => {
            fit_precision(time.nanosecond(), *digits, value)
        }
        (Value::Instant(time), ColumnType::Instant(digits)) => {
            fit_precision(time.nanosecond(), *digits, value)
        }
        (Value::DateTime(_), _) => Err(cause!(
            "value-lacks-zone",
            "has no time zone and the column has; give `from_zone`"
        )),
        (Value::Instant(_), _) => Err(cause!(
            "value-has-zone",
            "has a time zone and the column has none; give `to_zone`"
        )),
        _ => Err(cause!("value-needs-parse", "is not a date; give `parse`")),
    }
}

fn fit_time(value: &Value, digits: u32) -> Result<Value, Cause> {
    match value {
        Value::Text(text) => {
            let time =
                literal::time(text).ok_or_else(|| cause!("value-not-time", "is not a time"))?;
            fit_time(&Value::Time(time), digits)
        }
        Value::Time(time) => fit_precision(time.subsec_nanos().unsigned_abs(), digits, value),
        _ => Err(cause!("value-not-time", "is not a time")),
    }
}

/// Refuses a time whose `nanoseconds` need more than `digits` digits after the point.
fn fit_precision(nanoseconds: u32, digits: u32, value: &Value) -> Result<Value, Cause> {
    let fits = nanoseconds.is_multiple_of(10u32.pow(9 - digits.min(9)));
    fits.then(|| value.clone()).ok_or_else(|| {
        cause!(
            "value-too-precise",
            "has more digits of a second than the column; widen it, or cut them with `format`"
        )
    })
}

fn fit_uuid(value: &Value) -> Result<Value, Cause> {
    let read = match value {
        Value::Text(text) => text.parse().ok(),
        Value::Bytes(bytes) => uuid::Uuid::from_slice(bytes).ok(),
        _ => None,
    };
    read.map(|uuid: uuid::Uuid| Value::Text(uuid.to_string()))
        .ok_or_else(|| cause!("value-not-uuid", "is not a UUID"))
}

fn fit_text(value: Value, kind: &ColumnType) -> Result<Value, Misfit> {
    let text = match value {
        Value::Text(text) => text,
        Value::Bytes(bytes) => String::from_utf8(bytes).map_err(|error| {
            (
                Value::Bytes(error.into_bytes()),
                cause!("value-not-utf8", "is not UTF-8; give its `encoding`"),
            )
        })?,
        other => other.to_string(),
    };
    let why = match kind {
        ColumnType::Text(ColumnLength::AtMost(max) | ColumnLength::Fixed(max))
            if text.chars().count() > *max as usize =>
        {
            cause!("value-too-long", "is longer than the column")
        }
        ColumnType::Text(ColumnLength::Fixed(_)) if text.ends_with(' ') => {
            cause!(
                "value-loses-spaces",
                "would lose its last spaces in a CHAR column"
            )
        }
        ColumnType::Json if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() => {
            cause!("value-not-json", "is not JSON")
        }
        ColumnType::Enum(labels) if !labels.contains(&text) => {
            cause!(
                "value-not-label",
                "is not among the column's labels; give a `lookup`"
            )
        }
        _ => return Ok(Value::Text(text)),
    };
    Err((Value::Text(text), why))
}

fn fit_bytes(value: Value, kind: &ColumnType) -> Result<Value, Misfit> {
    let bytes = match (value, kind) {
        (Value::Bytes(bytes), _) => bytes,
        (Value::Text(text), ColumnType::Bytes(_)) => text.into(),
        (other, _) => return Err((other, cause!("value-not-binary", "is not binary"))),
    };
    let why = match kind {
        ColumnType::Bytes(ColumnLength::AtMost(max)) if bytes.len() > *max as usize => {
            cause!("value-too-long", "is longer than the column")
        }
        ColumnType::Bytes(ColumnLength::Fixed(size)) if bytes.len() != *size as usize => {
            cause!(
                "value-wrong-length",
                "does not have the column's fixed length"
            )
        }
        ColumnType::Geometry if bytes.len() < 9 || bytes[0] > 1 => {
            cause!("value-not-wkb", "is not WKB")
        }
        _ => return Ok(Value::Bytes(bytes)),
    };
    Err((Value::Bytes(bytes), why))
}

/// Converts a value to the SQLite storage class that keeps it exactly.
pub(crate) fn to_storage_class(value: Value) -> Value {
    match value {
        Value::Bool(boolean) => Value::Int(boolean.into()),
        Value::Int(number) if i64::try_from(number).is_ok() => value,
        Value::Null | Value::Float(_) | Value::Text(_) | Value::Bytes(_) => value,
        other => Value::Text(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_kept_exactly_or_refused() {
        let money = ColumnType::Decimal(Some((5, 2)));
        let short = ColumnType::Text(ColumnLength::AtMost(2));
        #[rustfmt::skip]
        let cases = [
            ("18446744073709551615", ColumnType::unsigned(64), Ok("18446744073709551615")),
            ("18446744073709551615", ColumnType::signed(64), Err("range")),
            ("18446744073709551615", ColumnType::Numeric, Err("made a float")),
            ("-1", ColumnType::unsigned(8), Err("range")),
            ("12.00", ColumnType::signed(8), Ok("12")),
            ("12.5", ColumnType::signed(8), Err("rounded")),
            ("NaN", ColumnType::signed(8), Err("not a number")),
            ("1_000", ColumnType::signed(16), Err("not a number")),
            ("1e999999999", ColumnType::Decimal(None), Err("not a number")),
            ("999.9", money.clone(), Ok("999.90")),
            ("1000", money.clone(), Err("range")),
            ("0.001", money, Err("rounded")),
            ("0.1", ColumnType::Float64, Ok("0.1")),
            ("9007199254740993", ColumnType::Float64, Err("rounded")),
            ("1e400", ColumnType::Float64, Err("rounded")),
            ("0.1", ColumnType::Float32, Ok("0.1")),
            ("0.10000000149011612", ColumnType::Float32, Ok("0.1")),
            ("0.123456789", ColumnType::Float32, Err("rounded")),
            ("1e39", ColumnType::Float32, Err("rounded")),
            ("2", ColumnType::Bool, Err("neither")),
            ("中文", short.clone(), Ok("中文")),
            ("ab ", short, Err("longer")),
            ("a ", ColumnType::Text(ColumnLength::Fixed(2)), Err("last spaces")),
            ("0009-12-04", ColumnType::Date, Ok("0009-12-04")),
            ("0000-00-00", ColumnType::Date, Err("not a valid")),
            ("24-01-02", ColumnType::Date, Err("not a valid")),
            ("2026-01-01 08:00", ColumnType::Date, Err("time of day")),
            ("2026-01-01T08:00:00.120", ColumnType::DateTime(2), Ok("2026-01-01 08:00:00.120")),
            ("2026-01-01 08:00:00.123", ColumnType::DateTime(2), Err("more digits")),
            ("2026-01-01 08:00:00.0000000001", ColumnType::DateTime(9), Err("not a valid")),
            ("2026-01-01 08:00:00+08", ColumnType::Instant(0), Ok("2026-01-01 00:00:00+00:00")),
            ("2026-01-01T08:00:00Z", ColumnType::DateTime(0), Err("to_zone")),
            ("2026-01-01 08:00:00", ColumnType::Instant(0), Err("from_zone")),
            ("-838:59:59.5", ColumnType::Time(1), Ok("-838:59:59.500")),
            ("-00:00:00.000001", ColumnType::Time(6), Ok("-00:00:00.000001")),
            ("12:60", ColumnType::Time(0), Err("not a time")),
            ("{\"a\": 1e999}", ColumnType::Json, Ok("{\"a\": 1e999}")),
            ("{a}", ColumnType::Json, Err("not JSON")),
            ("Wet", ColumnType::Enum(vec!["wet".into()]), Err("labels")),
        ];
        for (text, kind, expected) in cases {
            let got = fit(Value::Text(text.into()), &kind)
                .map(|value| value.to_string())
                .map_err(|(_, why)| why);
            let agrees = match (&got, expected) {
                (Ok(got), Ok(expected)) => got == expected,
                (Err(why), Err(part)) => why.contains(part),
                _ => false,
            };
            assert!(agrees, "{text} as {kind:?}: {got:?}");
        }
    }
}
