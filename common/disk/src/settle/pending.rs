//! Decides whether one file is finished, from its events and from what each look at it has shown.
//!
//! Each look ends in a [`SettleVerdict`]. An open file waits. A closed one is finished once it has been quiet for as
//! long as its folder's rules ask, or if it is replaced whole again and again. A file that has waited for half a
//! minute, and has at most grown in that time, is passed on as growing, and goes on waiting.

use std::{
    fs::File,
    io,
    time::{Duration, Instant},
};

use chrono::Utc;
use towpath_wire::{Cause, cause};

use super::SettleRules;
use crate::{FileStamp, Hint, OpenState, PrefixSamples};

/// A file that stays unfinished is passed on as it stands this often.
const FOLLOW_EVERY: Duration = Duration::from_secs(30);
/// After this long, an unfinished file is passed on even if it may be half of a rewrite.
const LONGEST_REWRITE: Duration = Duration::from_secs(600);
/// How far the clock of a file server may be behind.
const CLOCK_SKEW: Duration = Duration::from_secs(600);
/// Between looks at a file that is open, and at one that is busy.
const OPEN_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

/// What is known of a path whose latest change has not been passed on as finished.
#[derive(Debug, Clone)]
pub struct PendingFile {
    pub(super) hint: Hint,
    hinted_at: Instant,
    /// When the first of its changes was noticed.
    pub(super) since: Instant,
    /// Some event told of a write to the file that had this name.
    was_written: bool,
    /// It was written to again right after a close.
    was_reopened: bool,
    was_replaced: bool,
    /// No hint but that of a removal brings a look before then.
    pub(super) cooldown_end: Option<Instant>,
    /// Most files are finished at their first look, and never have one.
    history: Option<Box<ObservationHistory>>,
}

#[derive(Debug, Clone)]
struct ObservationHistory {
    last: Observation,
    unchanged_since: Instant,
    /// Since then, the file has at most been appended to.
    steady_since: Instant,
    grew_at: Option<Instant>,
    rewrites: u32,
    /// The rewrites since a look last found a closed file appended to.
    rewrites_in_a_row: u32,
    /// The last rewrite came soon after the one before, or after the first look.
    is_rewritten_often: bool,
    was_open: bool,
    /// Some change left the file its inode.
    changed_in_place: bool,
    /// When it was last tried to pass the file on unfinished.
    tried_at: Option<Instant>,
    /// The state in which that last succeeded, and when a look first found another.
    followed: Option<(FileStamp, Option<Instant>)>,
}

/// What one look shows of a file.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    pub stamp: FileStamp,
    pub open_state: OpenState,
    /// How long ago it was written, if its times can be trusted to tell.
    pub age: Option<Duration>,
    /// It is what the look before saw, with more at its end.
    pub is_appended_to: bool,
    samples: Option<PrefixSamples>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SettleVerdict {
    Finished,
    /// It is unfinished, and has been so for long enough to be passed on as it stands.
    Growing {
        /// It may be the first part of a rewrite, so it must not take the place of a finished version
        /// unless it begins with that.
        must_extend: bool,
    },
    Wait(Duration),
}

impl Observation {
    pub fn new(stamp: FileStamp, openness: OpenState, rules: &SettleRules) -> Self {
        let written = if rules.is_remote {
            stamp.ctime.max(stamp.mtime)
        } else {
            stamp.mtime
        };
        let age = (Utc::now() - chrono::DateTime::from_timestamp_nanos(written))
            .to_std()
            .ok();
        let age = age.filter(|age| !rules.is_remote || *age > CLOCK_SKEW);
        Self {
            stamp,
            open_state: openness,
            age,
            is_appended_to: false,
            samples: None,
        }
    }

    /// A file that is opened again is empty well before the event of that comes.
    fn may_be_emptied(&self) -> bool {
        self.open_state == OpenState::Unknown && self.stamp.size == 0
    }
}

impl PendingFile {
    pub fn new(hint: Hint, now: Instant) -> Self {
        Self {
            hint,
            hinted_at: now,
            since: now,
            was_written: matches!(hint, Hint::Writing | Hint::Closed),
            was_reopened: false,
            was_replaced: matches!(hint, Hint::Created | Hint::Renamed),
            cooldown_end: None,
            history: None,
        }
    }

    /// Joins what was known of a path with what later hints say.
    pub fn followed_by(self, later: Self) -> Self {
        let says_less = match later.hint {
            Hint::Touched => self.hint != Hint::Gone,
            // Its writer has renamed it first, and written nothing since.
            Hint::Closed => self.hint == Hint::Renamed,
            _ => false,
        };
        let is_reopened = (self.hint, later.hint) == (Hint::Closed, Hint::Writing)
            && later.hinted_at.saturating_duration_since(self.hinted_at) < BUSY_INTERVAL;
        Self {
            hint: if says_less { self.hint } else { later.hint },
            hinted_at: if says_less {
                self.hinted_at
            } else {
                later.hinted_at
            },
            since: self.since.min(later.since),
            was_written: self.was_written || later.was_written,
            was_reopened: self.was_reopened || later.was_reopened || is_reopened,
            was_replaced: self.was_replaced || later.was_replaced,
            cooldown_end: self.cooldown_end.max(later.cooldown_end),
            history: self.history.or(later.history),
        }
    }

