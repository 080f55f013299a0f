//! The types that a column can have, whatever its database calls them, and their names in messages.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::de::Error;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towpath_wire::{Cause, cause};

/// The set of values that a column can hold.
#[derive(Debug, Clone, PartialEq)]
pub enum ColumnType {
    Bool,
    Int {
        min: i128,
        max: i128,
    },
    /// An exact number. If it is limited: its number of digits in all, and after the point.
    Decimal(Option<(u32, u32)>),
    /// SQLite's NUMERIC and DECIMAL, which hold a 64-bit integer or else a float.
    Numeric,
    Float32,
    Float64,
    Text(ColumnLength),
    Bytes(ColumnLength),
    Date,
    /// A time of day, with its number of digits for fractions of a second.
    Time(u32),
    /// A date and time without a zone, with its number of digits for fractions of a second.
    DateTime(u32),
    /// A moment that is independent of any zone, with its number of digits for fractions of a
    /// second.
    Instant(u32),
    Json,
    Uuid,
    /// One of these labels.
    Enum(Vec<String>),
    /// WKB, in its extended form where it has an SRID.
    Geometry,
    /// An SQLite column without a type.
    Any,
}

/// The length of a text in characters, or of a binary value in bytes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ColumnLength {
    Any,
    AtMost(u32),
    /// Shorter values are padded.
    Fixed(u32),
}

impl ColumnType {
    pub const TEXT: Self = Self::Text(ColumnLength::Any);
    pub(crate) const BYTES: Self = Self::Bytes(ColumnLength::Any);

