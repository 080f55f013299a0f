//! Finds the keys of one table that have changed: in Towpath's change table, in the user's, or by a cursor.

use std::{collections::HashSet, path::Path, time::Instant};

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use towpath_config::{Capture, ChangeTable, Cursor};
use towpath_wire::ShareId;

use super::{install, shared::Shared, window::Window};
use crate::{
    Database,
    cell::{self, Cell},
    engine::{
        Shape, Statement,
        triggers::{LOST, Log},
        typed,
    },
    fit::fit,
    spool::Spool,
    table::{Column, Table},
    value::{Row, Type, Value},
};

/// A number has no window of its own, so the first poll goes back so many rows.
const FIRST_POLL: usize = 10_000;

pub(super) struct Watch {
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
    window: Option<Window>,
    pub(super) log: Option<Log>,
}

/// A key that has changed, the trail of that change, and whether its row is known to have passed `only`.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry(pub(super) Vec<Cell>, pub(super) Option<String>, pub(super) bool);

pub(super) struct Found {
    pub(super) entries: Spool<Entry>,
    /// The runs of ids that were read.
    pub(super) ids: Vec<(i64, i64)>,
    /// There have been changes whose keys are not known.
    pub(super) is_incomplete: bool,
    pub(super) has_keyless: bool,
}

impl Watch {
    /// `low` is where a cursor was.
    pub(super) async fn open(
        db: &mut Database,
        id: &ShareId,
        shared: &Shared,
        low: Option<Cell>,
    ) -> Result<Option<Self>> {
        let (mut watch, cursor) = match &shared.settings.capture {
            Capture::None => return Ok(None),
            Capture::Triggers => (Self::of_triggers(db, id, shared).await?, None),
            Capture::ChangeTable(changes) => {
                let watch = Self::of_change_table(db, shared, changes).await;
                (watch.with_context(|| format!("change table {}", changes.table))?, changes.cursor.as_ref())
            }
            Capture::Cursor(cursor) => {
                let mut watch = Self::of(db, &shared.table, &cursor.column)?;
                watch.columns.extend_from_slice(shared.shape().columns);
                watch.noted.extend((0..shared.shape().columns.len()).map(|at| (at + 1, at)));
                (watch, Some(cursor))
            }
        };
        if let Some(cursor) = cursor {
            watch.window = Some(watch.first_window(db, cursor, low).await?);
        }
        Ok(Some(watch))
    }

    fn of(db: &Database, table: &Table, first: &str) -> Result<Self> {
        let (noted, trail, operation, subject, window, log) = Default::default();
        let columns = vec![table.columns[table.require(first)?].clone()];
        Ok(Self {
            table: db.engine.quote_table(&table.name),
            columns,
            noted,
            trail,
            operation,
            subject,
            window,
            log,
        })
    }

    /// Has it read a column, and returns its place.
    fn add(&mut self, table: &Table, name: &str) -> Result<usize> {
        self.columns.push(table.columns[table.require(name)?].clone());
        Ok(self.columns.len() - 1)
    }

    async fn of_triggers(db: &mut Database, id: &ShareId, shared: &Shared) -> Result<Self> {
        let log = install::log_of(db, id, shared).await?;
        ensure!(install::is_installed(db, &log).await?, super::NOT_INSTALLED);
        let table = db.describe(&log.name).await?.context(super::NOT_INSTALLED)?;
        let mut watch = Self::of(db, &table, "id")?;
        watch.trail = Some(watch.add(&table, "trail")?);
        for (number, there) in install::noted(shared).into_iter().enumerate() {
            let here = watch.add(&table, &format!("c{number}"))?;
            watch.noted.push((here, there));
        }
        Ok(Self { log: Some(log), ..watch })
    }

