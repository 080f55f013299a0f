//! Reads MySQL's declared types, and knows the values that only those types have.

use crate::table::Column;
use crate::value::{ColumnLength, ColumnType, Value, literal, split_declared_type};

/// TIMESTAMP ends in 2038, so instants go into a DATETIME column with this comment.
pub(super) const UTC_COMMENT: &str = "UTC";

/// The labels of a declared type, if that is an `enum` or a `set`, whichever `word` names.
pub(super) fn labels(declared: &str, word: &str) -> Option<Vec<String>> {
    let labels = declared
        .strip_prefix(word)?
        .strip_prefix("('")?
        .strip_suffix("')")?;
    Some(
        labels
            .split("','")
            .map(|label| label.replace("''", "'").replace("\\\\", "\\"))
            .collect(),
    )
}

/// The number by which a value of an enum or a set is sorted. Compared with text, the column would
/// be compared alphabetically instead.
pub(super) fn ordinal(value: &Value, column: &Column) -> Option<Value> {
    let Value::Text(text) = value else {
        return None;
    };
    if let ColumnType::Enum(labels) = &column.kind {
        let position = labels.iter().position(|label| label == text);
        return Some(Value::Int(position.map_or(0, |at| at as i128 + 1)));
    }
    let members = labels(&column.declared, "set")?;
    let bits = text
        .split(',')
        .filter_map(|member| members.iter().position(|label| label == member));
    Some(Value::Int(bits.fold(0, |mask, bit| mask | 1 << bit)))
}

/// Whether a text has the form of a date, but has a zero part or a day that its month does not
/// have.
pub(super) fn is_impossible_date(text: &str) -> bool {
    let pattern = "0000-00-00 00:00:00.000000".bytes();
    let has_form = text.len() >= 10
        && text.len() <= pattern.len()
        && text
            .bytes()
            .zip(pattern)
            .all(|(byte, wanted)| byte == wanted || (wanted == b'0' && byte.is_ascii_digit()));
    has_form && literal::date_time(text).is_none()
}

/// Interprets a declared type. An unknown type is treated as text.
pub(super) fn parse_type(declared: &str, comment: &str) -> ColumnType {
    if let Some(labels) = labels(declared, "enum") {
        return ColumnType::Enum(labels);
    }
    let (words, sizes) = split_declared_type(declared);
    let integer = if words.contains("unsigned") {
        ColumnType::unsigned
    } else {
        ColumnType::signed
    };
    let digits = sizes.first().copied().unwrap_or(0);
    match (words.split(' ').next().unwrap_or_default(), &sizes[..]) {
        ("tinyint", [1]) => ColumnType::Bool,
        ("tinyint", _) => integer(8),
        ("smallint", _) => integer(16),
        ("mediumint", _) => integer(24),
        ("int", _) => integer(32),
        ("bigint", _) => integer(64),
        ("bit", _) => ColumnType::unsigned(digits),
        ("year", _) => ColumnType::Int {
            min: 1901,
            max: 2155,
        },
        ("decimal" | "float" | "double", &[digits, scale]) => {
            ColumnType::Decimal(Some((digits, scale)))
        }
        ("float", _) => ColumnType::Float32,
        ("double", _) => ColumnType::Float64,
        ("varchar", _) => ColumnType::Text(ColumnLength::AtMost(digits)),
        ("char", _) => ColumnType::Text(ColumnLength::Fixed(digits)),
        ("varbinary", _) => ColumnType::Bytes(ColumnLength::AtMost(digits)),
        ("binary", _) => ColumnType::Bytes(ColumnLength::Fixed(digits)),
        (blob, _) if blob.ends_with("blob") => ColumnType::BYTES,
        ("date", _) => ColumnType::Date,
        ("time", _) => ColumnType::Time(digits),
        ("datetime", _) if comment != UTC_COMMENT => ColumnType::DateTime(digits),
        ("datetime" | "timestamp", _) => ColumnType::Instant(digits),
        ("json", _) => ColumnType::Json,
        ("uuid", _) => ColumnType::Uuid,
        (shape, _)
            if ["geom", "point", "linestring", "polygon"]
                .iter()
                .any(|part| shape.contains(part)) =>
        {
            ColumnType::Geometry
        }
        _ => ColumnType::TEXT,
    }
}
