//! Change sources: the ways of finding out which keys of a table have changed.
//!
//! Start with [`ChangeSource`], whose documentation is the contract.
//!
//! | `capture` | Module | Reads | Keeps its progress by |
//! | --- | --- | --- | --- |
//! | `triggers` | `triggers` | the log that Towpath's triggers write | deleting entries |
//! | `change-table` | `change_table` | a table that the user's programs write | either way |
//! | `cursor` | `cursor` | a rising column of the table itself | an offset |
//!
//! The implementations share `entry_table`, which decodes rows that name keys, and two ways to read
//! such rows: `queue` and `polling`.
//!
//! To add a source, write a module that implements the trait, add its variant of [`CaptureConfig`]
//! to the two functions below, and add it to the suite in `conformance`. If it needs more rights
//! than reading the table, list them in `grants`.

pub(super) mod change_source;
mod change_table;
#[cfg(test)]
mod conformance;
mod cursor;
mod entry_table;
mod polling;
mod queue;
mod triggers;

use anyhow::{Context, Result};
use change_source::ChangeSource;
use change_table::ChangeTableSource;
use cursor::CursorSource;
use towpath_config::CaptureConfig;
use towpath_sql::Database;
use towpath_sql::value::cell::JsonCell;
use triggers::TriggerSource;

use super::published_table::PublishedTable;
use super::trigger_logs::triggers_missing;
use crate::tables::capture::trigger_sql::TriggerLog;

/// Opens the change source that a table's `capture` setting names. This changes nothing in the
/// database.
///
/// `log` is the table's trigger log, if it has triggers. `offset` is a value that
/// [`ChangeSource::offset`] has returned before.
pub(super) async fn open(
    db: &mut Database,
    table: &PublishedTable,
    log: Option<&TriggerLog>,
    offset: Option<JsonCell>,
) -> Result<Option<Box<dyn ChangeSource>>> {
    Ok(Some(match &table.config.capture {
        CaptureConfig::None => return Ok(None),
        CaptureConfig::Triggers => {
            let log = log.with_context(triggers_missing)?;
            Box::new(TriggerSource::open(db, table, log).await?)
        }
        CaptureConfig::ChangeTable(config) => {
            Box::new(ChangeTableSource::open(db, table, config, offset).await?)
        }
        CaptureConfig::Cursor(config) => {
            Box::new(CursorSource::open(db, table, config, offset).await?)
        }
    }))
}

/// Returns whether this kind of source acknowledges by writing to the database.
pub(super) fn writes_to_database(capture: &CaptureConfig) -> bool {
    match capture {
        CaptureConfig::Triggers => true,
        CaptureConfig::ChangeTable(config) => config.cursor.is_none(),
        CaptureConfig::Cursor(_) | CaptureConfig::None => false,
    }
}
