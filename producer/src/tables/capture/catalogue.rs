//! Watches the database's catalogue for changes that a change source cannot see, so that
//! subscribers compare the affected table.
//!
//! The catalogue shows a TRUNCATE, a rewrite, a partition that is added or dropped, and a trigger
//! that was disabled. Where it cannot, or where some triggers are missing, the table has a *blind
//! spot*, and every write counts as such a change.

use std::time::Duration;

use anyhow::{Result, ensure};
use towpath_config::CaptureConfig;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_sql::Database;
use towpath_sql::database::storage::StorageFacts;
use towpath_sql::dialect::table_query;
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::table::TableName;
use towpath_wire::{Cause, ShareId, cause};

use super::captured_table::CapturedTable;
use super::published_table::PublishedTable;
use super::state::{CaptureState, CatalogueFingerprints};
use super::{trigger_logs, trigger_sql};

/// When the way in which the tables are stored is checked.
const STORAGE_CHECKS: Periodic = Periodic::every(Duration::from_secs(2)).with_cooldown(10);
/// When the tables' definitions and triggers are checked.
const FULL_CHECKS: Periodic = Periodic::every(Duration::from_secs(5)).with_cooldown(50);

/// Schedules and runs the checks. A slow check is followed by a pause many times as long.
pub(super) struct CatalogueWatcher {
    next_storage_check: Instant,
    next_full_check: Instant,
}

impl CatalogueWatcher {
    /// Creates a watcher for tables whose definitions have just been read.
    pub(super) fn new() -> Self {
        Self {
            next_storage_check: Instant::now(),
            next_full_check: Instant::now() + FULL_CHECKS.pause_after(Duration::ZERO),
        }
    }

    /// Runs the checks that are due. Fails if a table was altered since it was opened.
    pub(super) async fn check(
        &mut self,
        db: &mut Database,
        id: &ShareId,
        tables: &mut [CapturedTable],
        state: &mut CaptureState,
    ) -> Result<()> {
        let started = Instant::now();
        if self.next_storage_check > started {
            return Ok(());
        }
        ensure!(
            !db.is_stale(),
            cause!("database-file-replaced", "the database's file was replaced")
        );
        let storage = StorageFacts::read(db).await?;
        let mut checks = Vec::new();
        for table in tables.iter() {
            checks.push(check_storage(db, &table.published, &storage).await?);
        }
        let mut time_spent = started.elapsed();

        let has_storage_changed = tables.iter().zip(&checks).any(|(table, check)| {
            let previous = state.catalogue.get(table.name());
            previous.is_some_and(|previous| previous.storage != check.fingerprint)
        });
        if has_storage_changed || self.next_full_check <= started {
            let started = Instant::now();
            check_definitions(db, id, tables).await?;
            self.next_full_check = FULL_CHECKS.next_run(started);
            state.needs_saving = true;
        }

        let started = Instant::now();
        for (table, check) in tables.iter_mut().zip(checks) {
            check_blind_spot(db, id, table, check.blind_spot).await?;
            compare_fingerprints(table, check.fingerprint, state);
        }
        time_spent += started.elapsed();
        self.next_storage_check = Instant::now() + STORAGE_CHECKS.pause_after(time_spent);
        Ok(())
    }
}

/// What the catalogue shows of how one table is stored.
struct StorageCheck {
    fingerprint: String,
    /// Why the fingerprint does not show a TRUNCATE, if it does not.
    blind_spot: Option<Cause>,
}

async fn check_storage(
    db: &mut Database,
    published: &PublishedTable,
    storage: &StorageFacts,
) -> Result<StorageCheck> {
    let dialect = db.dialect;
    let name = &published.table.name;
    let mut fingerprint = storage
        .fingerprint(db, dialect.storage_query(), name)
        .await?;
    // A TRUNCATE of a user's change table may remove entries that have not been read.
    if let CaptureConfig::ChangeTable(changes) = &published.config.capture {
        let change_table = TableName::parse(&changes.table);
        fingerprint += &storage
            .fingerprint(db, dialect.files_query(), &change_table)
            .await?;
    }
    let blind_spot = storage
        .truncate_advice(db, name)
        .filter(|_| published.has_triggers())
        .map(|remedy| {
            cause!(
                "truncate-unseen",
                "a TRUNCATE of it does not show, so subscribers compare it whenever it \
                 has been written; {remedy}",
                remedy
            )
        });
    Ok(StorageCheck {
        fingerprint,
        blind_spot,
    })
}

/// Fails if a table was altered, if the account no longer sees all its rows, or if its triggers no
/// longer work.
async fn check_definitions(
    db: &mut Database,
    id: &ShareId,
    tables: &mut [CapturedTable],
) -> Result<()> {
    for table in tables.iter() {
        let opened = &table.published.table;
        let current = db.describe(&opened.name).await?;
        ensure!(
            current.as_ref() == Some(opened),
            cause!(
                "table-altered",
                "table {table} was altered",
                table = opened.name
            )
        );
        db.require_all_rows_visible(&opened.name).await?;
    }
    let mut with_triggers: Vec<_> = tables
        .iter_mut()
        .filter(|table| table.has_triggers())
        .collect();
    let published = with_triggers.iter().map(|table| &table.published).collect();
    let logs = trigger_logs::plan_logs(db, id, published).await?;
    for (table, log) in with_triggers.iter_mut().zip(&logs) {
        table.coverage.check_triggers(db, log).await?;
    }
    Ok(())
}

/// Requests a comparison of a table with a blind spot: at its first check, and whenever it has been
/// written.
async fn check_blind_spot(
    db: &mut Database,
    id: &ShareId,
    table: &mut CapturedTable,
    storage_blind_spot: Option<Cause>,
) -> Result<()> {
    let blind_spot = if table.coverage.has_partial_triggers {
        Some(cause!(
            "triggers-partial",
            "its triggers do not see every kind of write, so subscribers compare it \
             whenever it has been written; run `towpath capture install`, or give a \
             DBA the output of `towpath capture sql`"
        ))
    } else {
        storage_blind_spot
    };
    if blind_spot != table.coverage.blind_spot
        && let Some(why) = &blind_spot
    {
        tracing::warn!("{id}: table {}: {why}", table.name());
    }

    let mut activity = None;
    if blind_spot.is_some()
        && let Some(query) = trigger_sql::for_dialect(db.dialect).activity_query()
    {
        activity = Some(
            db.rows(table_query(query, &table.published.table.name))
                .await?,
        );
        if activity != table.coverage.write_activity {
            table
                .coverage
                .request_comparison(ComparisonReason::Deliberate);
        }
    }
    table.coverage.blind_spot = blind_spot;
    table.coverage.write_activity = activity;
    Ok(())
}

/// Stores the table's fingerprints in the state, and requests a comparison if they have changed.
fn compare_fingerprints(table: &mut CapturedTable, storage: String, state: &mut CaptureState) {
    let current = CatalogueFingerprints {
        storage,
        triggers: table.coverage.triggers_fingerprint.clone(),
    };
    let previous = state
        .catalogue
        .insert(table.name().to_owned(), current.clone());
    if previous.as_ref() == Some(&current) {
        return;
    }
    state.needs_saving = true;
    if let Some(previous) = previous {
        // A restore creates the triggers anew. If they are the same, then whatever happened was
        // done to this very table.
        let is_same_table = current.triggers.is_some() && current.triggers == previous.triggers;
        let reason = if is_same_table {
            ComparisonReason::Deliberate
        } else {
            ComparisonReason::Unexplained
        };
        table.coverage.request_comparison(reason);
    }
}
