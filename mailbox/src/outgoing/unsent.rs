//! What lies in OUT and does not become a letter, so that `status` can name it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use chrono::Utc;
use towpath_disk::{Kind, Pending, Settler, Tree, Walk};
use towpath_wire::{Cause, RelPath, cause};

/// A file is named when it has been left out, or waited for, this long.
const LONG: Duration = Duration::from_secs(60);
const REVIEW_EVERY: Duration = Duration::from_secs(2);
/// Beyond so many, others are found by a later scan.
const MAX_KNOWN: usize = 100;
const MAX_NAMED: usize = 10;

/// What file managers, version control and file servers keep in any folder. Nobody means these to be sent.
const HOUSEKEEPING: &str = ".DS_Store .directory .git .gitignore .gitkeep .keep .snapshot .stfolder .zfs Thumbs.db desktop.ini";
/// A letter that was replaced is told of for long enough that an alert opens.
const TOLD_FOR: Duration = Duration::from_secs(600);

pub(super) fn is_housekeeping(name: &[u8]) -> bool {
    RelPath::is_work_file(name)
        || HOUSEKEEPING
            .split(' ')
            .any(|known| known.as_bytes().eq_ignore_ascii_case(name))
}

#[derive(Default)]
pub(super) struct UnsentFiles {
    /// Those with a name that looks unfinished, and when each was first seen.
    left_out: BTreeMap<RelPath, Instant>,
    /// What a scan could not read, and why.
    unreadable: BTreeMap<RelPath, Cause>,
    /// The last letter over which another was renamed before it was taken, and when.
    replaced: Option<(RelPath, Instant)>,
    reviewed_at: Option<Instant>,
}

impl UnsentFiles {
    pub(super) fn note_left_out(&mut self, path: RelPath) {
        if self.left_out.len() < MAX_KNOWN && !path.names().any(is_housekeeping) {
            self.left_out.entry(path).or_insert_with(Instant::now);
        }
    }

    pub(super) fn note_gone(&mut self, path: &RelPath) {
        self.left_out.remove(path);
    }

    pub(super) fn note_unreadable(&mut self, path: RelPath, why: Cause) {
        if self.unreadable.len() < MAX_NAMED {
            self.unreadable.insert(path, why);
        }
    }

    pub(super) fn note_replaced(&mut self, path: &RelPath) {
        tracing::warn!("{}", describe_replaced(path));
        self.replaced = Some((path.clone(), Instant::now()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.left_out.is_empty() && self.unreadable.is_empty() && self.replaced.is_none()
    }

    /// Whether it is time for the next review. If so, that counts as begun.
    pub(super) fn begin_review(&mut self) -> bool {
        let is_due = self
            .reviewed_at
            .is_none_or(|at| at.elapsed() >= REVIEW_EVERY);
        if is_due {
            self.reviewed_at = Some(Instant::now());
        }
        is_due
    }

    /// Forgets what has gone or can be read again, and describes the rest. It blocks.
    pub(super) fn review(&mut self, out: &mut Tree) -> Vec<Cause> {
        self.replaced.take_if(|(_, at)| at.elapsed() > TOLD_FOR);
        let mut problems = Vec::from_iter(
            self.replaced
                .iter()
                .map(|(path, _)| describe_replaced(path)),
        );
        self.unreadable.retain(|path, _| match out.stat(path) {
            Ok(Some(stat)) if stat.kind == Kind::Folder => out.is_listable(path).is_err(),
            found => found.is_err(),
        });
        for (path, why) in &self.unreadable {
            let remedy = cause!("advice-let-read", "let the node's user read it");
            problems.push(cause!(
                "out-unreadable",
                "OUT/{path} cannot be read, and is not sent: {why}; {remedy}",
                path,
                why,
                remedy
            ));
        }
        self.left_out.retain(|path, seen_at| {
            let Ok(Some(stat)) = out.stat(path) else {
                return false;
            };
            // A clock that is ahead must not hide it for good.
            let quiet_for = (Utc::now() - stat.stamp.modified())
                .to_std()
                .unwrap_or(seen_at.elapsed());
            if quiet_for >= LONG
                && problems.len() < MAX_NAMED
                && !is_empty_folder(out, path, stat.kind)
            {
                problems.push(cause!(
                    "out-temporary",
                    "OUT/{path} is not sent, as its name looks temporary; rename it or remove it",
                    path
                ));
            }
            true
        });
        problems
    }
}

fn describe_replaced(path: &RelPath) -> Cause {
    cause!(
        "letter-replaced",
        "a letter is lost, as another was renamed to OUT/{path} before it was taken; give each its own name",
        path
    )
}

fn is_empty_folder(out: &mut Tree, path: &RelPath, kind: Kind) -> bool {
    kind == Kind::Folder
        && Walk::below(path.clone())
            .advance(out, 100, |_| true)
            .is_empty()
}

/// A line for each of the files that have been waited for a minute beyond `settle`.
pub(super) fn overdue(settler: &Settler, now: Instant) -> Vec<Cause> {
    let describe = |(path, pending): (&RelPath, &Pending)| {
        let waited = now.saturating_duration_since(pending.since());
        let why = pending
            .obstacle()
            .unwrap_or_else(|| cause!("file-keeps-changing", "keeps changing"));
        (waited >= LONG + settler.rules.settle).then(|| {
            let remedy = cause!(
                "advice-close-letter",
                "have its writer close it, and write each letter under a new name"
            );
            cause!(
                "out-waited-for",
                "OUT/{path} {why}, and has been waited for {seconds} s; {remedy}",
                path,
                why,
                seconds = waited.as_secs(),
                remedy
            )
        })
    };
    settler
        .iter()
        .filter_map(describe)
        .take(MAX_NAMED)
        .collect()
}

#[cfg(test)]
mod tests {
    use towpath_disk::{Hint, Settling};

    use super::*;

    #[test]
    fn a_file_is_named_once_it_has_been_waited_for_a_minute() {
        let mut settler = Settler::new(Settling {
            settle: Duration::from_secs(2),
            unseen_settle: Settling::DEFAULT_UNSEEN_SETTLE,
            after_close: true,
            after_rename: false,
            is_polled: false,
            is_remote: false,
            follows_busy_files: false,
        });
        let began = Instant::now();
        settler.hint(RelPath::new("open.txt").unwrap(), Hint::Writing, began);
        assert_eq!(overdue(&settler, began + Duration::from_secs(59)), [""; 0]);
        let said = overdue(&settler, began + Duration::from_secs(70)).remove(0);
        assert!(
            said.starts_with("OUT/open.txt ") && said.contains("waited for 70 s"),
            "{said}"
        );
    }
}
