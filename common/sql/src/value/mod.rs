//! One type for the values of all databases, and the conversions that keep them exact.
//!
//! - [`Value`] is a value, and [`types`] has the types that a column can have.
//! - [`fit`] converts a value to a column's type, or refuses it.
//! - [`literal`] parses numbers and times from text.
//! - [`cell`] is the form of a value in JSON.
//! - [`digest`] hashes keys and rows.

pub mod cell;
pub mod digest;
pub mod fit;
pub mod literal;
mod types;

use std::fmt;

use bigdecimal::BigDecimal;
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};

pub(crate) use self::types::split_declared_type;
pub use self::types::{ColumnLength, ColumnType, family_in_words};

/// One value of a row.
///
/// A value that no other variant can hold, such as MySQL's zero date, is the `Text` that its
/// database prints.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    Decimal(BigDecimal),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Date(NaiveDate),
    /// A time of day. MySQL's may also be negative, or longer than a day.
    Time(TimeDelta),
    /// A date and time without a zone.
    DateTime(NaiveDateTime),
    /// A moment that is independent of any zone.
    Instant(DateTime<Utc>),
}

/// One value for each of some columns.
pub type Row = Vec<Value>;

/// Collects a row with one allocation. `collect` into a `Result` would grow it step by step.
pub(crate) fn try_collect_row<E>(
    values: impl ExactSizeIterator<Item = Result<Value, E>>,
) -> Result<Row, E> {
    let mut row = Row::with_capacity(values.len());
    for value in values {
        row.push(value?);
    }
    Ok(row)
}

/// About how many bytes of memory a row takes.
pub fn row_size(row: &Row) -> usize {
    row.iter().map(Value::memory_size).sum()
}

impl Value {
    /// Whether two values are the same. Unlike `==`, this holds for two NaNs.
    pub fn is(&self, other: &Self) -> bool {
        self == other
            || matches!((self, other), (Self::Float(a), Self::Float(b)) if a.is_nan() && b.is_nan())
    }

    /// About how many bytes of memory the value takes.
    pub fn memory_size(&self) -> usize {
        let on_heap = match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        size_of::<Self>() + on_heap
    }

    /// The value as text that is short enough for a message.
    pub fn brief(&self) -> String {
        match self {
            Self::Text(text) if text.len() > 60 => format!("{:?}…", format!("{text:.40}")),
            Self::Text(text) => format!("{text:?}"),
            Self::Bytes(bytes) if bytes.len() > 20 => format!("{} bytes", bytes.len()),
            other => format!("{:.80}", other.to_string()),
        }
    }
}

/// Prints a value without loss. Digests and bound parameters depend on this form.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(boolean) => write!(f, "{boolean}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Decimal(number) => number.write_plain_string(f),
            Self::Float(number) if number.is_infinite() => f.write_str(if *number > 0.0 {
                "Infinity"
            } else {
                "-Infinity"
            }),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Text(text) => f.write_str(text),
            Self::Bytes(bytes) => write!(f, "\\x{}", hex::encode(bytes)),
            Self::Date(date) => write!(f, "{date}"),
            Self::Time(time) => {
                let sign = if *time < TimeDelta::zero() { "-" } else { "" };
                let seconds = time.num_seconds().abs();
                let fraction =
                    DateTime::from_timestamp_nanos(time.subsec_nanos().abs().into()).format("%.f");
                write!(
                    f,
                    "{sign}{:02}:{:02}:{:02}{fraction}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60
                )
            }
            Self::DateTime(time) => write!(f, "{time}"),
            Self::Instant(time) => write!(f, "{}+00:00", time.naive_utc()),
        }
    }
}
