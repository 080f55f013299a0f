//! Counts the paths in a folder that are not shared, for `status`. Those that the owner has not
//! excluded on purpose are also named.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::time::Duration;

use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_wire::status::NotSharedReason;
use towpath_wire::{Cause, RelPath, cause};

/// Counting stops at this many paths, to bound the memory.
const MAX_COUNTED: usize = 200_000;
/// Unreadable paths beyond this number are left to the next scan.
const MAX_RETRIED: usize = 1000;
/// How many paths are named for each reason that has an explanation, such as being a symlink.
const MAX_NAMED: usize = 50;
/// When the unreadable paths are examined again.
const RETRIES: Periodic = Periodic::every(Duration::from_secs(5));

#[derive(Default)]
pub(super) struct SkippedPaths {
    /// The paths that a rule skips, by a hash of the path. Each has the number of the last recount
    /// that found it.
    by_rule: HashMap<u64, (NotSharedReason, u32)>,
    /// The number of the current recount. Each walk of the whole folder is one.
    recount: u32,
    counts: BTreeMap<NotSharedReason, u64>,
    named: BTreeMap<RelPath, NotSharedReason>,
    unreadable: BTreeMap<RelPath, UnreadablePath>,
    next_retry: Option<Instant>,
}

pub(super) enum SkipReason {
    ByRule(NotSharedReason),
    Unreadable { why: Cause, is_folder: bool },
}

pub(super) struct UnreadablePath {
    why: Cause,
    pub(super) is_folder: bool,
    pub(super) since: Instant,
}

impl SkippedPaths {
    /// Replaces what is known about a path. A `reason` of `None` means that it is not skipped.
    pub(super) fn record(&mut self, path: &RelPath, reason: Option<SkipReason>) {
        let key = self.by_rule.hasher().hash_one(path);
        if let Some((skip, _)) = self.by_rule.remove(&key) {
            self.counts.entry(skip).and_modify(|count| *count -= 1);
        }
        self.named.remove(path);
        let unreadable_since = self.unreadable.remove(path).map(|earlier| earlier.since);

        match reason {
            Some(SkipReason::ByRule(skip)) if self.by_rule.len() < MAX_COUNTED => {
                self.by_rule.insert(key, (skip, self.recount));
                *self.counts.entry(skip).or_default() += 1;
                if skip.explanation().is_some() && self.count_named(skip) < MAX_NAMED {
                    self.named.insert(path.clone(), skip);
                }
            }
            Some(SkipReason::Unreadable { why, is_folder })
                if self.unreadable.len() < MAX_RETRIED =>
            {
                if unreadable_since.is_none() {
                    tracing::warn!("cannot read {path}: {why}");
                }
                let unreadable = UnreadablePath {
                    why,
                    is_folder,
                    since: unreadable_since.unwrap_or_else(Instant::now),
                };
                self.unreadable.insert(path.clone(), unreadable);
            }
            _ => {}
        }
    }

    fn count_named(&self, skip: NotSharedReason) -> usize {
        self.named.values().filter(|named| **named == skip).count()
    }

    pub(super) fn begin_recount(&mut self) {
        self.recount = self.recount.wrapping_add(1);
    }

    /// Forgets the paths that were not recorded since the recount began.
    pub(super) fn end_recount(&mut self) {
        let stale = self
            .by_rule
            .extract_if(|_, (_, recount)| *recount != self.recount);
        for (_, (skip, _)) in stale {
            self.counts.entry(skip).and_modify(|count| *count -= 1);
        }
        self.named.retain(|path, _| {
            let key = self.by_rule.hasher().hash_one(path);
            self.by_rule.contains_key(&key)
        });
    }

    pub(super) fn is_unreadable(&self, path: &RelPath) -> bool {
        self.unreadable.contains_key(path)
    }

    pub(super) fn unreadable(&self) -> impl Iterator<Item = (&RelPath, &UnreadablePath)> {
        self.unreadable.iter()
    }

    /// Returns the unreadable paths, if they are due to be retried.
    pub(super) fn due_for_retry(&mut self, now: Instant) -> Vec<RelPath> {
        if self.next_retry.is_some_and(|due| now < due) {
            return Vec::new();
        }
        self.next_retry = Some(RETRIES.next_run(now));
        self.unreadable.keys().cloned().collect()
    }

    pub(super) fn counts(&self) -> BTreeMap<NotSharedReason, u64> {
        let mut counts = self.counts.clone();
        counts.insert(NotSharedReason::Unreadable, self.unreadable.len() as u64);
        counts.retain(|_, count| *count > 0);
        counts
    }

    /// Explains each named path.
    pub(super) fn notes(&self) -> impl Iterator<Item = Cause> {
        self.named.iter().filter_map(|(path, skip)| {
            Some(cause!(
                "file-is",
                "{path} {why}",
                path,
                why = skip.explanation()?
            ))
        })
    }

    /// Describes the first unreadable path, and says how many more there are.
    pub(super) fn problem(&self) -> Option<Cause> {
        let (path, UnreadablePath { why, .. }) = self.unreadable.first_key_value()?;
        let others = match self.unreadable.len() - 1 {
            0 => Cause::default(),
            more => cause!("and-more-paths", " and {count} more", count = more),
        };
        Some(cause!(
            "cannot-read-shared",
            "cannot read {path}{others}: {why}; it is shared as soon as it can be read",
            path,
            others,
            why
        ))
    }
}
