//! Keeps the finished files of OUT until they are taken, and puts them in their order of arrival.
//!
//! Files do not settle in the order in which they arrived. So finished files are sometimes held
//! back for a moment, until older ones have settled too.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use towpath_fs::{
    ExaminedFile, Hint, Observation, PendingFile, ScanReason, SettleQueue, SettleRules, WalkEntry,
    WatchClient,
};
use towpath_platform::{FileStat, LocalPath, OpenState};
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::folder::{WatchedOut, looks_temporary};
use crate::outgoing::intake::unsent_files::UnsentFiles;

/// How late a file may settle, and still have finished files wait for it.
const GRACE_TIME: Duration = Duration::from_secs(1);
/// A hold lasts this much longer than the file that it waits for needs to settle.
const HOLD_MARGIN: Duration = Duration::from_millis(20);

pub(super) struct OutArrivals {
    out_path: PathBuf,
    finished: HashMap<RelPath, SettledOutFile>,
    /// How many files have been found finished.
    finished_count: u64,
    hold: OrderingHold,
    /// The inodes of finished files that a rename seems to have replaced, by path.
    maybe_replaced: HashMap<RelPath, u64>,
    pub(super) unsent: UnsentFiles,
}

struct SettledOutFile {
    stat: FileStat,
    /// Rises with each file that an event announced. It is 0 for a file that only a scan has found.
    event_order: u64,
}

/// A scan in progress.
pub(super) struct OutScan {
    folder: RelPath,
    reason: ScanReason,
}

/// Keeps the finished files below a folder from being taken before a time. A file that a scan has
/// found is older than those that events announce meanwhile, so they wait until it has settled.
struct OrderingHold {
    folder: RelPath,
    until: Instant,
}

impl OrderingHold {
    /// Widens the hold to cover `folder`, and lengthens it to `until`.
    fn extend(&mut self, folder: &RelPath, until: Instant) {
        if self.until <= Instant::now() {
            self.folder = folder.clone();
        }
        while !folder.is_within(&self.folder) {
            self.folder = self.folder.parent();
        }
        self.until = self.until.max(until);
    }

    fn covers(&self, path: &RelPath, now: Instant) -> bool {
        now < self.until && path.is_within(&self.folder)
    }
}

impl OutArrivals {
    pub(super) fn new(out_path: PathBuf) -> Self {
        Self {
            out_path,
            finished: HashMap::new(),
            finished_count: 0,
            hold: OrderingHold {
                folder: RelPath::root(),
                until: Instant::now(),
            },
            maybe_replaced: HashMap::new(),
            unsent: UnsentFiles::default(),
        }
    }

    /// Takes in a round of files that were due at `began`.
    pub(super) fn add(&mut self, examined: Vec<ExaminedFile>, queue: &SettleQueue, began: Instant) {
        for file in examined {
            match file {
                ExaminedFile::Finished {
                    path,
                    stat,
                    pending,
                } => self.add_finished(path, stat, &pending),
                ExaminedFile::Unsettled { path, due } => {
                    if let Some(pending) = queue.get(&path)
                        && let Some(folder) = self.folder_to_hold(pending, &queue.rules, began)
                    {
                        self.hold.extend(&folder, due);
                    }
                }
            }
        }
    }

    /// Takes out the finished files that are not held at `now`, oldest first.
    pub(super) fn take_unheld(&mut self, now: Instant) -> Vec<(RelPath, FileStat)> {
        let unheld = self
            .finished
            .extract_if(|path, _| !self.hold.covers(path, now));
        let mut files = Vec::from_iter(unheld);
        // The ctime shows the arrival, since a rename sets it too. Its clock is coarse, so ties are
        // common. The last two keys put `9.txt` before `10.txt`.
        files.sort_by_cached_key(|(path, file)| {
            let stamp = file.stat.stamp;
            (
                stamp.ctime,
                file.event_order,
                stamp.mtime,
                path.as_bytes().len(),
                path.clone(),
            )
        });
        files
            .into_iter()
            .map(|(path, file)| (path, file.stat))
            .collect()
    }

    /// When the files that are held back may be taken, if there are any.
    pub(super) fn next_release(&self) -> Option<Instant> {
        (!self.finished.is_empty()).then_some(self.hold.until)
    }

    fn add_finished(&mut self, path: RelPath, stat: FileStat, pending: &PendingFile) {
        let earlier_inode = self.maybe_replaced.remove(&path);
        if earlier_inode.is_some_and(|inode| inode != stat.stamp.inode) {
            self.unsent.report_replaced(&path);
        }
        self.finished_count += 1;
        let had_event = pending.was_written() || pending.was_replaced();
        let event_order = if had_event { self.finished_count } else { 0 };
        self.finished
            .insert(path, SettledOutFile { stat, event_order });
    }

