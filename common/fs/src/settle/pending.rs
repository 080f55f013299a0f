//! Decides whether one file is finished, from its events and from what each examination has shown.
//!
//! An open file waits. A closed one is finished once it has been quiet for as long as its folder's
//! rules ask, or if it is replaced whole again and again. A file that has waited for half a minute,
//! and has at most grown in that time, is published as growing, and goes on waiting.

use std::fs::File;
use std::io;
use std::time::Duration;

use towpath_platform::{FileStamp, OpenState};
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, cause};

use super::observation::{GrowingVersion, MAX_REWRITE_TIME, Observation, ObservationHistory};
use super::rules::SettleRules;
use crate::content::PrefixSamples;
use crate::hints::Hint;

/// How often a file that stays unfinished is published as it stands.
const GROWING_INTERVAL: Duration = Duration::from_secs(30);
/// How often a file that is open for writing is examined.
const OPEN_INTERVAL: Duration = Duration::from_secs(1);
/// How often a closed file that keeps changing is examined.
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

/// What is known of a path whose latest change has not been published as finished.
#[derive(Debug, Clone)]
pub struct PendingFile {
    /// The most telling of the latest hints.
    pub(super) hint: Hint,
    hinted_at: Instant,
    since: Instant,
    was_written: bool,
    /// The file was written to again right after a close.
    was_reopened: bool,
    was_replaced: bool,
    /// Before this time, only the hint of a removal brings an examination.
    pub(super) cooldown_end: Option<Instant>,
    /// Boxed, since most files are finished at their first examination and never need one.
    history: Option<Box<ObservationHistory>>,
}

