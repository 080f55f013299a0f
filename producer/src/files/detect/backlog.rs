//! The paths that may have changed and are not journalled yet, and the sources that name them.
//!
//! The backlog is bounded. When it is full, scans pause and events are left in their channel. If
//! that overflows too, a scan of the whole folder makes up for the lost events.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_config::ShareConfig;
use towpath_fs::{Hint, HintSource, PendingFile, SettleQueue, SettleRules};
use towpath_platform::mounts::Freshness;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, RelPath, cause};

use super::hash::VersionHasher;
use super::large_files::LargeFileQueue;
use super::scan::Scanner;
use super::skips::SkippedPaths;
use crate::files::delays::{DELAY_THRESHOLD, DelayedChange, DelayedChanges};
use crate::files::disks::DiskTracker;
use crate::files::root::{ShareHalted, ShareRoot};

/// How many paths are examined, and journalled, together.
const PATHS_PER_ROUND: usize = 500;
/// With this many paths waiting, no more events are taken. Scans pause at half of it.
const MAX_WAITING: usize = 50_000;
/// Scans also pause with this many paths waiting, while some of them are due.
const MAX_SCAN_AHEAD: usize = 2000;
/// How long a due path is postponed while its file is still being hashed in the background.
const HASHING_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(super) struct PathBacklog {
    root: Arc<ShareRoot>,
    /// The filesystem's events, if it has any.
    pub(super) events: HintSource,
    pub(super) scanner: Scanner,
    pub(super) disks: DiskTracker,
    /// The paths that wait to be examined.
    pub(super) settler: SettleQueue,
    /// The files that wait to be hashed.
    pub(super) large_files: LargeFileQueue,
    /// The paths that are not shared. Unreadable ones among them are retried.
    pub(super) skipped: SkippedPaths,
}

impl PathBacklog {
    /// Starts to watch the folder, and schedules its first scan.
    pub(super) async fn start(root: &Arc<ShareRoot>, hasher: Arc<VersionHasher>) -> Result<Self> {
        let mut disks = DiskTracker::new(root.clone());
        disks.refresh(Freshness::Cached).await?;
        let events = watch_folder(root, &disks).await?;
        Ok(Self {
            root: root.clone(),
            settler: SettleQueue::new(settling_rules(&root.config, &events)),
            events,
            scanner: Scanner::new(root.clone()),
            disks,
            large_files: LargeFileQueue::new(root.clone(), hasher),
            skipped: SkippedPaths::default(),
        })
    }

    /// Does the periodic work: checks the disks, retries unreadable paths, and recovers from lost
    /// events.
    pub(super) async fn tick(&mut self, now: Instant) -> Result<()> {
        self.refresh_disks(Freshness::Cached).await?;
        for path in self.skipped.due_for_retry(now) {
            self.settler.hint(path, Hint::Touched, now);
        }
        if self.scanner.is_idle() && self.events.has_lost_hints() {
            tracing::info!(
                "share {}: events were lost, so the whole folder is scanned",
                self.root.id
            );
            // Folders that were created in that time may have no watch, so watching starts anew.
            self.events = watch_folder(&self.root, &self.disks).await?;
            self.settler.distrust_open_events();
            self.scanner.request_walk(RelPath::root());
        }
        self.settler.rules = settling_rules(&self.root.config, &self.events);
        Ok(())
    }

    /// Returns whether the disks inside the folder have changed. If so, the folder is watched and
    /// scanned anew.
    pub(super) async fn refresh_disks(&mut self, freshness: Freshness) -> Result<bool> {
        let has_changed = self.disks.refresh(freshness).await?;
        if has_changed {
            if let Some(why) = self.disks.problem() {
                tracing::warn!("share {}: {why}", self.root.id);
            }
            self.events.set_lost_hints_if(true);
            self.scanner.request_walk(RelPath::root());
        }
        Ok(has_changed)
    }

    /// Moves the events that have arrived into the settler, as far as there is room.
    pub(super) fn take_events(&mut self) {
        let now = Instant::now();
        for _ in 0..MAX_WAITING {
            if self.room() == 0 {
                break;
            }
            let Some((path, hint)) = self.events.try_next() else {
                break;
            };
            self.settler.hint(path, hint, now);
        }
    }

    /// Schedules the periodic scan if it is due. Returns whether a scan has work, and there is room
    /// for its results.
    pub(super) fn may_scan(&mut self) -> bool {
        self.scanner.request_periodic_if_due(self.is_polled());
        let is_too_far_ahead = self.settler.count() > MAX_SCAN_AHEAD && self.has_due_paths();
        !self.scanner.is_idle() && self.room() > MAX_WAITING / 2 && !is_too_far_ahead
    }

