//! One table of a share: which of its columns and rows are published, and what its key is.

use anyhow::{Context, Result, ensure};
use towpath_config::{CaptureConfig, ColumnCondition, SharedTableConfig};
use towpath_sql::Database;
use towpath_sql::dialect::{TableShape, join_sql};
use towpath_sql::mapping::{filter, rule};
use towpath_sql::message::section::{SectionColumn, TableSection};
use towpath_sql::table::{Column, Table};
use towpath_sql::value::cell::{self, JsonCell};
use towpath_sql::value::{ColumnType, Row};
use towpath_wire::{Cause, cause};

use super::packer;

/// JSON may need six bytes for one byte of a value, and the row must still fit into one blob.
const MAX_ROW_BYTES: usize = 80 << 20;

/// A table's settings, checked against its definition in the database.
pub(super) struct PublishedTable {
    pub(super) config: SharedTableConfig,
    /// The whole definition, including the columns that are not shared.
    pub(super) table: Table,
    quoted_name: String,
    /// The columns that are read: the published ones, then those that only `only` needs.
    columns: Vec<Column>,
    /// The indexes of the key's columns in `columns`.
    key: Vec<usize>,
    /// The conditions of `only`, each with the index of its column in `columns`.
    pub(super) conditions: Vec<(usize, ColumnCondition)>,
    /// A section without rows, which describes the table to subscribers.
    pub(super) heading: TableSection,
}

impl PublishedTable {
    /// Reads the table's definition. Fails if the settings do not fit it.
    pub(super) async fn describe(db: &mut Database, config: &SharedTableConfig) -> Result<Self> {
        let in_table = || cause!("in-table", "table {table}", table = config.name);
        let table = db
            .require_table(&config.name)
            .await
            .with_context(in_table)?;
        let quoted_name = db.dialect.quote_table(&table.name);
        Self::new(quoted_name, table, config).with_context(in_table)
    }

    fn new(quoted_name: String, table: Table, config: &SharedTableConfig) -> Result<Self> {
        // `read` has an index into `table.columns` for each column that is read.
        let mut read = published_columns(&table, config)?;
        let published_count = read.len();
        let key = key_indexes(&table, config, &read)?;
        let conditions = add_condition_columns(&table, config, &mut read)?;
        let mut columns = Vec::from_iter(read.iter().map(|&index| table.columns[index].clone()));

        for (name, label) in &config.encoding {
            let in_table = table.require(name)?;
            let Some(index) = read.iter().position(|read| *read == in_table) else {
                continue;
            };
            let is_compared =
                key.contains(&index) || conditions.iter().any(|(other, _)| *other == index);
            ensure!(
                !is_compared,
                cause!(
                    "key-column-encoding",
                    "{column} is in the key or in `only`, so it cannot have an `encoding`",
                    column = name
                )
            );
            let column = &mut columns[index];
            column.kind = ColumnType::TEXT;
            column.is_padded = false;
            column.encoding = Some(rule::encoding(label)?);
        }
        for (index, column) in columns[..published_count].iter_mut().enumerate() {
            if !key.contains(&index) {
                limit_read_size(column);
            }
        }

        let heading = TableSection {
            table: config.name.clone(),
            columns: columns[..published_count]
                .iter()
                .map(SectionColumn::of)
                .collect(),
            key: key
                .iter()
                .map(|&index| columns[index].name.clone())
                .collect(),
            ..TableSection::default()
        };
        Ok(Self {
            config: config.clone(),
            table,
            quoted_name,
            columns,
            key,
            conditions,
            heading,
        })
    }

