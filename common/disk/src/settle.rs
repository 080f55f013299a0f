//! Decides when a file is finished. It touches no disk and reads no clock.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use towpath_wire::RelPath;

use crate::{Hint, Stamp};

const DEFAULT_SETTLE: Duration = Duration::from_secs(2);
/// A file that is never closed counts as finished after this long without a write.
const LEFT_OPEN: Duration = Duration::from_secs(60);
/// Lets the new name of a renamed file be announced before the old one is withdrawn.
const RENAME_GAP: Duration = Duration::from_millis(50);

/// The paths that need a look, each with the time when it is due.
pub struct Settler {
    by_hand: Option<Duration>,
    waiting: HashMap<RelPath, (Turn, Waited)>,
    turns: BTreeMap<Turn, RelPath>,
    issued: u64,
}

type Turn = (Instant, u64);

/// What is known of a path whose turn has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Waited {
    hint: Hint,
    /// Its stamp at the last look, after which it was left to settle.
    seen: Option<Stamp>,
    settle: Duration,
    /// Some hint since the last look told of a write.
    rewritten: bool,
}

impl Settler {
    pub fn new(by_hand: Option<Duration>) -> Self {
        Self { by_hand, waiting: HashMap::new(), turns: BTreeMap::new(), issued: 0 }
    }

    pub fn settle(&self) -> Duration {
        self.by_hand.unwrap_or(DEFAULT_SETTLE)
    }

    pub fn hint(&mut self, path: RelPath, hint: Hint, now: Instant) {
        let wait = match hint {
            // It says less than whatever is known already.
            Hint::Touched if self.waiting.get(&path).is_some_and(|(_, waited)| waited.hint != Hint::Gone) => {
                return;
            }
            Hint::Touched => Duration::ZERO,
            Hint::Created | Hint::Writing => self.settle(),
            Hint::Finished => self.by_hand.unwrap_or_default(),
            Hint::Gone => self.by_hand.unwrap_or_default() + RENAME_GAP,
        };
        let rewritten = !matches!(hint, Hint::Gone | Hint::Touched) || self.is_rewritten(&path);
        self.put(path, now + wait, Waited { hint, rewritten, ..self.touched(None) });
    }

    /// Leaves a file to settle, unless there is fresh news of it.
    pub fn again(&mut self, path: RelPath, seen: Stamp, due: Instant) {
        if !self.contains(&path) {
            self.put(path, due, self.touched(Some(seen)));
        }
    }

    /// After hints were lost, a file that seems open may have been closed.
    pub fn doubt_open_files(&mut self, now: Instant) {
        let is_open =
            |((due, _), waited): &(Turn, Waited)| waited.hint == Hint::Writing || *due > now + self.settle();
        let open = self.waiting.iter().filter(|(_, waiting)| is_open(waiting));
        for path in open.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.put(path, now, self.touched(None));
        }
    }

    fn touched(&self, seen: Option<Stamp>) -> Waited {
        Waited { hint: Hint::Touched, seen, settle: self.settle(), rewritten: false }
    }

    fn put(&mut self, path: RelPath, due: Instant, waited: Waited) {
        self.issued += 1;
        if let Some((earlier, _)) = self.waiting.insert(path.clone(), ((due, self.issued), waited)) {
            self.turns.remove(&earlier);
        }
        self.turns.insert((due, self.issued), path);
    }

    pub fn take_due(&mut self, now: Instant, limit: usize) -> Vec<(RelPath, Waited)> {
        let due = std::iter::from_fn(|| {
            let path = self.turns.first_entry().filter(|turn| turn.key().0 <= now)?.remove();
            self.waiting.remove(&path).map(|(_, waited)| (path, waited))
        });
        due.take(limit).collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.turns.first_key_value().map(|(turn, _)| turn.0)
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        self.waiting.contains_key(path)
    }

    /// Whether a hint says that the file was written to or replaced since it was taken.
    pub fn is_rewritten(&self, path: &RelPath) -> bool {
        self.waiting.get(path).is_some_and(|(_, waited)| waited.rewritten)
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }
}

