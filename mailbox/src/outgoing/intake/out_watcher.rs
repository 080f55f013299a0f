//! Finds the finished files in OUT, in the order in which they arrived.
//!
//! Filesystem events and periodic scans both give hints. The `Settler` decides when a hinted file
//! is finished. Files do not settle in their order of arrival, so finished files are sometimes held
//! back for a moment, until older ones have settled too.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use towpath_config::{MailboxConfig, WatchMode};
use towpath_fs::{
    Hint, HintSource, Observation, PendingFile, SettleQueue, SettleRules, SettleVerdict, Tree,
    Walk, WalkEntry, is_temporary,
};
use towpath_platform::{FileKind, FileStat, LocalPath, OpenState};
use towpath_runtime::blocking;
use towpath_runtime::time::{Instant, sleep_until};
use towpath_wire::{Cause, RelPath, cause};

use super::unsent_files::{UnsentFiles, describe_overdue, is_housekeeping};
use crate::folders::guarded::GuardedFolder;

/// With this many files pending, scans pause, and later files may be taken before earlier ones.
const MAX_PENDING_FILES: usize = 100_000;
/// How many files one blocking call lists or inspects.
const FILES_PER_STEP: usize = 2000;
/// The longest wait for a hint, and the longest delay that still counts as "a moment".
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SCAN_INTERVAL_WITH_EVENTS: Duration = Duration::from_secs(60);
const SCAN_INTERVAL_WITHOUT_EVENTS: Duration = Duration::from_secs(1);
/// The next scan is also delayed by this many times the duration of the last.
const SCAN_COOLDOWN_FACTOR: u32 = 20;

pub(super) struct OutWatcher {
    out: GuardedFolder,
    watch_mode: WatchMode,
    hints: HintSource,
    settler: SettleQueue,
    scans: Vec<OutScan>,
    next_scan: Instant,
    finished: HashMap<RelPath, SettledOutFile>,
    /// How many files have been found finished.
    finished_count: u64,
    hold: OrderingHold,
    /// The inodes of finished files that a rename seems to have replaced, by path.
    maybe_replaced: HashMap<RelPath, u64>,
    unsent: UnsentFiles,
}

struct SettledOutFile {
    stat: FileStat,
    /// Rises with each file that an event announced. It is 0 for a file that only a scan has found.
    event_order: u64,
}

/// A scan in progress.
struct OutScan {
    folder: RelPath,
    walk: Walk,
    /// Whether the scan may find files that no event has announced.
    expects_new_files: bool,
}

impl OutScan {
    fn new(folder: RelPath, expects_new_files: bool) -> Self {
        Self {
            walk: Walk::below(folder.clone()),
            folder,
            expects_new_files,
        }
    }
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

/// What a look at one path has shown.
enum OutPathState {
    Absent,
    Folder,
    /// The file must be looked at again after this long.
    Unsettled(Duration),
    Finished(FileStat),
}

impl OutWatcher {
    pub(super) async fn start(config: &MailboxConfig, out: GuardedFolder) -> Result<Self> {
        let now = Instant::now();
        let hints = start_hints(out.clone(), config.watch).await?;
        let rules = SettleRules {
            settle: config.settle.unwrap_or(SettleRules::DEFAULT_SETTLE),
            blind_settle: config.settle.unwrap_or(SettleRules::DEFAULT_BLIND_SETTLE),
            after_close: true,
            after_rename: false,
            is_polled: hints.polling_reason().is_some(),
            is_remote: hints.is_remote(),
            follows_busy_files: false,
        };
        Ok(Self {
            out,
            watch_mode: config.watch,
            hints,
            settler: SettleQueue::new(rules),
            scans: vec![OutScan::new(RelPath::root(), true)],
            next_scan: now + SCAN_INTERVAL_WITHOUT_EVENTS,
            finished: HashMap::new(),
            finished_count: 0,
            hold: OrderingHold {
                folder: RelPath::root(),
                until: now,
            },
            maybe_replaced: HashMap::new(),
            unsent: UnsentFiles::default(),
        })
    }

