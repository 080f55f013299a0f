//! Finds the keys of one table that have changed: in Towpath's change table, in the user's, or by a cursor.

use std::{
    collections::HashSet,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, SubsecRound, Utc};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use towpath_config::{Capture, ChangeTable};
use towpath_wire::cause;

use super::{
    idle::{HIGHEST_VALUES, IdleWindowCheck, WindowProbes},
    logs,
    shared::PublishedTable,
    unseen::not_installed,
    unstamped::NullCursorRows,
    window::{CursorWindow, WindowPoll},
};
use crate::{
    Database,
    cell::{self, Cell},
    database::COUNT,
    engine::{
        Engine, Shape, Statement,
        triggers::{LOST, Log, UNSEEN},
        typed,
    },
    fit::fit,
    section::Doubt,
    spool::Spool,
    table::{Column, Table},
    value::{Length, Row, Type, Value},
};

/// The first poll goes back at least so many rows, since a number has no age and a time may be wrong.
const FIRST_POLL: usize = 10_000;

pub(super) struct EntryTable {
    /// The table that is read, quoted, and what is read of it.
    table: String,
    columns: Vec<Column>,
    /// For each column that holds one of the shared table's: its place here, and there.
    noted: Vec<(usize, usize)>,
    trail: Option<usize>,
    operation: Option<usize>,
    /// The column that says which table an entry is about.
    subject: Option<Column>,
    /// The first column: an id by which entries are deleted, or else a cursor.
    window: Option<CursorWindow>,
    idle: IdleWindowCheck,
    /// Only where the shared table's own cursor may be NULL.
    unstamped: Option<NullCursorRows>,
}

/// A key that has changed.
#[derive(Serialize, Deserialize)]
pub(super) struct ChangedKey {
    pub(super) key: Vec<Cell>,
    pub(super) trail: Option<String>,
    pub(super) before: PriorRow,
}

/// Whether subscribers had a row before its change.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum PriorRow {
    Shared,
    Absent,
    /// A user's change table does not show whether the row passed `only`.
    Unknown,
}

pub(super) struct ChangeSet {
    pub(super) entries: Spool<ChangedKey>,
    /// The runs of ids that were read.
    pub(super) ids: Vec<(i64, i64)>,
    /// The triggers have failed to note some keys.
    pub(super) is_incomplete: bool,
    /// Rows may have changed that no entry names, as by a TRUNCATE.
    pub(super) doubt: Option<Doubt>,
    pub(super) has_keyless: bool,
}

impl EntryTable {
    /// `log` is the table's change table if it has triggers, and `low` is where a cursor was.
    pub(super) async fn open(
        db: &mut Database,
        shared: &PublishedTable,
        log: Option<&Log>,
        low: Option<Cell>,
    ) -> Result<Option<Self>> {
        let (mut watch, cursor) = match &shared.settings.capture {
            Capture::None => return Ok(None),
            Capture::Triggers => (
                Self::of_triggers(db, shared, log.with_context(not_installed)?).await?,
                None,
            ),
            Capture::ChangeTable(changes) => {
                let watch = Self::of_change_table(db, shared, changes).await;
                (
                    watch.with_context(|| {
                        cause!(
                            "in-change-table",
                            "change table {table}",
                            table = changes.table
                        )
                    })?,
                    changes.cursor.as_ref(),
                )
            }
            Capture::Cursor(cursor) => {
                let mut watch = Self::of(db, &shared.table, &cursor.column)?;
                watch.columns.extend_from_slice(shared.shape().columns);
                watch
                    .noted
                    .extend((0..shared.shape().columns.len()).map(|at| (at + 1, at)));
                watch.unstamped = (!watch.columns[0].is_required).then(NullCursorRows::new);
                (watch, Some(cursor))
            }
        };
        if let Some(cursor) = cursor {
            watch.window = Some(watch.first_window(db, cursor.window, low).await?);
        }
        Ok(Some(watch))
    }

    fn of(db: &Database, table: &Table, first: &str) -> Result<Self> {
        Ok(Self {
            table: db.engine.quote_table(&table.name),
            columns: vec![table.columns[table.require(first)?].clone()],
            noted: Vec::new(),
            trail: None,
            operation: None,
            subject: None,
            window: None,
            idle: IdleWindowCheck::new(),
            unstamped: None,
        })
    }

    /// Has it read a column, and returns its place.
    fn add(&mut self, table: &Table, name: &str) -> Result<usize> {
        self.columns
            .push(table.columns[table.require(name)?].clone());
        Ok(self.columns.len() - 1)
    }

