//! `capture = "cursor"`: follows a column of the shared table whose value rises with each change,
//! such as `updated_at`.
//!
//! This source needs only the right to read. It does not see a delete, a change that leaves the
//! cursor as it was, or a transaction that commits later than `window` after it wrote.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::TryStreamExt;
use towpath_config::CursorConfig;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_sql::Database;
use towpath_sql::dialect::{COUNT_AS_TEXT, Dialect};
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::value::cell::JsonCell;

use super::change_source::{ChangeSet, ChangeSource, ReadContext};
use super::entry_table::EntryTable;
use super::polling::WindowPoller;
use crate::tables::capture::published_table::PublishedTable;

/// The first read reports at most this many rows with a NULL cursor. If there are more, it is
/// cheaper for subscribers to compare the table.
const MAX_NULL_ROWS_AT_FIRST: u64 = 10_000;
/// The reads of the rows with a NULL cursor take at most about a twentieth of the time.
const NULL_ROW_READS: Periodic = Periodic::every(Duration::ZERO).with_cooldown(20);

pub(super) struct CursorSource {
    poller: WindowPoller,
    /// `None` if the cursor column cannot be NULL.
    null_rows: Option<NullCursorRows>,
}

impl CursorSource {
    pub(super) async fn open(
        db: &mut Database,
        published: &PublishedTable,
        config: &CursorConfig,
        offset: Option<JsonCell>,
    ) -> Result<Self> {
        // The table's own rows are the entries. They are read whole, so that a row's digest shows
        // whether it has changed.
        let mut entries = EntryTable::new(db.dialect, &published.table, &config.column)?;
        for (in_row, column) in published.shape().columns.iter().enumerate() {
            entries.push_value_column(column.clone(), in_row);
        }
        let may_be_null = !entries.order_column().is_required;
        Ok(Self {
            poller: WindowPoller::open(db, entries, config.window, offset).await?,
            null_rows: may_be_null.then(NullCursorRows::new),
        })
    }
}

#[async_trait]
impl ChangeSource for CursorSource {
    async fn read_changes(
        &mut self,
        db: &mut Database,
        context: ReadContext<'_>,
    ) -> Result<ChangeSet> {
        let mut changes = ChangeSet::new(context.temp_dir);
        if let Some(null_rows) = &mut self.null_rows {
            null_rows
                .read(db, &self.poller.entries, context.table, &mut changes)
                .await?;
        }
        self.poller.poll(db, context, &mut changes).await?;
        Ok(changes)
    }

    fn take_acknowledgement(&mut self, _: &dyn Dialect) -> Vec<String> {
        Vec::new()
    }

    fn offset(&self) -> Option<JsonCell> {
        Some(self.poller.offset())
    }
}

/// Follows the rows whose cursor is NULL, as in a table where only an update sets it. No window
/// contains them, so all of them are read each time.
struct NullCursorRows {
    /// The digests of the rows at the last read. `None` before the first.
    seen: Option<HashSet<u64>>,
    next_read: Instant,
}

impl NullCursorRows {
    fn new() -> Self {
        Self {
            seen: None,
            next_read: Instant::now(),
        }
    }

    /// Adds the rows that are new or changed, if a read is due.
    async fn read(
        &mut self,
        db: &mut Database,
        entries: &EntryTable,
        published: &PublishedTable,
        changes: &mut ChangeSet,
    ) -> Result<()> {
        let started = Instant::now();
        if self.next_read > started {
            return Ok(());
        }
        let dialect = db.dialect;
        let key = entries.key_indexes(published);
        let shape = entries.shape(&key);
        let cursor = dialect.stored_column(entries.order_column());
        let query = |selected: &str| {
            format!(
                "SELECT {selected} FROM {} kept WHERE {cursor} IS NULL",
                shape.table
            )
        };

        let are_too_many = self.seen.is_none()
            && db.query_count(query(COUNT_AS_TEXT)).await? > MAX_NULL_ROWS_AT_FIRST;
        let seen_before = self.seen.take().unwrap_or_default();
        let mut seen = HashSet::new();
        let mut rows = db.read(shape, query(&shape.select_list(dialect)).into());
        while let Some(row) = rows.try_next().await? {
            let digest = shape.row_digest(&row, dialect) as u64;
            let is_new = seen.insert(digest) && !seen_before.contains(&digest);
            if is_new && !are_too_many {
                entries.decode_into(dialect, published, row, changes)?;
            }
        }
        if are_too_many {
            changes.comparison = Some(ComparisonReason::Unexplained);
        }
        self.seen = Some(seen);
        self.next_read = NULL_ROW_READS.next_run(started);
        Ok(())
    }
}
