//! Scans find what events have missed. They run a step at a time, between other work.
//!
//! A *walk* reads the disk, and names the files that differ from the journal. A *sweep* reads the
//! journal, and names the files that are gone. A sweep is needed only if the walk found fewer of
//! the journal's files than it should.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_fs::{Hint, HintSource, SettleQueue, Walk, WalkEntry};
use towpath_platform::FileStat;
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::large_files::LargeFileQueue;
use super::skips::{SkipReason, SkippedPaths};
use crate::files::root::ShareRoot;

const PATHS_PER_STEP: u32 = 2000;
const MAX_CONCURRENT_WALKS: usize = 4;
/// Events miss writes through a memory mapping or another hard link. The scans for those take 0.5%
/// of the time, within these two intervals.
const MIN_WATCHED_SCAN_INTERVAL: Duration = Duration::from_secs(30);
const MAX_WATCHED_SCAN_INTERVAL: Duration = Duration::from_secs(600);
/// The interval for a folder that has no events.
const POLLED_SCAN_INTERVAL: Duration = Duration::from_secs(2);

/// All requested and running scans of one share.
pub(super) struct Scanner {
    root: Arc<ShareRoot>,
    requested_walks: BTreeSet<RelPath>,
    /// The walk at the front takes the next step, and then goes to the back. Sweeps do the same.
    walks: VecDeque<FolderWalk>,
    sweeps: VecDeque<JournalSweep>,
    /// When the last walk of the whole folder ended, and how long it took.
    last_full_scan: Option<(Instant, Duration)>,
    first_scan_ended: Option<Instant>,
}

struct FolderWalk {
    folder: RelPath,
    walk: Walk,
    /// The files of the last step. They are compared with the journal while the next step runs.
    uncompared: Vec<(RelPath, FileStat)>,
    started_at: Instant,
    /// The journal's end at the start of the walk.
    start_seq: u64,
    /// How many of the files that the journal had then are not found yet.
    unseen_files: i64,
}

struct JournalSweep {
    folder: RelPath,
    last_checked: Option<RelPath>,
}

impl Scanner {
    /// Creates a scanner that begins with a walk of the whole folder.
    pub(super) fn new(root: Arc<ShareRoot>) -> Self {
        Self {
            root,
            requested_walks: BTreeSet::from([RelPath::root()]),
            walks: VecDeque::new(),
            sweeps: VecDeque::new(),
            last_full_scan: None,
            first_scan_ended: None,
        }
    }

    /// Requests a walk, unless one of this folder or of a parent is waiting to start.
    pub(super) fn request_walk(&mut self, folder: RelPath) {
        let parent = |path: &RelPath| (!path.is_root()).then(|| path.parent());
        let mut ancestors = std::iter::successors(Some(folder.clone()), parent);
        if !ancestors.any(|path| self.requested_walks.contains(&path)) {
            self.requested_walks.insert(folder);
        }
    }

    pub(super) fn request_sweep(&mut self, folder: RelPath) {
        self.sweeps.push_back(JournalSweep {
            folder,
            last_checked: None,
        });
    }

    pub(super) fn request_periodic_if_due(&mut self, is_polled: bool) {
        if let Some(due) = self.next_periodic(is_polled)
            && due <= Instant::now()
        {
            self.request_walk(RelPath::root());
        }
    }

    /// Returns when the next full scan is due, or `None` while any scan runs. Unless `scan_every`
    /// is set, scanning takes at most a fifth of the time.
    pub(super) fn next_periodic(&self, is_polled: bool) -> Option<Instant> {
        let (ended, duration) = self.last_full_scan.filter(|_| self.is_idle())?;
        let usual = if is_polled {
            POLLED_SCAN_INTERVAL
        } else {
            (duration * 200).clamp(MIN_WATCHED_SCAN_INTERVAL, MAX_WATCHED_SCAN_INTERVAL)
        };
        let automatic = usual.max(duration * 4);
        Some(ended + self.root.config.scan_every.unwrap_or(automatic))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requested_walks.is_empty() && self.walks.is_empty() && self.sweeps.is_empty()
    }

    pub(super) fn first_scan_ended(&self) -> Option<Instant> {
        self.first_scan_ended
    }

