//! What a database says about one of its tables or views.

use std::fmt;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use towpath_config::TableMapping;

use crate::value::Type;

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
            encoding: None,
            most_bytes: None,
        }
    }
}

impl TableName {
    /// `name` or `schema.name`. A dot inside either is written `\.`.
    pub(crate) fn parse(text: &str) -> Self {
        let dot = text.match_indices('.').map(|(at, _)| at).find(|&at| !text[..at].ends_with('\\'));
        let plain = |part: &str| part.replace("\\.", ".");
        Self { schema: dot.map(|at| plain(&text[..at])), name: plain(&text[dot.map_or(0, |at| at + 1)..]) }
    }

    /// The name of the table that its rows go into.
    pub(crate) fn mapped(&self, mapping: &TableMapping) -> Self {
        mapping.into.as_deref().map_or(Self { schema: None, ..self.clone() }, Self::parse)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

impl Table {
    /// Engines differ in the letter case that they give to names, so that counts only between equals.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
    }

    pub(crate) fn require(&self, name: &str) -> Result<usize> {
        self.find(name).with_context(|| {
            let names = Vec::from_iter(self.columns.iter().map(|column| column.name.as_str())).join(", ");
            format!("{} has no column {name:?}; it has {names}", self.name)
        })
    }
}

/// Puts each table after those that it points to. In a circle of foreign keys, the order given decides.
pub(crate) fn parents_first<T>(
    mut unsorted: Vec<T>,
    about: impl Fn(&T) -> (&TableName, &[String]),
) -> Vec<T> {
    let mut sorted = Vec::new();
    while !unsorted.is_empty() {
        let waits = |child: &T| {
            let (name, parents) = about(child);
            let mut others = unsorted.iter().map(|other| about(other).0).filter(|other| *other != name);
            !parents.is_empty()
                && others.any(|other| parents.iter().any(|parent| parent.eq_ignore_ascii_case(&other.name)))
        };
        let free = unsorted.iter().position(|table| !waits(table));
        sorted.push(unsorted.remove(free.unwrap_or(0)));
    }
    sorted
}

/// Splits `decimal(10,2) unsigned` into `decimal unsigned` and its numbers.
pub(crate) fn words_and_sizes(declared: &str) -> (String, Vec<u32>) {
    let (before, rest) = declared.split_once('(').unwrap_or((declared, ")"));
    let (sizes, after) = rest.rsplit_once(')').unwrap_or((rest, ""));
    let sizes = sizes.split(',').map(|size| size.trim().parse()).collect::<Result<_, _>>();
    (format!("{}{after}", before.trim()).to_lowercase(), sizes.unwrap_or_default())
}