    async fn of_change_table(db: &mut Database, shared: &Shared, changes: &ChangeTable) -> Result<Self> {
        let table = db.require(&changes.table).await?;
        let is_id =
            |name: &&String| table.find(name).is_some_and(|at| table.columns[at].kind.fits_signed(65));
        let id = table.uniques.first().filter(|key| key.len() == 1).map(|key| &key[0]).filter(is_id);
        let first = changes.cursor.as_ref().map(|cursor| &cursor.column).or(id);
        let mut watch =
            Self::of(db, &table, first.context("`delete` needs it to have a primary key of one integer")?)?;
        let key = if changes.key.is_empty() { &shared.heading.key } else { &changes.key };
        ensure!(
            key.len() == shared.heading.key.len(),
            "its `key` needs a column for each of {}",
            shared.heading.key.join(", ")
        );
        for (name, &there) in key.iter().zip(shared.shape().key) {
            let here = watch.add(&table, name)?;
            watch.noted.push((here, there));
        }
        ensure!(
            changes.cursor.is_some()
                || watch.columns[1..].iter().all(|column| column.name != watch.columns[0].name),
            "`delete` needs its primary key to number its entries; name the columns that hold the row's key in `key`"
        );
        watch.operation = changes.operation.as_ref().map(|name| watch.add(&table, name)).transpose()?;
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

    async fn first_window(&self, db: &mut Database, cursor: &Cursor, low: Option<Cell>) -> Result<Window> {
        let (engine, column) = (db.engine, &self.columns[0]);
        let is_a_time = column.kind.family().starts_with("dates");
        ensure!(
            is_a_time || column.kind.family() == "numbers",
            "its cursor {} is neither a number nor a date",
            column.name
        );
        if let Some(low) = low {
            return Ok(Window::new(
                cursor.window,
                cell::read(low, &column.kind).filter(|low| *low != Value::Null),
            ));
        }
        // Subscribers load what is there already. Only what may still be on its way needs reading.
        let (shape, name) =
            (Shape { table: &self.table, columns: &self.columns[..1], key: &[] }, engine.stored(column));
        let sql = format!(
            "SELECT {} FROM {} kept WHERE {name} IS NOT NULL ORDER BY {name} DESC",
            shape.selected(engine),
            self.table
        );
        let highest: Vec<Row> = db.read(shape, engine.at_most(FIRST_POLL, sql).into()).try_collect().await?;
        let (mut window, mut credible) = (
            Window::new(cursor.window, None),
            highest.iter().flatten().filter(|value| Window::is_credible(value, Utc::now())),
        );
        window.low = match is_a_time {
            true => credible.next().and_then(|high| window.before(high)),
            false => credible.next_back().filter(|_| highest.len() == FIRST_POLL).cloned(),
        };
        Ok(window)
    }

    /// What to remember of its cursor, if it has one.
    pub(super) fn low(&self) -> Option<Cell> {
        self.window
            .as_ref()
            .map(|window| cell::write(window.low.clone().unwrap_or(Value::Null), &self.columns[0].kind))
    }

    pub(super) fn table(&self) -> &str {
        &self.table
    }

    fn statement(&self, db: &Database, shape: Shape, shared: &Shared) -> Statement {
        let (engine, first, mut statement) = (db.engine, &self.columns[0], Statement::default());
        let mut conditions = vec![format!("{} IS NOT NULL", engine.stored(first))];
        if let Some(low) = self.window.as_ref().and_then(|window| window.low.as_ref()) {
            conditions.push(format!(
                "{} >= {}",
                engine.stored(first),
                engine.bind(&mut statement, low, first)
            ));
        }
        if let Some(subject) = &self.subject {
            let names = [shared.table.name.name.clone(), shared.table.name.to_string()];
            let [plain, full] = names.map(|name| {
                engine.bind(&mut statement, &Value::Text(name), &Column::new("", Type::TEXT, "text"))
            });
            conditions
                .push(format!("lower({}) IN (lower({plain}), lower({full}))", engine.select(subject, false)));
        }
        let (selected, conditions) = (shape.selected(engine), conditions.join(" AND "));
        Statement {
            sql: format!(
                "SELECT {selected} FROM {} kept WHERE {conditions} ORDER BY {}",
                self.table,
                engine.stored(first)
            ),
            ..statement
        }
    }

    /// Reads all that the snapshot, which was begun at `began`, shows.
    pub(super) async fn read(
        &mut self,
        db: &mut Database,
        shared: &Shared,
        folder: &Path,
        began: Instant,
    ) -> Result<Found> {
        let (engine, theirs, now) = (db.engine, shared.shape(), Utc::now());
        let key = Vec::from_iter(
            self.noted.iter().filter(|(_, there)| theirs.key.contains(there)).map(|(here, _)| *here),
        );
        let shape = Shape { table: &self.table, columns: &self.columns, key: &key };
        let mut found =
            Found { entries: Spool::new(folder), ids: Vec::new(), is_incomplete: false, has_keyless: false };
        let (mut seen, mut high, statement) = (HashSet::new(), None, self.statement(db, shape, shared));
        let mut entries = db.read(shape, statement);
        while let Some(mut entry) = entries.try_next().await? {
            match (&self.window, &entry[0], found.ids.last_mut()) {
                (Some(window), cursor, _) => {
                    let digest = shape.row_digest(&entry, engine) as u64;
                    high = Some(cursor.clone()).filter(|cursor| Window::is_credible(cursor, now)).or(high);
                    if !seen.insert(digest) || window.seen.contains(&digest) {
                        continue;
                    }
                }
                (None, Value::Int(id), Some((_, last))) if *id == i128::from(*last) + 1 => *last += 1,
                (None, Value::Int(id), _) => found.ids.extend(i64::try_from(*id).map(|id| (id, id))),
                _ => {}
            }
            let text = |place: Option<usize>| {
                place.map(|at| &entry[at]).filter(|value| **value != Value::Null).map(Value::to_string)
            };
            let (trail, operation) =
                (text(self.trail), text(self.operation).unwrap_or_default().to_lowercase());
            if trail.as_deref() == Some(LOST) || matches!(operation.trim(), "t" | "truncate") {
                found.is_incomplete = true;
                continue;
            }
            let mut row = theirs.row_of([]);
            for &(here, there) in &self.noted {
                let (value, column) =
                    (std::mem::replace(&mut entry[here], Value::Null), &theirs.columns[there]);
                row[there] = match (&shared.settings.capture, &column.kind) {
                    // The user's may hold a number as text, or the reverse, or what no key could be.
                    (Capture::ChangeTable(_), kind)
                        if !engine.keeps_spelling() || matches!(kind, Type::Int { .. } | Type::Text(_)) =>
                    {
                        fit(value, kind).unwrap_or(Value::Null)
                    }
                    _ => typed(engine, value, column, theirs.key.contains(&there)),
                };
            }
            let is_selected = shared.selects_by(&row, |at| self.noted.iter().any(|(_, there)| *there == at));
            if is_selected && theirs.key.iter().any(|&at| row[at] == Value::Null) {
                found.has_keyless = true;
            } else if is_selected {
                found.entries.push(Entry(theirs.key_cells(&row), trail, self.log.is_some()))?;
            }
        }
        if let Some(window) = &mut self.window {
            window.seen = seen;
            high.into_iter().for_each(|high| window.advance(began, Instant::now(), high));
        }
        Ok(found)
    }

    /// The statements that delete the entries that were read, and no others.
    pub(super) fn clearing(&self, db: &Database, ids: &[(i64, i64)]) -> Vec<String> {
        db.engine.triggers().delete_runs(&self.table, &db.engine.quote(&self.columns[0].name), ids)
    }
}
