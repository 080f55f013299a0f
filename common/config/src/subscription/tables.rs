//! The keys of a subscription that saves rows.

use std::collections::BTreeMap;

use towpath_wire::{Cause, Name, ShareId, SharePattern, cause};

use super::{ColumnMapping, TableMapping};
use crate::DatabaseUrl;
use crate::reader::TomlSection;
use crate::value::literal::read_literal;
use crate::value::path::fill_share_placeholders;
use crate::value::pattern_mistakes::LIST_SEPARATORS;

/// The settings of a subscription whose destination is a database.
#[derive(Debug, Clone, PartialEq)]
pub struct TableDestinationConfig {
    pub database: DatabaseUrl,
    /// The tables that this node shares from the same database, each after its share's name.
    pub relayed_tables: Vec<(Name, String)>,
    include: Vec<String>,
    exclude: Vec<String>,
    /// Columns with a constant value, which every table gets.
    constants: BTreeMap<String, String>,
    tables: BTreeMap<String, TableMapping>,
    pub(crate) from: SharePattern,
}

impl TableDestinationConfig {
    pub(crate) fn read(section: &mut TomlSection, from: Option<&SharePattern>) -> Option<Self> {
        let database = section.get("database");
        let include = read_table_names(section, "include");
        let exclude = read_table_names(section, "exclude");
        let constants = section.read_named("constants", read_literal);
        let tables = section.read_named("tables", |tables, name| {
            tables.read_within(name, TableMapping::read)
        });
        let has_many_sources = from.is_some_and(|from| from.source.is_none());
        let names_source = constants.values().any(|value| value.contains("{source}"))
            || tables.values().any(names_source);
        if has_many_sources && !names_source {
            section.reject(
                "from",
                cause!(
                    "config-sources-mixed",
                    "the sources that * matches must be told apart; {advice}",
                    advice = source_column_advice()
                ),
            );
        }
        Some(Self {
            database: database?,
            relayed_tables: Vec::new(),
            include,
            exclude,
            constants,
            tables,
            from: from?.clone(),
        })
    }

    /// Returns the mapping of each wanted table among `offered`, the tables of the share `id`.
    /// `{source}` and `{share}` are filled in.
    pub fn mappings(
        &self,
        id: &ShareId,
        offered: &[&str],
    ) -> Result<BTreeMap<String, TableMapping>, Cause> {
        // With `*` in `from`, some shares may lack a table that is named. But a name that differs
        // only in letter case is a mistake even then.
        let is_near = |name: &str| offered.iter().any(|table| table.eq_ignore_ascii_case(name));
        let mut unknown = self
            .tables
            .keys()
            .chain(&self.include)
            .chain(&self.exclude)
            .filter(|name| !offered.contains(&name.as_str()));
        if let Some(name) = unknown.find(|name| self.from.exact().is_some() || is_near(name)) {
            return Err(cause!(
                "config-no-such-table",
                "{share} has no table {table}; it has {tables}",
                share = id,
                table = format!("{name:?}"),
                tables = offered.join(", ")
            ));
        }
        let wanted = offered.iter().filter(|name| self.is_wanted(name));
        wanted
            .map(|name| Ok((name.to_string(), self.mapping(id, name)?)))
            .collect()
    }

    fn is_wanted(&self, table: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|name| name == table);
        (self.include.is_empty() || lists(&self.include)) && !lists(&self.exclude)
    }

    /// Returns the wanted tables that the config names, each with its mapping. A table whose target
    /// depends on the share is left out.
    pub fn named_targets(&self) -> impl Iterator<Item = (String, TableMapping)> {
        let named = self
            .include
            .iter()
            .chain(self.tables.keys())
            .filter(|name| self.is_wanted(name));
        let mapped = named.map(|name| {
            (
                name.clone(),
                self.tables.get(name).cloned().unwrap_or_default(),
            )
        });
        mapped.filter(|(_, mapping)| mapping.into.as_ref().is_none_or(|into| !into.contains('{')))
    }

    /// Returns one table's mapping for the share `id`, with the constants added.
    fn mapping(&self, id: &ShareId, table: &str) -> Result<TableMapping, Cause> {
        let mut mapping = self.tables.get(table).cloned().unwrap_or_default();
        for (name, value) in &self.constants {
            let constant = ColumnMapping {
                value: Some(value.clone()),
                ..ColumnMapping::default()
            };
            mapping.columns.entry(name.clone()).or_insert(constant);
        }
        if self.from.source.is_none() && !names_source(&mapping) {
            return Err(cause!(
                "config-table-sources-mixed",
                "the sources of table {table} cannot be told apart; {advice}",
                table,
                advice = source_column_advice()
            ));
        }
        let fill = |text: &str| fill_share_placeholders(text, id);
        mapping.into = mapping.into.as_deref().map(fill);
        mapping.rollups = mapping
            .rollups
            .into_iter()
            .map(|(name, rollup)| (fill(&name), rollup))
            .collect();
        for column in mapping.columns.values_mut() {
            let filled = column.value.as_deref().map(fill);
            column.is_name = filled != column.value;
            column.value = filled;
        }
        Ok(mapping)
    }
}

/// Reads a list of tables' names, and rejects patterns. With `*` in `from`, an unknown name is no
/// error later, so a pattern would silently select nothing.
fn read_table_names(section: &mut TomlSection, key: &'static str) -> Vec<String> {
    let names: Vec<String> = section.get(key).unwrap_or_default();
    let is_no_name = |name: &&String| {
        name.contains(LIST_SEPARATORS) || name.contains(['*', '?', '%']) || *name != name.trim()
    };
    if let Some(name) = names.iter().find(is_no_name) {
        section.reject(
            key,
            cause!(
                "config-not-one-table",
                "{name} is not one table's name; list each in full, as in ['station', 'rainfall']",
                name = format!("{name:?}")
            ),
        );
    }
    names
}

fn source_column_advice() -> Cause {
    cause!(
        "config-tell-apart",
        "add a column for that, as in constants = {example}",
        example = "{ branch = \"{source}\" }"
    )
}

/// Whether the mapping keeps sources apart, by `{source}` in a constant or in the target's name.
fn names_source(mapping: &TableMapping) -> bool {
    mapping
        .columns
        .values()
        .flat_map(|column| &column.value)
        .chain(&mapping.into)
        .any(|text| text.contains("{source}"))
}