    pub(super) fn distrust_events(&mut self) {
        if matches!(self.hint, Hint::Created | Hint::Writing) {
            self.hint = Hint::Touched;
        }
    }

    /// Two writes within one tick of the clock leave the same stamp, so an event outweighs it.
    pub fn was_written(&self) -> bool {
        self.was_written
    }

    /// Whether an event says that the path has another file than it had.
    pub fn was_replaced(&self) -> bool {
        self.was_replaced
    }

    /// Whether the last event was a rename to this name.
    pub fn is_renamed(&self) -> bool {
        self.hint == Hint::Renamed
    }

    /// Whether a look has seen the file grow at its end.
    pub fn has_grown(&self) -> bool {
        self.history
            .as_ref()
            .is_some_and(|history| history.grew_at.is_some())
    }

    /// When the oldest change was noticed that has not been passed on as finished.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// The same for those who follow unfinished files. `None` if they have been given all.
    pub fn unpublished_growth_since(&self) -> Option<Instant> {
        match self.history.as_ref().and_then(|history| history.followed) {
            Some((_, changed_at)) => changed_at,
            None => Some(self.since),
        }
    }

    /// What its writer does that keeps it from being finished, as far as looks have shown. It completes a
    /// sentence that starts with the path.
    pub fn obstacle(&self) -> Option<Cause> {
        Some(match self.history.as_deref()? {
            history if history.rewrites > 1 && self.was_reopened => {
                cause!("file-rewritten", "is written anew without a pause")
            }
            history if history.was_open => cause!("file-open", "is still open for writing"),
            history if history.rewrites > 0 || history.grew_at.is_some() => {
                cause!("file-keeps-changing", "keeps changing")
            }
            _ => return None,
        })
    }

    /// Keeps a file that changes whenever it is read from taking up all the time.
    pub fn cool_down_until(&mut self, time: Instant) {
        self.cooldown_end = Some(time);
    }

    /// Notes that the file has been passed on unfinished, with this stamp.
    pub fn record_growing_version(&mut self, stamp: FileStamp) {
        if let Some(history) = &mut self.history {
            history.followed = Some((stamp, None));
        }
    }

    /// Judges the file as it is now. With `remember`, a later look is compared with this one even if the verdict ends the wait.
    pub fn examine(
        &mut self,
        file: &File,
        mut sighting: Observation,
        rules: &SettleRules,
        remember: bool,
    ) -> io::Result<SettleVerdict> {
        let now = Instant::now();
        let last = self.history.as_ref().map(|history| history.last);
        if let Some(last) = last.filter(|last| last.stamp.inode == sighting.stamp.inode) {
            sighting.is_appended_to = sighting.stamp.size > last.stamp.size
                && last.samples.is_some()
                && PrefixSamples::of(file, last.stamp.size)? == last.samples;
        }
        let verdict = self.judge(sighting, rules, now);
        if verdict == SettleVerdict::Finished && !remember && last.is_none() {
            self.history = None;
        } else if let Some(history) = self.history.as_mut().filter(|_| rules.follows_busy_files) {
            history.last.samples = match last.filter(|last| last.stamp == sighting.stamp) {
                Some(last) => last.samples,
                None => PrefixSamples::of(file, sighting.stamp.size)?,
            };
        }
        Ok(verdict)
    }

    /// Like [`Self::examine`], for a folder whose busy files are not followed.
    pub fn judge(
        &mut self,
        sighting: Observation,
        rules: &SettleRules,
        now: Instant,
    ) -> SettleVerdict {
        let is_open = self.is_open(&sighting, now);
        let history = self
            .history
            .get_or_insert_with(|| Box::new(ObservationHistory::new(sighting, now)));
        history.record(sighting, is_open, now);
        let history = ObservationHistory::clone(history);
        let wait = if is_open {
            // The event of a close comes a moment before the kernel counts the file as closed.
            let is_closing = matches!(self.hint, Hint::Closed | Hint::Renamed);
            let soon = (now - self.hinted_at).clamp(Duration::from_millis(1), OPEN_INTERVAL);
            if is_closing { soon } else { OPEN_INTERVAL }
        } else {
            let left = self
                .quiet_needed(&sighting, rules)
                .saturating_sub(self.quiet(&history, now));
            if left.is_zero() || self.is_replaced_whole(&history, rules, now) {
                return SettleVerdict::Finished;
            }
            let is_busy = history.rewrites > 0 || history.grew_at.is_some();
            left.min(if is_busy {
                BUSY_INTERVAL
            } else {
                rules.settle.max(BUSY_INTERVAL)
            })
        };
        self.growing_verdict(&history, rules, now)
            .unwrap_or(SettleVerdict::Wait(wait))
    }

