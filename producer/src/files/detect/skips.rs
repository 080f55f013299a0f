//! Counts what is in a folder and is not shared.

use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    time::{Duration, Instant},
};

use towpath_wire::{RelPath, status::Skip};

/// Counts stop here.
const MOST_COUNTED: usize = 200_000;
/// More unreadable paths than this are left to the next scan.
const MOST_RETRIED: usize = 1000;
const RETRY_EVERY: Duration = Duration::from_secs(5);

pub(super) enum Skipped {
    ByRule(Skip),
    Unreadable(String),
}

#[derive(Default)]
pub(super) struct Skips {
    /// By a hash of the path, with the number of the recount that last met it.
    by_rule: HashMap<u64, (Skip, u32)>,
    recount: u32,
    counts: BTreeMap<Skip, u64>,
    unreadable: BTreeMap<RelPath, String>,
    retried: Option<Instant>,
}

impl Skips {
    pub(super) fn is_unreadable(&self, path: &RelPath) -> bool {
        self.unreadable.contains_key(path)
    }

    pub(super) fn note(&mut self, path: &RelPath, skipped: Option<Skipped>) {
        let key = self.by_rule.hasher().hash_one(path);
        if let Some((skip, _)) = self.by_rule.remove(&key) {
            self.counts.entry(skip).and_modify(|count| *count -= 1);
        }
        let was_unreadable = self.unreadable.remove(path).is_some();
        match skipped {
            Some(Skipped::ByRule(skip)) if self.by_rule.len() < MOST_COUNTED => {
                self.by_rule.insert(key, (skip, self.recount));
                *self.counts.entry(skip).or_default() += 1;
            }
            Some(Skipped::Unreadable(why)) if self.unreadable.len() < MOST_RETRIED => {
                if !was_unreadable {
                    tracing::warn!("cannot read {path}: {why}");
                }
                self.unreadable.insert(path.clone(), why);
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
    }

    pub(super) fn due_for_retry(&mut self, now: Instant) -> Vec<RelPath> {
        if self.retried.is_some_and(|retried| now < retried + RETRY_EVERY) {
            return Vec::new();
        }
        self.retried = Some(now);
        self.unreadable.keys().cloned().collect()
    }

    pub(super) fn counts(&self) -> BTreeMap<Skip, u64> {
        let counts =
            self.counts.clone().into_iter().chain([(Skip::Unreadable, self.unreadable.len() as u64)]);
        counts.filter(|&(_, count)| count > 0).collect()
    }

    pub(super) fn problem(&self) -> Option<String> {
        let (path, why) = self.unreadable.first_key_value()?;
        let others = match self.unreadable.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        Some(format!("cannot read {path}{others}: {why}; it is shared as soon as it can be read"))
    }
}