    async fn of_triggers(db: &mut Database, shared: &PublishedTable, log: &Log) -> Result<Self> {
        let table = db.describe(&log.name).await?.with_context(not_installed)?;
        let mut watch = Self::of(db, &table, "id")?;
        watch.trail = Some(watch.add(&table, "trail")?);
        for (number, there) in logs::logged_columns(shared).into_iter().enumerate() {
            let here = watch.add(&table, &format!("c{number}"))?;
            watch.noted.push((here, there));
        }
        Ok(watch)
    }

    async fn of_change_table(
        db: &mut Database,
        shared: &PublishedTable,
        changes: &ChangeTable,
    ) -> Result<Self> {
        let table = db.require(&changes.table).await?;
        let is_id = |name: &&String| {
            table
                .find(name)
                .is_some_and(|at| table.columns[at].kind.fits_signed(65))
        };
        let id = table
            .uniques
            .first()
            .filter(|key| key.len() == 1)
            .map(|key| &key[0])
            .filter(is_id);
        let first = changes.cursor.as_ref().map(|cursor| &cursor.column).or(id);
        let mut watch = Self::of(
            db,
            &table,
            first.with_context(|| {
                cause!(
                    "delete-needs-integer-key",
                    "`delete` needs it to have a primary key of one integer"
                )
            })?,
        )?;
        let key = if changes.key.is_empty() {
            &shared.heading.key
        } else {
            &changes.key
        };
        ensure!(
            key.len() == shared.heading.key.len(),
            cause!(
                "change-key-incomplete",
                "its `key` needs a column for each of {columns}",
                columns = shared.heading.key.join(", ")
            )
        );
        for (name, &there) in key.iter().zip(shared.shape().key) {
            let here = watch.add(&table, name)?;
            watch.noted.push((here, there));
        }
        ensure!(
            changes.cursor.is_some()
                || watch.columns[1..]
                    .iter()
                    .all(|column| column.name != watch.columns[0].name),
            cause!(
                "delete-needs-numbering",
                "`delete` needs its primary key to number its entries; name the columns that hold the row's key in `key`"
            )
        );
        watch.operation = changes
            .operation
            .as_ref()
            .map(|name| watch.add(&table, name))
            .transpose()?;
        watch.subject = changes
            .table_column
            .as_ref()
            .map(|name| table.require(name))
            .transpose()?
            .map(|at| table.columns[at].clone());
        // Two entries with one cursor value and key may differ in nothing else.
        for name in table.uniques.first().into_iter().flatten() {
            watch.add(&table, name)?;
        }
        Ok(watch)
    }

    async fn first_window(
        &self,
        db: &mut Database,
        length: Duration,
        low: Option<Cell>,
    ) -> Result<CursorWindow> {
        let (engine, column) = (db.engine, &self.columns[0]);
        let is_a_time = column.kind.family().starts_with("dates");
        ensure!(
            is_a_time || column.kind.family() == "numbers",
            cause!(
                "cursor-unfit",
                "its cursor {column} is neither a number nor a date",
                column = column.name
            )
        );
        if let Some(low) = low {
            return Ok(CursorWindow::new(
                length,
                cell::read(low, &column.kind).filter(|low| *low != Value::Null),
            ));
        }
        // Subscribers load what is there already. Only what may still be on its way needs reading.
        let (shape, name) = (
            Shape {
                table: &self.table,
                columns: &self.columns[..1],
                key: &[],
            },
            engine.stored(column),
        );
        let sql = format!(
            "SELECT {} FROM {} kept WHERE {name} IS NOT NULL ORDER BY {name} DESC",
            shape.selected(engine),
            self.table
        );
        let highest: Vec<Row> = db
            .read(shape, engine.at_most(FIRST_POLL, sql).into())
            .try_collect()
            .await?;
        let mut window = CursorWindow::new(length, None);
        let credible = highest
            .iter()
            .flatten()
            .find(|value| CursorWindow::is_plausible(value, Utc::now()));
        let floor = highest.get(FIRST_POLL - 1).map(|row| row[0].clone());
        window.low = floor
            .zip(credible)
            .map(|(floor, highest)| window.low_end(floor, highest));
        Ok(window)
    }

    /// What to remember of its cursor, if it has one.
    pub(super) fn low(&self) -> Option<Cell> {
        self.window.as_ref().map(|window| {
            cell::write(
                window.low.clone().unwrap_or(Value::Null),
                &self.columns[0].kind,
            )
        })
    }

    pub(super) fn table(&self) -> &str {
        &self.table
    }

    /// The present as a value of its cursor, if that has a zone. It stands in for the values of a clock that is ahead.
    fn present(&self, now: DateTime<Utc>) -> Option<Value> {
        matches!(self.columns[0].kind, Type::Instant(_))
            .then(|| Value::Instant(now.trunc_subsecs(0)))
    }

