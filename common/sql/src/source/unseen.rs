//! Notices that a table may have changed without its capture seeing it, so that subscribers compare that table.
//!
//! The catalogue shows a TRUNCATE, a rewrite, a partition that comes or goes, and a trigger that was switched off. Where it cannot,
//! or the triggers are not all there, every write counts as such a change.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use towpath_config::Capture;
use towpath_wire::{Cause, cause};

use super::{
    Source, access,
    logs::{self, TriggerCoverage, TriggerStatus},
    shared::PublishedTable,
};
use crate::{
    Database, database::about, engine::triggers::Log, section::Doubt, storage::Storage,
    table::TableName, value::Row,
};

/// How often the catalogue is asked how the tables are stored, and how often it is read in full.
const STORAGE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const FULL_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn not_installed() -> Cause {
    cause!(
        "triggers-missing",
        "its triggers are missing; run `towpath capture install`, or give a DBA the output of `towpath capture sql`"
    )
}

fn partial() -> Cause {
    cause!(
        "triggers-partial",
        "its triggers do not see every kind of write, so subscribers compare it whenever it has been written; \
    run `towpath capture install`, or give a DBA the output of `towpath capture sql`"
    )
}

/// What the catalogue last showed of a table. It is remembered, so a change while the node is stopped shows too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CatalogueFingerprints {
    storage: String,
    /// It changes when the table's triggers are made anew.
    identity: Option<String>,
}

/// What is known of how well one table is captured.
#[derive(Default)]
pub(super) struct CaptureCoverage {
    identity: Option<String>,
    is_partial: bool,
    /// Why every write counts as unseen, if it does.
    pub(super) weakness: Option<Cause>,
    /// The last answer to [`crate::engine::triggers::Triggers::activity`].
    activity: Option<Vec<Row>>,
    /// It has yet to be journalled.
    pub(super) comparison: Option<Doubt>,
}

impl CaptureCoverage {
    /// Of two doubts, the one that allows less stands.
    pub(super) fn request_comparison(&mut self, doubt: Doubt) {
        self.comparison = Some(self.comparison.map_or(doubt, |earlier| earlier.min(doubt)));
    }

    /// Fails unless the table's triggers note its ordinary writes.
    pub(super) async fn check_triggers(&mut self, db: &mut Database, log: &Log) -> Result<()> {
        let TriggerStatus { coverage, identity } = logs::trigger_status(db, log).await?;
        match coverage {
            TriggerCoverage::Full | TriggerCoverage::Partial => {}
            TriggerCoverage::Missing => match access::obstacle(db).await? {
                Some(obstacle) => bail!(cause!(
                    "triggers-missing-because",
                    "{why}; {obstacle}",
                    why = not_installed(),
                    obstacle
                )),
                None => bail!(not_installed()),
            },
            TriggerCoverage::Unreadable => bail!(cause!(
                "change-table-gone",
                "its change table is gone, or the account may not read it; run `towpath capture install`, or have a DBA run \
                GRANT SELECT, DELETE ON {table} TO {account}",
                table = db.engine.quote_table(&log.name),
                account = db.account().await?.unwrap_or_default()
            )),
            TriggerCoverage::Broken(why) => {
                bail!(cause!(
                    "triggers-break-writes",
                    "its triggers make writes to it fail, since {why}; run `towpath capture install` or `capture remove`",
                    why
                ))
            }
        }
        self.identity = Some(identity);
        self.is_partial = coverage == TriggerCoverage::Partial;
        Ok(())
    }
}

/// When the catalogue is read next.
pub(super) struct CatalogueWatcher {
    glance_at: Instant,
    review_at: Instant,
}

impl CatalogueWatcher {
    /// For tables that have just been read in full.
    pub(super) fn new() -> Self {
        Self {
            glance_at: Instant::now(),
            review_at: Instant::now() + FULL_CHECK_INTERVAL,
        }
    }
}

