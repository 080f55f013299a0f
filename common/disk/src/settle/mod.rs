//! The paths that wait for a look, and what is known of each. It touches no disk and reads no clock.

mod pending;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use towpath_wire::RelPath;

use crate::Hint;
pub use pending::{Observation, PendingFile, SettleVerdict};

/// Lets the new name of a renamed file be announced before the old one is withdrawn.
const RENAME_GAP: Duration = Duration::from_millis(50);

/// When the files of one folder count as finished. A file that is open for writing never does.
#[derive(Debug, Clone, Copy)]
pub struct SettleRules {
    /// How long a file must be left alone, where nothing shows that it is complete.
    pub settle: Duration,
    /// The same where neither the system nor an event tells whether the file is open.
    pub blind_settle: Duration,
    /// `settle` applies after a close too, since the writer may open the file again.
    pub after_close: bool,
    /// And after a rename.
    pub after_rename: bool,
    /// No events come.
    pub is_polled: bool,
    /// Other machines write there, by their own clocks.
    pub is_remote: bool,
    /// A file that never rests is passed on all the same: while it grows, and each time that it is replaced.
    pub follows_busy_files: bool,
}

impl SettleRules {
    pub const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
    /// An NFS client may hold back its writes for half a minute.
    pub const DEFAULT_BLIND_SETTLE: Duration = Duration::from_secs(45);
}

/// The paths that need a look, each with the time when it is due.
pub struct SettleQueue {
    pub rules: SettleRules,
    waiting: HashMap<RelPath, (DueKey, PendingFile)>,
    by_due_time: BTreeMap<DueKey, RelPath>,
    last_number: u64,
}

/// When a path is due, then its number in the order of arrival.
type DueKey = (Instant, u64);

impl SettleQueue {
    pub fn new(rules: SettleRules) -> Self {
        Self {
            rules,
            waiting: HashMap::new(),
            by_due_time: BTreeMap::new(),
            last_number: 0,
        }
    }

    /// No hint but that of a removal puts a look off, so a busy file gets its looks too.
    pub fn hint(&mut self, path: RelPath, hint: Hint, now: Instant) {
        let earlier = self.waiting.get(&path);
        // It says less than whatever is known already.
        if hint == Hint::Touched && earlier.is_some_and(|(_, pending)| pending.hint != Hint::Gone) {
            return;
        }
        let fresh = PendingFile::new(hint, now);
        let earlier = self.take(&path);
        let earlier_due = earlier
            .as_ref()
            .map(|(due, _)| *due)
            .filter(|_| hint != Hint::Gone);
        let pending = match earlier {
            Some((_, earlier)) => earlier.followed_by(fresh),
            None => fresh,
        };
        let delay = self.delay(&pending, now);
        // Paths that are due at once keep the order of their hints, even if a scan has named them before.
        let due = earlier_due
            .filter(|_| !delay.is_zero())
            .map_or(now + delay, |earlier| earlier.min(now + delay));
        self.put(path, due, pending);
    }

    fn delay(&self, pending: &PendingFile, now: Instant) -> Duration {
        let rules = &self.rules;
        let is_busy = rules.follows_busy_files && now - pending.since >= rules.settle;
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
            // The new name of a renamed file must settle first.
            Hint::Gone if rules.is_remote => rules.blind_settle + RENAME_GAP,
            Hint::Gone => settle_if(rules.after_rename) + RENAME_GAP,
        }
    }

    /// Puts back a path that a look has not ended. Hints that came meanwhile still count.
    pub fn requeue(&mut self, path: RelPath, pending: PendingFile, due: Instant) {
        match self.take(&path) {
            Some((hinted_due, later)) => {
                self.put(path, hinted_due.min(due), pending.followed_by(later))
            }
            None => self.put(path, due, pending),
        }
    }

    /// After hints were lost, a file that seems open may have been closed.
    pub fn distrust_open_events(&mut self) {
        self.waiting
            .values_mut()
            .for_each(|(_, pending)| pending.distrust_events());
    }

    fn take(&mut self, path: &RelPath) -> Option<(Instant, PendingFile)> {
        let (turn, pending) = self.waiting.remove(path)?;
        self.by_due_time.remove(&turn);
        Some((turn.0, pending))
    }

    fn put(&mut self, path: RelPath, due: Instant, pending: PendingFile) {
        let due = pending
            .cooldown_end
            .filter(|_| pending.hint != Hint::Gone)
            .map_or(due, |rest| rest.max(due));
        self.last_number += 1;
        self.waiting
            .insert(path.clone(), ((due, self.last_number), pending));
        self.by_due_time.insert((due, self.last_number), path);
    }

    pub fn take_due(&mut self, now: Instant, limit: usize) -> Vec<(RelPath, PendingFile)> {
        let due = std::iter::from_fn(|| {
            let path = self
                .by_due_time
                .first_entry()
                .filter(|turn| turn.key().0 <= now)?
                .remove();
            self.waiting
                .remove(&path)
                .map(|(_, pending)| (path, pending))
        });
        due.take(limit).collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_due_time.first_key_value().map(|(turn, _)| turn.0)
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
}
