//! The changes in a share's folder that have long been known, and that its journal still lacks.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use towpath_wire::{Cause, Overdue, RelPath, Selector, cause};

/// A change that is held up for this long, beyond `settle`, counts as delayed.
pub(super) const DELAY_THRESHOLD: Duration = Duration::from_secs(10);
/// So many of the oldest are known by name.
const MAX_TRACKED: usize = 1000;
/// So many are named in `status`.
const MAX_NAMED: usize = 10;

#[derive(Default)]
pub(super) struct DelayedChanges {
    /// Oldest first.
    tracked: Vec<DelayedChange>,
    /// The oldest of the others.
    untracked_since: Option<Instant>,
}

pub(super) struct DelayedChange {
    /// The root stands for files that are not yet known.
    pub(super) path: RelPath,
    pub(super) is_folder: bool,
    /// It completes a sentence that starts with the path.
    pub(super) why: Cause,
    pub(super) since: Instant,
    /// The same for those who follow growing files. `None` if they have all.
    pub(super) unfollowed_since: Option<Instant>,
    /// A writer holds it up, and no other line of `status` tells of it.
    pub(super) is_blocked_by_writer: bool,
}

impl DelayedChange {
    /// For what holds up all subscribers alike.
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

    fn waited(&self, follows_growing: bool) -> Duration {
        match (follows_growing, self.unfollowed_since) {
            (false, _) => self.since.elapsed(),
            // Its next version is due within half a minute.
            (true, Some(since))
                if since > self.since && since.elapsed() < Overdue::LONG * 3 / 4 =>
            {
                Duration::ZERO
            }
            (true, since) => since.map_or(Duration::ZERO, |since| since.elapsed()),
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

impl DelayedChanges {
    pub(super) fn new(mut known: Vec<DelayedChange>) -> Self {
        known.sort_by_key(|delay| delay.since);
        let unknown_since = known.get(MAX_TRACKED).map(|delay| delay.since);
        known.truncate(MAX_TRACKED);
        Self {
            tracked: known,
            untracked_since: unknown_since,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tracked.is_empty()
    }

    /// The files that their writers hold up, and since when.
    pub(super) fn unfinished(&self) -> BTreeMap<RelPath, Instant> {
        self.tracked
            .iter()
            .filter(|delay| delay.is_blocked_by_writer)
            .map(|delay| (delay.path.clone(), delay.since))
            .collect()
    }

    /// For how long a subscriber has lacked this file's latest change, and why.
    pub(super) fn of_file(
        &self,
        path: &RelPath,
        follows_growing: bool,
    ) -> Option<(Duration, Cause)> {
        let delay = self.tracked.iter().find(|delay| delay.path == *path)?;
        Some((delay.waited(follows_growing), delay.why.clone()))
    }

    /// The oldest that a subscriber with this selector lacks.
    pub(super) fn oldest(&self, selector: &Selector, follows_growing: bool) -> Option<Overdue> {
        let wanted = self.tracked.iter().filter(|delay| match delay.is_folder {
            true => delay.path.is_root() || !selector.excludes(&delay.path),
            false => selector.selects(&delay.path),
        });
        let waits = wanted.map(|delay| (delay.waited(follows_growing), delay));
        let named = waits
            .filter(|(waited, _)| !waited.is_zero())
            .max_by_key(|(waited, _)| *waited);
        let named = named.map(|(waited, delay)| Overdue {
            what: if delay.path.is_root() {
                cause!("its-folder", "its folder")
            } else {
                delay.path.to_string().into()
            },
            why: delay.why.clone(),
            seconds: waited.as_secs(),
            is_growing: !follows_growing && delay.unfollowed_since != Some(delay.since),
        });
        named.or(self.untracked_since.map(|since| Overdue {
            what: cause!(
                "more-files-than",
                "more than {count} files",
                count = MAX_TRACKED
            ),
            why: cause!("files-held-up", "are held up"),
            seconds: since.elapsed().as_secs(),
            is_growing: false,
        }))
    }

    /// The files that have been waited for a minute, and do not need a person here.
    pub(super) fn notes(&self) -> impl Iterator<Item = Cause> {
        let long = self
            .tracked
            .iter()
            .filter(|delay| !delay.is_folder && delay.waited(false) >= Overdue::LONG);
        long.filter(|delay| !is_stuck(delay))
            .take(MAX_NAMED)
            .map(|delay| match delay.unfollowed_since {
                Some(since) if since == delay.since => delay.describe(),
                _ => cause!(
                    "file-followed",
                    "{delay}; mirrors follow it as it grows",
                    delay = delay.describe()
                ),
            })
    }

    /// The files of which no subscriber has had a version for a minute.
    pub(super) fn problems(&self) -> impl Iterator<Item = Cause> {
        self.tracked.iter().filter(|delay| is_stuck(delay)).take(MAX_NAMED).map(|delay| {
            cause!("file-stuck", "{delay}; have its writer close it, or write under another name and rename it, or add it to `exclude`", delay = delay.describe())
        })
    }
}

fn is_stuck(delay: &DelayedChange) -> bool {
    delay.is_blocked_by_writer && delay.waited(true) >= Overdue::LONG
}