    /// Does the scans and inspections that are due. Returns the files that may be taken now, oldest
    /// first.
    pub(super) async fn take_finished(&mut self) -> Result<Vec<(RelPath, FileStat)>> {
        self.schedule_scan().await?;
        loop {
            self.drain_hints();
            self.run_scans().await?;
            let now = Instant::now();
            self.inspect_due_files(now).await?;
            // An inspection that has found a folder has added a scan.
            if self.scans.is_empty() || !self.has_room() {
                return Ok(self.take_unheld(now));
            }
        }
    }

    /// Waits until more files may be finished. Cancelling this loses nothing.
    pub(super) async fn wait(&mut self) {
        let now = Instant::now();
        let mut until = now + POLL_INTERVAL;
        if let Some(due) = self.settler.next_due() {
            until = until.min(due);
        }
        if !self.scans.is_empty() && self.has_room() {
            until = until.min(now);
        }
        if !self.finished.is_empty() {
            until = until.min(self.hold.until);
        }
        let has_room = self.has_room();
        tokio::select! {
            (path, hint) = self.hints.next(), if has_room => self.apply_hint(path, hint),
            () = sleep_until(until) => {}
        }
    }

    /// Makes a file settle again, because it has changed since it was found finished.
    pub(super) fn recheck(&mut self, path: RelPath) {
        self.settler.hint(path, Hint::Touched, Instant::now());
    }

    /// Describes the files that are not sent, for the status. Returns `None` if that was done a
    /// moment ago.
    pub(super) async fn review_unsent(&mut self) -> Result<Option<Vec<Cause>>> {
        if !self.unsent.begin_review() {
            return Ok(None);
        }
        let mut problems = describe_overdue(&self.settler, Instant::now());
        if !self.unsent.is_empty() {
            let mut unsent = std::mem::take(&mut self.unsent);
            let (found, unsent) = self
                .with_out(move |out| (unsent.review(out), unsent))
                .await?;
            self.unsent = unsent;
            problems.extend(found);
        }
        Ok(Some(problems))
    }

    /// How many files are settling, or finished and not yet taken.
    pub(super) fn pending_count(&self) -> usize {
        self.settler.count() + self.finished.len()
    }

    fn has_room(&self) -> bool {
        self.pending_count() < MAX_PENDING_FILES
    }