    /// The folder whose finished files should wait for this unsettled one, if it is about to
    /// settle. The file then keeps its place among them.
    fn folder_to_hold(
        &self,
        pending: &PendingFile,
        rules: &SettleRules,
        began: Instant,
    ) -> Option<RelPath> {
        let waited = pending.since().elapsed();
        // A writer may close its file a moment after renaming it.
        if pending.is_renamed() && waited < GRACE_TIME {
            return Some(RelPath::root());
        }
        // A file that a scan found with the held ones may settle a moment later than they do.
        let is_about_to_settle = self.hold.until + GRACE_TIME > began
            && !pending.was_written()
            && pending.obstacle().is_none()
            && waited < rules.settle * 2 + GRACE_TIME;
        is_about_to_settle.then(|| self.hold.folder.clone())
    }

    /// Notices a file that is renamed over a letter which has not been taken yet.
    fn detect_replacement(&mut self, path: &RelPath, hint: Hint, queue: &SettleQueue) {
        if hint == Hint::Gone {
            self.maybe_replaced.remove(path);
        } else if hint == Hint::Renamed {
            if let Some(file) = self.finished.get(path) {
                // A scan may have found this same file before the event of its rename arrived. The
                // inode tells, when the file is examined.
                self.maybe_replaced
                    .insert(path.clone(), file.stat.stamp.inode);
            } else if queue.get(path).is_some_and(PendingFile::is_renamed) {
                self.unsent.report_replaced(path);
            }
        }
    }
}

impl WatchClient for OutArrivals {
    type Folder = WatchedOut;
    type Scan = OutScan;

    fn held_count(&self) -> usize {
        self.finished.len()
    }

    /// Each scan of a busy OUT finds fresh files, so a scan during a hold could lengthen it for
    /// ever.
    fn may_rescan(&self) -> bool {
        self.hold.until <= Instant::now()
    }

    fn filter_hint(&mut self, path: &RelPath, hint: Hint, queue: &SettleQueue) -> Option<Hint> {
        if looks_temporary(path) {
            if hint == Hint::Gone {
                self.unsent.remove_skipped(path);
            } else {
                self.unsent.add_skipped(path.clone());
            }
            return None;
        }
        self.detect_replacement(path, hint, queue);
        // A finished file stays finished after a change of its permissions, or a close without a
        // write. The watcher accepts a renamed file at once.
        let was_finished = self.finished.remove(path).is_some();
        if was_finished && matches!(hint, Hint::Touched | Hint::Closed) {
            return Some(Hint::Renamed);
        }
        Some(hint)
    }

    async fn begin_scan(&mut self, folder: &RelPath, reason: ScanReason) -> Result<OutScan> {
        Ok(OutScan {
            folder: folder.clone(),
            reason,
        })
    }

    fn select_files(
        &mut self,
        scan: &OutScan,
        entries: Vec<WalkEntry>,
        queue: &SettleQueue,
    ) -> Vec<(RelPath, FileStat)> {
        let now = Instant::now();
        // Where events work, they have announced whatever a scheduled scan finds.
        let expects_new_files = scan.reason != ScanReason::Scheduled || queue.rules.is_polled;
        let mut files = Vec::new();
        for entry in entries {
            match entry {
                WalkEntry::Entry(path, _) if looks_temporary(&path) => {
                    self.unsent.add_skipped(path)
                }
                WalkEntry::Entry(path, _)
                    if queue.get(&path).is_some() || self.finished.contains_key(&path) => {}
                WalkEntry::Entry(path, stat) => {
                    if expects_new_files && let Some(left) = time_to_settle(&stat, &queue.rules) {
                        self.hold.extend(&scan.folder, now + left + HOLD_MARGIN);
                    }
                    files.push((path, stat));
                }
                WalkEntry::Unreadable(path, error) => {
                    let full_path = self.out_path.join(path.as_path());
                    tracing::warn!("cannot read {}: {error}", full_path.display());
                    self.unsent.add_unreadable(path, error.into());
                }
            }
        }
        files
    }
}

/// How much longer a file must stay unchanged. `None` if it is old enough already.
fn time_to_settle(stat: &FileStat, rules: &SettleRules) -> Option<Duration> {
    let age = Observation::new(stat.stamp, OpenState::Unknown, rules).age;
    rules.settle.checked_sub(age.unwrap_or_default())
}