    /// Where the system does not tell, a file is open from a write until the event of its close.
    fn is_open(&self, sighting: &Observation, now: Instant) -> bool {
        let FileStamp {
            size, mtime, ctime, ..
        } = sighting.stamp;
        match (sighting.open_state, self.hint) {
            (OpenState::Open, _) => true,
            // Setting an mtime raises the event of a write too, and no close follows.
            (OpenState::Unknown, Hint::Writing) => {
                let since_write =
                    now.saturating_duration_since(self.hinted_at) + Duration::from_secs(5);
                (0..=since_write.as_nanos() as i64).contains(&ctime.saturating_sub(mtime))
            }
            // One that has content, and no event of a write, is a link.
            (OpenState::Unknown, Hint::Created) => size == 0,
            _ => false,
        }
    }

    fn quiet_needed(&self, sighting: &Observation, rules: &SettleRules) -> Duration {
        let needs_quiet = match self.hint {
            // An empty file has often been made only to be written next.
            Hint::Closed => rules.after_close || sighting.stamp.size == 0,
            Hint::Renamed => rules.after_rename,
            // That it is closed says as much as the event would have. But a new file has its name a
            // moment before it counts as open.
            _ if sighting.open_state == OpenState::Closed && sighting.stamp.size > 0 => {
                rules.after_close || rules.is_polled
            }
            // Only time can tell. A later ctime shows that more than a write came last, such as a rename.
            Hint::Touched | Hint::Gone
                if sighting.open_state == OpenState::Unknown
                    && sighting.stamp.ctime <= sighting.stamp.mtime =>
            {
                return rules.blind_settle;
            }
            _ => true,
        };
        if needs_quiet {
            rules.settle
        } else {
            Duration::ZERO
        }
    }

    /// For how long nothing has shown a write.
    fn quiet(&self, history: &ObservationHistory, now: Instant) -> Duration {
        let by_stamp = (now - history.unchanged_since).max(history.last.age.unwrap_or_default());
        match self.hint {
            Hint::Touched | Hint::Gone => by_stamp,
            _ => by_stamp.min(now - self.hinted_at),
        }
    }

    /// Whether a closed file that never rests for `settle` is replaced by one whole version after another.
    fn is_replaced_whole(
        &self,
        history: &ObservationHistory,
        rules: &SettleRules,
        now: Instant,
    ) -> bool {
        let waited = now - self.since;
        if !rules.follows_busy_files || waited < rules.settle * 2 || history.last.may_be_emptied() {
            return false;
        }
        let is_only_rewritten = history.rewrites_in_a_row >= 3;
        match (self.hint, history.last.open_state) {
            (Hint::Renamed, _) => true,
            (Hint::Closed, _) | (_, OpenState::Closed) => is_only_rewritten,
            // Its writer is out of sight. But no look has found one of its files half written.
            _ => {
                is_only_rewritten
                    && !history.changed_in_place
                    && history.unchanged_since < now
                    && waited >= FOLLOW_EVERY
            }
        }
    }

    fn growing_verdict(
        &mut self,
        history: &ObservationHistory,
        rules: &SettleRules,
        now: Instant,
    ) -> Option<SettleVerdict> {
        let steady = now - history.steady_since;
        let is_due = rules.follows_busy_files
            && steady
                >= FOLLOW_EVERY
                    .max(rules.settle)
                    .max(self.quiet_needed(&history.last, rules))
            && history
                .tried_at
                .is_none_or(|tried_at| now - tried_at >= FOLLOW_EVERY)
            && self.unpublished_growth_since().is_some();
        // A writer that closes its file and at once begins again makes products, not a log.
        let is_product = self.was_reopened && history.is_rewritten_often;
        let may_be_rewrite = steady < LONGEST_REWRITE;
        if !is_due || (is_product && may_be_rewrite) {
            return None;
        }
        self.history.as_mut()?.tried_at = Some(now);
        // A log that has been started anew goes on growing. A writer that has stopped halfway does not.
        let keeps_growing = history
            .grew_at
            .is_some_and(|at| at >= history.steady_since + FOLLOW_EVERY / 2);
        Some(SettleVerdict::Growing {
            must_extend: may_be_rewrite && !keeps_growing,
        })
    }
}

impl ObservationHistory {
    fn new(first: Observation, now: Instant) -> Self {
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
            followed: None,
        }
    }

    fn record(&mut self, sighting: Observation, is_open: bool, now: Instant) {
        let was_open = std::mem::replace(&mut self.was_open, is_open);
        let last = std::mem::replace(&mut self.last, sighting).stamp;
        let is_same_file = last.inode == sighting.stamp.inode;
        if let Some((followed, changed_at)) = &mut self.followed
            && *followed != sighting.stamp
        {
            changed_at.get_or_insert(now);
        }
        if is_same_file && sighting.stamp.unwritten_since(&last) {
            return;
        }
        self.unchanged_since = now;
        self.changed_in_place |= is_same_file;
        if sighting.is_appended_to {
            self.grew_at = Some(now);
            if !was_open {
                self.rewrites_in_a_row = 0;
            }
        } else {
            self.rewrites_in_a_row = self.rewrites_in_a_row.saturating_add(1);
            self.rewrites = self.rewrites.saturating_add(1);
            self.is_rewritten_often = now - self.steady_since < LONGEST_REWRITE;
            self.steady_since = now;
        }
    }
}
