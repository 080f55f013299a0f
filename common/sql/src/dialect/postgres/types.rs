//! Reads PostgreSQL's declared types.

use crate::value::{ColumnLength, ColumnType, split_declared_type};

/// Interprets a type as `format_type` prints it. An unknown type is treated as text.
pub(super) fn parse_type(declared: &str) -> ColumnType {
    let (words, sizes) = split_declared_type(declared);
    let digits = sizes.first().copied().unwrap_or(6);
    // An extension's type may come with its schema.
    match (words.rsplit('.').next().unwrap_or_default(), &sizes[..]) {
        ("boolean", _) => ColumnType::Bool,
        ("smallint", _) => ColumnType::signed(16),
        ("integer", _) => ColumnType::signed(32),
        ("bigint", _) => ColumnType::signed(64),
        ("numeric", &[digits, scale]) => ColumnType::Decimal(Some((digits, scale))),
        ("numeric", _) => ColumnType::Decimal(None),
        ("money", _) => ColumnType::Decimal(Some((19, 2))),
        ("real", _) => ColumnType::Float32,
        ("double precision", _) => ColumnType::Float64,
        ("character varying", &[max]) => ColumnType::Text(ColumnLength::AtMost(max)),
        ("character", &[size]) => ColumnType::Text(ColumnLength::Fixed(size)),
        ("bytea", _) => ColumnType::BYTES,
        ("date", _) => ColumnType::Date,
        ("time without time zone", _) => ColumnType::Time(digits),
        ("timestamp without time zone", _) => ColumnType::DateTime(digits),
        ("timestamp with time zone", _) => ColumnType::Instant(digits),
        ("json" | "jsonb", _) => ColumnType::Json,
        ("uuid", _) => ColumnType::Uuid,
        ("geometry" | "geography", _) => ColumnType::Geometry,
        _ => ColumnType::TEXT,
    }
}
