//! `[tables.NAME]`: how a table's rows are transformed and saved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towpath_wire::cause;

use super::RollupConfig;
use crate::reader::{BoundedNumber, TomlSection, choices};
use crate::value::literal::{read_literal, read_literals};

/// How one source table is saved. A mapping is sent to the producer for a verification, so its
/// field names are part of the wire format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableMapping {
    /// The target table. The default is the source's name.
    pub into: Option<String>,
    /// The source's columns that identify a row, for a target table that is to be created.
    pub key: Vec<String>,
    /// The mapping of each column, by the target's name for it. A column that is not listed keeps
    /// its name.
    pub columns: BTreeMap<String, ColumnMapping>,
    pub ignore: Vec<String>,
    /// Whether a column that the target lacks is added to it.
    pub add_columns: bool,
    /// The conditions that a row must meet, by the source's name for each column.
    pub only: BTreeMap<String, ColumnCondition>,
    /// The roll-ups, by the name of the table that each fills.
    #[serde(skip)]
    pub rollups: BTreeMap<String, RollupConfig>,
}

/// Where a column's values come from, and then the steps that they go through, in the order of the
/// fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnMapping {
    pub from: Option<String>,
    /// A constant, instead of a column of the source.
    pub value: Option<String>,
    /// The constant holds the name of a node or share, which is text even if it is all digits.
    pub is_name: bool,
    pub encoding: Option<String>,
    pub null: Vec<String>,
    pub lookup: Option<BTreeMap<String, String>>,
    pub otherwise: Option<String>,
    pub parse: Option<String>,
    pub from_zone: Option<String>,
    pub to_zone: Option<String>,
    pub format: Option<String>,
    pub scale: Option<String>,
    pub offset: Option<String>,
    pub round: Option<u32>,
}

/// The values that a column must have: one of a list, or within a range.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnCondition {
    pub any_of: Vec<String>,
    pub min: Option<String>,
    pub max: Option<String>,
    /// A bound was written as a number, without quotes.
    #[serde(skip)]
    pub is_numeric: bool,
}

impl Default for TableMapping {
    fn default() -> Self {
        Self {
            into: None,
            key: Vec::new(),
            columns: BTreeMap::new(),
            ignore: Vec::new(),
            add_columns: true,
            only: BTreeMap::new(),
            rollups: BTreeMap::new(),
        }
    }
}

impl TableMapping {
    pub(crate) fn read(section: &mut TomlSection) -> Self {
        let into: Option<String> = section.get("into");
        if into.as_ref().is_some_and(|name| name.trim().is_empty()) {
            section.reject(
                "into",
                cause!(
                    "config-target-table",
                    "name the target's table, or leave this out to keep the source's name"
                ),
            );
        }
        Self {
            into,
            key: section.get("key").unwrap_or_default(),
            columns: section.read_named("columns", ColumnMapping::read_either_form),
            ignore: section.get("ignore").unwrap_or_default(),
            add_columns: section
                .get("new_columns")
                .is_none_or(|AddNewColumns(add)| add),
            only: ColumnCondition::read_all(section),
            rollups: section.read_named("rollups", |rollups, name| {
                rollups.read_within(name, RollupConfig::read)?
            }),
        }
    }
}

impl ColumnCondition {
    /// Reads the table `only`.
    pub(crate) fn read_all(section: &mut TomlSection) -> BTreeMap<String, Self> {
        section.read_named("only", |only, column| {
            if only.is_table(column) {
                only.read_within(column, Self::read_range)
            } else {
                Some(Self::read_values(only, column))
            }
        })
    }

    fn read_range(range: &mut TomlSection) -> Self {
        Self {
            any_of: Vec::new(),
            is_numeric: range.is_number("min") || range.is_number("max"),
            min: read_literal(range, "min"),
            max: read_literal(range, "max"),
        }
    }

    fn read_values<'a>(only: &mut TomlSection<'a>, column: &'a str) -> Self {
        let any_of = read_literals(only, column);
        if any_of.is_empty() {
            let why = cause!(
                "config-only",
                "list one or more values, or write {example}",
                example = "{ min = …, max = … }"
            );
            only.reject(column, why);
        }
        Self {
            any_of,
            ..Self::default()
        }
    }
}

impl ColumnMapping {
    /// Reads a table of steps, or its short form: just the name of the source's column.
    fn read_either_form<'a>(columns: &mut TomlSection<'a>, name: &'a str) -> Option<Self> {
        if columns.is_table(name) {
            return columns.read_within(name, Self::read);
        }
        Some(Self {
            from: Some(columns.get(name)?),
            ..Self::default()
        })
    }

    fn read(section: &mut TomlSection) -> Self {
        if section.has("from") && section.has("value") {
            section.reject(
                "value",
                cause!(
                    "config-from-or-value",
                    "a column has either `from` or a constant `value`"
                ),
            );
        }
        section.needs("otherwise", "lookup");
        let lookup = section.read_named("lookup", read_literal);
        Self {
            from: section.get("from"),
            value: read_literal(section, "value"),
            is_name: false,
            encoding: section.get("encoding"),
            null: read_literals(section, "null"),
            lookup: section.has("lookup").then_some(lookup),
            otherwise: read_literal(section, "otherwise"),
            parse: section.get("parse"),
            from_zone: section.get("from_zone"),
            to_zone: section.get("to_zone"),
            format: section.get("format"),
            scale: read_literal(section, "scale"),
            offset: read_literal(section, "offset"),
            round: section
                .get("round")
                .map(|BoundedNumber::<0, 30>(places)| places),
        }
    }
}

#[derive(Clone, Copy)]
struct AddNewColumns(bool);

choices!(AddNewColumns: "add" => Self(true), "ignore" => Self(false));
