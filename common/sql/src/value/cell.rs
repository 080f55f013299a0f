//! The form of values in JSON messages.
//!
//! A cell is read with the type of its column, so most are a plain number or string. A value that
//! is not of its column's type is an object with a tag, such as `{"text": "0000-00-00"}`. SQLite
//! allows such values, and MySQL's zero dates are among them.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use towpath_wire::cause;

use super::fit::interpret;
use super::types::ColumnType;
use super::{Row, Value};
use crate::table::Column;

/// A value in JSON.
pub type JsonCell = serde_json::Value;

/// Every JSON reader holds signed integers of this many bits exactly. Wider types travel as
/// strings.
const JSON_SAFE_BITS: u32 = 54;

/// Encodes a value of a column of this type.
pub fn write(value: Value, kind: &ColumnType) -> JsonCell {
    match (value, kind) {
        (Value::Null, _) => JsonCell::Null,
        (Value::Bool(boolean), _) => boolean.into(),
        (Value::Int(number), ColumnType::Int { .. })
            if kind.fits_signed(JSON_SAFE_BITS) && number.abs() < 1 << JSON_SAFE_BITS =>
        {
            (number as i64).into()
        }
        (Value::Int(number), ColumnType::Int { min, max }) if (*min..=*max).contains(&number) => {
            number.to_string().into()
        }
        (Value::Int(number), ColumnType::Numeric) => number.to_string().into(),
        (Value::Int(number), _) => json!({ "int": number.to_string() }),
        (Value::Float(number), _)
            if number.is_finite() && matches!(kind, ColumnType::Float32 | ColumnType::Float64) =>
        {
            number.into()
        }
        (
            float @ Value::Float(_),
            ColumnType::Float32 | ColumnType::Float64 | ColumnType::Decimal(_),
        ) if is_non_finite(&float) => float.to_string().into(),
        (float @ Value::Float(_), ColumnType::Numeric) => float.to_string().into(),
        (float @ Value::Float(_), _) => json!({ "float": float.to_string() }),
        (
            Value::Text(text),
            ColumnType::Text(_)
            | ColumnType::Json
            | ColumnType::Enum(_)
            | ColumnType::Any
            | ColumnType::Uuid,
        ) => text.into(),
        (Value::Text(text), _) => json!({ "text": text }),
        (Value::Bytes(bytes), ColumnType::Bytes(_) | ColumnType::Geometry) => {
            BASE64_STANDARD.encode(bytes).into()
        }
        (Value::Bytes(bytes), _) => json!({ "bytes": BASE64_STANDARD.encode(bytes) }),
        (other, _) => {
            // Without this capacity, printing a time would reallocate the string three times.
            let mut text = String::with_capacity(40);
            let _ = write!(text, "{other}");
            text.into()
        }
    }
}

fn is_non_finite(float: &Value) -> bool {
    matches!(float, Value::Float(number) if !number.is_finite())
}

/// Decodes a cell of a column of this type. `None` if the cell breaks the format.
pub fn read(cell: JsonCell, kind: &ColumnType) -> Option<Value> {
    let bytes = |text: &str| BASE64_STANDARD.decode(text).ok().map(Value::Bytes);
    match (cell, kind) {
        (JsonCell::Null, _) => Some(Value::Null),
        (JsonCell::Bool(boolean), _) => Some(Value::Bool(boolean)),
        (JsonCell::Number(number), ColumnType::Float32 | ColumnType::Float64) => {
            number.as_f64().map(Value::Float)
        }
        (JsonCell::Number(number), _) => number.as_i128().map(Value::Int),
        (JsonCell::String(text), ColumnType::Bytes(_) | ColumnType::Geometry) => bytes(&text),
        (
            JsonCell::String(text),
            ColumnType::Text(_)
            | ColumnType::Json
            | ColumnType::Enum(_)
            | ColumnType::Any
            | ColumnType::Uuid,
        ) => Some(Value::Text(text)),
        (JsonCell::String(text), _) => Some(interpret(Value::Text(text), kind)),
        (JsonCell::Object(tagged), _) => match tagged.into_iter().next()? {
            (tag, JsonCell::String(text)) if tag == "text" => Some(Value::Text(text)),
            (tag, JsonCell::String(text)) if tag == "bytes" => bytes(&text),
            (tag, JsonCell::String(text)) if tag == "int" => text.parse().ok().map(Value::Int),
            (tag, JsonCell::String(text)) if tag == "float" => text.parse().ok().map(Value::Float),
            _ => None,
        },
        (JsonCell::Array(_), _) => None,
    }
}

/// Encodes a row, with one cell for each column.
pub fn write_all(row: Row, columns: &[Column]) -> Vec<JsonCell> {
    row.into_iter()
        .zip(columns)
        .map(|(value, column)| write(value, &column.kind))
        .collect()
}

/// Decodes a row. Fails unless it has exactly one valid cell for each column.
pub fn read_all<'a>(
    cells: Vec<JsonCell>,
    columns: impl Iterator<Item = &'a Column>,
) -> Result<Row> {
    let mut cells = cells.into_iter();
    let mut row = Row::with_capacity(columns.size_hint().0);
    for column in columns {
        let value = cells.next().and_then(|cell| read(cell, &column.kind));
        row.push(value.with_context(|| {
            cause!(
                "row-breaks-format",
                "a row breaks the format at column {column}",
                column = column.name
            )
        })?);
    }
    ensure!(
        cells.next().is_none(),
        cause!(
            "row-too-many-cells",
            "a row has more cells than there are columns"
        )
    );
    Ok(row)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::types::UNSIZED_TYPES;

    #[test]
    fn every_value_comes_back_from_json_in_every_type_of_column() {
        let sized = "int8 int64 uint1 uint64 decimal(40,10) text(3) char(3) bytes(2) binary(2) time(6) datetime(0) instant(9)";
        let names = sized
            .split(' ')
            .chain(UNSIZED_TYPES.map(|(name, _)| name))
            .chain([r#"enum["a(1)","b"]"#]);
        let texts = [
            "",
            "1",
            "1.50",
            "NaN",
            "-Infinity",
            "18446744073709551615",
            "0000-00-00",
            "2026-01-01 08:00:00+08",
            "-838:59:59",
        ];
        let others = [
            Value::Null,
            Value::Int(i64::MIN.into()),
            Value::Float(0.1 + 0.2),
            Value::Float(f64::INFINITY),
            Value::Bytes(vec![0, 255]),
        ];
        for name in names {
            let kind: ColumnType = name.parse().unwrap();
            assert_eq!(kind.to_string(), name);
            for value in texts
                .map(|text| Value::Text(text.into()))
                .into_iter()
                .chain(others.clone())
            {
                let value = interpret(value, &kind);
                let json = write(value.clone(), &kind).to_string();
                let back = read(serde_json::from_str(&json).unwrap(), &kind).unwrap();
                assert!(
                    back.is(&value),
                    "{value:?} in {name} came back as {back:?} from {json}"
                );
            }
        }
        for name in [
            "int0",
            "int128",
            "decimal(1,4000000000)",
            "time(10)",
            "blob",
            "enum[1]",
        ] {
            assert!(name.parse::<ColumnType>().is_err(), "{name}");
        }
    }
}
