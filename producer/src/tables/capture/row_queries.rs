//! Runs the row queries that need a round's snapshot: the list of tables, a page of a table, and
//! the rows with given keys.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use towpath_sql::Database;
use towpath_sql::database::paging::PageBudget;
use towpath_sql::value::Row;
use towpath_sql::value::cell::JsonCell;
use towpath_wire::trust::RandomSecret;
use towpath_wire::{Cause, MAX_KEYS_PER_QUERY, RowQuery, cause};

use super::bookmark;
use super::captured_table::CapturedTable;
use super::packer::SectionPacker;
use super::published_table::PublishedTable;

const PAGE_BUDGET: PageBudget = PageBudget {
    rows: 10_000,
    bytes: 4 << 20,
};

/// The result of a row query.
pub(crate) struct EncodedRows {
    /// The rows or checksums, as JSON.
    pub(crate) tables: Vec<u8>,
    /// Set if there is more than this result holds. For a page, it is the bookmark to continue
    /// from.
    pub(crate) next: Option<String>,
}

/// Runs one query.
pub(super) struct RowQueryRunner<'a> {
    tables: &'a [CapturedTable],
    secret: Option<&'a RandomSecret>,
    /// Receives the reason for a row that cannot be sent, by table.
    skipped: &'a mut BTreeMap<String, Cause>,
    packer: SectionPacker,
}

impl<'a> RowQueryRunner<'a> {
    pub(super) fn new(
        tables: &'a [CapturedTable],
        secret: Option<&'a RandomSecret>,
        skipped: &'a mut BTreeMap<String, Cause>,
    ) -> Self {
        Self {
            tables,
            secret,
            skipped,
            packer: SectionPacker::default(),
        }
    }

    pub(super) async fn run(mut self, db: &mut Database, query: &RowQuery) -> Result<EncodedRows> {
        let next = match query {
            RowQuery::Tables => {
                self.describe_tables();
                None
            }
            RowQuery::Page { table, from } => self.read_page(db, table, from.as_deref()).await?,
            RowQuery::Keys { table, keys } => {
                let is_complete = self.read_keys(db, table, keys).await?;
                (!is_complete).then(String::new)
            }
            RowQuery::Changes { .. } | RowQuery::Digests { .. } => {
                bail!(cause!("not-read-in-round", "that is not read in a round"))
            }
        };
        Ok(EncodedRows {
            tables: self.packer.take()?.tables,
            next,
        })
    }

    /// Adds a section without rows for each table. A parent is named only if all its rows are
    /// shared.
    fn describe_tables(&mut self) {
        let tables = self.tables.iter().map(|table| &table.published);
        for table in tables.clone() {
            let parents = tables.clone().filter(|parent| {
                parent.conditions.is_empty() && table.table.points_to(&parent.table.name)
            });
            let section = self.packer.section(&table.heading, &[]);
            section.capture = Some(table.config.capture.name().into());
            section.parents = parents.map(|parent| parent.config.name.clone()).collect();
        }
    }

    /// Adds the next page of a table. Returns the bookmark of the page after it, if there is one.
    async fn read_page(
        &mut self,
        db: &mut Database,
        name: &str,
        from: Option<&str>,
    ) -> Result<Option<String>> {
        let table = self.find_table(name)?;
        let secret = self.secret;
        // A load that began under a secret which is now lost starts again from the beginning.
        let from = from.and_then(|from| bookmark::unseal(from, table, secret));
        let add_row = |row| {
            if table.selects(&row) {
                self.add_row(table, row);
            }
            Ok(())
        };
        let end = db
            .page(table.shape(), &[], from.as_deref(), PAGE_BUDGET, add_row)
            .await?;
        end.map(|end| bookmark::seal(end, table, secret))
            .transpose()
    }

    /// Adds the row of each key, or its deletion if it has none. Returns false if the result became
    /// full; it then has no deletions.
    async fn read_keys(
        &mut self,
        db: &mut Database,
        name: &str,
        keys: &[JsonCell],
    ) -> Result<bool> {
        ensure!(
            keys.len() <= MAX_KEYS_PER_QUERY,
            cause!(
                "too-many-keys",
                "at most {limit} keys can be asked for at once",
                limit = MAX_KEYS_PER_QUERY
            )
        );
        let table = self.find_table(name)?;
        if keys.is_empty() {
            return Ok(true);
        }
        let shape = table.shape();
        let key_cells = |key: &JsonCell| key.as_array().cloned().unwrap_or_default();
        let key_rows = keys
            .iter()
            .map(|key| shape.read_key(key_cells(key)))
            .collect::<Result<Vec<_>>>()?;
        let digests = key_rows.iter().map(|row| shape.key_digest(row));
        let mut not_found: HashMap<_, _> = digests.zip(keys).collect();

        for lookup in db.dialect.lookup(shape, &Vec::from_iter(&key_rows)) {
            let mut rows = db.read(shape, lookup);
            while let Some(row) = rows.try_next().await? {
                if self.packer.estimated_bytes > PAGE_BUDGET.bytes {
                    return Ok(false);
                }
                if table.selects(&row) && not_found.remove(&shape.key_digest(&row)).is_some() {
                    self.add_row(table, row);
                }
            }
        }
        for key in not_found.into_values() {
            self.packer.remove(&table.heading, &[], key_cells(key));
        }
        Ok(true)
    }

    fn add_row(&mut self, table: &PublishedTable, row: Row) {
        match table.encode_row(row) {
            Ok(cells) => self.packer.put(&table.heading, &[], cells),
            Err(why) => {
                self.skipped.insert(table.config.name.clone(), why);
            }
        }
    }

    fn find_table(&self, name: &str) -> Result<&'a PublishedTable> {
        let table = self.tables.iter().find(|table| table.name() == name);
        Ok(&table.context(no_such_table(name))?.published)
    }
}

pub(super) fn no_such_table(name: &str) -> Cause {
    cause!(
        "share-lacks-table",
        "the share has no table {table}",
        table = format!("{:.200}", format!("{name:?}"))
    )
}