    pub(super) fn shape(&self) -> TableShape<'_> {
        TableShape {
            table: &self.quoted_name,
            columns: &self.columns,
            key: &self.key,
        }
    }

    pub(super) fn has_triggers(&self) -> bool {
        self.config.capture == CaptureConfig::Triggers
    }

    /// The indexes of the columns that `only` tests.
    pub(super) fn condition_columns(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().map(|(index, _)| *index)
    }

    /// The name and type of each published column.
    pub(super) fn column_types(&self) -> Vec<(String, String)> {
        self.heading
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.kind.to_string()))
            .collect()
    }

    /// Returns whether `only` lets a row pass.
    pub(super) fn selects(&self, row: &Row) -> bool {
        self.may_select(row, |_| true)
    }

    /// Like [`Self::selects`], for a row of which only some columns are known. A condition on
    /// another column passes.
    pub(super) fn may_select(&self, row: &Row, is_known: impl Fn(usize) -> bool) -> bool {
        self.conditions.iter().all(|(index, condition)| {
            !is_known(*index) || filter::holds(condition, &row[*index], &self.columns[*index].kind)
        })
    }

    /// Encodes the published columns of a row for the wire. Fails if the row is too large.
    pub(super) fn encode_row(&self, row: Row) -> Result<Vec<JsonCell>, Cause> {
        let cells: Vec<JsonCell> = row
            .into_iter()
            .zip(&self.heading.columns)
            .map(|(value, column)| cell::write(value, &column.kind))
            .collect();
        if packer::estimated_bytes(&cells) <= MAX_ROW_BYTES {
            return Ok(cells);
        }
        let key_values = self
            .key
            .iter()
            .map(|&index| format!("{:.80}", cells[index].to_string()));
        Err(cause!(
            "row-too-large",
            "the row with the key {key} is not shared: the limit for a row is {limit} \
             MiB",
            key = join_sql(key_values, ", "),
            limit = MAX_ROW_BYTES >> 20
        ))
    }

    /// Returns whether a unique index guarantees that the key is unique.
    pub(super) fn has_indexed_key(&self) -> bool {
        self.table
            .uniques
            .iter()
            .any(|unique| unique.iter().all(|name| self.heading.key.contains(name)))
    }

    /// Searches for rows whose key is NULL or not unique. This may read the whole table.
    pub(super) async fn key_problems(&self, db: &mut Database) -> Result<Vec<Cause>> {
        let dialect = db.dialect;
        let shape = self.shape();
        let key_list = join_sql(
            shape
                .key_columns()
                .map(|column| dialect.stored_column(column)),
            ", ",
        );
        let has_key = join_sql(
            shape
                .key_columns()
                .map(|column| dialect.is_not_null(column)),
            " AND ",
        );
        let any_row = |clauses: String| {
            let query = format!("SELECT 'x' FROM {} kept {clauses}", self.quoted_name);
            dialect.limit_rows(1, query)
        };

        let mut problems = Vec::new();
        let without_key = any_row(format!("WHERE NOT ({has_key})"));
        if !db.rows(without_key).await?.is_empty() {
            problems.push(cause!(
                "rows-lack-key",
                "rows that lack a value for {columns} are not shared; give them one, or \
                 name another `key`",
                columns = self.heading.key.join(" or ")
            ));
        }
        let duplicated = any_row(format!(
            "WHERE {has_key} GROUP BY {key_list} HAVING count(*) > 1"
        ));
        if !self.has_indexed_key() && !db.rows(duplicated).await?.is_empty() {
            problems.push(cause!(
                "rows-share-key",
                "several rows have the same {key}, and only one of them arrives; name \
                 another `key`",
                key = self.heading.key.join(" and ")
            ));
        }
        Ok(problems)
    }
}

fn column_indexes(table: &Table, names: &[String]) -> Result<Vec<usize>> {
    names.iter().map(|name| table.require(name)).collect()
}

/// Returns the indexes of the columns that `columns` and `ignore` publish.
fn published_columns(table: &Table, config: &SharedTableConfig) -> Result<Vec<usize>> {
    let listed = column_indexes(table, &config.columns)?;
    let ignored = column_indexes(table, &config.ignore)?;
    let is_published =
        |index: &usize| (listed.is_empty() || listed.contains(index)) && !ignored.contains(index);
    Ok((0..table.columns.len()).filter(is_published).collect())
}

/// Finds the key's columns in `published`. Without a `key` setting, the key is the table's first
/// unique one.
fn key_indexes(
    table: &Table,
    config: &SharedTableConfig,
    published: &[usize],
) -> Result<Vec<usize>> {
    let names = if config.key.is_empty() {
        table.uniques.first().with_context(|| {
            cause!(
                "table-has-no-key",
                "it has no key; name the columns that tell its rows apart, as key = [...] \
                 under [share.table.{table}]",
                table = config.name
            )
        })?
    } else {
        &config.key
    };
    let mut key = Vec::new();
    for in_table in column_indexes(table, names)? {
        let index = published.iter().position(|other| *other == in_table);
        key.push(index.with_context(|| {
            cause!(
                "key-column-must-be-shared",
                "{column} is part of its key, and so must be shared",
                column = table.columns[in_table].name
            )
        })?);
    }
    Ok(key)
}

/// Checks the conditions of `only`, and adds their columns to `read`. Returns each condition with
/// its column's index in `read`.
fn add_condition_columns(
    table: &Table,
    config: &SharedTableConfig,
    read: &mut Vec<usize>,
) -> Result<Vec<(usize, ColumnCondition)>> {
    let mut conditions = Vec::new();
    for (name, condition) in &config.only {
        let in_table = table.require(name)?;
        filter::check(condition, &table.columns[in_table].kind)
            .with_context(|| format!("only.{name}"))?;
        let index = match read.iter().position(|other| *other == in_table) {
            Some(index) => index,
            None => {
                read.push(in_table);
                read.len() - 1
            }
        };
        conditions.push((index, condition.clone()));
    }
    Ok(conditions)
}

/// Lets the engine cut off a value that is too large to be shared anyway. A column with an
/// `encoding` is never cut, because decoding could make the cut value short enough to pass.
fn limit_read_size(column: &mut Column) {
    let may_be_long = matches!(
        column.kind,
        ColumnType::Text(_) | ColumnType::Bytes(_) | ColumnType::Json | ColumnType::Any
    );
    column.max_bytes = (may_be_long && column.encoding.is_none()).then_some(MAX_ROW_BYTES);
}
