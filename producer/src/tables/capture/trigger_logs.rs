//! Trigger logs: the change tables into which Towpath's triggers write changed keys.
//!
//! This module works out which logs a share needs, and whether their triggers are installed.

use std::sync::Arc;

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::dialect::table_query;
use towpath_sql::error::PermissionDenied;
use towpath_sql::table::TableName;
use towpath_sql::value::digest::fingerprint;
use towpath_wire::{Cause, ShareId, cause};

use super::published_table::PublishedTable;
use super::trigger_sql;
use super::trigger_sql::{InstalledTrigger, TriggerLog};

/// The state of one table's triggers.
pub(super) struct TriggerStatus {
    pub(super) coverage: TriggerCoverage,
    /// Changes when the triggers are created anew, as in a restore.
    pub(super) fingerprint: String,
}

/// How much of what happens to a table its triggers log.
#[derive(Clone, PartialEq)]
pub(super) enum TriggerCoverage {
    Full,
    /// The triggers log ordinary writes, but were made by an earlier release or for an earlier
    /// schema.
    Partial,
    Missing,
    /// The triggers exist, but the account cannot see their log.
    Unreadable,
    /// The triggers make the application's writes fail, for this reason.
    Broken(Cause),
}

/// Describes the log that each of these tables needs, in the same order. The logs need not exist.
pub(super) async fn plan_logs(
    db: &mut Database,
    id: &ShareId,
    tables: Vec<&PublishedTable>,
) -> Result<Vec<TriggerLog>> {
    let triggers = trigger_sql::for_dialect(db.dialect);
    let schema = db.default_schema().await?;
    let foreign_keys = if triggers.misses_cascades() {
        let names = tables.iter().map(|published| &published.table.name);
        db.foreign_keys(names.collect()).await?
    } else {
        Vec::new()
    };
    let foreign_keys = Arc::<[_]>::from(foreign_keys);

    let mut logs = Vec::new();
    for published in tables {
        let table = &published.table.name;
        let columns: Vec<_> = logged_columns(published)
            .into_iter()
            .map(|index| published.shape().columns[index].clone())
            .collect();
        // The name depends on the logged columns. So triggers that log other columns have another
        // name, and count as missing.
        let layout: Vec<_> = columns
            .iter()
            .map(|column| (&column.name, column.kind.family()))
            .collect();
        let suffix = fingerprint(&(&published.config.name, layout));
        let facts = match triggers.facts_query() {
            Some(query) => db.rows(table_query(query, table)).await?,
            None => Vec::new(),
        };
        logs.push(TriggerLog {
            name: TableName {
                schema: schema.clone(),
                name: format!("{}{suffix:.8}", name_prefix(id)),
            },
            shared_table: table.clone(),
            columns,
            facts,
            foreign_keys: foreign_keys.clone(),
            definer: None,
        });
    }
    Ok(logs)
}

/// The start of the names of all logs and triggers of a share.
pub(super) fn name_prefix(id: &ShareId) -> String {
    format!("towpath_{:.8}_", fingerprint(id))
}

/// Returns the indexes of the columns that a table's triggers log: its key, then those of `only`.
pub(super) fn logged_columns(published: &PublishedTable) -> Vec<usize> {
    let key = published.shape().key;
    let others = published
        .condition_columns()
        .filter(|index| !key.contains(index));
    key.iter().copied().chain(others).collect()
}

pub(super) async fn trigger_status(db: &mut Database, log: &TriggerLog) -> Result<TriggerStatus> {
    let installed = installed_triggers(db, log, &log.shared_table).await?;
    let identities = Vec::from_iter(installed.iter().map(|trigger| &trigger.identity));
    Ok(TriggerStatus {
        fingerprint: fingerprint(&identities),
        coverage: coverage(db, log, &installed).await?,
    })
}

/// The error for a table whose triggers are not installed.
pub(super) fn triggers_missing() -> Cause {
    cause!(
        "triggers-missing",
        "its triggers are missing; run `towpath capture install`, or give a DBA \
         the output of `towpath capture sql`"
    )
}

/// `installed` has the triggers on the logged table itself. Some engines need more on related
/// tables.
async fn coverage(
    db: &mut Database,
    log: &TriggerLog,
    installed: &[InstalledTrigger],
) -> Result<TriggerCoverage> {
    let triggers = trigger_sql::for_dialect(db.dialect);
    if !triggers.logs_ordinary_writes(log, installed) {
        return Ok(TriggerCoverage::Missing);
    }
    if let Some(probe) = triggers.broken_trigger_query() {
        match db.texts(table_query(probe.query, &log.shared_table)).await {
            Ok(names) if !names.is_empty() => {
                return Ok(TriggerCoverage::Broken((probe.explain)(&names[0])));
            }
            Err(error) if !error.is::<PermissionDenied>() => return Err(error),
            _ => {}
        }
    }
    if db.describe(&log.name).await?.is_none() {
        return Ok(TriggerCoverage::Unreadable);
    }

    let wanted = triggers.wanted(log);
    // A trigger for an index or a foreign key that no longer exists may slow the application down.
    let is_obsolete =
        |trigger: &InstalledTrigger| wanted.iter().all(|other| other.name != trigger.name);
    if installed.iter().any(is_obsolete) {
        return Ok(TriggerCoverage::Partial);
    }
    for trigger in wanted {
        if !trigger.is_among(installed)
            && !trigger.is_among(&installed_triggers(db, log, &trigger.table).await?)
        {
            return Ok(TriggerCoverage::Partial);
        }
    }
    Ok(TriggerCoverage::Full)
}

/// Returns those triggers on `table` that write to this log, sorted by name.
async fn installed_triggers(
    db: &mut Database,
    log: &TriggerLog,
    table: &TableName,
) -> Result<Vec<InstalledTrigger>> {
    let query = table_query(db.dialect.catalogue().triggers, table);
    let rows = db.rows(query).await?;
    let mut installed: Vec<_> = rows
        .iter()
        .map(|row| InstalledTrigger {
            name: row[0].to_string(),
            mode: row[1].to_string(),
            identity: row[2].to_string(),
        })
        .filter(|trigger| trigger.name.starts_with(&log.name.name))
        .collect();
    installed.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(installed)
}
