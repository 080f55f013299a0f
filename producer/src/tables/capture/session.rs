//! The open database of one share, and the steps of a round of capture.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use towpath_config::TableShareConfig;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_sql::value::digest::fingerprint;
use towpath_sql::{Database, OpenMode, Watchdog};
use towpath_wire::trust::RandomSecret;
use towpath_wire::{Cause, RowQuery, ShareId, cause};

use super::batches::{BatchWriter, RowProblems, TableChanges};
use super::captured_table::{self, CapturedTable};
use super::catalogue::CatalogueWatcher;
use super::changes::change_source::ReadContext;
use super::journal::BatchJournal;
use super::row_queries::{EncodedRows, RowQueryRunner};
use super::state::CaptureState;
use super::{changes, checkpoint, column_check, diagnostics};

/// Polls take at most a sixth of the time, to leave the database to its users.
const POLLS: Periodic = Periodic::every(Duration::ZERO).with_cooldown(5);

/// A connection to a share's database, with a change source for each captured table.
///
/// After any error, this value must be dropped and opened anew.
pub struct CaptureSession {
    db: Database,
    id: ShareId,
    temp_dir: PathBuf,
    /// The share's tables, parents first.
    tables: Vec<CapturedTable>,
    /// A fingerprint of the current settings that decide which rows are shared.
    settings_fingerprint: String,
    state: CaptureState,
    /// When the change sources that must be polled may be read again.
    next_poll: Instant,
    catalogue: CatalogueWatcher,
    problems: RowProblems,
}

impl CaptureSession {
    /// Opens the database for one try, as `check` does. Opening changes nothing in the database.
    ///
    /// `state` is what the share's journal has stored. Temporary files go into `temp_dir`.
    pub async fn open(
        config: &TableShareConfig,
        id: &ShareId,
        temp_dir: &Path,
        state: Option<&str>,
    ) -> Result<Self> {
        Self::open_watched(config, id, temp_dir, state, &Watchdog::for_single_attempt()).await
    }

    /// Like [`Self::open`], with the watchdog of a running share.
    pub(crate) async fn open_watched(
        config: &TableShareConfig,
        id: &ShareId,
        temp_dir: &Path,
        state: Option<&str>,
        watchdog: &Watchdog,
    ) -> Result<Self> {
        let mut db = connect(config).await?;
        db.watch_with(watchdog);

        let mut state = CaptureState::from_json(state)?;
        state.needs_saving = true;
        let settings_fingerprint = settings_fingerprint(config);
        if state.settings_fingerprint != settings_fingerprint {
            state.offsets.clear();
            state.catalogue.clear();
        }
        if config.tables.iter().any(|table| !table.only.is_empty()) {
            state.secret.get_or_insert_with(RandomSecret::random);
        }

        let tables = captured_table::open_all(&mut db, id, config, &mut state.offsets).await?;
        let mut column_names = BTreeMap::new();
        for table in &tables {
            let previous = state.column_names_of(table.name());
            let current = column_check::check(&mut db, &table.published, previous)
                .await
                .with_context(|| cause!("in-table", "table {table}", table = table.name()))?;
            column_names.insert(table.name().to_owned(), current);
        }
        state.column_names = column_names;

        Ok(Self {
            db,
            id: id.clone(),
            temp_dir: temp_dir.to_owned(),
            tables,
            settings_fingerprint,
            state,
            next_poll: Instant::now(),
            catalogue: CatalogueWatcher::new(),
            problems: RowProblems::default(),
        })
    }

    /// Returns whether a round might find anything. Fails if a table was altered since it was
    /// opened.
    pub(crate) async fn is_due(&mut self) -> Result<bool> {
        self.check_catalogue().await?;
        let needs_comparison = self
            .tables
            .iter()
            .any(|table| table.coverage.comparison.is_some());
        let is_poll_due =
            self.tables.iter().any(CapturedTable::is_polled) && self.next_poll <= Instant::now();
        Ok(self.state.needs_saving
            || needs_comparison
            || is_poll_due
            || !self.tables_with_pending_changes().await?.is_empty())
    }

