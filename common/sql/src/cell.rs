//! Types and values as JSON spells them on the wire.

use std::{
    fmt::{self, Write},
    str::FromStr,
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize, de::Error};
use serde_json::json;
use towpath_wire::cause;

use crate::{
    engine::Shape,
    fit::interpret,
    table::{Column, split_declared_type},
    value::{Length, Row, Type, Value},
};

pub type Cell = serde_json::Value;

/// Every reader of JSON holds integers of so many bits exactly.
const JSON_SAFE_BITS: u32 = 54;

/// A value that is not of its column's type, as SQLite allows and a zero date is, says what it is.
pub(crate) fn write(value: Value, kind: &Type) -> Cell {
    match (value, kind) {
        (Value::Null, _) => Cell::Null,
        (Value::Bool(boolean), _) => boolean.into(),
        (Value::Int(number), Type::Int { .. })
            if kind.fits_signed(JSON_SAFE_BITS) && number.abs() < 1 << JSON_SAFE_BITS =>
        {
            (number as i64).into()
        }
        (Value::Int(number), Type::Int { min, max }) if (*min..=*max).contains(&number) => {
            number.to_string().into()
        }
        (Value::Int(number), Type::Numeric) => number.to_string().into(),
        (Value::Int(number), _) => json!({ "int": number.to_string() }),
        (Value::Float(number), _)
            if number.is_finite() && matches!(kind, Type::Float32 | Type::Float64) =>
        {
            number.into()
        }
        (float @ Value::Float(_), Type::Float32 | Type::Float64 | Type::Decimal(_))
            if is_non_finite(&float) =>
        {
            float.to_string().into()
        }
        (float @ Value::Float(_), Type::Numeric) => float.to_string().into(),
        (float @ Value::Float(_), _) => json!({ "float": float.to_string() }),
        (
            Value::Text(text),
            Type::Text(_) | Type::Json | Type::Enum(_) | Type::Any | Type::Uuid,
        ) => text.into(),
        (Value::Text(text), _) => json!({ "text": text }),
        (Value::Bytes(bytes), Type::Bytes(_) | Type::Geometry) => {
            BASE64_STANDARD.encode(bytes).into()
        }
        (Value::Bytes(bytes), _) => json!({ "bytes": BASE64_STANDARD.encode(bytes) }),
        (other, _) => {
            // A time would outgrow an empty string three times.
            let mut text = String::with_capacity(40);
            let _ = write!(text, "{other}");
            text.into()
        }
    }
}

fn is_non_finite(float: &Value) -> bool {
    matches!(float, Value::Float(number) if !number.is_finite())
}

pub(crate) fn read(cell: Cell, kind: &Type) -> Option<Value> {
    let bytes = |text: &str| BASE64_STANDARD.decode(text).ok().map(Value::Bytes);
    match (cell, kind) {
        (Cell::Null, _) => Some(Value::Null),
        (Cell::Bool(boolean), _) => Some(Value::Bool(boolean)),
        (Cell::Number(number), Type::Float32 | Type::Float64) => number.as_f64().map(Value::Float),
        (Cell::Number(number), _) => number.as_i128().map(Value::Int),
        (Cell::String(text), Type::Bytes(_) | Type::Geometry) => bytes(&text),
        (
            Cell::String(text),
            Type::Text(_) | Type::Json | Type::Enum(_) | Type::Any | Type::Uuid,
        ) => Some(Value::Text(text)),
        (Cell::String(text), _) => Some(interpret(Value::Text(text), kind)),
        (Cell::Object(tagged), _) => match tagged.into_iter().next()? {
            (tag, Cell::String(text)) if tag == "text" => Some(Value::Text(text)),
            (tag, Cell::String(text)) if tag == "bytes" => bytes(&text),
            (tag, Cell::String(text)) if tag == "int" => text.parse().ok().map(Value::Int),
            (tag, Cell::String(text)) if tag == "float" => text.parse().ok().map(Value::Float),
            _ => None,
        },
        (Cell::Array(_), _) => None,
    }
}

/// One cell for each column.
pub(crate) fn read_all<'a>(
    cells: Vec<Cell>,
    columns: impl Iterator<Item = &'a Column>,
) -> Result<Row> {
    let (mut cells, mut row) = (cells.into_iter(), Row::with_capacity(columns.size_hint().0));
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

impl Shape<'_> {
    pub(crate) fn key_cells(&self, row: &Row) -> Vec<Cell> {
        self.key
            .iter()
            .map(|&index| write(row[index].clone(), &self.columns[index].kind))
            .collect()
    }

    /// A row with the key that these cells spell, and nothing else in it.
    pub(crate) fn read_key(&self, cells: Vec<Cell>) -> Result<Row> {
        Ok(self.row_of(read_all(cells, self.key_columns())?))
    }
}

const UNSIZED_TYPES: [(&str, Type); 13] = [
    ("bool", Type::Bool),
    ("decimal", Type::Decimal(None)),
    ("number", Type::Numeric),
    ("float32", Type::Float32),
    ("float64", Type::Float64),
    ("text", Type::TEXT),
    ("bytes", Type::BYTES),
    ("date", Type::Date),
    ("json", Type::Json),
    ("uuid", Type::Uuid),
    ("geometry", Type::Geometry),
    ("any", Type::Any),
    (
        "year",
        Type::Int {
            min: 1901,
            max: 2155,
        },
    ),
];

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if let Some((word, _)) = UNSIZED_TYPES.iter().find(|(_, kind)| kind == self) => {
                f.write_str(word)
            }
            Self::Int { min: 0, max } => write!(f, "uint{}", max.count_ones()),
            Self::Int { max, .. } => write!(f, "int{}", max.count_ones() + 1),
            Self::Decimal(Some((digits, scale))) => write!(f, "decimal({digits},{scale})"),
            Self::Text(Length::AtMost(max)) => write!(f, "text({max})"),
            Self::Text(Length::Fixed(size)) => write!(f, "char({size})"),
            Self::Bytes(Length::AtMost(max)) => write!(f, "bytes({max})"),
            Self::Bytes(Length::Fixed(size)) => write!(f, "binary({size})"),
            Self::Time(digits) => write!(f, "time({digits})"),
            Self::DateTime(digits) => write!(f, "datetime({digits})"),
            Self::Instant(digits) => write!(f, "instant({digits})"),
            Self::Enum(labels) => write!(f, "enum{}", json!(labels)),
            _ => f.write_str("any"),
        }
    }
}

impl FromStr for Type {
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
            ("text", &[max]) => Some(Self::Text(Length::AtMost(max))),
            ("char", &[size]) => Some(Self::Text(Length::Fixed(size))),
            ("bytes", &[max]) => Some(Self::Bytes(Length::AtMost(max))),
            ("binary", &[size]) => Some(Self::Bytes(Length::Fixed(size))),
            ("time", &[digits @ ..=9]) => Some(Self::Time(digits)),
            ("datetime", &[digits @ ..=9]) => Some(Self::DateTime(digits)),
            ("instant", &[digits @ ..=9]) => Some(Self::Instant(digits)),
            _ => (UNSIZED_TYPES
                .into_iter()
                .find(|(plain, _)| *plain == text)
                .map(|(_, kind)| kind))
            .or(bits("int").map(Self::signed))
            .or(bits("uint").map(Self::unsigned)),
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

impl Serialize for Type {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let kind: Type = name.parse().unwrap();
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
            assert!(name.parse::<Type>().is_err(), "{name}");
        }
    }
}
