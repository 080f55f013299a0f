//! A statement with its bound values.

use std::ops::Range;

use crate::{table::TableName, value::Value};

/// SQL in which every name is quoted and every value bound.
#[derive(Default)]
pub(crate) struct Statement {
    pub(crate) sql: String,
    pub(crate) parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    One(Value),
    /// A column's values as one array of text: all of them, and where each lies. Only PostgreSQL
    /// has these.
    TextArray(String, Vec<Option<Range<usize>>>),
}

impl Statement {
    /// About how many bytes its values have.
    pub(crate) fn parameter_bytes(&self) -> usize {
        let weight = |parameter: &Parameter| match parameter {
            Parameter::One(Value::Text(text)) | Parameter::TextArray(text, _) => text.len(),
            Parameter::One(Value::Bytes(bytes)) => bytes.len(),
            Parameter::One(_) => 8,
        };
        self.parameters.iter().map(weight).sum()
    }
}

impl From<String> for Statement {
    fn from(sql: String) -> Self {
        Self {
            sql,
            parameters: Vec::new(),
        }
    }
}

impl From<&str> for Statement {
    fn from(sql: &str) -> Self {
        sql.to_owned().into()
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(items).join(between)
}

/// A statement with one parameter.
pub(crate) fn with_text(sql: &str, text: &str) -> Statement {
    Statement {
        sql: sql.to_owned(),
        parameters: vec![Parameter::One(Value::Text(text.to_owned()))],
    }
}

/// A query of the catalogue about one table.
pub(crate) fn about(sql: &str, table: &TableName) -> Statement {
    let parts = [
        table.schema.clone().map_or(Value::Null, Value::Text),
        Value::Text(table.name.clone()),
    ];
    Statement {
        sql: sql.to_owned(),
        parameters: parts.map(Parameter::One).into(),
    }
}

/// `count(*)` as every engine can give it.
pub(crate) const COUNT: &str = "CAST(count(*) AS CHAR(20))";