impl Source {
    /// Reads as much of the catalogue as is due. It fails if the tables are no longer as they were when opened.
    pub(super) async fn watch_catalogue(&mut self) -> Result<()> {
        let began = Instant::now();
        if self.schedule.glance_at > began {
            return Ok(());
        }
        ensure!(
            !self.db.is_stale(),
            cause!("database-file-replaced", "the database's file was replaced")
        );
        let storage = Storage::read(&mut self.db).await?;
        let mut storages = Vec::new();
        for table in &self.tables {
            storages.push(check_storage(&mut self.db, &table.shared, &storage).await?);
        }
        let mut spent = began.elapsed();
        let has_changed = self.tables.iter().zip(&storages).any(|(table, storage)| {
            self.state
                .signs
                .get(table.name())
                .is_some_and(|signs| signs.storage != storage.fingerprint)
        });
        if has_changed || self.schedule.review_at <= began {
            self.review().await?;
        }
        let began = Instant::now();
        for (place, storage) in storages.into_iter().enumerate() {
            self.watch_writes(place, storage.weakness).await?;
            self.note_storage(place, storage.fingerprint);
        }
        spent += began.elapsed();
        self.schedule.glance_at = Instant::now() + STORAGE_CHECK_INTERVAL.max(spent * 10);
        Ok(())
    }

    async fn review(&mut self) -> Result<()> {
        let began = Instant::now();
        for table in &self.tables {
            let name = &table.shared.table.name;
            ensure!(
                self.db.describe(name).await?.as_ref() == Some(&table.shared.table),
                cause!("table-altered", "table {table} was altered", table = name)
            );
            self.db.require_full_sight(name).await?;
        }
        let mut captured =
            Vec::from_iter(self.tables.iter_mut().filter(|table| table.has_triggers()));
        let logs = logs::plan_logs(
            &mut self.db,
            &self.id,
            captured.iter().map(|table| &table.shared).collect(),
        )
        .await?;
        for (table, log) in captured.iter_mut().zip(&logs) {
            table
                .sight
                .check_triggers(&mut self.db, log)
                .await
                .map_err(|error| {
                    error.context(cause!("in-table", "table {table}", table = log.of))
                })?;
        }
        self.schedule.review_at = Instant::now() + FULL_CHECK_INTERVAL.max(began.elapsed() * 50);
        self.is_unsaved = true;
        Ok(())
    }

    fn note_storage(&mut self, place: usize, storage: String) {
        let table = &mut self.tables[place];
        let now = CatalogueFingerprints {
            storage,
            identity: table.sight.identity.clone(),
        };
        let before = self
            .state
            .signs
            .insert(table.name().to_owned(), now.clone());
        self.is_unsaved |= before.as_ref() != Some(&now);
        if let Some(before) = before.filter(|before| *before != now) {
            // A restore makes the triggers anew. While they last, whatever has happened was done to this very table.
            let is_same_table = now.identity.is_some() && now.identity == before.identity;
            table.sight.request_comparison(if is_same_table {
                Doubt::Deliberate
            } else {
                Doubt::Unexplained
            });
        }
    }

    /// Doubts a table that has a weakness whenever it has been written, and when it is first looked at.
    async fn watch_writes(&mut self, place: usize, weakness: Option<Cause>) -> Result<()> {
        let table = &mut self.tables[place];
        let weakness = table.sight.is_partial.then(partial).or(weakness);
        if let Some(weakness) = weakness
            .as_ref()
            .filter(|_| weakness != table.sight.weakness)
        {
            tracing::warn!("{}: table {}: {weakness}", self.id, table.name());
        }
        let activity = match self
            .db
            .engine
            .triggers()
            .activity()
            .filter(|_| weakness.is_some())
        {
            Some(query) => Some(self.db.rows(about(query, &table.shared.table.name)).await?),
            None => None,
        };
        if activity.is_some() && activity != table.sight.activity {
            table.sight.request_comparison(Doubt::Deliberate);
        }
        table.sight.weakness = weakness;
        table.sight.activity = activity;
        Ok(())
    }
}

/// What a glance at the catalogue shows of one table.
struct StorageCheck {
    fingerprint: String,
    weakness: Option<Cause>,
}

async fn check_storage(
    db: &mut Database,
    shared: &PublishedTable,
    storage: &Storage,
) -> Result<StorageCheck> {
    let triggers = db.engine.triggers();
    let name = &shared.table.name;
    let mut fingerprint = storage.fingerprint(db, triggers.storage(), name).await?;
    // A TRUNCATE of a user's change table may take entries that have not been read.
    if let Capture::ChangeTable(changes) = &shared.settings.capture {
        fingerprint += &storage
            .fingerprint(db, triggers.files(), &TableName::parse(&changes.table))
            .await?;
    }
    let remedy = storage
        .remedy(db, name)
        .filter(|_| shared.settings.capture == Capture::Triggers);
    let weakness = remedy.map(|remedy| {
        cause!("truncate-unseen", "a TRUNCATE of it does not show, so subscribers compare it whenever it has been written; {remedy}", remedy)
    });
    Ok(StorageCheck {
        fingerprint,
        weakness,
    })
}
