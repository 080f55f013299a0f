//! `capture = "change-table"`: reads a table in which the user's own programs log changed keys.
//!
//! This source sees exactly the changes that those programs log. With a `cursor`, it misses an
//! entry that commits later than `window` after it was written.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use towpath_config::ChangeTableConfig;
use towpath_sql::Database;
use towpath_sql::dialect::Dialect;
use towpath_sql::table::Table;
use towpath_sql::value::cell::JsonCell;
use towpath_wire::cause;

use super::change_source::{ChangeSet, ChangeSource, ReadContext};
use super::entry_table::EntryTable;
use super::polling::WindowPoller;
use super::queue::EntryQueue;
use crate::tables::capture::published_table::PublishedTable;

pub(super) enum ChangeTableSource {
    /// With `delete`: entries are deleted once they are journalled.
    Deleting(Box<EntryQueue>),
    /// With `cursor`: entries are left in place, and followed by a rising column.
    Polling(Box<WindowPoller>),
}

impl ChangeTableSource {
    pub(super) async fn open(
        db: &mut Database,
        published: &PublishedTable,
        config: &ChangeTableConfig,
        offset: Option<JsonCell>,
    ) -> Result<Self> {
        let entries = describe_entries(db, published, config)
            .await
            .with_context(|| {
                cause!(
                    "in-change-table",
                    "change table {table}",
                    table = config.table
                )
            })?;
        Ok(match &config.cursor {
            Some(cursor) => Self::Polling(Box::new(
                WindowPoller::open(db, entries, cursor.window, offset).await?,
            )),
            None => Self::Deleting(Box::new(EntryQueue::new(entries))),
        })
    }
}

#[async_trait]
impl ChangeSource for ChangeTableSource {
    async fn read_changes(
        &mut self,
        db: &mut Database,
        context: ReadContext<'_>,
    ) -> Result<ChangeSet> {
        match self {
            Self::Deleting(queue) => queue.read(db, context).await,
            Self::Polling(poller) => {
                let mut changes = ChangeSet::new(context.temp_dir);
                poller.poll(db, context, &mut changes).await?;
                Ok(changes)
            }
        }
    }

    fn take_acknowledgement(&mut self, dialect: &dyn Dialect) -> Vec<String> {
        match self {
            Self::Deleting(queue) => queue.take_deletes(dialect),
            Self::Polling(_) => Vec::new(),
        }
    }

    fn offset(&self) -> Option<JsonCell> {
        match self {
            Self::Deleting(_) => None,
            Self::Polling(poller) => Some(poller.offset()),
        }
    }
}

/// Checks the change table against its settings, and works out which columns to read.
async fn describe_entries(
    db: &mut Database,
    published: &PublishedTable,
    config: &ChangeTableConfig,
) -> Result<EntryTable> {
    let table = db.require_table(&config.table).await?;
    let order_column = match &config.cursor {
        Some(cursor) => &cursor.column,
        None => integer_key(&table).with_context(|| {
            cause!(
                "delete-needs-integer-key",
                "`delete` needs it to have a primary key of one integer"
            )
        })?,
    };
    let mut entries = EntryTable::new(db.dialect, &table, order_column)?;
    entries.is_user_written = true;

    let shared_key = &published.heading.key;
    let key = if config.key.is_empty() {
        shared_key
    } else {
        &config.key
    };
    ensure!(
        key.len() == shared_key.len(),
        cause!(
            "change-key-incomplete",
            "its `key` needs a column for each of {columns}",
            columns = shared_key.join(", ")
        )
    );
    for (name, &in_row) in key.iter().zip(published.shape().key) {
        entries.add_value_column(&table, name, in_row)?;
    }
    let is_ordered_by_key = entries.columns[1..]
        .iter()
        .any(|column| column.name == entries.order_column().name);
    ensure!(
        config.cursor.is_some() || !is_ordered_by_key,
        cause!(
            "delete-needs-numbering",
            "`delete` needs its primary key to number its entries; name the columns \
             that hold the row's key in `key`"
        )
    );

    if let Some(name) = &config.operation {
        entries.operation_column = Some(entries.add_column(&table, name)?);
    }
    if let Some(name) = &config.table_column {
        entries.table_name_column = Some(table.columns[table.require(name)?].clone());
    }
    // Two entries with the same cursor value and key may differ only in their primary key.
    for name in table.uniques.first().into_iter().flatten() {
        entries.add_column(&table, name)?;
    }
    Ok(entries)
}

/// Returns the table's primary key, if that is a single integer column.
fn integer_key(table: &Table) -> Option<&String> {
    let [name] = &table.uniques.first()?[..] else {
        return None;
    };
    let column = &table.columns[table.find(name)?];
    column.kind.fits_signed(65).then_some(name)
}
