//! What `tables` holds in a message: a list of sections, each with some rows of one table.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use towpath_wire::{LONGEST_TRAIL, ShareId, Touched, cause};

use crate::{
    table::{Column, Table, TableName},
    value::{Type, cell::Cell},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Section {
    pub(crate) table: String,
    pub(crate) columns: Vec<Named>,
    pub(crate) key: Vec<String>,
    /// Only where a subscriber has asked for the tables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) capture: Option<String>,
    /// Likewise: the shared tables that its foreign keys point to, if all rows of those are shared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) parents: Vec<String>,
    /// The table may have changed in ways that no batch tells, so it must be compared with its
    /// source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) compare: Option<Doubt>,
    /// The shares that these changes passed on their way to this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) trail: Vec<ShareId>,
    #[serde(default)]
    pub(crate) rows: Vec<Vec<Cell>>,
    /// Keys.
    #[serde(default)]
    pub(crate) gone: Vec<Vec<Cell>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Named {
    pub(crate) name: String,
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub(crate) kind: Type,
    /// Its values are filled up with spaces to the type's length. Those are left out of its cells.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) padded: bool,
}

/// What is known of changes whose keys are not.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Doubt {
    /// The table may be another, or half restored. If most of its rows are missing, that may be a
    /// mishap.
    Unexplained,
    /// Statements have changed the table, so the rows that it lacks were deleted, however many they
    /// are.
    Deliberate,
}

impl Named {
    pub(crate) fn of(column: &Column) -> Self {
        Self {
            name: column.name.clone(),
            kind: column.kind.clone(),
            padded: column.is_padded,
        }
    }

    pub(crate) fn to_column(&self) -> Column {
        Column {
            is_padded: self.padded,
            ..Column::new(&self.name, self.kind.clone(), "")
        }
    }
}

impl Section {
    pub(crate) fn parse(tables: &[u8]) -> Result<Vec<Self>> {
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
                trail.len() <= LONGEST_TRAIL,
                cause!(
                    "rows-passed-too-many",
                    "rows of {table} have passed more than {limit} shares",
                    table,
                    limit = LONGEST_TRAIL
                )
            );
        }
        Ok(sections)
    }

    pub(crate) fn is_headed_like(&self, other: &Self) -> bool {
        self.columns == other.columns && self.key == other.key
    }

    /// The table as a subscriber knows it.
    pub(crate) fn to_table(&self) -> Table {
        Table {
            name: TableName::parse(&self.table),
            columns: self.columns.iter().map(Named::to_column).collect(),
            uniques: vec![self.key.clone()],
            parents: self
                .parents
                .iter()
                .map(|parent| TableName::parse(parent).name)
                .collect(),
        }
    }
}

/// Sections as JSON, and how many rows they have.
#[derive(Default)]
pub struct Packed {
    pub tables: Vec<u8>,
    pub summary: Vec<Touched>,
}

#[derive(Default)]
pub(crate) struct Packer {
    sections: Vec<Section>,
    /// About as many bytes as they take as JSON.
    pub(crate) weight: usize,
}

impl Packer {
    /// The section that the next row of this table goes into.
    pub(crate) fn section(&mut self, heading: &Section, trail: &[ShareId]) -> &mut Section {
        if self
            .sections
            .last()
            .is_none_or(|last| last.table != heading.table || last.trail != trail)
        {
            self.weight += 64 * (heading.columns.len() + 1);
            self.sections.push(Section {
                trail: trail.to_vec(),
                ..heading.clone()
            });
        }
        self.sections.last_mut().expect("there is one")
    }

    pub(crate) fn put(&mut self, heading: &Section, trail: &[ShareId], row: Vec<Cell>) {
        self.weight += weight(&row);
        self.section(heading, trail).rows.push(row);
    }

    pub(crate) fn remove(&mut self, heading: &Section, trail: &[ShareId], key: Vec<Cell>) {
        self.weight += weight(&key);
        self.section(heading, trail).gone.push(key);
    }

    pub(crate) fn take(&mut self) -> Result<Packed> {
        let Self { sections, weight } = std::mem::take(self);
        let mut packed = Packed {
            tables: Vec::with_capacity(weight + weight / 8),
            summary: Vec::new(),
        };
        serde_json::to_writer(&mut packed.tables, &sections)?;
        packed.summary.extend(sections.into_iter().map(
            |Section {
                 table,
                 rows,
                 gone,
                 trail,
                 ..
             }| Touched {
                table,
                trail,
                rows: rows.len() as u64,
                gone: gone.len() as u64,
            },
        ));
        Ok(packed)
    }
}

pub(crate) fn weight(cells: &[Cell]) -> usize {
    let text = |cell: &Cell| {
        cell.as_object()
            .and_then(|tagged| tagged.values().next())
            .unwrap_or(cell)
            .as_str()
            .map(str::len)
    };
    cells.iter().map(|cell| 4 + text(cell).unwrap_or(8)).sum()
}
