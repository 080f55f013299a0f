//! Reads an entry table by a *cursor*: a column whose value rises with each change.
//!
//! Transactions may commit out of the cursor's order. So each poll reads again all entries within a
//! window of recent values, and recognises the new ones by their digests. The low end of the window
//! is the offset.
//!
//! - `window` decides when the low end may rise.
//! - `idle` skips the poll of a large window in which nothing happens.

mod idle;
mod window;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, SubsecRound, Utc};
use futures_util::TryStreamExt;
use idle::{HIGHEST_VALUES, IdleWindowCheck, WindowProbes};
use towpath_runtime::time::Instant;
use towpath_sql::Database;
use towpath_sql::dialect::{COUNT_AS_TEXT, Dialect, Statement, TableShape};
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::value::cell::{self, JsonCell};
use towpath_sql::value::{ColumnType, Row, Value};
use towpath_wire::cause;
use window::{CursorWindow, WindowPoll};

use super::change_source::{ChangeSet, ReadContext};
use super::entry_table::{EntryTable, OrderBounds};
use crate::tables::capture::published_table::PublishedTable;

/// Without an offset, the first poll reads at least the last this many entries. A numeric cursor
/// cannot be turned into a range of time at first, and a time may be wrong.
const FIRST_POLL_ROWS: usize = 10_000;

pub(super) struct WindowPoller {
    pub(super) entries: EntryTable,
    window: CursorWindow,
    idle: IdleWindowCheck,
}

/// What one read of the window has found, besides the changes.
struct WindowContents {
    poll: WindowPoll,
    row_count: u64,
    digests: HashSet<u64>,
}

impl WindowPoller {
    /// `length` is how late a transaction may commit. Fails if the cursor is no number or date.
    pub(super) async fn open(
        db: &mut Database,
        entries: EntryTable,
        length: Duration,
        offset: Option<JsonCell>,
    ) -> Result<Self> {
        let cursor = entries.order_column();
        let family = cursor.kind.family();
        ensure!(
            family.starts_with("dates") || family == "numbers",
            cause!(
                "cursor-unfit",
                "its cursor {column} is neither a number nor a date",
                column = cursor.name
            )
        );
        let window = match offset {
            Some(offset) => {
                let low = cell::read(offset, &cursor.kind).filter(|low| *low != Value::Null);
                CursorWindow::new(length, low)
            }
            None => first_window(db, &entries, length).await?,
        };
        Ok(Self {
            entries,
            window,
            idle: IdleWindowCheck::new(),
        })
    }

    /// The low end of the window. It is NULL while the window has all entries.
    pub(super) fn offset(&self) -> JsonCell {
        let low = self.window.low.clone().unwrap_or(Value::Null);
        cell::write(low, &self.entries.order_column().kind)
    }

    /// Adds the entries that are new since the last poll to `changes`, and moves the window.
    pub(super) async fn poll(
        &mut self,
        db: &mut Database,
        context: ReadContext<'_>,
        changes: &mut ChangeSet,
    ) -> Result<()> {
        let probes = self.probes(db.dialect, context.table);
        if !self.idle.may_have_changed(db, probes).await? {
            return Ok(());
        }
        let started = Instant::now();
        let mut contents = self.read_window(db, context, changes).await?;
        if self.has_cursor_restarted(db, &contents).await? {
            self.window = first_window(db, &self.entries, self.window.length).await?;
            self.idle = IdleWindowCheck::new();
            changes.comparison = Some(ComparisonReason::Unexplained);
        } else {
            let has_changed = contents.poll.lowest_new.is_some();
            self.idle
                .record_read(contents.row_count, has_changed, started.elapsed());
            contents.poll.ended = Instant::now();
            self.window.seen = contents.digests;
            self.window.advance(contents.poll);
        }
        Ok(())
    }

