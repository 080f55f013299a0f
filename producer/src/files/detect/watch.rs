//! Plugs a share into the folder watcher.
//!
//! A scan names only the files that differ from the journal. It also counts the journal's files
//! that it finds, and requests a sweep if some are missing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_config::ShareConfig;
use towpath_fs::{
    HintSource, ScanReason, ScanSettings, SettleQueue, SettleRules, Tree, WalkEntry, WatchClient,
    WatchSettings, WatchedFolder,
};
use towpath_platform::FileStat;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, RelPath};

use super::large_files::LargeFileQueue;
use super::skips::{SkipReason, SkippedPaths};
use super::sweep::JournalSweeps;
use crate::files::root::{ShareHalted, ShareRoot};

/// Beside events, scans take 0.5% of the time, within these two intervals.
const SCANS_WITH_EVENTS: Periodic = Periodic::every(Duration::from_secs(30))
    .with_cooldown(200)
    .at_most(Duration::from_secs(600));
/// Without events, scans take at most a fifth of the time.
const POLLED_SCANS: Periodic = Periodic::every(Duration::from_secs(2)).with_cooldown(4);
/// How many paths are examined, and journalled, together.
const PATHS_PER_ROUND: usize = 500;
const MAX_PENDING_PATHS: usize = 50_000;
const MAX_SCAN_AHEAD: usize = 2000;

pub(super) fn watch_settings(config: &ShareConfig) -> WatchSettings {
    let chosen_schedule = config.scan_every.map(Periodic::every);
    WatchSettings {
        // A `settle` in the config applies even to a file that was closed or renamed into place.
        rules: SettleRules {
            after_close: config.settle.is_some(),
            after_rename: config.settle.is_some(),
            follows_busy_files: true,
            ..SettleRules::new(config.settle)
        },
        max_pending: MAX_PENDING_PATHS,
        paths_per_round: PATHS_PER_ROUND,
        scans: ScanSettings {
            with_events: chosen_schedule.unwrap_or(SCANS_WITH_EVENTS),
            polled: chosen_schedule.unwrap_or(POLLED_SCANS),
            // The other half is left for events.
            max_pending: MAX_PENDING_PATHS / 2,
            max_ahead: MAX_SCAN_AHEAD,
            catches_up_at_each_step: false,
        },
    }
}

/// A share's folder. Its calls fail with [`ShareHalted`].
#[derive(Clone)]
pub(super) struct WatchedShare {
    pub(super) root: Arc<ShareRoot>,
    /// The kind of network filesystem that the folder, or a disk inside it, is on.
    pub(super) remote_filesystem: Option<&'static str>,
}

impl WatchedFolder for WatchedShare {
    async fn with_tree<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> Result<T> {
        Ok(self.root.with_tree(|_, tree| work(tree)).await?)
    }

    async fn open_hints(&self) -> Result<HintSource> {
        let remote = self.remote_filesystem;
        let starting = self.root.with_tree(move |root, _| {
            let config = &root.config;
            HintSource::start(&config.path, remote, config.watch, config.recursive)
        });
        let started = starting.await?;
        Ok(started.map_err(|why| ShareHalted(Cause::from_display(&why)))?)
    }

    fn enters(&self, folder: &RelPath) -> bool {
        self.root.rules.enters(folder)
    }
}

/// The parts of the detector that the watcher's scans consult or fill in.
pub(super) struct ShareWatchClient {
    root: Arc<ShareRoot>,
    /// The files that wait to be hashed.
    pub(super) large_files: LargeFileQueue,
    /// The paths that are not shared. Unreadable ones among them are retried.
    pub(super) skipped: SkippedPaths,
    pub(super) sweeps: JournalSweeps,
    pub(super) first_scan_ended: Option<Instant>,
}

/// Counts the journal's files that one scan finds.
pub(super) struct ScanTally {
    /// The journal's end at the start of the scan.
    start_seq: u64,
    /// How many of the files that the journal had then are not found yet.
    unseen_files: i64,
}

impl ShareWatchClient {
    pub(super) fn new(root: Arc<ShareRoot>, large_files: LargeFileQueue) -> Self {
        Self {
            root,
            large_files,
            skipped: SkippedPaths::default(),
            sweeps: JournalSweeps::default(),
            first_scan_ended: None,
        }
    }
}

impl WatchClient for ShareWatchClient {
    type Folder = WatchedShare;
    type Scan = ScanTally;

    fn held_count(&self) -> usize {
        self.large_files.count()
    }

    /// Sweeps wait for scans, so one scan after another would keep them from ever running.
    fn may_rescan(&self) -> bool {
        self.sweeps.is_empty()
    }

    async fn begin_scan(&mut self, folder: &RelPath, reason: ScanReason) -> Result<ScanTally> {
        if reason == ScanReason::LostHints {
            tracing::info!(
                "share {}: events were lost, so the whole folder is scanned",
                self.root.id
            );
        }
        if folder.is_root() {
            self.skipped.begin_recount();
        }
        let start_seq = self.root.journal.end();
        let unseen_files = self.root.journal.count_below(folder).await? as i64;
        Ok(ScanTally {
            start_seq,
            unseen_files,
        })
    }

    fn select_files(
        &mut self,
        _: &ScanTally,
        entries: Vec<WalkEntry>,
        _: &SettleQueue,
    ) -> Vec<(RelPath, FileStat)> {
        let rules = &self.root.rules;
        let mut files = Vec::new();
        for entry in entries {
            match entry {
                WalkEntry::Unreadable(path, error) => {
                    let reason = SkipReason::Unreadable {
                        why: error.into(),
                        is_folder: true,
                    };
                    self.skipped.record(&path, Some(reason));
                }
                WalkEntry::Entry(path, stat) => match rules.skip_reason(&path, stat.kind) {
                    Some(skip) => self.skipped.record(&path, Some(SkipReason::ByRule(skip))),
                    None => files.push((path, stat)),
                },
            }
        }
        files
    }

    async fn retain_changed(
        &self,
        tally: &mut ScanTally,
        files: &mut Vec<(RelPath, FileStat)>,
    ) -> Result<()> {
        let journal = &self.root.journal;
        let comparison = journal.compare_stamps(files, tally.start_seq).await?;
        tally.unseen_files -= comparison.known;

        // The test for an empty set saves building a key for each file of an unchanged folder.
        let differing = comparison.differing;
        files.retain(|(path, stat)| {
            !differing.is_empty()
                && differing.contains(&path.to_key())
                && !self.large_files.has(path, stat)
        });
        Ok(())
    }

    fn end_scan(&mut self, folder: RelPath, tally: ScanTally) {
        if folder.is_root() {
            self.skipped.end_recount();
            self.first_scan_ended.get_or_insert_with(Instant::now);
        }
        if tally.unseen_files != 0 {
            self.sweeps.request(folder);
        }
    }
}
