//! Reads numbers and times from text. Only forms that can mean one thing are taken.

use bigdecimal::BigDecimal;
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

use crate::value::Value;

/// PostgreSQL's widest numbers have fewer digits. A short text such as `1e999999999` must not fill the memory.
const MOST_DIGITS: usize = 150_000;

pub(crate) fn number(text: &str) -> Option<Value> {
    let special = [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];
    if let Ok(integer) = text.parse() {
        Some(Value::Int(integer))
    } else if let Some((_, float)) = special.iter().find(|(name, _)| *name == text) {
        Some(Value::Float(*float))
    } else {
        let is_plain =
            text.len() <= MOST_DIGITS && text.bytes().all(|byte| b"0123456789+-.eE".contains(&byte));
        let decimal: BigDecimal = is_plain.then(|| text.parse().ok())??;
        (decimal.fractional_digit_count().unsigned_abs() <= MOST_DIGITS as u64)
            .then_some(Value::Decimal(decimal))
    }
}

/// An ISO 8601 date, with or without a time and an offset.
pub(crate) fn moment(text: &str) -> Option<Value> {
    // The parser would take `24-01-02` for the year 24, and drop a tenth digit of a second.
    let fraction =
        text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    if text.find('-') != Some(4) || fraction > 9 {
        return None;
    }
    let text = text.replacen('T', " ", 1);
    let local = |form| {
        NaiveDateTime::parse_from_str(&text, form).ok().filter(|time| time.nanosecond() < 1_000_000_000)
    };
    let zoned = || {
        DateTime::parse_from_str(&text, "%Y-%m-%d %H:%M:%S%.f%#z")
            .ok()
            .filter(|time| time.nanosecond() < 1_000_000_000)
    };
    match text.len() {
        ..=10 => NaiveDate::parse_from_str(&text, "%Y-%m-%d").ok().map(Value::Date),
        _ => (local("%Y-%m-%d %H:%M:%S%.f").or_else(|| local("%Y-%m-%d %H:%M")).map(Value::DateTime))
            .or_else(|| Some(Value::Instant(zoned()?.to_utc()))),
    }
}

/// `[-]H:MM[:SS[.fff]]`.
pub(crate) fn time(text: &str) -> Option<TimeDelta> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let digits =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse::<u32>().ok())?;
    let (hours, minutes, seconds) = match clock.split(':').map(digits).collect::<Option<Vec<_>>>()?[..] {
        [hours, minutes @ ..60] if clock == text => (hours, minutes, 0),
        [hours, minutes @ ..60, seconds @ ..60] => (hours, minutes, seconds),
        _ => return None,
    };
    let nanoseconds = digits(fraction)? * 10u32.pow(9u32.checked_sub(fraction.len() as u32)?);
    Some(TimeDelta::new(i64::from(hours) * 3600 + i64::from(minutes * 60 + seconds), nanoseconds)? * sign)
}
