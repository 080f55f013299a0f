//! The description of a table or view, as a database's catalogue gives it.
//!
//! These types also travel to the producer, in the projection of a verification.

use std::fmt;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use towpath_config::TableMapping;
use towpath_wire::cause;

use crate::value::{ColumnLength, ColumnType};

/// A table or view.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The unique keys as lists of column names, with the primary key first.
    pub uniques: Vec<Vec<String>>,
    /// The names of the tables that its foreign keys refer to, without their schemas.
    pub parents: Vec<String>,
}

/// A column of a table or view.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// The type as the database spells it.
    pub declared: String,
    /// The database computes its values.
    pub generated: bool,
    /// The values are padded with spaces, as in PostgreSQL's `char(n)`. They are read, and travel,
    /// without the padding.
    #[serde(default)]
    pub is_padded: bool,
    /// The column is an identity, which can be inserted but not updated.
    #[serde(skip)]
    pub is_immutable: bool,
    /// The database may silently store another value than it is given, so rows must be read back.
    #[serde(skip)]
    pub may_alter: bool,
    /// The column has no default, collation or comment of a user's. So declaring it again with a
    /// wider type loses nothing.
    #[serde(skip)]
    pub has_only_type: bool,
    /// The column is NOT NULL.
    #[serde(skip)]
    pub is_required: bool,
    /// The real encoding of its stored bytes, if the config gives one.
    #[serde(skip)]
    pub encoding: Option<&'static Encoding>,
    /// A value longer than this need not be read whole, since its row will be refused.
    #[serde(skip)]
    pub max_bytes: Option<usize>,
}

/// The name of a table or view, unquoted. Without a schema, it is in the connection's default one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl Column {
    /// A column with no special properties.
    pub fn new(name: impl Into<String>, kind: ColumnType, declared: impl Into<String>) -> Self {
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
            max_bytes: None,
        }
    }

    /// The type of a new column for this column's values. It is a `char(n)` only if this column
    /// pads its values.
    pub fn kind_to_create(&self) -> ColumnType {
        match self.kind {
            ColumnType::Text(ColumnLength::Fixed(size)) if !self.is_padded => {
                ColumnType::Text(ColumnLength::AtMost(size))
            }
            _ => self.kind.clone(),
        }
    }
}

impl TableName {
    /// Reads `name` or `schema.name`. A dot inside either part is written `\.`.
    pub fn parse(text: &str) -> Self {
        let mut dots = text.match_indices('.').map(|(at, _)| at);
        let separator = dots.find(|&at| !text[..at].ends_with('\\'));
        let unescape = |part: &str| part.replace("\\.", ".");
        Self {
            schema: separator.map(|at| unescape(&text[..at])),
            name: unescape(&text[separator.map_or(0, |at| at + 1)..]),
        }
    }

    /// Whether the two may name the same table. Letter case is ignored, and a name without a schema
    /// may be in any.
    pub fn may_be(&self, other: &Self) -> bool {
        let schemas = self.schema.as_ref().zip(other.schema.as_ref());
        self.name.eq_ignore_ascii_case(&other.name)
            && schemas.is_none_or(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
    }

    /// The name of the table that this table's rows go into. By default that is the same name, in
    /// the target's default schema.
    pub fn mapped_by(&self, mapping: &TableMapping) -> Self {
        match &mapping.into {
            Some(name) => Self::parse(name),
            None => Self {
                schema: None,
                name: self.name.clone(),
            },
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{schema}.")?;
        }
        f.write_str(&self.name)
    }
}

impl Table {
    /// Whether one of its foreign keys refers to a table of this name.
    pub fn points_to(&self, other: &TableName) -> bool {
        self.parents
            .iter()
            .any(|parent| parent.eq_ignore_ascii_case(&other.name))
    }

    /// The index of a column. Databases differ in the letter case that they give to names, so case
    /// counts only where an exact match exists.
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| {
            self.columns
                .iter()
                .position(|column| column.name.eq_ignore_ascii_case(name))
        })
    }

    /// Like [`Self::find`], but fails with a list of the columns.
    pub fn require(&self, name: &str) -> Result<usize> {
        self.find(name).with_context(|| {
            let names = Vec::from_iter(self.columns.iter().map(|column| column.name.as_str()));
            cause!(
                "no-such-column",
                "{table} has no column {column}; it has {columns}",
                table = self.name,
                column = format!("{name:?}"),
                columns = names.join(", ")
            )
        })
    }
}
