//! The paths that may have changed and are not journalled yet, and the sources that name them.
//!
//! The folder watcher has those that wait to be examined. This module adds what only a share has:
//! the disks inside the folder, sweeps of the journal, and files that wait to be hashed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_fs::{FolderWatcher, Hint, PendingFile};
use towpath_platform::mounts::Freshness;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, RelPath, cause};

use super::hash::VersionHasher;
use super::large_files::LargeFileQueue;
use super::watch::{ShareWatchClient, WatchedShare, watch_settings};
use crate::files::delays::{DELAY_THRESHOLD, DelayedChange, DelayedChanges};
use crate::files::disks::DiskTracker;
use crate::files::root::ShareRoot;

/// How long a due path is postponed while its file is still being hashed in the background.
const HASHING_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(super) struct PathBacklog {
    root: Arc<ShareRoot>,
    pub(super) watcher: FolderWatcher<ShareWatchClient>,
    pub(super) client: ShareWatchClient,
    pub(super) disks: DiskTracker,
}

impl PathBacklog {
    /// Starts to watch the folder, and schedules its first scan.
    pub(super) async fn start(root: &Arc<ShareRoot>, hasher: Arc<VersionHasher>) -> Result<Self> {
        let mut disks = DiskTracker::new(root.clone());
        disks.refresh(Freshness::Cached).await?;
        let folder = WatchedShare {
            root: root.clone(),
            remote_filesystem: disks.remote_filesystem(),
        };
        let large_files = LargeFileQueue::new(root.clone(), hasher);
        Ok(Self {
            root: root.clone(),
            watcher: FolderWatcher::start(folder, watch_settings(&root.config)).await?,
            client: ShareWatchClient::new(root.clone(), large_files),
            disks,
        })
    }

    /// Does the periodic work: checks the disks, and retries unreadable paths.
    pub(super) async fn tick(&mut self, now: Instant) -> Result<()> {
        self.refresh_disks(Freshness::Cached).await?;
        for path in self.client.skipped.due_for_retry(now) {
            self.watcher.hint(path, Hint::Touched);
        }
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
            self.watcher.folder_mut().remote_filesystem = self.disks.remote_filesystem();
            self.watcher.request_restart();
            self.watcher.request_scan(RelPath::root());
        }
        Ok(has_changed)
    }

    /// Queues the events that have arrived, and takes one step of a scan or of a sweep.
    pub(super) async fn collect(&mut self) -> Result<()> {
        let differing = if self.can_sweep() {
            self.watcher.take_hints(&mut self.client);
            self.sweep_step().await?
        } else {
            self.watcher.collect(&mut self.client).await?
        };
        // A disk must be known before its files are journalled. Otherwise they would count as
        // deleted when the disk is unmounted.
        if differing > 0 {
            self.refresh_disks(Freshness::Fresh).await?;
        }
        Ok(())
    }

    /// Whether a sweep has a step to take. Scans come first, so that the files of a renamed folder
    /// are announced under their new names before the old names are removed.
    pub(super) fn can_sweep(&self) -> bool {
        !self.client.sweeps.is_empty()
            && !self.watcher.is_scanning()
            && self.watcher.has_room_to_scan(&self.client)
    }

    /// Queues the files that the next step of a sweep finds gone, and returns their number.
    async fn sweep_step(&mut self) -> Result<usize> {
        let gone = self.client.sweeps.step(&self.root).await?;
        let count = gone.len();
        for path in gone {
            let queue = self.watcher.queue();
            if !queue.rules.is_remote {
                self.watcher.hint(path, Hint::Touched);
            } else if queue.get(&path).is_none() {
                // On a network filesystem, the new name of a renamed file must settle first. The
                // hint `Gone` makes the old name wait too.
                self.watcher.hint(path, Hint::Gone);
            }
        }
        Ok(count)
    }

    /// Takes one round of due paths. A file that is being hashed is postponed, and a path that is
    /// out of sight is dropped.
    pub(super) fn take_due(&mut self) -> Vec<(RelPath, PendingFile)> {
        let now = Instant::now();
        let mut due = Vec::new();
        for (path, pending) in self.watcher.take_due(now) {
            if self.client.large_files.is_committed(&path) {
                self.watcher
                    .requeue(path, pending, now + HASHING_RETRY_DELAY);
            } else if let Some(earlier) = self.client.large_files.remove(&path) {
                due.push((path, earlier.followed_by(pending)));
            } else if !self.disks.hides(&path) {
                due.push((path, pending));
            }
        }
        due
    }

    /// How many paths wait to be examined or hashed.
    pub(super) fn count(&self) -> usize {
        self.watcher.pending_count(&self.client)
    }

    /// Lists everything that has waited too long. `started_at` is when the first scan began.
    pub(super) fn delayed_changes(&self, started_at: Instant, now: Instant) -> DelayedChanges {
        let queue = self.watcher.queue();
        let threshold = queue.rules.settle + DELAY_THRESHOLD;
        let is_late = |since: Instant| now.saturating_duration_since(since) >= threshold;
        let mut delays = Vec::new();
        for (path, pending) in queue.iter() {
            if is_late(pending.since()) {
                delays.push(delayed_file(path, pending, pending.obstacle()));
            }
        }
        for (path, pending) in self.client.large_files.iter() {
            if is_late(pending.since()) {
                delays.push(delayed_file(path, pending, None));
            }
        }
        for (path, unreadable) in self.client.skipped.unreadable() {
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
        if self.client.first_scan_ended.is_none() {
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
