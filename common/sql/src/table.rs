//! What a database says about one of its tables or views.

use std::fmt;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use towpath_config::TableMapping;
use towpath_wire::cause;

use crate::value::{Length, Type};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableName {
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) name: TableName,
    pub(crate) columns: Vec<Column>,
    /// The sets of columns that no two rows have in common, the primary key first.
    pub(crate) uniques: Vec<Vec<String>>,
    /// The tables that its foreign keys point to, without their schemas.
    pub(crate) parents: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) kind: Type,
    /// Its type in the engine's own words.
    pub(crate) declared: String,
    /// The database computes it.
    pub(crate) generated: bool,
    /// Its values are filled up with spaces, as in PostgreSQL's `char(n)`. They are read, and
    /// travel, without those.
    #[serde(default)]
    pub(crate) is_padded: bool,
    /// An identity, which can be inserted and not updated.
    #[serde(skip)]
    pub(crate) is_immutable: bool,
    /// The database may store another value than it is given, and not say so.
    #[serde(skip)]
    pub(crate) may_alter: bool,
    /// It has no default, collation or comment of a user's, so giving it a wider type loses
    /// nothing.
    #[serde(skip)]
    pub(crate) has_only_type: bool,
    /// It is NOT NULL.
    #[serde(skip)]
    pub(crate) is_required: bool,
    /// What its stored bytes really are.
    #[serde(skip)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// A longer value need not be read whole, since its row will be refused.
    #[serde(skip)]
    pub(crate) most_bytes: Option<usize>,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, kind: Type, declared: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind,
            declared: declared.into(),
            generated: false,
            is_padded: false,
            is_immutable: false,
            may_alter: false,
            has_only_type: false,
            is_required: false,
            encoding: None,
            most_bytes: None,
        }
    }

    /// The type of a column that is made for its values. That pads them only if this one does.
    pub(crate) fn kind_to_create(&self) -> Type {
        match self.kind {
            Type::Text(Length::Fixed(size)) if !self.is_padded => Type::Text(Length::AtMost(size)),
            _ => self.kind.clone(),
        }
    }
}

impl TableName {
    /// `name` or `schema.name`. A dot inside either is written `\.`.
    pub(crate) fn parse(text: &str) -> Self {
        let dot = text
            .match_indices('.')
            .map(|(at, _)| at)
            .find(|&at| !text[..at].ends_with('\\'));
        let plain = |part: &str| part.replace("\\.", ".");
        Self {
            schema: dot.map(|at| plain(&text[..at])),
            name: plain(&text[dot.map_or(0, |at| at + 1)..]),
        }
    }

    /// A name without a schema may be in any.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        let schemas = self.schema.as_ref().zip(other.schema.as_ref());
        self.name.eq_ignore_ascii_case(&other.name)
            && schemas.is_none_or(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
    }

    /// The name of the table that its rows go into.
    pub(crate) fn mapped_by(&self, mapping: &TableMapping) -> Self {
        mapping.into.as_deref().map_or(
            Self {
                schema: None,
                ..self.clone()
            },
            Self::parse,
        )
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema
            .iter()
            .try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

impl Table {
    pub(crate) fn points_to(&self, other: &TableName) -> bool {
        self.parents
            .iter()
            .any(|parent| parent.eq_ignore_ascii_case(&other.name))
    }

    /// Engines differ in the letter case that they give to names, so that counts only between
    /// equals.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| {
            self.columns
                .iter()
                .position(|column| column.name.eq_ignore_ascii_case(name))
        })
    }

    pub(crate) fn require(&self, name: &str) -> Result<usize> {
        self.find(name).with_context(|| {
            let names =
                Vec::from_iter(self.columns.iter().map(|column| column.name.as_str())).join(", ");
            cause!(
                "no-such-column",
                "{table} has no column {column}; it has {columns}",
                table = self.name,
                column = format!("{name:?}"),
                columns = names
            )
        })
    }
}