    /// Journals all changes, and then runs `query` in the same snapshot. So the result shows the
    /// tables exactly as a subscriber has them at the journal's end.
    pub(crate) async fn round(
        &mut self,
        journal: &dyn BatchJournal,
        query: Option<&RowQuery>,
    ) -> Result<Option<EncodedRows>> {
        let started_at = Instant::now();
        self.begin_snapshot().await?;
        let changes = self.read_changes(started_at).await?;
        let checkpoint = if self.tables.iter().any(CapturedTable::has_triggers) {
            Some(checkpoint::read(&mut self.db, &self.id).await?)
        } else {
            None
        };

        let gap = self.find_gap(journal, checkpoint.as_deref(), &changes);
        if let Some(why) = gap {
            self.break_chain(journal, why).await?;
        }
        self.journal_changes(journal, changes).await?;
        let rows = match query {
            Some(query) => Some(self.run_query(query).await?),
            None => None,
        };
        self.db.run("COMMIT").await?;

        // The changes are in the journal, so the database may forget them now.
        let acknowledgements = self.take_acknowledgements();
        if !acknowledgements.is_empty() || (gap.is_some() && checkpoint.is_some()) {
            let end = journal.end().to_string();
            self.acknowledge(acknowledgements, checkpoint.as_deref(), end)
                .await?;
        }
        self.state.offsets = self
            .tables
            .iter()
            .filter_map(|table| Some((table.name().to_owned(), table.offset()?)))
            .collect();
        if std::mem::take(&mut self.state.needs_saving) || gap.is_some() {
            journal.save_state(self.state.to_json()?).await?;
        }
        Ok(rows)
    }

    /// Returns the name and type of each published column, by table.
    pub(crate) fn columns(&self) -> BTreeMap<String, Vec<(String, String)>> {
        self.tables
            .iter()
            .map(|table| (table.name().to_owned(), table.published.column_types()))
            .collect()
    }

    /// Describes the rows that could not be shared since the database was opened.
    pub(crate) fn problems(&self) -> Vec<Cause> {
        self.problems
            .skipped
            .iter()
            .map(|(table, why)| cause!("table-fault", "table {table}: {why}", table, why))
            .collect()
    }

    /// Explains why some tables are compared more often than should be necessary.
    pub(crate) fn notes(&self) -> Vec<Cause> {
        diagnostics::notes(&self.tables)
    }

    /// Returns what the share's owner should know, but may accept.
    pub async fn warnings(&mut self) -> Result<Vec<String>> {
        self.check_catalogue().await?;
        diagnostics::warnings(&mut self.db, &self.tables).await
    }

    /// Returns whether a change has shown a NULL or duplicate key since the last call.
    pub(crate) fn take_key_check_request(&mut self) -> bool {
        std::mem::take(&mut self.problems.needs_key_check)
    }

    async fn check_catalogue(&mut self) -> Result<()> {
        self.catalogue
            .check(&mut self.db, &self.id, &mut self.tables, &mut self.state)
            .await
    }

    /// Begins the round's transaction. Where the engine needs it, the tables with triggers are
    /// locked against being replaced.
    async fn begin_snapshot(&mut self) -> Result<()> {
        let to_lock: Vec<_> = self
            .tables
            .iter()
            .filter(|table| table.has_triggers())
            .map(|table| table.published.shape().table)
            .collect();
        let statements = self.db.dialect.snapshot(&to_lock);
        self.db.run_script(&statements).await
    }

    /// Returns the indexes of the tables whose change source can cheaply show that it has changes.
    /// One query covers them all.
    async fn tables_with_pending_changes(&mut self) -> Result<Vec<usize>> {
        let mut probes = Vec::new();
        for (index, table) in self.tables.iter().enumerate() {
            if let Some(query) = table.pending_query() {
                probes.push(format!("SELECT '{index}' FROM ({query}) one"));
            }
        }
        if probes.is_empty() {
            return Ok(Vec::new());
        }
        let indexes = self.db.texts(probes.join(" UNION ALL ")).await?;
        indexes
            .iter()
            .map(|index| Ok(index.trim().parse()?))
            .collect()
    }

    /// Reads each change source that is due.
    async fn read_changes(&mut self, snapshot_started_at: Instant) -> Result<Vec<TableChanges>> {
        let pending = self.tables_with_pending_changes().await?;
        let is_poll_due = self.next_poll <= snapshot_started_at;
        let started_at = Instant::now();
        let mut all = Vec::new();
        for (index, table) in self.tables.iter_mut().enumerate() {
            let is_due = if table.is_polled() {
                is_poll_due
            } else {
                pending.contains(&index)
            };
            let Some(source) = table.changes.as_mut().filter(|_| is_due) else {
                continue;
            };
            let context = ReadContext {
                table: &table.published,
                temp_dir: &self.temp_dir,
                snapshot_started_at,
            };
            let changes = source
                .read_changes(&mut self.db, context)
                .await
                .with_context(|| {
                    cause!(
                        "cannot-read-changes",
                        "cannot read the changes of {table}",
                        table = table.name()
                    )
                })?;
            self.problems.needs_key_check |= changes.has_null_key;
            if let Some(reason) = changes.comparison {
                table.coverage.request_comparison(reason);
            }
            all.push(TableChanges { index, changes });
        }
        if is_poll_due {
            self.next_poll = POLLS.next_run(started_at);
        }
        Ok(all)
    }

