//! What a database says about one of its tables or views.

use std::fmt;

use anyhow::{Context, Result};

use crate::value::Type;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TableName {
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub(crate) name: TableName,
    pub(crate) columns: Vec<Column>,
    /// The sets of columns that no two rows have in common, the primary key first.
    pub(crate) uniques: Vec<Vec<String>>,
    /// The tables that its foreign keys point to, without their schemas.
    pub(crate) parents: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Type,
    /// Its type in the engine's own words.
    pub(crate) declared: String,
    /// The database computes it.
    pub(crate) generated: bool,
}

impl TableName {
    /// `name` or `schema.name`. A dot inside either is written `\.`.
    pub(crate) fn parse(text: &str) -> Self {
        let dot = text.match_indices('.').map(|(at, _)| at).find(|&at| !text[..at].ends_with('\\'));
        let plain = |part: &str| part.replace("\\.", ".");
        Self { schema: dot.map(|at| plain(&text[..at])), name: plain(&text[dot.map_or(0, |at| at + 1)..]) }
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

/// Splits `decimal(10,2) unsigned` into `decimal unsigned` and its numbers.
pub(crate) fn words_and_sizes(declared: &str) -> (String, Vec<u32>) {
    let (before, rest) = declared.split_once('(').unwrap_or((declared, ")"));
    let (sizes, after) = rest.rsplit_once(')').unwrap_or((rest, ""));
    let sizes = sizes.split(',').map(|size| size.trim().parse()).collect::<Result<_, _>>();
    (format!("{}{after}", before.trim()).to_lowercase(), sizes.unwrap_or_default())
}
