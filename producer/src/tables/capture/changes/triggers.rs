//! `capture = "triggers"`: reads the log into which Towpath's own triggers write each changed key.
//!
//! This source sees inserts, updates and deletes, however late they commit. It does not see a write
//! that fires no trigger; `catalogue` watches for those.

use anyhow::{Context, Result};
use async_trait::async_trait;
use towpath_sql::Database;
use towpath_sql::dialect::Dialect;
use towpath_sql::value::cell::JsonCell;

use super::change_source::{ChangeSet, ChangeSource, ReadContext};
use super::entry_table::EntryTable;
use super::queue::EntryQueue;
use crate::tables::capture::published_table::PublishedTable;
use crate::tables::capture::trigger_logs::{logged_columns, triggers_missing};
use crate::tables::capture::trigger_sql::TriggerLog;

pub(super) struct TriggerSource {
    queue: EntryQueue,
    pending_query: String,
}

impl TriggerSource {
    /// A log has the columns `id`, `trail`, and then `c0`, `c1` and so on for the logged values.
    pub(super) async fn open(
        db: &mut Database,
        published: &PublishedTable,
        log: &TriggerLog,
    ) -> Result<Self> {
        let table = db
            .describe(&log.name)
            .await?
            .with_context(triggers_missing)?;
        let mut entries = EntryTable::new(db.dialect, &table, "id")?;
        entries.trail_column = Some(entries.add_column(&table, "trail")?);
        for (number, in_row) in logged_columns(published).into_iter().enumerate() {
            entries.add_value_column(&table, &format!("c{number}"), in_row)?;
        }
        let ids = format!("SELECT id FROM {} ORDER BY id", entries.quoted_name);
        Ok(Self {
            pending_query: db.dialect.limit_rows(1, ids),
            queue: EntryQueue::new(entries),
        })
    }
}

#[async_trait]
impl ChangeSource for TriggerSource {
    async fn read_changes(
        &mut self,
        db: &mut Database,
        context: ReadContext<'_>,
    ) -> Result<ChangeSet> {
        self.queue.read(db, context).await
    }

    fn take_acknowledgement(&mut self, dialect: &dyn Dialect) -> Vec<String> {
        self.queue.take_deletes(dialect)
    }

    fn offset(&self) -> Option<JsonCell> {
        None
    }

    fn pending_query(&self) -> Option<&str> {
        Some(&self.pending_query)
    }
}