    fn take_unheld(&mut self, now: Instant) -> Vec<(RelPath, FileStat)> {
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

    fn drain_hints(&mut self) {
        while self.has_room()
            && let Some((path, hint)) = self.hints.try_next()
        {
            self.apply_hint(path, hint);
        }
    }

    fn apply_hint(&mut self, path: RelPath, mut hint: Hint) {
        if looks_temporary(&path) {
            if hint == Hint::Gone {
                self.unsent.remove_skipped(&path);
            } else {
                self.unsent.add_skipped(path);
            }
            return;
        }
        self.detect_replacement(&path, hint);
        // A finished file stays finished after a change of its permissions, or a close without a
        // write. The settler accepts a renamed file at once.
        let was_finished = self.finished.remove(&path).is_some();
        if was_finished && matches!(hint, Hint::Touched | Hint::Closed) {
            hint = Hint::Renamed;
        }
        self.settler.hint(path, hint, Instant::now());
    }

    /// Notices a file that is renamed over a letter which has not been taken yet.
    fn detect_replacement(&mut self, path: &RelPath, hint: Hint) {
        if hint == Hint::Gone {
            self.maybe_replaced.remove(path);
        } else if hint == Hint::Renamed {
            if let Some(file) = self.finished.get(path) {
                // A scan may have found this same file before the event of its rename arrived. The
                // inode tells, when the file is inspected.
                self.maybe_replaced
                    .insert(path.clone(), file.stat.stamp.inode);
            } else if self.settler.get(path).is_some_and(PendingFile::is_renamed) {
                self.unsent.report_replaced(path);
            }
        }
    }

    /// Starts a scan of all of OUT if one is due, or if events have been lost.
    async fn schedule_scan(&mut self) -> Result<()> {
        let now = Instant::now();
        let is_polled = self.hints.polling_reason().is_some();
        if !self.scans.is_empty() || self.hold.until > now {
            return Ok(());
        }
        if self.hints.has_lost_hints() {
            self.hints = start_hints(self.out.clone(), self.watch_mode).await?;
            self.settler.distrust_open_events();
            self.scans.push(OutScan::new(RelPath::root(), true));
        } else if self.next_scan <= now {
            self.scans.push(OutScan::new(RelPath::root(), is_polled));
        }
        Ok(())
    }

    async fn run_scans(&mut self) -> Result<()> {
        while self.has_room()
            && let Some(scan) = self.scans.pop()
        {
            self.advance_scan(scan).await?;
        }
        Ok(())
    }

    /// Lists the next files of a scan, and puts the scan back unless it is done.
    async fn advance_scan(&mut self, scan: OutScan) -> Result<()> {
        let OutScan {
            folder,
            mut walk,
            expects_new_files,
        } = scan;
        self.hints.catch_up().await;
        let began = Instant::now();
        let listing = self.with_out(move |out| {
            let entries = walk.advance(out, FILES_PER_STEP, |folder| !looks_temporary(folder));
            (entries, walk)
        });
        let (entries, walk) = listing.await?;
        if !walk.is_done() {
            self.scans.push(OutScan {
                folder: folder.clone(),
                walk,
                expects_new_files,
            });
        }
        self.drain_hints();

        let now = Instant::now();
        let interval = match self.hints.polling_reason() {
            Some(_) => SCAN_INTERVAL_WITHOUT_EVENTS,
            None => SCAN_INTERVAL_WITH_EVENTS,
        };
        self.next_scan = self.next_scan.max(now + interval) + (now - began) * SCAN_COOLDOWN_FACTOR;
        for entry in entries {
            match entry {
                WalkEntry::Entry(path, _) if looks_temporary(&path) => {
                    self.unsent.add_skipped(path)
                }
                WalkEntry::Entry(path, _) if self.is_pending(&path) => {}
                WalkEntry::Entry(path, stat) => {
                    if expects_new_files && let Some(remaining) = self.time_to_settle(&stat) {
                        self.hold
                            .extend(&folder, now + remaining + Duration::from_millis(20));
                    }
                    self.settler.hint(path, Hint::Touched, now);
                }
                WalkEntry::Unreadable(path, error) => {
                    let full_path = self.out.path.join(path.as_path());
                    tracing::warn!("cannot read {}: {error}", full_path.display());
                    self.unsent.add_unreadable(path, error.into());
                }
            }
        }
        Ok(())
    }

    fn is_pending(&self, path: &RelPath) -> bool {
        self.settler.get(path).is_some() || self.finished.contains_key(path)
    }

    /// How much longer a file must stay unchanged. `None` if it is old enough already.
    fn time_to_settle(&self, stat: &FileStat) -> Option<Duration> {
        let rules = &self.settler.rules;
        let age = Observation::new(stat.stamp, OpenState::Unknown, rules).age;
        rules.settle.checked_sub(age.unwrap_or_default())
    }

    async fn inspect_due_files(&mut self, now: Instant) -> Result<()> {
        let rules = self.settler.rules;
        loop {
            let due = self.settler.take_due(now, FILES_PER_STEP);
            if due.is_empty() {
                return Ok(());
            }
            let inspecting = self.with_out(move |out| {
                let mut due = due;
                let states = Vec::from_iter(
                    due.iter_mut()
                        .map(|(path, pending)| inspect(out, path, pending, &rules)),
                );
                due.into_iter().zip(states)
            });
            let inspected = inspecting.await?;
            let inspected_at = Instant::now();
            for ((path, pending), state) in inspected {
                match state {
                    OutPathState::Absent => {}
                    OutPathState::Folder => self.scans.push(OutScan::new(path, true)),
                    OutPathState::Unsettled(wait) => {
                        if let Some(folder) = self.folder_to_hold(&pending, now, inspected_at) {
                            self.hold.extend(&folder, inspected_at + wait);
                        }
                        self.settler.requeue(path, pending, inspected_at + wait);
                    }
                    OutPathState::Finished(stat) => self.add_finished(path, stat, &pending),
                }
            }
        }
    }

    /// The folder whose finished files should wait for this unsettled one, if it is about to
    /// settle. The file then keeps its place among them.
    fn folder_to_hold(
        &self,
        pending: &PendingFile,
        began: Instant,
        inspected_at: Instant,
    ) -> Option<RelPath> {
        let waited = inspected_at - pending.since();
        // A writer may close its file a moment after renaming it.
        if pending.is_renamed() && waited < POLL_INTERVAL {
            return Some(RelPath::root());
        }
        // A file that a scan found with the held ones may settle a moment later than they do.
        let is_about_to_settle = self.hold.until + POLL_INTERVAL > began
            && !pending.was_written()
            && pending.obstacle().is_none()
            && waited < self.settler.rules.settle * 2 + POLL_INTERVAL;
        is_about_to_settle.then(|| self.hold.folder.clone())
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

    /// Runs blocking work on OUT.
    async fn with_out<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> Result<T> {
        let out = self.out.clone();
        let result = blocking(move || io::Result::Ok(work(&mut out.open()?))).await;
        result.with_context(|| {
            cause!(
                "cannot-read",
                "cannot read {path}",
                path = self.out.path.display()
            )
        })
    }
}

/// Whether a path's name suggests that it is not meant to be sent. A letter cannot be taken back,
/// so this skips more names than a share does.
fn looks_temporary(path: &RelPath) -> bool {
    const SUFFIXES: [&[u8]; 4] = [b".tmp", b".temp", b".swp", b".bak"];
    let is_suspect = |name: &[u8]| {
        let name = name.to_ascii_lowercase();
        name.starts_with(b".")
            || is_housekeeping(&name)
            || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    };
    is_temporary(path) || path.names().any(is_suspect)
}

async fn start_hints(out: GuardedFolder, mode: WatchMode) -> Result<HintSource> {
    blocking(move || {
        let tree = out.open().with_context(|| {
            cause!(
                "cannot-open",
                "cannot open {path}",
                path = out.path.display()
            )
        })?;
        HintSource::start(&out.path, tree.remote_filesystem(), mode, true)
    })
    .await
}

fn inspect(
    out: &mut Tree,
    path: &RelPath,
    pending: &mut PendingFile,
    rules: &SettleRules,
) -> OutPathState {
    let Ok(Some(stat)) = out.stat(path) else {
        return OutPathState::Absent;
    };
    if stat.kind == FileKind::Folder {
        return OutPathState::Folder;
    }
    // If the file cannot be opened, the reason is reported when it is read as a letter.
    let opened = out.open_file(path).ok();
    let (stat, openness) = match &opened {
        Some((file, stat)) => (*stat, OpenState::of(file, path.name(), stat)),
        None => (stat, OpenState::Unknown),
    };
    let sighting = Observation::new(stat.stamp, openness, rules);
    match pending.judge(sighting, rules, Instant::now()) {
        SettleVerdict::Finished => OutPathState::Finished(stat),
        SettleVerdict::Wait(wait) => OutPathState::Unsettled(wait),
        SettleVerdict::Growing { .. } => OutPathState::Unsettled(POLL_INTERVAL),
    }
}
