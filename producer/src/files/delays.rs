//! Changes in a share's folder that were detected long ago, and are still not in the journal.
//!
//! Subscribers and `status` are informed of them, so that nobody reports "in sync" while a file is
//! stuck.

use std::collections::BTreeMap;
use std::time::Duration;

use towpath_runtime::time::Instant;
use towpath_wire::{Cause, OverdueItem, RelPath, Selector, cause};

/// A change counts as delayed when it has waited this long, in addition to `settle`.
pub(super) const DELAY_THRESHOLD: Duration = Duration::from_secs(10);
/// How many of the oldest delayed changes are tracked by path.
const MAX_TRACKED: usize = 1000;
/// How many paths `status` names.
const MAX_NAMED: usize = 10;

/// All delayed changes of a share at one moment.
#[derive(Default)]
pub(crate) struct DelayedChanges {
    /// The oldest changes, oldest first.
    tracked: Vec<DelayedChange>,
    /// When the oldest of the remaining changes was detected.
    untracked_since: Option<Instant>,
}

pub(super) struct DelayedChange {
    /// The root path stands for files that the first scan has not reached yet.
    pub(super) path: RelPath,
    pub(super) is_folder: bool,
    /// Completes a sentence that starts with the path.
    pub(super) why: Cause,
    /// Since when subscribers have lacked the change.
    pub(super) since: Instant,
    /// Like `since`, for subscribers that follow growing files. `None` if those lack nothing.
    pub(super) unfollowed_since: Option<Instant>,
    /// The file's writer causes the delay, and no other line of `status` reports it.
    pub(super) is_blocked_by_writer: bool,
}

impl DelayedChanges {
    pub(super) fn new(mut tracked: Vec<DelayedChange>) -> Self {
        tracked.sort_by_key(|delay| delay.since);
        let untracked_since = tracked.get(MAX_TRACKED).map(|delay| delay.since);
        tracked.truncate(MAX_TRACKED);
        Self {
            tracked,
            untracked_since,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tracked.is_empty()
    }

    /// Returns the files that their writers block, and since when.
    pub(super) fn unfinished(&self) -> BTreeMap<RelPath, Instant> {
        self.tracked
            .iter()
            .filter(|delay| delay.is_blocked_by_writer)
            .map(|delay| (delay.path.clone(), delay.since))
            .collect()
    }

    /// Returns for how long a subscriber has lacked this file's latest change, and why.
    pub(super) fn of_file(
        &self,
        path: &RelPath,
        follows_growing: bool,
    ) -> Option<(Duration, Cause)> {
        let delay = self.tracked.iter().find(|delay| delay.path == *path)?;
        Some((delay.waited(follows_growing), delay.why.clone()))
    }

    /// Returns the oldest change that a subscriber with this selector lacks.
    pub(super) fn oldest(&self, selector: &Selector, follows_growing: bool) -> Option<OverdueItem> {
        let oldest_tracked = self
            .tracked
            .iter()
            .filter(|delay| delay.concerns(selector))
            .map(|delay| (delay.waited(follows_growing), delay))
            .filter(|(waited, _)| !waited.is_zero())
            .max_by_key(|(waited, _)| *waited);
        if let Some((waited, delay)) = oldest_tracked {
            let what = if delay.path.is_root() {
                cause!("its-folder", "its folder")
            } else {
                delay.path.to_string().into()
            };
            return Some(OverdueItem {
                what,
                why: delay.why.clone(),
                seconds: waited.as_secs(),
                is_growing: !follows_growing && delay.is_followed(),
            });
        }
        self.untracked_since.map(|since| OverdueItem {
            what: cause!(
                "more-files-than",
                "more than {count} files",
                count = MAX_TRACKED
            ),
            why: cause!("files-held-up", "are held up"),
            seconds: since.elapsed().as_secs(),
            is_growing: false,
        })
    }

    /// Describes the files that are delayed by a minute or more, but need no action at this node.
    pub(super) fn notes(&self) -> impl Iterator<Item = Cause> {
        let describe = |delay: &DelayedChange| {
            if delay.is_followed() {
                cause!(
                    "file-followed",
                    "{delay}; mirrors follow it as it grows",
                    delay = delay.describe()
                )
            } else {
                delay.describe()
            }
        };
        self.tracked
            .iter()
            .filter(|delay| !delay.is_folder && delay.waited(false) >= OverdueItem::REPORT_DELAY)
            .filter(|delay| !delay.is_stuck())
            .take(MAX_NAMED)
            .map(describe)
    }

    /// Describes the files of which no subscriber has received a version for a minute.
    pub(super) fn problems(&self) -> impl Iterator<Item = Cause> {
        let stuck = self.tracked.iter().filter(|delay| delay.is_stuck());
        stuck.take(MAX_NAMED).map(|delay| {
            cause!(
                "file-stuck",
                "{delay}; have its writer close it, or write under another name and \
                 rename it, or add it to `exclude`",
                delay = delay.describe()
            )
        })
    }
}

impl DelayedChange {
    /// Creates a delay that is the same whether or not a subscriber follows growing files.
    pub(super) fn for_all_subscribers(
        path: &RelPath,
        is_folder: bool,
        why: Cause,
        since: Instant,
    ) -> Self {
        Self {
            path: path.clone(),
            is_folder,
            why,
            since,
            unfollowed_since: Some(since),
            is_blocked_by_writer: false,
        }
    }

    fn concerns(&self, selector: &Selector) -> bool {
        if self.is_folder {
            self.path.is_root() || !selector.excludes(&self.path)
        } else {
            selector.selects(&self.path)
        }
    }

    /// Returns whether a growing version of the file was journalled during the delay.
    fn is_followed(&self) -> bool {
        self.unfollowed_since != Some(self.since)
    }

    fn is_stuck(&self) -> bool {
        self.is_blocked_by_writer && self.waited(true) >= OverdueItem::REPORT_DELAY
    }

    fn waited(&self, follows_growing: bool) -> Duration {
        if !follows_growing {
            return self.since.elapsed();
        }
        let Some(since) = self.unfollowed_since else {
            return Duration::ZERO;
        };
        // A followed file gets its next growing version within half a minute. That is no delay.
        let is_on_schedule =
            since > self.since && since.elapsed() < OverdueItem::REPORT_DELAY * 3 / 4;
        if is_on_schedule {
            Duration::ZERO
        } else {
            since.elapsed()
        }
    }

    fn describe(&self) -> Cause {
        cause!(
            "file-waited-for",
            "{path} {why}, and has been waited for {seconds} s",
            path = self.path,
            why = self.why,
            seconds = self.since.elapsed().as_secs()
        )
    }
}
