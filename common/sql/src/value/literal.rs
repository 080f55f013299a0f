//! Parses numbers and times from text. Only forms that have exactly one meaning are accepted.

use std::sync::LazyLock;

use bigdecimal::BigDecimal;
use chrono::TimeDelta;
use chrono::format::{Item, Parsed, StrftimeItems, parse, parse_and_remainder};

use super::Value;

/// The limit on a number's digits, so that a short text such as `1e999999999` cannot fill the
/// memory. PostgreSQL's widest numbers have fewer.
const MAX_DIGITS: usize = 150_000;

/// The formats of the date, the hour and minute, the seconds, and the offset. A text may end after
/// any of them.
static DATE_TIME_PARTS: LazyLock<[Vec<Item>; 4]> = LazyLock::new(|| {
    ["%Y-%m-%d", "%H:%M", ":%S%.f", "%#z"].map(|form| StrftimeItems::new(form).collect())
});

/// Parses an integer, a decimal, `NaN`, `Infinity` or `-Infinity`.
pub fn number(text: &str) -> Option<Value> {
    if let Ok(integer) = text.parse() {
        return Some(Value::Int(integer));
    }
    match text {
        "NaN" => return Some(Value::Float(f64::NAN)),
        "Infinity" => return Some(Value::Float(f64::INFINITY)),
        "-Infinity" => return Some(Value::Float(f64::NEG_INFINITY)),
        _ => {}
    }
    let is_number_byte = |byte| b"0123456789+-.eE".contains(&byte);
    if text.len() > MAX_DIGITS || !text.bytes().all(is_number_byte) {
        return None;
    }
    let decimal: BigDecimal = text.parse().ok()?;
    let scale = decimal.fractional_digit_count().unsigned_abs();
    (scale <= MAX_DIGITS as u64).then_some(Value::Decimal(decimal))
}

/// Parses an ISO 8601 date, with or without a time and an offset. Leap seconds are refused.
pub(crate) fn date_time(text: &str) -> Option<Value> {
    // chrono would take `24-01-02` for the year 24, and would drop a tenth digit of a second.
    let fraction = text.split_once('.').map_or(0, |(_, rest)| {
        rest.bytes().take_while(u8::is_ascii_digit).count()
    });
    if text.find('-') != Some(4) || fraction > 9 {
        return None;
    }
    let [date, minutes, seconds, offset] = &*DATE_TIME_PARTS;
    let mut parts = Parsed::new();
    let rest = parse_and_remainder(&mut parts, text, date.iter()).ok()?;
    if rest.is_empty() {
        return parts.to_naive_date().ok().map(Value::Date);
    }
    let clock = rest.strip_prefix('T').unwrap_or(rest);
    let mut rest = parse_and_remainder(&mut parts, clock, minutes.iter()).ok()?;
    if !rest.is_empty() {
        rest = parse_and_remainder(&mut parts, rest, seconds.iter()).ok()?;
    }
    if parts.second() == Some(60) {
        None
    } else if rest.is_empty() {
        parts
            .to_naive_datetime_with_offset(0)
            .ok()
            .map(Value::DateTime)
    } else {
        parse(&mut parts, rest, offset.iter()).ok()?;
        Some(Value::Instant(parts.to_datetime().ok()?.to_utc()))
    }
}

/// Parses `[-]H:MM[:SS[.fff]]`. The hours may be above 23.
pub fn time(text: &str) -> Option<TimeDelta> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let has_fraction = clock != text;
    let parts: Vec<u32> = clock.split(':').map(digits).collect::<Option<_>>()?;
    let seconds = match parts[..] {
        [hours, minutes @ ..60] if !has_fraction => {
            i64::from(hours) * 3600 + i64::from(minutes * 60)
        }
        [hours, minutes @ ..60, seconds @ ..60] => {
            i64::from(hours) * 3600 + i64::from(minutes * 60 + seconds)
        }
        _ => return None,
    };
    let missing_digits = 9u32.checked_sub(fraction.len() as u32)?;
    let nanoseconds = digits(fraction)? * 10u32.pow(missing_digits);
    Some(TimeDelta::new(seconds, nanoseconds)? * sign)
}

/// Parses a number that consists of digits alone. `str::parse` would also accept a plus sign.
fn digits(text: &str) -> Option<u32> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_read_as_far_as_it_goes() {
        for (text, read) in [
            ("2026-01-02", Some("2026-01-02")),
            ("2026-01-02T03:04", Some("2026-01-02 03:04:00")),
            ("2026-01-02 03:04:05.5", Some("2026-01-02 03:04:05.500")),
            ("2026-01-02 03:04:05+08", Some("2026-01-01 19:04:05+00:00")),
            (
                "2026-01-02T03:04:05.25Z",
                Some("2026-01-02 03:04:05.250+00:00"),
            ),
            (
                "2026-01-02 03:04:05-03:30",
                Some("2026-01-02 06:34:05+00:00"),
            ),
            ("2026-02-30", None),
            ("2026-01-02 03", None),
            ("2026-06-30 23:59:60", None),
            ("2026-01-02 03:04:05 BC", None),
            ("26-01-02", None),
        ] {
            assert_eq!(
                date_time(text).map(|value| value.to_string()).as_deref(),
                read,
                "{text}"
            );
        }
    }
}
