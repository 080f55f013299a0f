//! A statement with its bound values.

use std::ops::Range;

use crate::value::Value;

/// SQL in which every name is quoted and every value bound.
#[derive(Default)]
pub(crate) struct Statement {
    pub(crate) sql: String,
    pub(crate) parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    One(Value),
    /// A column's values as one array of text: all of them, and where each lies. Only PostgreSQL has these.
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
