//! One table of a share: which of its columns and rows are published.

use anyhow::{Context, Result, ensure};
use towpath_config::{Condition, SharedTable};
use towpath_wire::{Cause, cause};

use crate::{
    Database,
    cell::{self, Cell},
    engine::{Shape, list},
    filter, rule,
    section::{self, Named, Section},
    table::{Column, Table},
    value::{Row, Type},
};

/// JSON may take six bytes to spell one, and the row must still fit a parcel.
const MAX_ROW_BYTES: usize = 80 << 20;

pub(super) struct PublishedTable {
    pub(super) settings: SharedTable,
    pub(super) table: Table,
    quoted: String,
    /// The published columns, then those that only `only` needs.
    columns: Vec<Column>,
    key: Vec<usize>,
    /// By their place among `columns`.
    pub(super) conditions: Vec<(usize, Condition)>,
    /// A section without rows.
    pub(super) heading: Section,
}

impl PublishedTable {
    pub(super) async fn describe(db: &mut Database, settings: &SharedTable) -> Result<Self> {
        let table = db.require(&settings.name).await;
        let shared =
            table.and_then(|table| Self::new(db.engine.quote_table(&table.name), table, settings));
        shared.with_context(|| cause!("in-table", "table {table}", table = settings.name))
    }

    fn new(quoted: String, table: Table, settings: &SharedTable) -> Result<Self> {
        let places = |names: &[String]| {
            names
                .iter()
                .map(|name| table.require(name))
                .collect::<Result<Vec<_>>>()
        };
        let (listed, ignored) = (places(&settings.columns)?, places(&settings.ignore)?);
        let is_published = |place: &usize| {
            (listed.is_empty() || listed.contains(place)) && !ignored.contains(place)
        };
        let mut read = Vec::from_iter((0..table.columns.len()).filter(is_published));
        let published = read.len();

        let key = Some(&settings.key).filter(|key| !key.is_empty()).or(table.uniques.first()).with_context(|| {
            cause!("table-has-no-key", "it has no key; name the columns that tell its rows apart, as key = [...] under [share.table.{table}]", table = settings.name)
        })?;
        let place_of = |place: usize| {
            let found = read.iter().position(|read| *read == place);
            found.with_context(|| {
                cause!(
                    "key-column-must-be-shared",
                    "{column} is part of its key, and so must be shared",
                    column = table.columns[place].name
                )
            })
        };
        let key = places(key)?
            .into_iter()
            .map(place_of)
            .collect::<Result<Vec<_>>>()?;

        let mut conditions = Vec::new();
        for (name, condition) in &settings.only {
            let place = table.require(name)?;
            filter::check(condition, &table.columns[place].kind)
                .with_context(|| format!("only.{name}"))?;
            read.extend((!read.contains(&place)).then_some(place));
            conditions.extend(
                read.iter()
                    .position(|read| *read == place)
                    .map(|at| (at, condition.clone())),
            );
        }
        let mut columns = Vec::from_iter(read.iter().map(|&place| table.columns[place].clone()));
        for (name, label) in &settings.encoding {
            let place = table.require(name)?;
            let Some(at) = read.iter().position(|read| *read == place) else {
                continue;
            };
            ensure!(
                !key.contains(&at) && conditions.iter().all(|(other, _)| *other != at),
                cause!(
                    "key-column-encoding",
                    "{column} is in the key or in `only`, so it cannot have an `encoding`",
                    column = name
                )
            );
            columns[at] = Column {
                kind: Type::TEXT,
                is_padded: false,
                encoding: Some(rule::encoding(label)?),
                ..columns[at].clone()
            };
        }
        for (_, column) in columns[..published]
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| !key.contains(at))
        {
            // An `encoding` may make a cut value shorter.
            let may_be_long = matches!(
                column.kind,
                Type::Text(_) | Type::Bytes(_) | Type::Json | Type::Any
            );
            column.most_bytes = (may_be_long && column.encoding.is_none()).then_some(MAX_ROW_BYTES);
        }
        let heading = Section {
            table: settings.name.clone(),
            columns: columns[..published].iter().map(Named::of).collect(),
            key: key.iter().map(|&at| columns[at].name.clone()).collect(),
            ..Section::default()
        };
        Ok(Self {
            settings: settings.clone(),
            table,
            quoted,
            columns,
            key,
            conditions,
            heading,
        })
    }

    pub(super) fn shape(&self) -> Shape<'_> {
        Shape {
            table: &self.quoted,
            columns: &self.columns,
            key: &self.key,
        }
    }

    pub(super) fn selects(&self, row: &Row) -> bool {
        self.selects_by(row, |_| true)
    }

    /// For a row of which only some columns are known.
    pub(super) fn selects_by(&self, row: &Row, is_known: impl Fn(usize) -> bool) -> bool {
        let holds = |(at, condition): &(usize, Condition)| {
            !is_known(*at) || filter::holds(condition, &row[*at], &self.columns[*at].kind)
        };
        self.conditions.iter().all(holds)
    }

    /// The row as it travels, or why it cannot.
    pub(super) fn cells(&self, row: Row) -> Result<Vec<Cell>, Cause> {
        let cells = Vec::from_iter(
            row.into_iter()
                .zip(&self.heading.columns)
                .map(|(value, column)| cell::write(value, &column.kind)),
        );
        if section::weight(&cells) <= MAX_ROW_BYTES {
            return Ok(cells);
        }
        let key = list(
            self.key
                .iter()
                .map(|&at| format!("{:.80}", cells[at].to_string())),
            ", ",
        );
        Err(cause!(
            "row-too-large",
            "the row with the key {key} is not shared: the limit for a row is {limit} MiB",
            key,
            limit = MAX_ROW_BYTES >> 20
        ))
    }

    fn keyless(&self) -> Cause {
        cause!(
            "rows-lack-key",
            "rows that lack a value for {columns} are not shared; give them one, or name another `key`",
            columns = self.heading.key.join(" or ")
        )
    }

    /// Whether a unique index makes sure of the key.
    pub(super) fn has_indexed_key(&self) -> bool {
        self.table
            .uniques
            .iter()
            .any(|unique| unique.iter().all(|name| self.heading.key.contains(name)))
    }

    /// Looks for rows that its key does not tell apart.
    pub(super) async fn key_problems(&self, db: &mut Database) -> Result<Vec<Cause>> {
        let names = Vec::from_iter(
            self.shape()
                .key_columns()
                .map(|column| db.engine.stored(column)),
        );
        let engine = db.engine;
        let rows = |which: String| {
            engine.at_most(1, format!("SELECT 'x' FROM {} kept {which}", self.quoted))
        };
        let has_key = list(
            self.shape()
                .key_columns()
                .map(|column| engine.has_value(column)),
            " AND ",
        );
        let lacking = rows(format!("WHERE NOT ({has_key})"));
        let mut faults =
            Vec::from_iter((!db.rows(lacking).await?.is_empty()).then(|| self.keyless()));
        let twice = rows(format!(
            "WHERE {has_key} GROUP BY {} HAVING count(*) > 1",
            names.join(", ")
        ));
        if !self.has_indexed_key() && !db.rows(twice).await?.is_empty() {
            let key = self.heading.key.join(" and ");
            faults.push(cause!(
                "rows-share-key",
                "several rows have the same {key}, and only one of them arrives; name another `key`",
                key
            ));
        }
        Ok(faults)
    }
}
