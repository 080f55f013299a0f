//! Spares a database the reading of a large window in which nothing happens, as after an update of every row.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{Database, engine::Statement, value::Row};

/// A window with fewer rows is read at every poll.
const MIN_ROWS: u64 = 1000;
/// So many of the highest values are looked at, since some may be far too high.
pub(super) const HIGHEST_VALUES: usize = 100;

/// What a window was like when it was last read.
pub(super) struct IdleWindowCheck {
    rows: u64,
    highest: Vec<Row>,
    changed_at: Instant,
    count_at: Instant,
    read_at: Instant,
}

/// Queries about a window: for its [`HIGHEST_VALUES`] values, of all and of the past, and for how many rows it has.
pub(super) struct WindowProbes {
    pub(super) highest: Vec<Statement>,
    pub(super) count: Statement,
}

impl IdleWindowCheck {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            rows: 0,
            highest: Vec::new(),
            changed_at: now,
            count_at: now,
            read_at: now,
        }
    }

    /// A change nearly always shows among the highest values, which an index gives at once. A late commit shows in the count,
    /// unless it only changes a row within the window. That waits for a reading that is due anyway.
    pub(super) async fn may_have_changed(
        &mut self,
        db: &mut Database,
        probes: WindowProbes,
    ) -> Result<bool> {
        if self.rows < MIN_ROWS {
            return Ok(true);
        }
        let mut highest = Vec::new();
        for query in probes.highest {
            highest.extend(db.rows(query).await?);
        }
        let began = Instant::now();
        if std::mem::replace(&mut self.highest, highest) != self.highest || self.read_at <= began {
            return Ok(true);
        }
        if self.count_at > began {
            return Ok(false);
        }
        let rows = db.number(probes.count).await?;
        self.count_at = Instant::now() + Duration::from_secs(5).max(began.elapsed() * 100);
        Ok(rows != self.rows)
    }

    /// Notes a reading. The next that is due anyway comes when the window has been quiet for twice as long, or sooner if
    /// that takes under a 200th of the time.
    pub(super) fn record_read(&mut self, rows: u64, has_news: bool, took: Duration) {
        let now = Instant::now();
        if has_news {
            self.changed_at = now;
        }
        self.rows = rows;
        self.read_at = now
            + (now - self.changed_at)
                .min(took * 200)
                .clamp(Duration::from_secs(5), Duration::from_secs(3600));
    }
}
