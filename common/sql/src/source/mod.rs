//! The database behind a share.
//!
//! A `watch` finds the keys that have changed in each `shared` table, and a `round` journals their rows. What may
//! have changed `unseen` is left to the subscribers to compare.

mod access;
mod answer;
mod idle;
mod inspect;
mod install;
mod layout;
mod logs;
mod round;
mod shared;
mod unseen;
mod unstamped;
mod watch;
mod window;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::Notify;
use towpath_config::{Capture, TableShare};
use towpath_wire::{Cause, Mark, ShareId, cause, jitter, trust::Secret};

pub use crate::section::Packed;
use crate::{
    Access, Database, Watchdog,
    ancestry::Ancestry,
    cell::Cell,
    digest::fingerprint,
    engine::{list, postgres},
};
pub use answer::{ChecksumQuery, EncodedRows, MOST_KEYS, read_checksums};
pub use inspect::key_faults;
pub use install::{Installer, Task};
use shared::PublishedTable;
use unseen::{CaptureCoverage, CatalogueFingerprints, CatalogueWatcher};
use watch::EntryTable;

const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// Where a share's batches are kept. What a call has stored survives a crash.
#[async_trait]
pub trait BatchJournal: Send + Sync {
    fn end(&self) -> Mark;

    /// Stores the batch at this place of a round, which goes on. Nobody sees it until the round has ended.
    async fn stage(&self, place: u64, batch: Packed) -> Result<()>;

    /// Stores the last batch of a round, together with what [`Source::open`] is to be given next time.
    async fn append(&self, place: u64, batch: Packed, memory: &str) -> Result<()>;

    async fn save_state(&self, memory: String) -> Result<()>;

    /// Moves the end to a mark that follows no batch, so that every subscriber compares its tables.
    async fn restart(&self, why: &str) -> Result<()>;
}

pub struct Source {
    db: Database,
    id: ShareId,
    /// For temporary files.
    folder: PathBuf,
    /// Parents first.
    tables: Vec<CapturedTable>,
    /// A fingerprint of the settings that decide which rows are shared.
    terms: String,
    state: CaptureState,
    is_unsaved: bool,
    /// When the tables without triggers may be read again.
    poll_at: Instant,
    schedule: CatalogueWatcher,
    /// By table, why a row was last left out.
    skipped_rows: BTreeMap<String, Cause>,
    /// A change has shown a key that is NULL, or that several rows may have.
    pub needs_key_check: bool,
}

struct CapturedTable {
    shared: PublishedTable,
    /// `None` without a capture.
    watch: Option<EntryTable>,
    sight: CaptureCoverage,
}

impl CapturedTable {
    fn name(&self) -> &str {
        &self.shared.settings.name
    }

    fn has_triggers(&self) -> bool {
        self.shared.settings.capture == Capture::Triggers
    }
}

/// What a source must know of its past.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct CaptureState {
    terms: String,
    /// The mark in the database's `towpath_checkpoints`.
    checkpoint: String,
    /// By table: a fingerprint of its columns, the low end of its cursor's window, and what the catalogue showed.
    headings: BTreeMap<String, String>,
    lows: BTreeMap<String, Cell>,
    signs: BTreeMap<String, CatalogueFingerprints>,
    /// By table, the names of all its columns, shared or not.
    layouts: BTreeMap<String, Vec<String>>,
    /// It seals the key at which a page ends, where that may be of a row which is not shared.
    secret: Option<Secret>,
}

impl fmt::Display for CaptureState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Source {
    /// It changes nothing in the database.
    pub async fn open(
        settings: &TableShare,
        id: &ShareId,
        folder: &Path,
        memory: Option<&str>,
    ) -> Result<Self> {
        Self::open_watched(settings, id, folder, memory, &Watchdog::for_one_try()).await
    }

    /// Like [`Self::open`], for a share that runs.
    pub async fn open_watched(
        settings: &TableShare,
        id: &ShareId,
        folder: &Path,
        memory: Option<&str>,
        watchdog: &Watchdog,
    ) -> Result<Self> {
        let deletes = |capture: &Capture| {
            matches!(
                capture,
                Capture::Triggers
                    | Capture::ChangeTable(towpath_config::ChangeTable { cursor: None, .. })
            )
        };
        let access = if settings.tables.iter().any(|table| deletes(&table.capture)) {
            Access::Capture
        } else {
            Access::Read
        };
        let db = Database::open(settings.database.with_password(), access).await;
        let mut db = db.with_context(|| {
            cause!(
                "cannot-open",
                "cannot open {path}",
                path = settings.database
            )
        })?;
        db.watch_with(watchdog);
        let mut memory: CaptureState = memory
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default();
        let terms = BTreeMap::from_iter(settings.tables.iter().map(|table| {
            (
                &table.name,
                (&table.key, &table.only, &table.encoding, &table.capture),
            )
        }));
        let terms = fingerprint(&(settings.database.place(), terms));
        if memory.terms != terms {
            memory.lows.clear();
            memory.signs.clear();
        }
        if settings.tables.iter().any(|table| !table.only.is_empty()) {
            memory.secret.get_or_insert_with(Secret::random);
        }
        let tables = follow(&mut db, id, settings, &mut memory.lows).await?;
        let layouts = std::mem::take(&mut memory.layouts);
        for table in &tables {
            let former = layouts.get(table.name()).map_or(&[][..], Vec::as_slice);
            let now = layout::check(&mut db, &table.shared, former).await;
            memory.layouts.insert(
                table.name().to_owned(),
                now.with_context(|| cause!("in-table", "table {table}", table = table.name()))?,
            );
        }
        Ok(Self {
            db,
            id: id.clone(),
            folder: folder.to_owned(),
            tables,
            terms,
            state: memory,
            is_unsaved: true,
            poll_at: Instant::now(),
            schedule: CatalogueWatcher::new(),
            skipped_rows: BTreeMap::new(),
            needs_key_check: false,
        })
    }

