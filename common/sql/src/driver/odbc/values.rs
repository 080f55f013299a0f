//! Converts parameters for an ODBC driver, and reads the values of its columns.

use anyhow::Result;
use odbc_api::parameter::{InputParameter, VarBinaryBox, VarCharBox, VarWCharBox, WithDataType};
use odbc_api::{CursorRow, DataType, Nullable};

use super::error::from_odbc;
use crate::dialect::{DatabaseKind, Dialect, Parameter, join_sql};
use crate::value::Value;

/// Longer values are bound as large objects.
const MAX_SHORT_BYTES: usize = 2000;

/// Whether MariaDB's driver misreads this character in UTF-16. It looks for the start of a
/// surrogate pair in the wrong byte, and then reads past the end of the text.
pub(super) fn is_misread(character: char) -> bool {
    character
        .encode_utf16(&mut [0; 2])
        .iter()
        .any(|unit| unit & 0xFC == 0xD8)
}

pub(super) fn is_mysql(dialect: &dyn Dialect) -> bool {
    matches!(dialect.kind(), DatabaseKind::MariaDb | DatabaseKind::MySql)
}

/// Replaces each `$n` outside quotes by `?`. Also returns the index of the parameter for each `?`.
pub(super) fn to_question_marks(sql: &str) -> (String, Vec<usize>) {
    let mut plain = String::new();
    let mut order = Vec::new();
    let mut quote = None;
    let mut characters = sql.chars().peekable();
    while let Some(character) = characters.next() {
        if character == '$' && quote.is_none() {
            let digits = String::from_iter(std::iter::from_fn(|| {
                characters.next_if(char::is_ascii_digit)
            }));
            order.extend(
                digits
                    .parse::<usize>()
                    .ok()
                    .and_then(|number| number.checked_sub(1)),
            );
            plain.push('?');
            continue;
        }
        quote = match quote {
            None => Some(character).filter(|character| matches!(character, '"' | '\'')),
            open => open.filter(|open| *open != character),
        };
        plain.push(character);
    }
    (plain, order)
}

pub(super) fn to_odbc_parameter(
    dialect: &dyn Dialect,
    parameter: &Parameter,
) -> Box<dyn InputParameter> {
    let text = |text: &str| Box::new(VarWCharBox::from_str_slice(text));
    match parameter {
        Parameter::One(Value::Null) => Box::new(VarWCharBox::null()),
        Parameter::One(Value::Bool(boolean)) => Box::new(i64::from(*boolean)),
        Parameter::One(Value::Int(number)) if let Ok(number) = i64::try_from(*number) => {
            Box::new(number)
        }
        Parameter::One(Value::Float(number)) => Box::new(*number),
        Parameter::One(Value::Bytes(bytes)) => {
            let length = bytes.len().max(1).try_into().ok();
            let kind = if bytes.len() > MAX_SHORT_BYTES {
                DataType::LongVarbinary { length }
            } else {
                DataType::Varbinary { length }
            };
            Box::new(WithDataType::new(
                VarBinaryBox::from_vec(bytes.clone()),
                kind,
            ))
        }
        // MariaDB's driver gets UTF-8, because it misreads some UTF-16. See `is_misread`.
        Parameter::One(Value::Text(text)) if is_mysql(dialect) => {
            Box::new(VarCharBox::from_string(text.clone()))
        }
        // A long text would be bound as `ntext`, which some collations refuse.
        Parameter::One(Value::Text(long))
            if long.len() > MAX_SHORT_BYTES && dialect.kind() == DatabaseKind::SqlServer =>
        {
            Box::new(WithDataType::new(
                *text(long),
                DataType::WVarchar { length: None },
            ))
        }
        Parameter::One(other) => text(&other.to_string()),
        // ODBC has no arrays, so this is the text of a PostgreSQL array.
        Parameter::TextArray(buffer, ranges) => {
            let quoted =
                |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let items = ranges.iter().map(|range| match range {
                Some(range) => quoted(&buffer[range.clone()]),
                None => "NULL".into(),
            });
            text(&format!("{{{}}}", join_sql(items, ",")))
        }
    }
}

/// Reads the value of the column with this number, which counts from 1.
pub(super) fn read_column(row: &mut CursorRow, number: u16, kind: DataType) -> Result<Value> {
    let read = match kind {
        // A 32-bit float is read as its shortest decimal, so that 0.1 stays 0.1.
        DataType::Real => {
            let mut float = Nullable::<f32>::null();
            row.get_data(number, &mut float).map_err(from_odbc)?;
            float.into_opt().map(|float| {
                if float.is_finite() {
                    Value::Text(format!("{float:e}"))
                } else {
                    Value::Float(float.into())
                }
            })
        }
        DataType::Double | DataType::Float { .. } => {
            let mut float = Nullable::<f64>::null();
            row.get_data(number, &mut float).map_err(from_odbc)?;
            float.into_opt().map(Value::Float)
        }
        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => {
            let mut bytes = Vec::new();
            let is_there = row.get_binary(number, &mut bytes).map_err(from_odbc)?;
            is_there.then_some(Value::Bytes(bytes))
        }
        _ => {
            let mut units = Vec::new();
            let is_there = row.get_wide_text(number, &mut units).map_err(from_odbc)?;
            is_there
                .then(|| String::from_utf16(&units).map(Value::Text))
                .transpose()?
        }
    };
    Ok(read.unwrap_or(Value::Null))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_parameters_lose_their_numbers() {
        let (sql, order) = to_question_marks(r#"SELECT "a$1""'" || '$2"', $12::text, $1, $12"#);
        assert_eq!(
            (sql.as_str(), order),
            (
                r#"SELECT "a$1""'" || '$2"', ?::text, ?, ?"#,
                vec![11, 0, 11]
            )
        );
    }
}