    async fn read_window(
        &self,
        db: &mut Database,
        context: ReadContext<'_>,
        changes: &mut ChangeSet,
    ) -> Result<WindowContents> {
        let dialect = db.dialect;
        let key = self.entries.key_indexes(context.table);
        let shape = self.entries.shape(&key);
        let query = self
            .entries
            .select_in_order(dialect, context.table, self.window.low.as_ref());
        let mut rows = db.read(shape, query);

        let now = Utc::now();
        let mut poll = WindowPoll {
            began: context.snapshot_started_at,
            ended: context.snapshot_started_at,
            lowest_new: None,
            highest: None,
        };
        let mut digests = HashSet::new();
        let mut row_count = 0;
        while let Some(entry) = rows.try_next().await? {
            row_count += 1;
            let cursor = Some(&entry[0]).filter(|value| CursorWindow::is_plausible(value, now));
            if let Some(cursor) = cursor {
                poll.highest = Some(cursor.clone());
            }
            let digest = shape.row_digest(&entry, dialect) as u64;
            if !digests.insert(digest) || self.window.seen.contains(&digest) {
                continue;
            }
            if poll.lowest_new.is_none() {
                poll.lowest_new = cursor.cloned().or(self.cursor_value_at(now));
            }
            self.entries
                .decode_into(dialect, context.table, entry, changes)?;
        }
        Ok(WindowContents {
            poll,
            row_count,
            digests,
        })
    }

    /// Returns whether the cursor may have started again below the window, as after a TRUNCATE or a
    /// restore.
    async fn has_cursor_restarted(
        &self,
        db: &mut Database,
        contents: &WindowContents,
    ) -> Result<bool> {
        // A new row of a shared table shows by its digest. But a new entry of a change table may be
        // identical to an old one that had the same number.
        if self.entries.is_user_written && self.window.has_lost_numbers(&contents.poll) {
            return Ok(true);
        }
        let Some(low) = &self.window.low else {
            return Ok(false);
        };
        if contents.row_count > 0 {
            return Ok(false);
        }

        // The window is empty for this table, but entries about other tables count too.
        let dialect = db.dialect;
        let cursor = self.entries.order_column();
        let mut statement = Statement::default();
        let low = dialect.bind(&mut statement, low, cursor);
        let query = format!(
            "SELECT 'x' FROM {} kept WHERE {} >= {low}",
            self.entries.quoted_name,
            dialect.stored_column(cursor)
        );
        statement.sql = dialect.limit_rows(1, query);
        Ok(db.rows(statement).await?.is_empty())
    }

    /// Returns a time as a value of the cursor, if the cursor has a time zone. It stands in for
    /// values that come from a clock that is ahead.
    fn cursor_value_at(&self, time: DateTime<Utc>) -> Option<Value> {
        let has_zone = matches!(self.entries.order_column().kind, ColumnType::Instant(_));
        has_zone.then(|| Value::Instant(time.trunc_subsecs(0)))
    }

    fn probes(&self, dialect: &dyn Dialect, published: &PublishedTable) -> WindowProbes {
        let cursor = self.entries.order_column();
        let selected = dialect.select(cursor, false);
        let descending = format!("ORDER BY {} DESC", dialect.stored_column(cursor));
        let low = self.window.low.as_ref();
        let highest_up_to = |high: Option<&Value>| {
            let bounds = OrderBounds { low, high };
            let mut query = self
                .entries
                .select(dialect, published, &selected, bounds, &descending);
            query.sql = dialect.limit_rows(HIGHEST_VALUES, query.sql);
            query
        };
        let mut highest = vec![highest_up_to(None)];
        if let Some(present) = self.cursor_value_at(Utc::now()) {
            highest.push(highest_up_to(Some(&present)));
        }
        let bounds = OrderBounds { low, high: None };
        WindowProbes {
            highest,
            count: self
                .entries
                .select(dialect, published, COUNT_AS_TEXT, bounds, ""),
        }
    }
}

/// Places the window for a source without an offset. Subscribers load the existing rows by
/// themselves, so only the range in which a change may still commit must be read.
async fn first_window(
    db: &mut Database,
    entries: &EntryTable,
    length: Duration,
) -> Result<CursorWindow> {
    let dialect = db.dialect;
    let table = &entries.quoted_name;
    let shape = TableShape {
        table,
        columns: &entries.columns[..1],
        key: &[],
    };
    let selected = shape.select_list(dialect);
    let cursor = dialect.stored_column(entries.order_column());
    let sql = format!(
        "SELECT {selected} FROM {table} kept WHERE {cursor} IS NOT NULL ORDER BY {cursor} DESC"
    );
    let query = dialect.limit_rows(FIRST_POLL_ROWS, sql);
    let descending: Vec<Row> = db.read(shape, query.into()).try_collect().await?;

    let mut window = CursorWindow::new(length, None);
    let highest = descending
        .iter()
        .flatten()
        .find(|value| CursorWindow::is_plausible(value, Utc::now()));
    if let Some(highest) = highest
        && let Some(floor) = descending.get(FIRST_POLL_ROWS - 1)
    {
        window.low = Some(window.low_end(floor[0].clone(), highest));
    }
    Ok(window)
}