    pub(super) async fn scan_step(&mut self) -> Result<()> {
        let differing = self
            .scanner
            .step(
                &mut self.events,
                &mut self.settler,
                &mut self.skipped,
                &self.large_files,
            )
            .await?;
        // A disk must be known before its files are journalled. Otherwise they would count as
        // deleted when the disk is unmounted.
        if differing > 0 {
            self.refresh_disks(Freshness::Fresh).await?;
        }
        Ok(())
    }

    /// Takes one round of due paths. A file that is being hashed is postponed, and a path that is
    /// out of sight is dropped.
    pub(super) fn take_due(&mut self) -> Vec<(RelPath, PendingFile)> {
        let now = Instant::now();
        let mut due = Vec::new();
        for (path, pending) in self.settler.take_due(now, PATHS_PER_ROUND) {
            if self.large_files.is_committed(&path) {
                self.settler
                    .requeue(path, pending, now + HASHING_RETRY_DELAY);
            } else if let Some(earlier) = self.large_files.remove(&path) {
                due.push((path, earlier.followed_by(pending)));
            } else if !self.disks.hides(&path) {
                due.push((path, pending));
            }
        }
        due
    }

    /// How many paths wait to be examined or hashed.
    pub(super) fn count(&self) -> usize {
        self.settler.count() + self.large_files.count()
    }

    pub(super) fn room(&self) -> usize {
        MAX_WAITING.saturating_sub(self.count())
    }

    pub(super) fn has_due_paths(&self) -> bool {
        self.settler
            .next_due()
            .is_some_and(|due| due <= Instant::now())
    }

    /// When the next path, or the next periodic scan, is due.
    pub(super) fn next_due(&self) -> Option<Instant> {
        let next_scan = self.scanner.next_periodic(self.is_polled());
        self.settler.next_due().into_iter().chain(next_scan).min()
    }

    fn is_polled(&self) -> bool {
        self.events.polling_reason().is_some()
    }

    /// Lists everything that has waited too long. `started_at` is when the first scan began.
    pub(super) fn delayed_changes(&self, started_at: Instant, now: Instant) -> DelayedChanges {
        let threshold = self.settler.rules.settle + DELAY_THRESHOLD;
        let is_late = |since: Instant| now.saturating_duration_since(since) >= threshold;
        let mut delays = Vec::new();
        for (path, pending) in self.settler.iter() {
            if is_late(pending.since()) {
                delays.push(delayed_file(path, pending, pending.obstacle()));
            }
        }
        for (path, pending) in self.large_files.iter() {
            if is_late(pending.since()) {
                delays.push(delayed_file(path, pending, None));
            }
        }
        for (path, unreadable) in self.skipped.unreadable() {
            let why = cause!("file-unreadable", "cannot be read");
            delays.push(DelayedChange::for_all_subscribers(
                path,
                unreadable.is_folder,
                why,
                unreadable.since,
            ));
        }
        for (folder, since) in self.disks.hidden() {
            let why = cause!("folder-lacks-disk", "lacks its disk");
            delays.push(DelayedChange::for_all_subscribers(
                folder, true, why, *since,
            ));
        }
        if self.scanner.first_scan_ended().is_none() {
            let why = cause!("folder-being-scanned", "is being scanned");
            delays.push(DelayedChange::for_all_subscribers(
                &RelPath::root(),
                true,
                why,
                started_at,
            ));
        }
        delays.retain(|delay| is_late(delay.since));
        DelayedChanges::new(delays)
    }
}

/// `writer_obstacle` says how the file's writer keeps it from being read, if it does.
fn delayed_file(
    path: &RelPath,
    pending: &PendingFile,
    writer_obstacle: Option<Cause>,
) -> DelayedChange {
    DelayedChange {
        path: path.clone(),
        is_folder: false,
        is_blocked_by_writer: writer_obstacle.is_some(),
        why: writer_obstacle.unwrap_or_else(|| cause!("file-being-read", "is being read")),
        since: pending.since(),
        unfollowed_since: pending.unpublished_growth_since(),
    }
}

async fn watch_folder(
    root: &Arc<ShareRoot>,
    disks: &DiskTracker,
) -> Result<HintSource, ShareHalted> {
    let remote = disks.remote_filesystem();
    let started = root.with_tree(move |root, _| {
        let config = &root.config;
        HintSource::start(&config.path, remote, config.watch, config.recursive)
    });
    started
        .await?
        .map_err(|why| ShareHalted(Cause::from_display(&why)))
}

/// A `settle` in the config applies to every file, even one that was closed or renamed into place.
fn settling_rules(config: &ShareConfig, events: &HintSource) -> SettleRules {
    SettleRules {
        settle: config.settle.unwrap_or(SettleRules::DEFAULT_SETTLE),
        blind_settle: config.settle.unwrap_or(SettleRules::DEFAULT_BLIND_SETTLE),
        after_close: config.settle.is_some(),
        after_rename: config.settle.is_some(),
        is_polled: events.polling_reason().is_some(),
        is_remote: events.is_remote(),
        follows_busy_files: true,
    }
}
