//! Finds the finished files in OUT, in the order in which they arrived.
//!
//! A [`FolderWatcher`] decides when a file is finished, and `folder` gives it access to OUT.
//! `arrivals` chooses the names that count as letters, and puts the finished files in order.

mod arrivals;
mod folder;

use std::time::Duration;

use anyhow::Result;
use arrivals::OutArrivals;
use folder::WatchedOut;
use towpath_config::MailboxConfig;
use towpath_fs::{FolderWatcher, Hint, ScanSettings, SettleRules, WatchSettings, WatchedFolder};
use towpath_platform::FileStat;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, RelPath};

use super::unsent_files::describe_overdue;
use crate::folders::guarded::GuardedFolder;

/// With this many files pending, scans pause, and later files may be taken before earlier ones.
const MAX_PENDING_FILES: usize = 100_000;
/// How many files one blocking call examines.
const FILES_PER_ROUND: usize = 2000;
/// The longest wait for a hint. The caller has other things to check that often.
const MAX_WAIT: Duration = Duration::from_secs(1);
const SCANS_WITH_EVENTS: Periodic = Periodic::every(Duration::from_secs(60)).with_cooldown(20);
const POLLED_SCANS: Periodic = Periodic::every(Duration::from_secs(1)).with_cooldown(20);
/// When the files that are not sent are reviewed for the status.
const REVIEWS: Periodic = Periodic::every(Duration::from_secs(2));

pub(super) struct OutWatcher {
    out: WatchedOut,
    watcher: FolderWatcher<OutArrivals>,
    arrivals: OutArrivals,
    next_review: Instant,
}

impl OutWatcher {
    pub(super) async fn start(config: &MailboxConfig, folder: GuardedFolder) -> Result<Self> {
        let arrivals = OutArrivals::new(folder.path.clone());
        let out = WatchedOut {
            folder,
            watch_mode: config.watch,
        };
        Ok(Self {
            watcher: FolderWatcher::start(out.clone(), watch_settings(config)).await?,
            out,
            arrivals,
            next_review: Instant::now(),
        })
    }

    /// Does the scans and examinations that are due. Returns the files that may be taken now,
    /// oldest first.
    ///
    /// A scan lists files in no useful order. So none is taken until all scans have ended, and all
    /// that they found is examined.
    pub(super) async fn take_finished(&mut self) -> Result<Vec<(RelPath, FileStat)>> {
        loop {
            self.watcher.collect(&mut self.arrivals).await?;
            if self.watcher.can_scan(&self.arrivals) {
                continue;
            }
            let now = Instant::now();
            while self.watcher.has_due_paths(now) {
                let examined = self.watcher.examine_due(now).await?;
                self.arrivals.add(examined, self.watcher.queue(), now);
            }
            // An examination that has found a folder has requested a scan.
            if !self.watcher.can_scan(&self.arrivals) {
                return Ok(self.arrivals.take_unheld(now));
            }
        }
    }

    /// Waits until more files may be finished. Cancelling this loses nothing.
    pub(super) async fn wait(&mut self) {
        let latest = Instant::now() + MAX_WAIT;
        let release = self.arrivals.next_release().unwrap_or(latest);
        self.watcher.wait(&self.arrivals, release.min(latest)).await;
        self.watcher.take_hints(&mut self.arrivals);
    }

    /// Makes a file settle again, because it has changed since it was found finished.
    pub(super) fn recheck(&mut self, path: RelPath) {
        self.watcher.hint(path, Hint::Touched);
    }

    /// Describes the files that are not sent, for the status. Returns `None` if that was done a
    /// moment ago.
    pub(super) async fn review_unsent(&mut self) -> Result<Option<Vec<Cause>>> {
        let now = Instant::now();
        if now < self.next_review {
            return Ok(None);
        }
        self.next_review = REVIEWS.next_run(now);
        let mut problems = describe_overdue(self.watcher.queue(), now);
        if !self.arrivals.unsent.is_empty() {
            let mut unsent = std::mem::take(&mut self.arrivals.unsent);
            let reviewing = self.out.with_tree(move |out| (unsent.review(out), unsent));
            let (found, unsent) = reviewing.await?;
            self.arrivals.unsent = unsent;
            problems.extend(found);
        }
        Ok(Some(problems))
    }

    /// How many files are settling, or finished and not yet taken.
    pub(super) fn pending_count(&self) -> usize {
        self.watcher.pending_count(&self.arrivals)
    }
}

fn watch_settings(config: &MailboxConfig) -> WatchSettings {
    WatchSettings {
        // A letter cannot be taken back, so its writer gets time to open it again.
        rules: SettleRules {
            after_close: true,
            ..SettleRules::new(config.settle)
        },
        max_pending: MAX_PENDING_FILES,
        paths_per_round: FILES_PER_ROUND,
        scans: ScanSettings {
            with_events: SCANS_WITH_EVENTS,
            polled: POLLED_SCANS,
            max_pending: MAX_PENDING_FILES,
            max_ahead: MAX_PENDING_FILES,
            // A file that no event has announced makes other letters wait.
            catches_up_at_each_step: true,
        },
    }
}
