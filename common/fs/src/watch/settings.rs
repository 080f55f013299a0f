//! The numbers by which a folder is watched.

use std::time::Duration;

use towpath_runtime::Periodic;

use crate::settle::SettleRules;

/// How one folder is watched.
#[derive(Debug, Clone, Copy)]
pub struct WatchSettings {
    /// The watcher sets `is_polled` and `is_remote` itself.
    pub rules: SettleRules,
    /// With this many paths pending, events are left in their channel.
    pub max_pending: usize,
    /// How many paths one blocking call examines.
    pub paths_per_round: usize,
    pub scans: ScanSettings,
}

/// When a folder is scanned, and how far a scan may run ahead of the examinations.
#[derive(Debug, Clone, Copy)]
pub struct ScanSettings {
    /// The schedule of whole scans while the folder gives events. Those miss, for example, writes
    /// through a memory mapping or another hard link.
    pub with_events: Periodic,
    /// The schedule of whole scans while the folder is polled.
    pub polled: Periodic,
    /// Scans pause with this many paths pending.
    pub max_pending: usize,
    /// Scans also pause while more paths than this are queued, and some of them are due.
    pub max_ahead: usize,
    /// Whether each step of a scan first waits for the events that are on their way. Otherwise only
    /// the first step does. This serves a client that treats a file which an event has announced
    /// differently from one which a scan has found.
    pub catches_up_at_each_step: bool,
}

impl ScanSettings {
    /// The pause after a whole scan whose steps took this long. A folder that gives events is never
    /// scanned more often than it would be polled.
    pub(super) fn pause_after(&self, took: Duration, is_polled: bool) -> Duration {
        let polled = self.polled.pause_after(took);
        if is_polled {
            polled
        } else {
            polled.max(self.with_events.pause_after(took))
        }
    }
}