    /// Takes one step, and gives the settler a hint for each path that differs. Returns their
    /// number.
    ///
    /// Walks come before sweeps, so that the files of a renamed folder are announced under their
    /// new names before the old names are removed.
    pub(super) async fn step(
        &mut self,
        events: &mut HintSource,
        settler: &mut SettleQueue,
        skipped: &mut SkippedPaths,
        large_files: &LargeFileQueue,
    ) -> Result<usize> {
        if self.walks.len() < MAX_CONCURRENT_WALKS
            && let Some(folder) = self.requested_walks.pop_first()
        {
            events.catch_up().await;
            if folder.is_root() {
                skipped.begin_recount();
            }
            self.start_walk(folder).await?;
        }
        let mut hint = Hint::Touched;
        let paths = if let Some(walk) = self.walks.pop_front() {
            self.walk_step(walk, skipped, large_files).await?
        } else {
            // On a network filesystem, the new name of a renamed file must settle first. The hint
            // `Gone` makes the old name wait too.
            if settler.rules.is_remote {
                hint = Hint::Gone;
            }
            self.sweep_step().await?
        };

        let now = Instant::now();
        let count = paths.len();
        for path in paths {
            if settler.get(&path).is_none() || hint == Hint::Touched {
                settler.hint(path, hint, now);
            }
        }
        Ok(count)
    }

    async fn start_walk(&mut self, folder: RelPath) -> Result<()> {
        let start_seq = self.root.journal.end();
        let unseen_files = self.root.journal.count_below(&folder).await? as i64;
        self.walks.push_front(FolderWalk {
            walk: Walk::below(folder.clone()),
            folder,
            uncompared: Vec::new(),
            started_at: Instant::now(),
            start_seq,
            unseen_files,
        });
        Ok(())
    }

    /// Reads the next paths from the disk, and at the same time compares those of the previous step
    /// with the journal. Returns the ones that differ.
    async fn walk_step(
        &mut self,
        mut state: FolderWalk,
        skipped: &mut SkippedPaths,
        large_files: &LargeFileQueue,
    ) -> Result<Vec<RelPath>> {
        let mut walk = state.walk;
        let mut files = std::mem::take(&mut state.uncompared);
        let reading = self.root.with_tree(move |root, tree| {
            let found = walk.advance(tree, PATHS_PER_STEP as usize, |folder| {
                root.rules.enters(folder)
            });
            (walk, found)
        });
        let comparing = self.root.journal.compare_stamps(&files, state.start_seq);
        let (read, compared) = tokio::join!(reading, comparing);
        let (walk, found) = read?;
        let comparison = compared?;
        state.walk = walk;
        state.unseen_files -= comparison.known;

        // The test for an empty set saves building a key for each file of an unchanged folder.
        let differing = comparison.differing;
        files.retain(|(path, stat)| {
            !differing.is_empty()
                && differing.contains(&path.to_key())
                && !large_files.has(path, stat)
        });
        for found in found {
            match found {
                WalkEntry::Unreadable(path, error) => {
                    let reason = SkipReason::Unreadable {
                        why: error.into(),
                        is_folder: true,
                    };
                    skipped.record(&path, Some(reason));
                }
                WalkEntry::Entry(path, stat) => match self.root.rules.skip_reason(&path, stat.kind)
                {
                    Some(skip) => skipped.record(&path, Some(SkipReason::ByRule(skip))),
                    None => state.uncompared.push((path, stat)),
                },
            }
        }
        if state.walk.is_done() && state.uncompared.is_empty() {
            self.finish_walk(state, skipped);
        } else {
            self.walks.push_back(state);
        }
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }

    fn finish_walk(&mut self, walk: FolderWalk, skipped: &mut SkippedPaths) {
        if walk.folder.is_root() {
            skipped.end_recount();
            self.last_full_scan = Some((Instant::now(), walk.started_at.elapsed()));
            self.first_scan_ended.get_or_insert_with(Instant::now);
        }
        if walk.unseen_files != 0 {
            self.request_sweep(walk.folder);
        }
    }

    /// Checks the next journal entries against the disk. Returns the paths that are gone.
    async fn sweep_step(&mut self) -> Result<Vec<RelPath>> {
        let Some(mut sweep) = self.sweeps.pop_front() else {
            return Ok(Vec::new());
        };
        let entries = self
            .root
            .journal
            .files_below(&sweep.folder, sweep.last_checked.as_ref(), PATHS_PER_STEP)
            .await?;
        if entries.len() == PATHS_PER_STEP as usize {
            sweep.last_checked = entries.last().map(|entry| entry.path.clone());
            self.sweeps.push_back(sweep);
        }
        let gone = self.root.with_tree(move |root, tree| {
            entries
                .into_iter()
                .map(|entry| entry.path)
                .filter(|path| root.rules.is_gone(tree, path))
                .collect()
        });
        Ok(gone.await?)
    }
}
