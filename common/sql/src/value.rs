//! One cell, whatever engine it came from, and the types that a column can have.

use std::fmt;

use bigdecimal::BigDecimal;
use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use towpath_wire::{Cause, cause};

/// What an engine holds and none of these can, such as a zero date, is the `Text` that it prints.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Int(i128),
    Decimal(BigDecimal),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Date(NaiveDate),
    /// MySQL's may be negative, or longer than a day.
    Time(TimeDelta),
    DateTime(NaiveDateTime),
    Instant(DateTime<Utc>),
}

pub(crate) type Row = Vec<Value>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Type {
    Bool,
    Int {
        min: i128,
        max: i128,
    },
    /// With its digits in all, and after the point.
    Decimal(Option<(u32, u32)>),
    /// SQLite's NUMERIC and DECIMAL, which hold a 64-bit integer or else a float.
    Numeric,
    Float32,
    Float64,
    Text(Length),
    Bytes(Length),
    Date,
    /// Each with its digits of a second.
    Time(u32),
    DateTime(u32),
    Instant(u32),
    Json,
    Uuid,
    Enum(Vec<String>),
    /// WKB, in its extended form where it has an SRID.
    Geometry,
    /// An SQLite column without a type.
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Length {
    Any,
    AtMost(u32),
    /// Shorter values are padded.
    Fixed(u32),
}

impl Length {
    fn widened_for(self, other: Self) -> Self {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => Self::Any,
            (Self::Fixed(ours), Self::Fixed(theirs)) => Self::Fixed(ours.max(theirs)),
            (
                Self::AtMost(ours) | Self::Fixed(ours),
                Self::AtMost(theirs) | Self::Fixed(theirs),
            ) => Self::AtMost(ours.max(theirs)),
        }
    }
}

impl Type {
    pub(crate) const TEXT: Self = Self::Text(Length::Any);
    pub(crate) const BYTES: Self = Self::Bytes(Length::Any);

    pub(crate) const fn signed(bits: u32) -> Self {
        Self::Int {
            min: -(1 << (bits - 1)),
            max: (1 << (bits - 1)) - 1,
        }
    }

    pub(crate) const fn unsigned(bits: u32) -> Self {
        Self::Int {
            min: 0,
            max: (1 << bits) - 1,
        }
    }

    /// Whether it is an integer type whose every value fits a signed one of so many bits.
    pub(crate) fn fits_signed(&self, bits: u32) -> bool {
        matches!(*self, Self::Int { min, max } if min >= -(1 << (bits - 1)) && max < 1 << (bits - 1))
    }

    /// The least type that holds every value of both, if one of their kinds does.
    pub(crate) fn common_supertype(&self, other: &Self) -> Option<Self> {
        self.widened_to(other).or_else(|| other.widened_to(self))
    }

    /// For types of which `other` is of the same kind, or of a wider one.
    fn widened_to(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (
                Self::Int { min, max },
                Self::Int {
                    min: low,
                    max: high,
                },
            ) => Self::Int {
                min: *min.min(low),
                max: *max.max(high),
            },
            (Self::Int { min, max }, Self::Decimal(_)) => {
                Self::Decimal(Some((min.abs().max(*max).ilog10() + 1, 0))).widened_to(other)?
            }
            (Self::Decimal(Some((digits, scale))), Self::Decimal(Some((more, finer)))) => {
                let whole = digits
                    .saturating_sub(*scale)
                    .max(more.saturating_sub(*finer));
                Self::Decimal(Some((whole + scale.max(finer), *scale.max(finer))))
            }
            (Self::Decimal(_), Self::Decimal(None))
            | (Self::Float32, Self::Float64)
            | (Self::Date, Self::DateTime(_)) => other.clone(),
            (Self::Text(ours), Self::Text(theirs)) => Self::Text(ours.widened_for(*theirs)),
            (Self::Bytes(ours), Self::Bytes(theirs)) => Self::Bytes(ours.widened_for(*theirs)),
            (Self::Uuid | Self::Json, &Self::TEXT) => Self::TEXT,
            _ => return None,
        })
    }

    /// Types of one family hold the same sort of thing, in different sizes.
    pub(crate) fn family(&self) -> &'static str {
        match self {
            Self::Bool
            | Self::Int { .. }
            | Self::Decimal(_)
            | Self::Numeric
            | Self::Float32
            | Self::Float64 => "numbers",
            Self::Text(_) | Self::Json | Self::Uuid | Self::Enum(_) | Self::Any => "text",
            Self::Bytes(_) | Self::Geometry => "bytes",
            Self::Date | Self::DateTime(_) => "dates without a zone",
            Self::Instant(_) => "dates with a zone",
            Self::Time(_) => "times",
        }
    }
}

/// A family's name is stored with a table's progress, so it comes as text.
pub(crate) fn family_in_words(family: &str) -> Cause {
    let all = [
        cause!("family-numbers", "numbers"),
        cause!("family-text", "text"),
        cause!("family-bytes", "bytes"),
        cause!("family-dates", "dates without a zone"),
        cause!("family-instants", "dates with a zone"),
        cause!("family-times", "times"),
    ];
    all.into_iter()
        .find(|words| *words == family)
        .unwrap_or_else(|| family.into())
}

/// As `collect`, which would grow the row step by step.
pub(crate) fn try_collect_row<E>(
    mut values: impl ExactSizeIterator<Item = Result<Value, E>>,
) -> Result<Row, E> {
    let mut row = Row::with_capacity(values.len());
    values
        .try_for_each(|value| value.map(|value| row.push(value)))
        .map(|()| row)
}

pub(crate) fn row_size(row: &Row) -> usize {
    row.iter().map(Value::memory_size).sum()
}

impl Value {
    /// Unlike `==`, this holds for two NaNs.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self == other
            || matches!((self, other), (Self::Float(a), Self::Float(b)) if a.is_nan() && b.is_nan())
    }

    /// About how much memory it takes.
    pub(crate) fn memory_size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                _ => 0,
            }
    }

    /// Short enough for a message.
    pub(crate) fn brief(&self) -> String {
        match self {
            Self::Text(text) if text.len() > 60 => format!("{:?}…", format!("{text:.40}")),
            Self::Text(text) => format!("{text:?}"),
            Self::Bytes(bytes) if bytes.len() > 20 => format!("{} bytes", bytes.len()),
            other => format!("{:.80}", other.to_string()),
        }
    }
}

/// The form that loses nothing.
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
                let (sign, seconds) = (
                    if *time < TimeDelta::zero() { "-" } else { "" },
                    time.num_seconds().abs(),
                );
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
