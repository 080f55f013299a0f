//! Records which keys the readers ask for, and turns that into JSON Schema.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

/// In `outline.toml`, this key stands for any name that a user chooses.
const ANY_NAME: &str = "*";

/// The keys of each kind of table, by the table's prefix, such as `share.`.
pub(crate) type KeySurvey = BTreeMap<String, SurveyedKeys>;

/// The keys that were asked for in all tables with one prefix.
#[derive(Default)]
pub(crate) struct SurveyedKeys {
    shapes: BTreeMap<String, Vec<ValueShape>>,
    /// How many of the tables required each key. The schema requires a key only if all did.
    required: BTreeMap<String, usize>,
    tables: usize,
}

impl SurveyedKeys {
    pub(crate) fn allow(&mut self, key: &str, shape: ValueShape) {
        let shapes = self.shapes.entry(key.into()).or_default();
        if !shapes.contains(&shape) {
            shapes.push(shape);
        }
    }

    pub(crate) fn require(&mut self, key: &str) {
        *self.required.entry(key.into()).or_default() += 1;
    }

    pub(crate) fn count_table(&mut self) {
        self.tables += 1;
    }

    pub(crate) fn schema(&self) -> Value {
        let either = |shapes: &[ValueShape]| match shapes {
            [one] => one.schema(),
            _ => json!({ "anyOf": Vec::from_iter(shapes.iter().map(ValueShape::schema)) }),
        };
        let mut keys = Map::from_iter(
            self.shapes
                .iter()
                .map(|(key, shapes)| (key.clone(), either(shapes))),
        );
        let others = keys.remove(ANY_NAME).unwrap_or(false.into());
        let required = self
            .required
            .iter()
            .filter(|(_, count)| **count == self.tables)
            .map(|(key, _)| key);
        json!({
            "type": "object", "properties": keys, "required": Vec::from_iter(required), "additionalProperties": others
        })
    }
}

/// The form that a key's value may have.
#[derive(PartialEq)]
pub(crate) enum ValueShape {
    Text,
    Flag,
    /// A whole number, with its minimum and maximum.
    Integer(i64, i64),
    /// A number, or a text with a unit.
    Amount,
    /// Any value that is no list or table.
    Single,
    /// One of these words, or a text with a variable.
    Word(Vec<&'static str>),
    /// A text, or a table with exactly these keys.
    TextOrTable(&'static [&'static str]),
    /// A table, given by the prefix of its keys.
    Table(String),
    /// A list, or one of its items alone.
    List(Box<Self>),
}

impl ValueShape {
    fn schema(&self) -> Value {
        match self {
            Self::Text => json!({ "type": "string" }),
            Self::Flag => json!({ "type": "boolean" }),
            Self::Integer(min, max) => {
                json!({ "type": "integer", "minimum": min, "maximum": max })
            }
            Self::Amount => json!({ "type": ["number", "string"] }),
            Self::Single => json!({ "type": ["boolean", "number", "string"] }),
            Self::Word(words) => {
                json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": "[$][{]" }] })
            }
            Self::TextOrTable(keys) => json!({
                "type": ["string", "object"], "required": keys, "maxProperties": keys.len(),
                "additionalProperties": Self::Text.schema()
            }),
            Self::Table(prefix) => {
                json!({ "$ref": format!("#/$defs/{}", prefix.trim_end_matches('.')) })
            }
            Self::List(item) => {
                json!({ "anyOf": [item.schema(), { "type": "array", "items": item.schema() }] })
            }
        }
    }
}
