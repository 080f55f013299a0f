//! How well a table share is working, as `status` and heads report it.

use std::sync::{Mutex, MutexGuard};

use towpath_runtime::lock;
use towpath_sql::Watchdog;
use towpath_wire::Cause;
use towpath_wire::status::ShareState;

/// The health of a table share at one moment.
#[derive(Clone, Default)]
pub(crate) struct TableHealth {
    /// The first round of capture has ended, with or without success.
    pub(super) has_started: bool,
    /// Why changes are not being captured.
    pub(crate) halted: Option<Cause>,
    /// For each table that has a row which could not be shared, the reason.
    pub(super) skipped_rows: Vec<Cause>,
    /// The tables that have rows with a NULL or duplicate key.
    pub(super) key_problems: Vec<Cause>,
    /// Facts that the owner should know, but that need no action.
    pub(super) notes: Vec<Cause>,
}

impl TableHealth {
    pub(super) fn state(&self) -> ShareState {
        if self.halted.is_some() {
            ShareState::Halted
        } else if self.has_started {
            ShareState::Watching
        } else {
            ShareState::Scanning
        }
    }
}

/// Holds the latest [`TableHealth`]. The share's tasks write it, and any task may read it.
#[derive(Default)]
pub(crate) struct TableHealthCell {
    latest: Mutex<TableHealth>,
    /// Watches the database connection of the capture loop.
    pub(super) watchdog: Watchdog,
}

impl TableHealthCell {
    /// Returns the health now. A stalled round has not failed yet, but it captures nothing. So the
    /// share counts as halted.
    pub(crate) fn get(&self) -> TableHealth {
        let mut health = lock(&self.latest).clone();
        health.halted = health.halted.or_else(|| self.watchdog.stall());
        health
    }

    pub(super) fn edit(&self) -> MutexGuard<'_, TableHealth> {
        lock(&self.latest)
    }
}
