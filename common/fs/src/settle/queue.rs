//! The changed paths of a folder, in the order in which they are due to be examined.
//!
//! The queue touches no disk and reads no clock.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::pending::PendingFile;
use super::rules::SettleRules;
use crate::hints::Hint;

/// Delays a removal, so that the new name of a renamed file is announced before the old one is
/// withdrawn.
const RENAME_GAP: Duration = Duration::from_millis(50);

/// The paths that need to be examined, each with what is known of it.
pub struct SettleQueue {
    pub rules: SettleRules,
    waiting: HashMap<RelPath, (DueKey, PendingFile)>,
    by_due_time: BTreeMap<DueKey, RelPath>,
    last_number: u64,
}

/// Orders paths by when they are due, and then by when they were queued.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DueKey {
    due: Instant,
    number: u64,
}

impl SettleQueue {
    pub fn new(rules: SettleRules) -> Self {
        Self {
            rules,
            waiting: HashMap::new(),
            by_due_time: BTreeMap::new(),
            last_number: 0,
        }
    }

    /// Queues a path, or adds to what is known of it. Only the hint of a removal postpones an
    /// examination, so a file that changes all the time is examined too.
    pub fn hint(&mut self, path: RelPath, hint: Hint, now: Instant) {
        // `Touched` says less than whatever is known of a file already.
        if hint == Hint::Touched
            && self
                .get(&path)
                .is_some_and(|known| known.hint != Hint::Gone)
        {
            return;
        }
        let mut pending = PendingFile::new(hint, now);
        let mut earlier_due = None;
        if let Some((due, earlier)) = self.remove(&path) {
            pending = earlier.followed_by(pending);
            earlier_due = Some(due).filter(|_| hint != Hint::Gone);
        }
        let delay = self.delay(&pending, now);
        let due = match earlier_due {
            Some(earlier_due) if !delay.is_zero() => earlier_due.min(now + delay),
            // Paths that are due at once keep the order of their hints, even if a scan has queued
            // them before.
            _ => now + delay,
        };
        self.insert(path, due, pending);
    }

    /// Puts back a path that was examined and is not finished. Hints that came meanwhile still
    /// count.
    pub(crate) fn requeue(&mut self, path: RelPath, pending: PendingFile, due: Instant) {
        match self.remove(&path) {
            Some((hinted_due, later)) => {
                self.insert(path, hinted_due.min(due), pending.followed_by(later))
            }
            None => self.insert(path, due, pending),
        }
    }

    /// Takes out up to `limit` paths that are due, the earliest first.
    pub(crate) fn take_due(&mut self, now: Instant, limit: usize) -> Vec<(RelPath, PendingFile)> {
        let due = std::iter::from_fn(|| {
            let first = self.by_due_time.first_entry()?;
            let path = (first.key().due <= now).then(|| first.remove())?;
            let (_, pending) = self.waiting.remove(&path)?;
            Some((path, pending))
        });
        due.take(limit).collect()
    }

    /// Forgets which files the events show as open. After events were lost, they may have been
    /// closed.
    pub(crate) fn distrust_open_events(&mut self) {
        for (_, pending) in self.waiting.values_mut() {
            pending.distrust_events();
        }
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.by_due_time.first_key_value().map(|(key, _)| key.due)
    }

    pub fn get(&self, path: &RelPath) -> Option<&PendingFile> {
        self.waiting.get(path).map(|(_, pending)| pending)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&RelPath, &PendingFile)> {
        self.waiting
            .iter()
            .map(|(path, (_, pending))| (path, pending))
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    /// How long after its latest hint a path is examined.
    fn delay(&self, pending: &PendingFile, now: Instant) -> Duration {
        let rules = &self.rules;
        let is_busy = rules.follows_busy_files && now - pending.since() >= rules.settle;
        let settle_if = |applies: bool| {
            if applies {
                rules.settle
            } else {
                Duration::ZERO
            }
        };
        match pending.hint {
            Hint::Touched => Duration::ZERO,
            Hint::Created | Hint::Writing => rules.settle,
            Hint::Closed => settle_if(rules.after_close && !is_busy),
            Hint::Renamed => settle_if(rules.after_rename && !is_busy),
            // If the file was renamed, its new name must settle first.
            Hint::Gone if rules.is_remote => rules.blind_settle + RENAME_GAP,
            Hint::Gone => settle_if(rules.after_rename) + RENAME_GAP,
        }
    }

    fn remove(&mut self, path: &RelPath) -> Option<(Instant, PendingFile)> {
        let (key, pending) = self.waiting.remove(path)?;
        self.by_due_time.remove(&key);
        Some((key.due, pending))
    }

    fn insert(&mut self, path: RelPath, mut due: Instant, pending: PendingFile) {
        if let Some(cooldown_end) = pending.cooldown_end
            && pending.hint != Hint::Gone
        {
            due = due.max(cooldown_end);
        }
        self.last_number += 1;
        let key = DueKey {
            due,
            number: self.last_number,
        };
        self.waiting.insert(path.clone(), (key, pending));
        self.by_due_time.insert(key, path);
    }
}