/// The result of examining a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SettleVerdict {
    Finished,
    /// The file has been unfinished for long enough to be published as it stands.
    Growing {
        /// The file may be the first part of a rewrite. So it may take the place of a finished
        /// version only if it begins with that version's bytes.
        must_extend: bool,
    },
    /// Examine the file again after this time.
    Wait(Duration),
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

    /// Merges what was known of a path with what later hints say.
    pub fn followed_by(self, later: Self) -> Self {
        let later_says_less = match later.hint {
            Hint::Touched => self.hint != Hint::Gone,
            // The writer has renamed the file before closing it, and has written nothing between.
            Hint::Closed => self.hint == Hint::Renamed,
            _ => false,
        };
        let is_reopened = self.hint == Hint::Closed
            && later.hint == Hint::Writing
            && later.hinted_at - self.hinted_at < BUSY_INTERVAL;
        let telling = if later_says_less { &self } else { &later };
        Self {
            hint: telling.hint,
            hinted_at: telling.hinted_at,
            since: self.since.min(later.since),
            was_written: self.was_written || later.was_written,
            was_reopened: self.was_reopened || later.was_reopened || is_reopened,
            was_replaced: self.was_replaced || later.was_replaced,
            cooldown_end: self.cooldown_end.max(later.cooldown_end),
            history: self.history.or(later.history),
        }
    }

    /// Judges the file as it is now, and samples its bytes so that the next examination can tell an
    /// append from a rewrite. With `remember`, that is done even if the file is finished at once.
    pub fn examine(
        &mut self,
        file: &File,
        mut observation: Observation,
        rules: &SettleRules,
        remember: bool,
    ) -> io::Result<SettleVerdict> {
        let now = Instant::now();
        let stamp = observation.stamp;
        let previous = self.history.as_ref().map(|history| history.last);
        if let Some(previous) = previous.filter(|previous| previous.stamp.inode == stamp.inode) {
            observation.is_appended_to = stamp.size > previous.stamp.size
                && previous.samples.is_some()
                && PrefixSamples::of(file, previous.stamp.size)? == previous.samples;
        }
        let verdict = self.judge(observation, rules, now);
        if verdict == SettleVerdict::Finished && !remember && previous.is_none() {
            self.history = None;
        } else if let Some(history) = &mut self.history
            && rules.follows_busy_files
        {
            history.last.samples = match previous {
                Some(previous) if previous.stamp == stamp => previous.samples,
                _ => PrefixSamples::of(file, stamp.size)?,
            };
        }
        Ok(verdict)
    }

    /// Like [`Self::examine`] without the samples, for a folder whose busy files are not followed.
    pub(crate) fn judge(
        &mut self,
        observation: Observation,
        rules: &SettleRules,
        now: Instant,
    ) -> SettleVerdict {
        let is_open = self.is_open(&observation, now);
        let first = || Box::new(ObservationHistory::new(observation, now));
        let history = self.history.get_or_insert_with(first);
        history.record(observation, is_open, now);
        let history = ObservationHistory::clone(history);

        let wait = if !is_open {
            let needed = self.quiet_time_needed(&observation, rules);
            let left = needed.saturating_sub(self.quiet_time(&history, now));
            if left.is_zero() || self.is_replaced_whole(&history, rules, now) {
                return SettleVerdict::Finished;
            }
            let idle_interval = rules.settle.max(BUSY_INTERVAL);
            left.min(if history.is_busy() {
                BUSY_INTERVAL
            } else {
                idle_interval
            })
        } else if matches!(self.hint, Hint::Closed | Hint::Renamed) {
            // The event of a close comes a moment before the kernel counts the file as closed.
            (now - self.hinted_at).clamp(Duration::from_millis(1), OPEN_INTERVAL)
        } else {
            OPEN_INTERVAL
        };
        self.growing_verdict(&history, rules, now)
            .unwrap_or(SettleVerdict::Wait(wait))
    }

    /// Whether an event has reported a write. Two writes within one tick of the clock leave the
    /// same stamp, so an event outweighs an unchanged stamp.
    pub fn was_written(&self) -> bool {
        self.was_written
    }

    /// Whether an event has reported that another file has taken the path.
    pub fn was_replaced(&self) -> bool {
        self.was_replaced
    }

    /// Whether the last event was a rename to this path.
    pub fn is_renamed(&self) -> bool {
        self.hint == Hint::Renamed
    }

    /// Whether an examination has seen the file grow at its end.
    pub fn has_grown(&self) -> bool {
        self.history
            .as_ref()
            .is_some_and(|history| history.grew_at.is_some())
    }

    /// When the oldest change was noticed that has not been published as finished.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// When the oldest change was noticed that is in no growing version either, if there is one.
    pub fn unpublished_growth_since(&self) -> Option<Instant> {
        match self
            .history
            .as_ref()
            .and_then(|history| history.growing_version)
        {
            Some(published) => published.outdated_at,
            None => Some(self.since),
        }
    }

    /// What the writer does that keeps the file from being finished, as far as examinations have
    /// shown. The text completes a sentence that starts with the path.
    pub fn obstacle(&self) -> Option<Cause> {
        let history = self.history.as_deref()?;
        if history.rewrites > 1 && self.was_reopened {
            Some(cause!("file-rewritten", "is written anew without a pause"))
        } else if history.was_open {
            Some(cause!("file-open", "is still open for writing"))
        } else if history.is_busy() {
            Some(cause!("file-keeps-changing", "keeps changing"))
        } else {
            None
        }
    }

    /// Postpones examinations, so that a file which changes whenever it is read cannot take up all
    /// the time.
    pub fn cool_down_until(&mut self, time: Instant) {
        self.cooldown_end = Some(time);
    }

    /// Notes that the file has been published as growing, with this stamp.
    pub fn record_growing_version(&mut self, stamp: FileStamp) {
        if let Some(history) = &mut self.history {
            history.growing_version = Some(GrowingVersion {
                stamp,
                outdated_at: None,
            });
        }
    }

    pub(super) fn distrust_events(&mut self) {
        if matches!(self.hint, Hint::Created | Hint::Writing) {
            self.hint = Hint::Touched;
        }
    }

    /// Where the system does not tell, a file counts as open from a write until the event of its
    /// close.
    fn is_open(&self, observation: &Observation, now: Instant) -> bool {
        let FileStamp {
            size, mtime, ctime, ..
        } = observation.stamp;
        match (observation.open_state, self.hint) {
            (OpenState::Open, _) => true,
            // Setting an mtime raises the event of a write too, and no close follows. After a real
            // write, the mtime is about as recent as the ctime.
            (OpenState::Unknown, Hint::Writing) => {
                let since_write = now - self.hinted_at + Duration::from_secs(5);
                (0..=since_write.as_nanos() as i64).contains(&ctime.saturating_sub(mtime))
            }
            // A new file that has content, and no event of a write, was made by a hard link.
            (OpenState::Unknown, Hint::Created) => size == 0,
            _ => false,
        }
    }

    /// How long a file that is not open must stay unchanged.
    fn quiet_time_needed(&self, observation: &Observation, rules: &SettleRules) -> Duration {
        let stamp = observation.stamp;
        let needs_quiet = match (self.hint, observation.open_state) {
            // An empty file has often been made only to be written next.
            (Hint::Closed, _) => rules.after_close || stamp.size == 0,
            (Hint::Renamed, _) => rules.after_rename,
            // That the file is closed says as much as the event of a close would have. An empty one
            // is excepted, since a new file has its name a moment before it counts as open.
            (_, OpenState::Closed) if stamp.size > 0 => rules.after_close || rules.is_polled,
            // Only time can tell here. A ctime after the mtime would show that the last change was
            // not a write but, for example, a rename.
            (Hint::Touched | Hint::Gone, OpenState::Unknown) if stamp.ctime <= stamp.mtime => {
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

    /// How long neither an event nor the stamp has shown a write.
    fn quiet_time(&self, history: &ObservationHistory, now: Instant) -> Duration {
        let by_stamp = (now - history.unchanged_since).max(history.last.age.unwrap_or_default());
        match self.hint {
            Hint::Touched | Hint::Gone => by_stamp,
            _ => by_stamp.min(now - self.hinted_at),
        }
    }

    /// Whether a closed file that is never quiet for `settle` is being replaced by one whole
    /// version after another.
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
            // The writer is invisible, but no examination has found one of its files half written.
            _ => {
                is_only_rewritten
                    && !history.changed_in_place
                    && history.unchanged_since < now
                    && waited >= GROWING_INTERVAL
            }
        }
    }

    /// Gives [`SettleVerdict::Growing`] if it is time to publish the unfinished file.
    fn growing_verdict(
        &mut self,
        history: &ObservationHistory,
        rules: &SettleRules,
        now: Instant,
    ) -> Option<SettleVerdict> {
        let steady_for = now - history.steady_since;
        let quiet_needed = self.quiet_time_needed(&history.last, rules);
        let is_due = rules.follows_busy_files
            && steady_for >= GROWING_INTERVAL.max(rules.settle).max(quiet_needed)
            && history
                .tried_at
                .is_none_or(|tried_at| now - tried_at >= GROWING_INTERVAL)
            && self.unpublished_growth_since().is_some();
        // A writer that closes its file and at once begins it again makes products, not a log.
        let is_product = self.was_reopened && history.is_rewritten_often;
        let may_be_rewrite = steady_for < MAX_REWRITE_TIME;
        if !is_due || (is_product && may_be_rewrite) {
            return None;
        }
        self.history.as_mut()?.tried_at = Some(now);
        // A log that has been started anew goes on growing. A writer that has stopped halfway does
        // not.
        let second_half = history.steady_since + GROWING_INTERVAL / 2;
        let keeps_growing = history.grew_at.is_some_and(|at| at >= second_half);
        Some(SettleVerdict::Growing {
            must_extend: may_be_rewrite && !keeps_growing,
        })
    }
}
