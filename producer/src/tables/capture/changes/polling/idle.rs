//! Saves the database from reading a large window again and again while nothing changes, as after
//! an update of every row.

use std::time::Duration;

use anyhow::Result;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_sql::Database;
use towpath_sql::dialect::Statement;
use towpath_sql::value::Row;

/// A window with fewer rows is read at every poll.
const MIN_ROWS: u64 = 1000;
/// How many of the highest values are compared. One is not enough, because some may be far too
/// high.
pub(super) const HIGHEST_VALUES: usize = 100;
/// The least time between two counts, and between two forced reads.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// Counting takes at most a hundredth of the time.
const COUNTS: Periodic = Periodic::every(MIN_INTERVAL).with_cooldown(100);
/// The forced reads of a window that has long been quiet.
const FORCED_READS: Periodic = Periodic::every(MIN_INTERVAL)
    .with_cooldown(200)
    .at_most(Duration::from_secs(3600));

/// Remembers what a window was like when it was last read.
pub(super) struct IdleWindowCheck {
    row_count: u64,
    highest: Vec<Row>,
    /// When a read last found a change.
    changed_at: Instant,
    next_count: Instant,
    /// When the window is read even if no probe shows a change.
    next_forced_read: Instant,
}

/// Cheap queries about a window.
pub(super) struct WindowProbes {
    /// Queries for the [`HIGHEST_VALUES`] highest values: of all, and of those that are not in the
    /// future.
    pub(super) highest: Vec<Statement>,
    pub(super) count: Statement,
}

impl IdleWindowCheck {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            row_count: 0,
            highest: Vec::new(),
            changed_at: now,
            next_count: now,
            next_forced_read: now,
        }
    }

    /// Returns whether the window should be read now.
    ///
    /// A change nearly always shows among the highest values, which an index gives at once. A late
    /// commit shows in the count, unless it only updates a row within the window. Such an update
    /// waits for the next forced read.
    pub(super) async fn may_have_changed(
        &mut self,
        db: &mut Database,
        probes: WindowProbes,
    ) -> Result<bool> {
        if self.row_count < MIN_ROWS {
            return Ok(true);
        }
        let mut highest = Vec::new();
        for query in probes.highest {
            highest.extend(db.rows(query).await?);
        }
        let has_new_highest = highest != self.highest;
        self.highest = highest;

        let now = Instant::now();
        if has_new_highest || self.next_forced_read <= now {
            return Ok(true);
        }
        if self.next_count > now {
            return Ok(false);
        }
        let row_count = db.query_count(probes.count).await?;
        self.next_count = COUNTS.next_run(now);
        Ok(row_count != self.row_count)
    }

    /// Records a read of the window. The next forced read comes when the window has been quiet for
    /// twice as long as now, or sooner if reading then takes under a 200th of the time.
    pub(super) fn record_read(&mut self, row_count: u64, has_changed: bool, duration: Duration) {
        let now = Instant::now();
        if has_changed {
            self.changed_at = now;
        }
        self.row_count = row_count;
        let quiet_time = now - self.changed_at;
        let pause = FORCED_READS.pause_after(duration).min(quiet_time);
        self.next_forced_read = now + pause.max(MIN_INTERVAL);
    }
}
