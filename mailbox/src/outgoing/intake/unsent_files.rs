//! Tracks the files in OUT that do not become letters, so that `towpath status` can name them.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::Utc;
use towpath_fs::{PendingFile, SettleQueue, Tree, Walk};
use towpath_platform::FileKind;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, RelPath, cause};

/// A file is reported once it has been skipped, or waited for, this long.
const REPORT_DELAY: Duration = Duration::from_secs(60);
/// A replaced letter is reported for this long, which is enough for an alert to open.
const REPLACEMENT_REPORT_TIMEOUT: Duration = Duration::from_secs(600);

/// Further skipped files are found by a later scan, when some of these have gone.
const MAX_TRACKED_FILES: usize = 100;
const MAX_REPORTED_FILES: usize = 10;

/// Names that file managers, version control and file servers create in any folder.
const HOUSEKEEPING_NAMES: [&str; 11] = [
    ".DS_Store",
    ".directory",
    ".git",
    ".gitignore",
    ".gitkeep",
    ".keep",
    ".snapshot",
    ".stfolder",
    ".zfs",
    "Thumbs.db",
    "desktop.ini",
];

#[derive(Default)]
pub(super) struct UnsentFiles {
    /// Files whose names look temporary, and when each was first seen.
    skipped: BTreeMap<RelPath, Instant>,
    /// Paths that a scan could not read, and why.
    unreadable: BTreeMap<RelPath, Cause>,
    /// The last letter that was lost because another file was renamed over it, and when.
    replaced: Option<(RelPath, Instant)>,
}

impl UnsentFiles {
    pub(super) fn add_skipped(&mut self, path: RelPath) {
        if self.skipped.len() < MAX_TRACKED_FILES && !path.names().any(is_housekeeping) {
            self.skipped.entry(path).or_insert_with(Instant::now);
        }
    }

    pub(super) fn remove_skipped(&mut self, path: &RelPath) {
        self.skipped.remove(path);
    }

    pub(super) fn add_unreadable(&mut self, path: RelPath, why: Cause) {
        if self.unreadable.len() < MAX_REPORTED_FILES {
            self.unreadable.insert(path, why);
        }
    }

    pub(super) fn report_replaced(&mut self, path: &RelPath) {
        tracing::warn!("{}", describe_replaced(path));
        self.replaced = Some((path.clone(), Instant::now()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.skipped.is_empty() && self.unreadable.is_empty() && self.replaced.is_none()
    }

    /// Forgets what has gone or is readable again, and describes the rest. This call blocks.
    pub(super) fn review(&mut self, out: &mut Tree) -> Vec<Cause> {
        let mut problems = Vec::new();
        self.replaced
            .take_if(|(_, at)| at.elapsed() > REPLACEMENT_REPORT_TIMEOUT);
        if let Some((path, _)) = &self.replaced {
            problems.push(describe_replaced(path));
        }
        self.review_unreadable(out, &mut problems);
        self.review_skipped(out, &mut problems);
        problems
    }

    fn review_unreadable(&mut self, out: &mut Tree, problems: &mut Vec<Cause>) {
        self.unreadable.retain(|path, _| match out.stat(path) {
            Ok(Some(stat)) if stat.kind == FileKind::Folder => out.check_listable(path).is_err(),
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
    }

    fn review_skipped(&mut self, out: &mut Tree, problems: &mut Vec<Cause>) {
        self.skipped.retain(|path, first_seen| {
            let Ok(Some(stat)) = out.stat(path) else {
                return false;
            };
            // An mtime in the future must not hide the file for ever.
            let age = Utc::now() - stat.stamp.modified();
            let quiet_for = age.to_std().unwrap_or(first_seen.elapsed());
            if quiet_for >= REPORT_DELAY
                && problems.len() < MAX_REPORTED_FILES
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
    }
}

/// Whether a name is one that nobody means to send, and so is skipped without a report.
pub(super) fn is_housekeeping(name: &[u8]) -> bool {
    let matches = |known: &&str| known.as_bytes().eq_ignore_ascii_case(name);
    RelPath::is_work_file(name) || HOUSEKEEPING_NAMES.iter().any(matches)
}

/// Describes the files that have still not settled a minute after they should have.
pub(super) fn describe_overdue(queue: &SettleQueue, now: Instant) -> Vec<Cause> {
    let describe = |(path, pending): (&RelPath, &PendingFile)| {
        let waited = now.saturating_duration_since(pending.since());
        if waited < REPORT_DELAY + queue.rules.settle {
            return None;
        }
        let why = pending
            .obstacle()
            .unwrap_or_else(|| cause!("file-keeps-changing", "keeps changing"));
        let remedy = cause!(
            "advice-close-letter",
            "have its writer close it, and write each letter under a new name"
        );
        Some(cause!(
            "out-waited-for",
            "OUT/{path} {why}, and has been waited for {seconds} s; {remedy}",
            path,
            why,
            seconds = waited.as_secs(),
            remedy
        ))
    };
    queue
        .iter()
        .filter_map(describe)
        .take(MAX_REPORTED_FILES)
        .collect()
}

fn describe_replaced(path: &RelPath) -> Cause {
    cause!(
        "letter-replaced",
        "a letter is lost, as another was renamed to OUT/{path} before it was taken; give each its own name",
        path
    )
}

fn is_empty_folder(out: &mut Tree, path: &RelPath, kind: FileKind) -> bool {
    if kind != FileKind::Folder {
        return false;
    }
    let entries = Walk::below(path.clone()).advance(out, 100, |_| true);
    entries.is_empty()
}

#[cfg(test)]
mod tests {
    use towpath_fs::{Hint, SettleRules};

    use super::*;

    #[test]
    fn a_file_is_named_once_it_has_been_waited_for_a_minute() {
        let mut queue = SettleQueue::new(SettleRules::new(None));
        let began = Instant::now();
        queue.hint(RelPath::new("open.txt").unwrap(), Hint::Writing, began);
        let problems_after =
            |seconds| describe_overdue(&queue, began + Duration::from_secs(seconds));
        assert_eq!(problems_after(59), [""; 0]);
        let problem = problems_after(70).remove(0);
        assert!(
            problem.starts_with("OUT/open.txt ") && problem.contains("waited for 70 s"),
            "{problem}"
        );
    }
}
