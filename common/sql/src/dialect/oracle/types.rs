//! Reads Oracle's declared types.

use crate::value::{ColumnLength, ColumnType, split_declared_type};

/// Interprets a declared type. An unknown type is treated as text.
pub(super) fn parse_type(declared: &str) -> ColumnType {
    let (words, sizes) = split_declared_type(declared);
    let digits = sizes.first().copied().unwrap_or(6);
    match (words.as_str(), &sizes[..]) {
        ("number", &[0..=4, 0]) => ColumnType::signed(16),
        ("number", &[0..=9, 0]) => ColumnType::signed(32),
        ("number", &[0..=18, 0]) => ColumnType::signed(64),
        ("number", &[digits, scale]) => ColumnType::Decimal(Some((digits, scale))),
        ("number" | "float", _) => ColumnType::Decimal(None),
        ("binary_float", _) => ColumnType::Float32,
        ("binary_double", _) => ColumnType::Float64,
        ("varchar2" | "nvarchar2", &[max]) => ColumnType::Text(ColumnLength::AtMost(max)),
        ("char" | "nchar", &[size]) => ColumnType::Text(ColumnLength::Fixed(size)),
        ("raw", &[max]) => ColumnType::Bytes(ColumnLength::AtMost(max)),
        ("blob" | "long raw", _) => ColumnType::BYTES,
        ("date", _) => ColumnType::DateTime(0),
        ("timestamp", _) => ColumnType::DateTime(digits),
        ("timestamp with time zone" | "timestamp with local time zone", _) => {
            ColumnType::Instant(digits)
        }
        _ => ColumnType::TEXT,
    }
}
