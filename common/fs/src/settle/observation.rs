//! What one examination shows of a file, and what a series of them shows of its writer.

use std::fs::File;
use std::time::Duration;

use chrono::{DateTime, Utc};
use towpath_platform::{FileStamp, FileStat, OpenState};
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::rules::SettleRules;
use crate::content::PrefixSamples;

/// How far the clock of a file server may be behind.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(600);
/// A rewrite of a file is expected to be complete within this time.
pub(super) const MAX_REWRITE_TIME: Duration = Duration::from_secs(600);

/// The state of a file at one examination.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    pub stamp: FileStamp,
    pub open_state: OpenState,
    /// How long ago the file was written, if its times can be trusted to tell.
    pub age: Option<Duration>,
    /// The file is what the previous examination saw, with more bytes at its end.
    pub is_appended_to: bool,
    pub(super) samples: Option<PrefixSamples>,
}

impl Observation {
    /// Observes the file at `path`, and asks the system whether it has a writer. The caller must
    /// have opened it for reading only. This call blocks.
    pub fn of_file(file: &File, path: &RelPath, stat: &FileStat, rules: &SettleRules) -> Self {
        Self::new(stat.stamp, OpenState::of(file, path.name(), stat), rules)
    }

    pub fn new(stamp: FileStamp, open_state: OpenState, rules: &SettleRules) -> Self {
        let written = if rules.is_remote {
            stamp.ctime.max(stamp.mtime)
        } else {
            stamp.mtime
        };
        let age = (Utc::now() - DateTime::from_timestamp_nanos(written))
            .to_std()
            .ok();
        let age = age.filter(|age| !rules.is_remote || *age > MAX_CLOCK_SKEW);
        Self {
            stamp,
            open_state,
            age,
            is_appended_to: false,
            samples: None,
        }
    }

    /// Whether a writer may just have truncated the file. That shows well before its event comes.
    pub(super) fn may_be_emptied(&self) -> bool {
        self.open_state == OpenState::Unknown && self.stamp.size == 0
    }
}

/// What the examinations of one file have shown so far. Any change but an append is a "rewrite".
#[derive(Debug, Clone)]
pub(super) struct ObservationHistory {
    pub(super) last: Observation,
    pub(super) unchanged_since: Instant,
    /// Since this time, the file has at most been appended to.
    pub(super) steady_since: Instant,
    pub(super) grew_at: Option<Instant>,
    pub(super) rewrites: u32,
    /// The rewrites since the file was last found appended to after it had been closed.
    pub(super) rewrites_in_a_row: u32,
    /// The last rewrite came soon after the one before it, or soon after the first examination.
    pub(super) is_rewritten_often: bool,
    pub(super) was_open: bool,
    /// Some change has kept the file's inode.
    pub(super) changed_in_place: bool,
    /// When the verdict was last that the file should be published as growing.
    pub(super) tried_at: Option<Instant>,
    pub(super) growing_version: Option<GrowingVersion>,
}

/// The state in which an unfinished file was last published.
#[derive(Debug, Clone, Copy)]
pub(super) struct GrowingVersion {
    pub(super) stamp: FileStamp,
    /// When an examination first found the file in another state.
    pub(super) outdated_at: Option<Instant>,
}

impl ObservationHistory {
    pub(super) fn new(first: Observation, now: Instant) -> Self {
        Self {
            last: first,
            unchanged_since: now,
            steady_since: now,
            grew_at: None,
            rewrites: 0,
            rewrites_in_a_row: 0,
            is_rewritten_often: false,
            was_open: false,
            changed_in_place: false,
            tried_at: None,
            growing_version: None,
        }
    }

    pub(super) fn record(&mut self, observation: Observation, is_open: bool, now: Instant) {
        let was_open = std::mem::replace(&mut self.was_open, is_open);
        let previous = std::mem::replace(&mut self.last, observation).stamp;
        if let Some(published) = &mut self.growing_version
            && published.stamp != observation.stamp
        {
            published.outdated_at.get_or_insert(now);
        }
        let is_same_file = previous.inode == observation.stamp.inode;
        if is_same_file && observation.stamp.unwritten_since(&previous) {
            return;
        }
        self.unchanged_since = now;
        self.changed_in_place |= is_same_file;
        if observation.is_appended_to {
            self.grew_at = Some(now);
            if !was_open {
                self.rewrites_in_a_row = 0;
            }
        } else {
            self.rewrites_in_a_row = self.rewrites_in_a_row.saturating_add(1);
            self.rewrites = self.rewrites.saturating_add(1);
            self.is_rewritten_often = now - self.steady_since < MAX_REWRITE_TIME;
            self.steady_since = now;
        }
    }

    /// Whether the file has changed at all between two examinations.
    pub(super) fn is_busy(&self) -> bool {
        self.rewrites > 0 || self.grew_at.is_some()
    }
}
