//! The `tables` field of a message with rows: a list of sections, each with some rows of one table.
//!
//! A section without rows is called a heading, and describes its table. The doc comments of the
//! types that derive `JsonSchema` are published.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towpath_wire::{MAX_RELAY_HOPS, ShareId, cause};

use crate::table::{Column, Table, TableName};
use crate::value::ColumnType;
use crate::value::cell::JsonCell;

/// Some rows of one table, with the description of that table.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct TableSection {
    /// The table's name in the share.
    pub table: String,
    pub columns: Vec<SectionColumn>,
    /// The names of the columns that identify a row.
    pub key: Vec<String>,
    /// How the table's changes are captured. Present only in the answer to a request for the
    /// tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<String>,
    /// The shared tables that this table's foreign keys refer to, if all their rows are shared.
    /// Present only in the answer to a request for the tables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<String>,
    /// If present, the table may have changed in ways that no batch shows, and must be compared
    /// with its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compare: Option<ComparisonReason>,
    /// The shares that these changes have passed on their way to this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trail: Vec<ShareId>,
    /// The current state of some rows. Each has one cell for each of `columns`.
    #[serde(default)]
    pub rows: Vec<Vec<JsonCell>>,
    /// The keys of rows that no longer exist. Each has one cell for each column of `key`.
    #[serde(default)]
    pub gone: Vec<Vec<JsonCell>>,
}

/// A column's name and type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SectionColumn {
    pub name: String,
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: ColumnType,
    /// The column's values are padded with spaces to the length of its type. Its cells leave those
    /// spaces out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub padded: bool,
}

/// Why a table must be compared with its source, when the keys of the changed rows are not known.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum ComparisonReason {
    /// The table may have been replaced, or be half restored. If most of its rows are missing, that
    /// may be an accident.
    Unexplained,
    /// Statements have changed the table. So the rows that it lacks were deleted on purpose,
    /// however many they are.
    Deliberate,
}

impl SectionColumn {
    pub fn of(column: &Column) -> Self {
        Self {
            name: column.name.clone(),
            kind: column.kind.clone(),
            padded: column.is_padded,
        }
    }

    pub fn to_column(&self) -> Column {
        Column {
            is_padded: self.padded,
            ..Column::new(&self.name, self.kind.clone(), "")
        }
    }
}

impl TableSection {
    /// Decodes and checks the `tables` of a message.
    pub fn parse(tables: &[u8]) -> Result<Vec<Self>> {
        let sections: Vec<Self> = serde_json::from_slice(tables)
            .with_context(|| cause!("rows-break-format", "the rows break the format"))?;
        for Self {
            table, key, trail, ..
        } in &sections
        {
            ensure!(
                !key.is_empty(),
                cause!(
                    "table-without-key",
                    "table {table} comes without a key",
                    table
                )
            );
            ensure!(
                trail.len() <= MAX_RELAY_HOPS,
                cause!(
                    "rows-passed-too-many",
                    "rows of {table} have passed more than {limit} shares",
                    table,
                    limit = MAX_RELAY_HOPS
                )
            );
        }
        Ok(sections)
    }

    /// Whether both have the same columns and the same key.
    pub fn has_same_heading(&self, other: &Self) -> bool {
        self.columns == other.columns && self.key == other.key
    }

    /// The source table, as far as this heading describes it.
    pub fn to_table(&self) -> Table {
        Table {
            name: TableName::parse(&self.table),
            columns: self.columns.iter().map(SectionColumn::to_column).collect(),
            uniques: vec![self.key.clone()],
            parents: self
                .parents
                .iter()
                .map(|parent| TableName::parse(parent).name)
                .collect(),
        }
    }
}
