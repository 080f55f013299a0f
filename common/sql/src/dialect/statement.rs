//! A statement with its parameters, and small helpers for writing SQL.

use std::ops::Range;

use crate::table::TableName;
use crate::value::Value;

/// SQL in which every name is quoted, and every value is a parameter.
#[derive(Default)]
pub struct Statement {
    pub sql: String,
    pub parameters: Vec<Parameter>,
}

/// What is bound to one placeholder.
pub enum Parameter {
    One(Value),
    /// One column of many rows as an array of text, which only PostgreSQL takes. The string holds
    /// all the values, and each range is one of them. `None` is NULL.
    TextArray(String, Vec<Option<Range<usize>>>),
}

impl Statement {
    /// About how many bytes the parameters take.
    pub(crate) fn parameter_bytes(&self) -> usize {
        let size = |parameter: &Parameter| match parameter {
            Parameter::One(Value::Text(text)) | Parameter::TextArray(text, _) => text.len(),
            Parameter::One(Value::Bytes(bytes)) => bytes.len(),
            Parameter::One(_) => 8,
        };
        self.parameters.iter().map(size).sum()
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

/// Joins pieces of SQL.
pub fn join_sql(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

/// A statement with one text parameter. The SQL must have the dialect's own placeholder.
pub fn with_text(sql: &str, text: &str) -> Statement {
    Statement {
        sql: sql.to_owned(),
        parameters: vec![Parameter::One(Value::Text(text.to_owned()))],
    }
}

/// A catalogue query about one table. Its parameters are the table's schema and its name.
pub fn table_query(sql: &str, table: &TableName) -> Statement {
    let parts = [
        table.schema.clone().map_or(Value::Null, Value::Text),
        Value::Text(table.name.clone()),
    ];
    Statement {
        sql: sql.to_owned(),
        parameters: parts.map(Parameter::One).into(),
    }
}

/// `count(*)` as text, in a form that every database accepts.
pub const COUNT_AS_TEXT: &str = "CAST(count(*) AS CHAR(20))";
