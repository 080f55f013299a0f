//! Counts what is in a folder and is not shared, and names what its owner has not asked to leave out.

use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    time::{Duration, Instant},
};

use towpath_wire::{Cause, RelPath, cause, status::Skip};

/// Counts stop here.
const MAX_COUNTED: usize = 200_000;
/// More unreadable paths than this are left to the next scan.
const MAX_RETRIED: usize = 1000;
/// So many of the files that a guess or their kind leaves out are known by name.
const MAX_NAMED: usize = 50;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub(super) enum SkipReason {
    ByRule(Skip),
    Unreadable { why: Cause, is_folder: bool },
}

pub(super) struct UnreadablePath {
    why: Cause,
    pub(super) is_folder: bool,
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct SkippedPaths {
    /// By a hash of the path, with the number of the recount that last met it.
    by_rule: HashMap<u64, (Skip, u32)>,
    recount: u32,
    counts: BTreeMap<Skip, u64>,
    named: BTreeMap<RelPath, Skip>,
    unreadable: BTreeMap<RelPath, UnreadablePath>,
    retried_at: Option<Instant>,
}

impl SkippedPaths {
    pub(super) fn is_unreadable(&self, path: &RelPath) -> bool {
        self.unreadable.contains_key(path)
    }

    pub(super) fn record(&mut self, path: &RelPath, skipped: Option<SkipReason>) {
        let key = self.by_rule.hasher().hash_one(path);
        if let Some((skip, _)) = self.by_rule.remove(&key) {
            self.counts.entry(skip).and_modify(|count| *count -= 1);
        }
        self.named.remove(path);
        let unreadable_since = self
            .unreadable
            .remove(path)
            .map(|unreadable| unreadable.since);
        match skipped {
            Some(SkipReason::ByRule(skip)) if self.by_rule.len() < MAX_COUNTED => {
                self.by_rule.insert(key, (skip, self.recount));
                *self.counts.entry(skip).or_default() += 1;
                let named = || self.named.values().filter(|named| **named == skip).count();
                if skip.explanation().is_some() && named() < MAX_NAMED {
                    self.named.insert(path.clone(), skip);
                }
            }
            Some(SkipReason::Unreadable { why, is_folder })
                if self.unreadable.len() < MAX_RETRIED =>
            {
                if unreadable_since.is_none() {
                    tracing::warn!("cannot read {path}: {why}");
                }
                let since = unreadable_since.unwrap_or_else(Instant::now);
                self.unreadable.insert(
                    path.clone(),
                    UnreadablePath {
                        why,
                        is_folder,
                        since,
                    },
                );
            }
            _ => {}
        }
    }

    pub(super) fn begin_recount(&mut self) {
        self.recount = self.recount.wrapping_add(1);
    }

    /// Forgets what was not noted since the recount began.
    pub(super) fn end_recount(&mut self) {
        for (_, (skip, _)) in self.by_rule.extract_if(|_, (_, met)| *met != self.recount) {
            self.counts.entry(skip).and_modify(|count| *count -= 1);
        }
        self.named.retain(|path, _| {
            self.by_rule
                .contains_key(&self.by_rule.hasher().hash_one(path))
        });
    }

    pub(super) fn unreadable(&self) -> impl Iterator<Item = (&RelPath, &UnreadablePath)> {
        self.unreadable.iter()
    }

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

    pub(super) fn due_for_retry(&mut self, now: Instant) -> Vec<RelPath> {
        if self
            .retried_at
            .is_some_and(|retried| now < retried + RETRY_INTERVAL)
        {
            return Vec::new();
        }
        self.retried_at = Some(now);
        self.unreadable.keys().cloned().collect()
    }

    pub(super) fn counts(&self) -> BTreeMap<Skip, u64> {
        let counts = self
            .counts
            .clone()
            .into_iter()
            .chain([(Skip::Unreadable, self.unreadable.len() as u64)]);
        counts.filter(|&(_, count)| count > 0).collect()
    }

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
