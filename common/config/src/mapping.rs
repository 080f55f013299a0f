//! `[tables.NAME]`: how a table's rows are to be saved.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use towpath_wire::cause;

use crate::{
    Mistakes, Rollup,
    schema::ValueShape,
    section::{ConfigSource, TomlSection},
    setting::{BoundedNumber, FromToml, ValueError, choices},
};

/// It travels to the producer for a verification, so its fields are part of the wire.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableMapping {
    pub into: Option<String>,
    /// The source's columns that tell its rows apart, for a target that is to be made.
    pub key: Vec<String>,
    /// By the target's name for each. Columns that are not named keep their own.
    pub columns: BTreeMap<String, ColumnMapping>,
    pub ignore: Vec<String>,
    /// Whether a target that lacks one of the source's columns is given it.
    pub add_columns: bool,
    /// By the source's name for each column.
    pub only: BTreeMap<String, Condition>,
    /// By the name of the table that each fills.
    #[serde(skip)]
    pub rollups: BTreeMap<String, Rollup>,
}

/// Where a column's values come from, then the steps that they go through, in this order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnMapping {
    pub from: Option<String>,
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub any_of: Vec<String>,
    pub min: Option<String>,
    pub max: Option<String>,
    /// A bound was written as a number, without quotes.
    #[serde(skip)]
    pub is_numeric: bool,
}

impl Default for TableMapping {
    fn default() -> Self {
        let (into, key, columns, ignore, only, rollups) = Default::default();
        Self {
            into,
            key,
            columns,
            ignore,
            add_columns: true,
            only,
            rollups,
        }
    }
}

impl TableMapping {
    /// Reads a file that holds nothing but these, by the source's name for each table.
    pub fn load(file: &Path) -> Result<BTreeMap<String, Self>, Mistakes> {
        let (tables, mistakes) = crate::read_file(file, |mut root, _| {
            let tables = root.read_named("tables", |tables, name| {
                tables.read_within(name, Self::read)
            });
            root.finish();
            tables
        })?;
        if mistakes.is_empty() {
            Ok(tables)
        } else {
            Err(mistakes)
        }
    }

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
            columns: section.read_named("columns", |columns, name| match columns.is_table(name) {
                true => columns.read_within(name, ColumnMapping::read),
                false => columns.get(name).map(|from| ColumnMapping {
                    from: Some(from),
                    ..ColumnMapping::default()
                }),
            }),
            ignore: section.get("ignore").unwrap_or_default(),
            add_columns: section
                .get("new_columns")
                .is_none_or(|AddNewColumns(add)| add),
            only: Condition::read_all(section),
            rollups: section.read_named("rollups", |rollups, name| {
                rollups.read_within(name, Rollup::read)?
            }),
        }
    }
}

impl Condition {
    pub(crate) fn read_all(section: &mut TomlSection) -> BTreeMap<String, Self> {
        section.read_named("only", |only, name| match only.is_table(name) {
            true => only.read_within(name, |range| Self {
                any_of: Vec::new(),
                is_numeric: range.is_number("min") || range.is_number("max"),
                min: read_literal(range, "min"),
                max: read_literal(range, "max"),
            }),
            false => {
                let any_of = read_literals(only, name);
                if any_of.is_empty() {
                    only.reject(
                        name,
                        cause!(
                            "config-only",
                            "list one or more values, or write {example}",
                            example = "{ min = …, max = … }"
                        ),
                    );
                }
                Some(Self {
                    any_of,
                    ..Self::default()
                })
            }
        })
    }
}

impl ColumnMapping {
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

pub(crate) fn read_literal<'a>(section: &mut TomlSection<'a>, key: &'a str) -> Option<String> {
    section.get(key).map(|TomlLiteral(text)| text)
}

fn read_literals<'a>(section: &mut TomlSection<'a>, key: &'a str) -> Vec<String> {
    section
        .get::<Vec<TomlLiteral>>(key)
        .into_iter()
        .flatten()
        .map(|TomlLiteral(text)| text)
        .collect()
}

/// Any single value, as it is written. So 0.1 never becomes a float.
struct TomlLiteral(String);

impl FromToml for TomlLiteral {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        Ok(Self(match value {
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix())?.to_string()
            }
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Boolean(truth) => truth.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            other => String::read(other, source)?,
        }))
    }

    fn shape() -> ValueShape {
        ValueShape::Single
    }
}

#[derive(Clone, Copy)]
struct AddNewColumns(bool);

choices!(AddNewColumns: "add" => Self(true), "ignore" => Self(false));