    /// Returns why the journal, with these changes, may not show all that has happened to the
    /// tables. A checkpoint that is as expected is adopted into the state.
    fn find_gap(
        &mut self,
        journal: &dyn BatchJournal,
        checkpoint: Option<&str>,
        changes: &[TableChanges],
    ) -> Option<&'static str> {
        let mut is_checkpoint_expected = true;
        if let Some(checkpoint) = checkpoint {
            // A crash may have come between moving the checkpoint and saving the state.
            is_checkpoint_expected =
                checkpoint == self.state.checkpoint || checkpoint == journal.end().to_string();
            if is_checkpoint_expected {
                self.state.checkpoint = checkpoint.to_owned();
            }
        }
        if self.state.settings_fingerprint != self.settings_fingerprint {
            Some("what it shares is new")
        } else if !is_checkpoint_expected {
            Some("its triggers are new, or its database or state folder was restored")
        } else if changes.iter().any(|table| table.changes.has_lost_keys) {
            Some("a table has changed without its keys being noted")
        } else {
            None
        }
    }

    async fn break_chain(&mut self, journal: &dyn BatchJournal, why: &str) -> Result<()> {
        self.state.settings_fingerprint = self.settings_fingerprint.clone();
        journal.break_chain(why).await?;
        // Every table is compared now anyway. And what a restore has done to a table must not be
        // reported as deliberate.
        for table in &mut self.tables {
            table.coverage.comparison = None;
        }
        Ok(())
    }

    async fn journal_changes(
        &mut self,
        journal: &dyn BatchJournal,
        changes: Vec<TableChanges>,
    ) -> Result<()> {
        let mut writer = BatchWriter::new(journal, &self.temp_dir, &mut self.problems);
        if self.state.needs_saving {
            writer.add_changed_headings(&self.tables, &mut self.state.headings);
        }
        writer
            .add_changes(&mut self.db, &mut self.tables, changes)
            .await?;
        writer.add_comparison_requests(&mut self.tables);
        writer.finish(&self.state).await
    }

    async fn run_query(&mut self, query: &RowQuery) -> Result<EncodedRows> {
        let secret = self.state.secret.as_ref();
        RowQueryRunner::new(&self.tables, secret, &mut self.problems.skipped)
            .run(&mut self.db, query)
            .await
    }

    fn take_acknowledgements(&mut self) -> Vec<String> {
        let dialect = self.db.dialect;
        self.tables
            .iter_mut()
            .filter_map(|table| table.changes.as_mut())
            .flat_map(|source| source.take_acknowledgement(dialect))
            .collect()
    }

    /// In one transaction, runs the acknowledgements and moves the checkpoint to the journal's
    /// `end`. `checkpoint` is the value that the snapshot had.
    async fn acknowledge(
        &mut self,
        statements: Vec<String>,
        checkpoint: Option<&str>,
        end: String,
    ) -> Result<()> {
        self.db.run(self.db.dialect.begin()).await?;
        self.db
            .run_all(statements)
            .await
            .with_context(|| cause!("cannot-empty-change-table", "cannot empty a change table"))?;
        if let Some(checkpoint) = checkpoint
            && checkpoint != end
        {
            checkpoint::advance(&mut self.db, &self.id, checkpoint, &end).await?;
        }
        self.db.run("COMMIT").await?;
        self.state.checkpoint = end;
        Ok(())
    }
}

/// Opens the database, read-only unless a change source must write its acknowledgements.
async fn connect(config: &TableShareConfig) -> Result<Database> {
    let writes = config
        .tables
        .iter()
        .any(|table| changes::writes_to_database(&table.capture));
    let access = if writes {
        OpenMode::Capture
    } else {
        OpenMode::Read
    };
    Database::open(config.database.with_password(), access)
        .await
        .with_context(|| cause!("cannot-open", "cannot open {path}", path = config.database))
}

/// The fingerprint is stored, so the shape of what is hashed must not change.
fn settings_fingerprint(config: &TableShareConfig) -> String {
    let mut by_table = BTreeMap::new();
    for table in &config.tables {
        let settings = (&table.key, &table.only, &table.encoding, &table.capture);
        by_table.insert(&table.name, settings);
    }
    fingerprint(&(config.database.location(), by_table))
}