    /// A query for something of the entries that are to be read, or of those up to `high`. `end` follows its conditions.
    fn query(
        &self,
        engine: &dyn Engine,
        shared: &PublishedTable,
        selected: &str,
        high: Option<&Value>,
        end: &str,
    ) -> Statement {
        let first = &self.columns[0];
        let mut statement = Statement::default();
        let mut conditions = vec![format!("{} IS NOT NULL", engine.stored(first))];
        let low = self.window.as_ref().and_then(|window| window.low.as_ref());
        for (sign, bound) in [(">=", low), ("<=", high)] {
            let bound = bound.map(|bound| engine.bind(&mut statement, bound, first));
            conditions
                .extend(bound.map(|bound| format!("{} {sign} {bound}", engine.stored(first))));
        }
        if let Some(subject) = &self.subject {
            let names = [
                shared.table.name.name.clone(),
                shared.table.name.to_string(),
            ];
            let [plain, full] = names.map(|name| {
                engine.bind(
                    &mut statement,
                    &Value::Text(name),
                    &Column::new("", Type::TEXT, "text"),
                )
            });
            conditions.push(format!(
                "lower({}) IN (lower({plain}), lower({full}))",
                engine.select(subject, false)
            ));
        }
        let conditions = conditions.join(" AND ");
        Statement {
            sql: format!(
                "SELECT {selected} FROM {} kept WHERE {conditions} {end}",
                self.table
            ),
            ..statement
        }
    }

    fn probes(&self, engine: &dyn Engine, shared: &PublishedTable) -> WindowProbes {
        let cursor = &self.columns[0];
        let order = format!("ORDER BY {} DESC", engine.stored(cursor));
        let highest = |high: Option<&Value>| {
            let all = self.query(engine, shared, &engine.select(cursor, false), high, &order);
            Statement {
                sql: engine.at_most(HIGHEST_VALUES, all.sql),
                ..all
            }
        };
        let of_the_past = self
            .present(Utc::now())
            .map(|present| highest(Some(&present)));
        WindowProbes {
            highest: [highest(None)].into_iter().chain(of_the_past).collect(),
            count: self.query(engine, shared, COUNT, None, ""),
        }
    }

    /// Reads all that the snapshot, which was begun at `began`, shows.
    pub(super) async fn read(
        &mut self,
        db: &mut Database,
        shared: &PublishedTable,
        folder: &Path,
        began: Instant,
    ) -> Result<ChangeSet> {
        let engine = db.engine;
        let mut found = ChangeSet {
            entries: Spool::new(folder),
            ids: Vec::new(),
            is_incomplete: false,
            doubt: None,
            has_keyless: false,
        };
        let is_key = |(_, there): &&(usize, usize)| shared.shape().key.contains(there);
        let key = Vec::from_iter(self.noted.iter().filter(is_key).map(|(here, _)| *here));
        let shape = Shape {
            table: &self.table,
            columns: &self.columns,
            key: &key,
        };
        if let Some(mut unstamped) = self.unstamped.take() {
            let is_told = unstamped
                .read(db, shape, |row| self.take(engine, shared, row, &mut found))
                .await;
            self.unstamped = Some(unstamped);
            found.doubt = (!is_told?).then_some(Doubt::Unexplained);
        }
        if self.window.is_some()
            && !self
                .idle
                .may_have_changed(db, self.probes(engine, shared))
                .await?
        {
            return Ok(found);
        }
        let order = format!("ORDER BY {}", engine.stored(&self.columns[0]));
        let reading = Instant::now();
        let mut entries = db.read(
            shape,
            self.query(engine, shared, &shape.selected(engine), None, &order),
        );

        let now = Utc::now();
        let mut poll = WindowPoll {
            began,
            ended: began,
            lowest_new: None,
            highest: None,
        };
        let mut seen = HashSet::new();
        let mut rows = 0;
        while let Some(entry) = entries.try_next().await? {
            rows += 1;
            match (&self.window, &entry[0], found.ids.last_mut()) {
                (Some(window), cursor, _) => {
                    let digest = shape.row_digest(&entry, engine) as u64;
                    let credible =
                        Some(cursor).filter(|cursor| CursorWindow::is_plausible(cursor, now));
                    poll.highest = credible.cloned().or(poll.highest);
                    if !seen.insert(digest) || window.seen.contains(&digest) {
                        continue;
                    }
                    poll.lowest_new = poll
                        .lowest_new
                        .or_else(|| credible.cloned().or(self.present(now)));
                }
                (None, Value::Int(id), Some((_, last))) if *id == i128::from(*last) + 1 => {
                    *last += 1
                }
                (None, Value::Int(id), _) => {
                    found.ids.extend(i64::try_from(*id).map(|id| (id, id)))
                }
                _ => {}
            }
            self.take(engine, shared, entry, &mut found)?;
        }
        drop(entries);
        if let Some(length) = self.has_gone_back(db, shared, &poll, rows).await? {
            self.window = Some(self.first_window(db, length, None).await?);
            self.idle = IdleWindowCheck::new();
            found.doubt = Some(Doubt::Unexplained);
        } else if let Some(window) = &mut self.window {
            self.idle
                .record_read(rows, poll.lowest_new.is_some(), reading.elapsed());
            window.seen = seen;
            window.advance(WindowPoll {
                ended: Instant::now(),
                ..poll
            });
        }
        Ok(found)
    }