    /// Whether a round might find anything. It fails if the tables are no longer as they were when opened.
    pub async fn is_due(&mut self) -> Result<bool> {
        self.watch_catalogue().await?;
        let is_polled = self
            .tables
            .iter()
            .any(|table| table.watch.is_some() && !table.has_triggers());
        Ok(self.is_unsaved
            || self
                .tables
                .iter()
                .any(|table| table.sight.comparison.is_some())
            || (is_polled && self.poll_at <= Instant::now())
            || !self.tables_with_entries().await?.is_empty())
    }

    /// The places of the tables whose triggers have noted something.
    async fn tables_with_entries(&mut self) -> Result<Vec<usize>> {
        let captured = self
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| table.has_triggers());
        let logs = captured.filter_map(|(place, table)| Some((place, table.watch.as_ref()?)));
        let probes = logs.map(|(place, watch)| {
            let first = self
                .db
                .engine
                .at_most(1, format!("SELECT id FROM {} ORDER BY id", watch.table()));
            format!("SELECT '{place}' FROM ({first}) one")
        });
        match list(probes, " UNION ALL ") {
            none if none.is_empty() => Ok(Vec::new()),
            sql => self
                .db
                .texts(sql)
                .await?
                .iter()
                .map(|place| Ok(place.trim().parse()?))
                .collect(),
        }
    }

    /// By table: the names and types of those that are published.
    pub fn columns(&self) -> BTreeMap<String, Vec<(String, String)>> {
        let named = |shared: &PublishedTable| {
            shared
                .heading
                .columns
                .iter()
                .map(|one| (one.name.clone(), one.kind.to_string()))
                .collect()
        };
        self.tables
            .iter()
            .map(|table| (table.name().to_owned(), named(&table.shared)))
            .collect()
    }

    /// Rows that could not be shared since it was opened.
    pub fn problems(&self) -> Vec<Cause> {
        self.skipped_rows
            .iter()
            .map(|(table, why)| cause!("table-fault", "table {table}: {why}", table, why))
            .collect()
    }
}

/// Opens the share's tables, parents first. `lows` says where the cursors were, and afterwards where they are.
async fn follow(
    db: &mut Database,
    id: &ShareId,
    settings: &TableShare,
    lows: &mut BTreeMap<String, Cell>,
) -> Result<Vec<CapturedTable>> {
    let mut all = Vec::new();
    for table in &settings.tables {
        all.push(PublishedTable::describe(db, table).await?);
    }
    let captured = all
        .iter()
        .filter(|shared| shared.settings.capture == Capture::Triggers);
    let logs = logs::plan_logs(db, id, captured.collect()).await?;
    let mut sights = Vec::new();
    for log in &logs {
        let mut sight = CaptureCoverage::default();
        sight
            .check_triggers(db, log)
            .await
            .with_context(|| cause!("in-table", "table {table}", table = log.of))?;
        sights.push(sight);
    }
    access::require(db, &all, &logs).await?;

    let ancestry = Ancestry::new(all.len(), |child, parent| {
        all[child].table.points_to(&all[parent].table.name)
    });
    let mut captured = logs.iter().zip(sights);
    let mut tables = Vec::new();
    for shared in all {
        let name = &shared.settings.name;
        let (log, sight) = (shared.settings.capture == Capture::Triggers)
            .then(|| captured.next())
            .flatten()
            .unzip();
        let watch = EntryTable::open(db, &shared, log, lows.remove(name))
            .await
            .with_context(|| cause!("in-table", "table {table}", table = name))?;
        lows.extend(
            watch
                .as_ref()
                .and_then(EntryTable::low)
                .map(|low| (name.clone(), low)),
        );
        tables.push(CapturedTable {
            shared,
            watch,
            sight: sight.unwrap_or_default(),
        });
    }
    Ok(ancestry.parents_first(tables))
}

/// Rings whenever a trigger has noted something, if the database can tell. Polling finds whatever this misses.
pub async fn listen_for_changes(settings: &TableShare, bell: &Notify) {
    let url = settings.database.with_password();
    if !url.starts_with("postgres")
        || settings
            .tables
            .iter()
            .all(|table| table.capture != Capture::Triggers)
    {
        return;
    }
    let listening = async || -> Result<()> {
        // That refuses a pooler's shared session, in which LISTEN would stay for another program.
        Database::open(url, Access::Read).await?;
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .idle_timeout(None);
        let mut listener =
            PgListener::connect_with(&pool.connect_with(postgres::options(url)?).await?).await?;
        listener.listen("towpath").await?;
        loop {
            listener.recv().await?;
            bell.notify_one();
        }
    };
    loop {
        let _ = listening().await;
        tokio::time::sleep(jitter(LISTEN_AGAIN_AFTER)).await;
    }
}