impl Waited {
    /// Two writes within one tick of the clock leave the same stamp, so an event outweighs it.
    pub fn was_written(&self) -> bool {
        matches!(self.hint, Hint::Finished | Hint::Writing)
    }

    /// Whether no event says that the file is closed, and it is too fresh to count as finished if open.
    pub fn may_be_open(&self, stamp: &Stamp, now: DateTime<Utc>) -> bool {
        self.hint != Hint::Finished && (now - stamp.modified()).to_std().is_ok_and(|quiet| quiet < LEFT_OPEN)
    }

    /// How much longer a file with this stamp must stay as it is. `None` if it is finished.
    pub fn wait(&self, stamp: &Stamp, now: DateTime<Utc>) -> Option<Duration> {
        let quiet = (now - stamp.modified()).to_std();
        let needed = match self.hint {
            Hint::Finished => return None,
            _ if self.seen == Some(*stamp) => return None,
            Hint::Created if stamp.size == 0 => return Some(LEFT_OPEN),
            // Setting a file's mtime raises the event of a write, and no close follows.
            Hint::Writing if stamp.mtime == stamp.ctime => {
                return Some(LEFT_OPEN.saturating_sub(self.settle));
            }
            Hint::Writing if quiet.is_ok() => self.settle.max(LEFT_OPEN),
            _ => self.settle,
        };
        // An mtime in the future shows nothing, so the file is watched for the whole time.
        needed.checked_sub(quiet.unwrap_or_default()).filter(|wait| !wait.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Hint::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The hints come at second 0; returns when the path is due, and what is known of it then.
    fn after(by_hand: Option<u32>, hints: &[Hint]) -> (Duration, Waited) {
        let (mut settler, start) = (Settler::new(by_hand.map(|seconds| SECOND * seconds)), Instant::now());
        hints.iter().for_each(|&hint| settler.hint(RelPath::new("a").unwrap(), hint, start));
        let due = settler.next_due().unwrap();
        let taken = settler.take_due(due, 9);
        assert_eq!((taken.len(), settler.count()), (1, 0));
        (due - start, taken[0].1)
    }

    #[test]
    fn a_file_is_due_when_closed_and_not_while_open() {
        assert_eq!(after(None, &[Created, Writing, Finished]).0, Duration::ZERO);
        let now = DateTime::from_timestamp(100, 0).unwrap();
        let written = Stamp { size: 1, mtime: 98_000_000_000, ctime: 98_000_000_000, ..Stamp::default() };
        for hints in [&[Created, Writing, Touched][..], &[Finished, Writing]] {
            let (due, open) = after(None, hints);
            assert_eq!(due + open.wait(&written, now).unwrap(), LEFT_OPEN);
            assert_eq!(due + open.wait(&Stamp { ctime: 99_000_000_000, ..written }, now).unwrap(), LEFT_OPEN);
            assert_eq!(open.wait(&Stamp { mtime: 5, ..written }, now), None, "only its mtime was set");
        }
        assert_eq!(after(None, &[Writing, Gone]).0, RENAME_GAP);
        assert_eq!(after(Some(5), &[Writing, Finished]).0, SECOND * 5);
    }

    #[test]
    fn a_file_found_by_a_scan_must_have_been_quiet() {
        let now = DateTime::from_timestamp(100, 0).unwrap();
        let written_at = |second: i64| Stamp { size: 1, mtime: second * 1_000_000_000, ..Stamp::default() };
        let found = after(None, &[Touched]).1;
        assert_eq!(found.wait(&written_at(98), now), None);
        assert_eq!(found.wait(&written_at(99), now), Some(SECOND));
        assert_eq!(found.wait(&written_at(500), now), Some(SECOND * 2));
        assert_eq!(Waited { seen: Some(written_at(500)), ..found }.wait(&written_at(500), now), None);
        assert_eq!(after(None, &[Finished]).1.wait(&written_at(100), now), None);
        assert_eq!(after(None, &[Created]).1.wait(&Stamp::default(), now), Some(LEFT_OPEN));
    }
}
