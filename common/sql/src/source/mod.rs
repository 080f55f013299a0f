//! The database behind a share.
//!
//! A `watch` finds the keys that have changed in each `shared` table, and a `round` journals their rows.

mod answer;
mod inspect;
mod install;
mod round;
mod shared;
mod watch;
mod window;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgListener;
use tokio::sync::Notify;
use towpath_config::{Capture, TableShare};
use towpath_wire::{Mark, ShareId, jitter};

pub use crate::section::Packed;
use crate::{
    Access, Database, Watchdog, cell::Cell, digest::fingerprint, engine::list, table::parents_first,
};
pub use answer::{Answer, sums};
pub use inspect::{key_faults, warnings};
pub use install::Installer;
use shared::Shared;
use watch::Watch;

const NOT_INSTALLED: &str = "its triggers are missing; run `towpath capture install`, or give a DBA the output of `towpath capture sql`";
const REVIEW_EVERY: Duration = Duration::from_secs(5);

/// Where a share's batches are kept. What a call has stored survives a crash.
#[async_trait]
pub trait Journal: Send + Sync {
    fn end(&self) -> Mark;

    /// Stores a batch together with what [`Source::open`] is to be given next time.
    async fn append(&self, batch: Packed, memory: &str) -> Result<()>;

    async fn remember(&self, memory: String) -> Result<()>;

    /// Moves the end to a mark that follows no batch, so that every subscriber compares its tables.
    async fn restart(&self, why: &str) -> Result<()>;
}

pub struct Source {
    db: Database,
    id: ShareId,
    /// For temporary files.
    folder: PathBuf,
    /// Parents first.
    tables: Vec<(Shared, Option<Watch>)>,
    /// A fingerprint of the settings that decide which rows are shared.
    terms: String,
    memory: Memory,
    is_unsaved: bool,
    /// When the tables without triggers may be read again.
    poll_at: Instant,
    review_at: Instant,
    /// By table, why a row was last left out.
    passed_over: BTreeMap<String, String>,
    /// A change has shown a key that is NULL, or that several rows may have.
    pub doubts_keys: bool,
}

/// What a source must know of its past.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    terms: String,
    /// The mark in the database's `towpath_checkpoints`.
    checkpoint: String,
    /// By table: a fingerprint of its columns, and the low end of its cursor's window.
    headings: BTreeMap<String, String>,
    lows: BTreeMap<String, Cell>,
}

impl fmt::Display for Memory {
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
                Capture::Triggers | Capture::ChangeTable(towpath_config::ChangeTable { cursor: None, .. })
            )
        };
        let access = if settings.tables.iter().any(|table| deletes(&table.capture)) {
            Access::Capture
        } else {
            Access::Read
        };
        let db = Database::open(settings.database.with_password(), access).await;
        let mut db = db.with_context(|| format!("cannot open {}", settings.database))?;
        db.watch_with(watchdog);
        let mut memory: Memory = memory.map(serde_json::from_str).transpose()?.unwrap_or_default();
        let terms = BTreeMap::from_iter(
            settings
                .tables
                .iter()
                .map(|table| (&table.name, (&table.key, &table.only, &table.encoding, &table.capture))),
        );
        let (terms, mut tables) = (fingerprint(&(settings.database.place(), terms)), Vec::new());
        for table in &settings.tables {
            let shared = Shared::describe(&mut db, table).await?;
            let low = memory.lows.remove(&table.name).filter(|_| memory.terms == terms);
            let watch = Watch::open(&mut db, id, &shared, low)
                .await
                .with_context(|| format!("table {}", table.name))?;
            memory.lows.extend(watch.as_ref().and_then(Watch::low).map(|low| (table.name.clone(), low)));
            tables.push((shared, watch));
        }
        Ok(Self {
            db,
            id: id.clone(),
            folder: folder.to_owned(),
            tables: parents_first(tables, |(shared, _)| (&shared.table.name, &shared.table.parents)),
            terms,
            memory,
            is_unsaved: true,
            poll_at: Instant::now(),
            review_at: Instant::now() + REVIEW_EVERY,
            passed_over: BTreeMap::new(),
            doubts_keys: false,
        })
    }

    /// Whether a round might find anything. It fails if the tables are no longer as they were when opened.
    pub async fn is_due(&mut self) -> Result<bool> {
        if self.review_at <= Instant::now() {
            self.review().await?;
        }
        let is_polled =
            self.tables.iter().any(|(_, watch)| watch.as_ref().is_some_and(|watch| watch.log.is_none()));
        Ok(self.is_unsaved
            || (is_polled && self.poll_at <= Instant::now())
            || !self.tables_with_entries().await?.is_empty())
    }

    async fn review(&mut self) -> Result<()> {
        let began = Instant::now();
        ensure!(!self.db.is_stale(), "the database's file was replaced");
        for (shared, watch) in &self.tables {
            let name = &shared.table.name;
            ensure!(
                self.db.describe(name).await?.as_ref() == Some(&shared.table),
                "table {name} was altered"
            );
            if let Some(log) = watch.as_ref().and_then(|watch| watch.log.as_ref()) {
                ensure!(install::is_installed(&mut self.db, log).await?, "table {name}: {NOT_INSTALLED}");
            }
        }
        (self.review_at, self.is_unsaved) = (Instant::now() + REVIEW_EVERY.max(began.elapsed() * 50), true);
        Ok(())
    }

    /// The places of the tables whose triggers have noted something.
    async fn tables_with_entries(&mut self) -> Result<Vec<usize>> {
        let logs = self.tables.iter().enumerate().filter_map(|(place, (_, watch))| {
            Some((place, watch.as_ref().filter(|watch| watch.log.is_some())?))
        });
        let probes = logs.map(|(place, watch)| {
            let first = self.db.engine.at_most(1, format!("SELECT id FROM {} ORDER BY id", watch.table()));
            format!("SELECT '{place}' FROM ({first}) one")
        });
        match list(probes, " UNION ALL ") {
            none if none.is_empty() => Ok(Vec::new()),
            sql => self.db.texts(sql).await?.iter().map(|place| Ok(place.trim().parse()?)).collect(),
        }
    }

    /// By table: the names and types of those that are published.
    pub fn columns(&self) -> BTreeMap<String, Vec<(String, String)>> {
        let named = |shared: &Shared| {
            shared.heading.columns.iter().map(|one| (one.name.clone(), one.kind.to_string())).collect()
        };
        self.tables.iter().map(|(shared, _)| (shared.settings.name.clone(), named(shared))).collect()
    }

    /// Rows that could not be shared since it was opened.
    pub fn problems(&self) -> Vec<String> {
        self.passed_over.iter().map(|(table, why)| format!("table {table}: {why}")).collect()
    }
}

/// Rings whenever a trigger has noted something, if the database can tell. Polling finds whatever this misses.
pub async fn listen(settings: &TableShare, bell: &Notify) {
    let url = settings.database.with_password();
    while url.starts_with("postgres")
        && settings.tables.iter().any(|table| table.capture == Capture::Triggers)
    {
        if let Ok(mut listener) = PgListener::connect(url).await
            && listener.listen("towpath").await.is_ok()
        {
            while listener.recv().await.is_ok() {
                bell.notify_one();
            }
        }
        tokio::time::sleep(jitter(REVIEW_EVERY)).await;
    }
}
