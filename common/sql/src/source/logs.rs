//! Towpath's change tables: which a share needs, and whether their triggers are in place.

use std::sync::Arc;

use anyhow::Result;
use towpath_wire::{Cause, ShareId};

use super::shared::PublishedTable;
use crate::{
    Database,
    database::about,
    digest::fingerprint,
    engine::triggers::{Log, Present},
    error::Denied,
    notes::Notes,
    table::TableName,
    value::Row,
};

/// How far each share had emptied its change tables. A restored database shows an earlier mark.
pub(super) const CHECKPOINTS: Notes = Notes {
    table: "towpath_checkpoints",
    columns: &["share", "mark"],
};

/// How much of what happens to a table its triggers note.
#[derive(Clone, PartialEq)]
pub(super) enum TriggerCoverage {
    Full,
    /// They note ordinary writes. They were made by an earlier release, or for an earlier schema.
    Partial,
    Missing,
    /// The triggers are there, and the account sees no change table.
    Unreadable,
    /// They fail the application's writes, for this reason.
    Broken(Cause),
}

pub(super) struct TriggerStatus {
    pub(super) coverage: TriggerCoverage,
    /// It changes when the triggers are made anew, as in a restore.
    pub(super) identity: String,
}

/// What the names of all of a share's change tables and triggers start with.
pub(super) fn name_prefix(id: &ShareId) -> String {
    format!("towpath_{:.8}_", fingerprint(id))
}

/// The places of the columns that a table's triggers note: its key, then those of `only`.
pub(super) fn logged_columns(shared: &PublishedTable) -> Vec<usize> {
    let key = shared.shape().key;
    key.iter()
        .copied()
        .chain(
            shared
                .conditions
                .iter()
                .map(|(at, _)| *at)
                .filter(|at| !key.contains(at)),
        )
        .collect()
}

/// One for each of these tables.
pub(super) async fn plan_logs(
    db: &mut Database,
    id: &ShareId,
    tables: Vec<&PublishedTable>,
) -> Result<Vec<Log>> {
    let triggers = db.engine.triggers();
    let home = db.home().await?;
    let foreign_keys = match triggers.misses_cascades() {
        true => {
            db.foreign_keys(tables.iter().map(|shared| &shared.table.name).collect())
                .await?
        }
        false => Vec::new(),
    };
    let foreign_keys = Arc::<[_]>::from(foreign_keys);
    let mut logs = Vec::new();
    for shared in tables {
        let of = shared.table.name.clone();
        let columns = Vec::from_iter(
            logged_columns(shared)
                .into_iter()
                .map(|at| shared.shape().columns[at].clone()),
        );
        // Triggers that note other columns have another name, and so count as missing.
        let layout = Vec::from_iter(
            columns
                .iter()
                .map(|column| (&column.name, column.kind.family())),
        );
        let name = format!(
            "{}{:.8}",
            name_prefix(id),
            fingerprint(&(&shared.settings.name, layout))
        );
        let facts = match triggers.facts() {
            Some(query) => db.rows(about(query, &of)).await?,
            None => Vec::new(),
        };
        let name = TableName {
            schema: home.clone(),
            name,
        };
        logs.push(Log {
            name,
            of,
            columns,
            facts,
            foreign_keys: foreign_keys.clone(),
            definer: None,
        });
    }
    Ok(logs)
}

pub(super) async fn trigger_status(db: &mut Database, log: &Log) -> Result<TriggerStatus> {
    let own = installed_triggers(db, log, &log.of).await?;
    let identity = fingerprint(&Vec::from_iter(own.iter().map(|trigger| &trigger.identity)));
    Ok(TriggerStatus {
        coverage: coverage(db, log, &own).await?,
        identity,
    })
}

async fn coverage(db: &mut Database, log: &Log, own: &[Present]) -> Result<TriggerCoverage> {
    let triggers = db.engine.triggers();
    if !triggers.see_ordinary_writes(log, own) {
        return Ok(TriggerCoverage::Missing);
    }
    if let Some(probe) = triggers.broken() {
        match db.texts(about(probe.query, &log.of)).await {
            Ok(names) if !names.is_empty() => {
                return Ok(TriggerCoverage::Broken((probe.explain)(&names[0])));
            }
            Err(error) if !error.is::<Denied>() => return Err(error),
            _ => {}
        }
    }
    if db.describe(&log.name).await?.is_none() {
        return Ok(TriggerCoverage::Unreadable);
    }
    let wanted = triggers.wanted(log);
    // One that was made for an index or a foreign key that is gone may slow the application down.
    if own
        .iter()
        .any(|trigger| wanted.iter().all(|other| other.name != trigger.name))
    {
        return Ok(TriggerCoverage::Partial);
    }
    for trigger in wanted {
        if !trigger.is_among(own)
            && !trigger.is_among(&installed_triggers(db, log, &trigger.table).await?)
        {
            return Ok(TriggerCoverage::Partial);
        }
    }
    Ok(TriggerCoverage::Full)
}

/// Those triggers of a table that write to this change table, by name.
async fn installed_triggers(
    db: &mut Database,
    log: &Log,
    table: &TableName,
) -> Result<Vec<Present>> {
    let rows = db
        .rows(about(db.engine.catalogue().triggers, table))
        .await?;
    let read = |row: &Row| Present {
        name: row[0].to_string(),
        mode: row[1].to_string(),
        identity: row[2].to_string(),
    };
    let mut present = Vec::from_iter(
        rows.iter()
            .map(read)
            .filter(|trigger| trigger.name.starts_with(&log.name.name)),
    );
    present.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(present)
}