    /// The length of its window, if the cursor may have begun again below that, as after a TRUNCATE or a restore. The poll has
    /// read so many rows.
    async fn has_gone_back(
        &self,
        db: &mut Database,
        shared: &PublishedTable,
        poll: &WindowPoll,
        rows: u64,
    ) -> Result<Option<Duration>> {
        let Some(window) = &self.window else {
            return Ok(None);
        };
        // A shared table's own rows show by their digests that they are new. Two entries may have nothing to tell them apart.
        if matches!(shared.settings.capture, Capture::ChangeTable(_))
            && window.has_lost_numbers(poll)
        {
            return Ok(Some(window.length));
        }
        let Some(low) = window.low.as_ref().filter(|_| rows == 0) else {
            return Ok(None);
        };
        // Entries about other tables count too.
        let engine = db.engine;
        let mut statement = Statement::default();
        let low = engine.bind(&mut statement, low, &self.columns[0]);
        let query = format!(
            "SELECT 'x' FROM {} kept WHERE {} >= {low}",
            self.table,
            engine.stored(&self.columns[0])
        );
        let above = db
            .rows(Statement {
                sql: engine.at_most(1, query),
                ..statement
            })
            .await?;
        Ok(above.is_empty().then_some(window.length))
    }

    /// Adds what one new entry says.
    fn take(
        &self,
        engine: &dyn Engine,
        shared: &PublishedTable,
        mut entry: Row,
        found: &mut ChangeSet,
    ) -> Result<()> {
        let text = |place: Option<usize>| {
            place
                .map(|at| &entry[at])
                .filter(|value| **value != Value::Null)
                .map(Value::to_string)
        };
        let trail = text(self.trail);
        let operation = text(self.operation)
            .unwrap_or_default()
            .trim()
            .to_lowercase();
        if trail.as_deref() == Some(LOST) {
            found.is_incomplete = true;
            return Ok(());
        }
        if trail.as_deref() == Some(UNSEEN) || matches!(operation.as_str(), "t" | "truncate") {
            found.doubt.get_or_insert(Doubt::Deliberate);
            return Ok(());
        }
        let theirs = shared.shape();
        let mut row = theirs.row_of([]);
        for &(here, there) in &self.noted {
            let value = std::mem::replace(&mut entry[here], Value::Null);
            let column = &theirs.columns[there];
            row[there] = match (&shared.settings.capture, &column.kind) {
                // The user's may hold a number as text, or the reverse, or what no key could be.
                (Capture::ChangeTable(_), kind)
                    if !engine.keeps_spelling()
                        || matches!(kind, Type::Int { .. } | Type::Text(_)) =>
                {
                    key_from(engine, value, column)
                }
                _ => typed(engine, value, column, theirs.key.contains(&there)),
            };
        }
        let is_noted = |at: usize| self.noted.iter().any(|(_, there)| *there == at);
        if !shared.selects_by(&row, is_noted) {
            return Ok(());
        }
        if theirs.key.iter().any(|&at| row[at] == Value::Null) {
            found.has_keyless = true;
            return Ok(());
        }
        let before = match operation.as_str() {
            _ if shared.conditions.iter().all(|(at, _)| is_noted(*at)) => PriorRow::Shared,
            "i" | "insert" => PriorRow::Absent,
            _ => PriorRow::Unknown,
        };
        found.entries.push(ChangedKey {
            key: theirs.key_cells(&row),
            trail,
            before,
        })
    }

    /// The statements that delete the entries that were read, and no others.
    pub(super) fn clearing(&self, db: &Database, ids: &[(i64, i64)]) -> Vec<String> {
        db.engine
            .triggers()
            .delete_runs(&self.table, &db.engine.quote(&self.columns[0].name), ids)
    }
}

/// A value of a user's change table as one of this column, or NULL if the column can have none like it.
fn key_from(engine: &dyn Engine, mut value: Value, column: &Column) -> Value {
    if let (Value::Text(text), Type::Text(Length::Fixed(_))) = (&mut value, &column.kind) {
        text.truncate(text.trim_end_matches(' ').len());
    }
    fit(value, &column.kind)
        .unwrap_or_else(|(value, _)| engine.takes_anyway(&value, column).unwrap_or(Value::Null))
}