    pub const fn signed(bits: u32) -> Self {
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

    /// Whether this is an integer type whose values all fit a signed integer of this many bits.
    pub fn fits_signed(&self, bits: u32) -> bool {
        let limit = 1 << (bits - 1);
        matches!(*self, Self::Int { min, max } if min >= -limit && max < limit)
    }

    /// The smallest type that holds every value of both, if there is one of the same sort as
    /// either.
    pub fn common_supertype(&self, other: &Self) -> Option<Self> {
        self.widened_to(other).or_else(|| other.widened_to(self))
    }

    /// [`Self::common_supertype`] for the cases in which `other` is of the same sort or a wider
    /// one.
    fn widened_to(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            _ if self == other => self.clone(),
            (
                Self::Int { min, max },
                Self::Int {
                    min: other_min,
                    max: other_max,
                },
            ) => Self::Int {
                min: *min.min(other_min),
                max: *max.max(other_max),
            },
            (Self::Int { min, max }, Self::Decimal(_)) => {
                let digits = min.abs().max(*max).ilog10() + 1;
                Self::Decimal(Some((digits, 0))).widened_to(other)?
            }
            (
                Self::Decimal(Some((digits, scale))),
                Self::Decimal(Some((other_digits, other_scale))),
            ) => {
                let whole = digits
                    .saturating_sub(*scale)
                    .max(other_digits.saturating_sub(*other_scale));
                Self::Decimal(Some((
                    whole + scale.max(other_scale),
                    *scale.max(other_scale),
                )))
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

    /// The name of the type's family. The types of a family hold the same sort of thing, in
    /// different sizes. These names are stored in checkpoints.
    pub fn family(&self) -> &'static str {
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

impl ColumnLength {
    /// The shortest length that allows all values of both.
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

/// A family's name as a cause that can be translated. It takes text, because the name may come from
/// a checkpoint.
pub fn family_in_words(family: &str) -> Cause {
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

/// The types whose names in messages have no parameters.
pub(super) const UNSIZED_TYPES: [(&str, ColumnType); 13] = [
    ("bool", ColumnType::Bool),
    ("decimal", ColumnType::Decimal(None)),
    ("number", ColumnType::Numeric),
    ("float32", ColumnType::Float32),
    ("float64", ColumnType::Float64),
    ("text", ColumnType::TEXT),
    ("bytes", ColumnType::BYTES),
    ("date", ColumnType::Date),
    ("json", ColumnType::Json),
    ("uuid", ColumnType::Uuid),
    ("geometry", ColumnType::Geometry),
    ("any", ColumnType::Any),
    (
        "year",
        ColumnType::Int {
            min: 1901,
            max: 2155,
        },
    ),
];

/// Prints the type's name in messages.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((name, _)) = UNSIZED_TYPES.iter().find(|(_, kind)| kind == self) {
            return f.write_str(name);
        }
        match self {
            Self::Int { min: 0, max } => write!(f, "uint{}", max.count_ones()),
            Self::Int { max, .. } => write!(f, "int{}", max.count_ones() + 1),
            Self::Decimal(Some((digits, scale))) => write!(f, "decimal({digits},{scale})"),
            Self::Text(ColumnLength::AtMost(max)) => write!(f, "text({max})"),
            Self::Text(ColumnLength::Fixed(size)) => write!(f, "char({size})"),
            Self::Bytes(ColumnLength::AtMost(max)) => write!(f, "bytes({max})"),
            Self::Bytes(ColumnLength::Fixed(size)) => write!(f, "binary({size})"),
            Self::Time(digits) => write!(f, "time({digits})"),
            Self::DateTime(digits) => write!(f, "datetime({digits})"),
            Self::Instant(digits) => write!(f, "instant({digits})"),
            Self::Enum(labels) => write!(f, "enum{}", json!(labels)),
            _ => f.write_str("any"),
        }
    }
}

impl FromStr for ColumnType {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (word, sizes) = split_declared_type(text);
        let bits = |prefix| {
            word.strip_prefix(prefix)?
                .parse()
                .ok()
                .filter(|bits| (1..=64).contains(bits))
        };
        let kind = match (word.as_str(), &sizes[..]) {
            _ if text.starts_with("enum[") => serde_json::from_str(&text[4..]).ok().map(Self::Enum),
            ("decimal", &[digits @ 1..=1000, scale @ ..=1000]) => {
                Some(Self::Decimal(Some((digits, scale))))
            }
            ("text", &[max]) => Some(Self::Text(ColumnLength::AtMost(max))),
            ("char", &[size]) => Some(Self::Text(ColumnLength::Fixed(size))),
            ("bytes", &[max]) => Some(Self::Bytes(ColumnLength::AtMost(max))),
            ("binary", &[size]) => Some(Self::Bytes(ColumnLength::Fixed(size))),
            ("time", &[digits @ ..=9]) => Some(Self::Time(digits)),
            ("datetime", &[digits @ ..=9]) => Some(Self::DateTime(digits)),
            ("instant", &[digits @ ..=9]) => Some(Self::Instant(digits)),
            _ => {
                let named = UNSIZED_TYPES.into_iter().find(|(name, _)| *name == text);
                named
                    .map(|(_, kind)| kind)
                    .or(bits("int").map(Self::signed))
                    .or(bits("uint").map(Self::unsigned))
            }
        };
        kind.with_context(|| {
            cause!(
                "unknown-type",
                "this release does not know the type {name}; upgrade Towpath",
                name = format!("{:.40}", format!("{text:?}"))
            )
        })
    }
}

impl Serialize for ColumnType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ColumnType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(Error::custom)
    }
}

/// Splits a declared type into its words, in lower case, and its numbers. `DECIMAL(10,2) unsigned`
/// gives `decimal unsigned` and `[10, 2]`.
pub(crate) fn split_declared_type(declared: &str) -> (String, Vec<u32>) {
    let (before, rest) = declared.split_once('(').unwrap_or((declared, ")"));
    let (sizes, after) = rest.rsplit_once(')').unwrap_or((rest, ""));
    let sizes = sizes
        .split(',')
        .map(|size| size.trim().parse())
        .collect::<Result<_, _>>();
    (
        format!("{}{after}", before.trim()).to_lowercase(),
        sizes.unwrap_or_default(),
    )
}
