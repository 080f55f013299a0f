//! Turns one round of observations into changes of the journal. A path whose result is not final
//! goes back into the backlog.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use towpath_fs::{Hint, PendingFile};
use towpath_node::{ArrivalLog, FileOrigin};
use towpath_platform::mounts::Freshness;
use towpath_runtime::time::Instant;
use towpath_runtime::{Periodic, crash};
use towpath_wire::{RelPath, Upstream};

use super::backlog::PathBacklog;
use super::context::DetectorContext;
use super::examine::PathExaminer;
use super::observation::{DuePath, HashedVersion, PathObservation};
use crate::files::hold::spool::UncommittedCopy;
use crate::files::journal::changes::{FileChanges, NewVersion};
use crate::files::journal::entry::JournalEntry;

/// The delay before a removal that had to wait is tried again.
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(250);
/// The delay before a file that changed while it was hashed is examined again.
const CHANGED_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The delay before a file is examined again after a growing version.
const GROWING_RECHECK_DELAY: Duration = Duration::from_secs(1);
/// Wasted reads of a busy file take at most a fifth of the time.
const WASTED_READS: Periodic = Periodic::every(Duration::ZERO).with_cooldown(4);

/// Records one round.
pub(super) struct ChangeRecorder<'a> {
    context: &'a DetectorContext,
    examiner: &'a PathExaminer,
    backlog: &'a mut PathBacklog,
    changes: FileChanges,
    /// The copies for `hold` of the versions in `changes`.
    copies: Vec<UncommittedCopy>,
    /// The journalled files that were not found. They are not yet confirmed as removed.
    missing: Vec<JournalEntry>,
}

impl<'a> ChangeRecorder<'a> {
    pub(super) fn new(
        context: &'a DetectorContext,
        examiner: &'a PathExaminer,
        backlog: &'a mut PathBacklog,
    ) -> Self {
        Self {
            context,
            examiner,
            backlog,
            changes: FileChanges::default(),
            copies: Vec::new(),
            missing: Vec::new(),
        }
    }

    /// Flushes the round's copies, and then commits its changes.
    pub(super) async fn record(
        mut self,
        mut results: Vec<(DuePath, PathObservation)>,
    ) -> Result<()> {
        // A file that was reopened just before it was examined is half written, and an event may be
        // the only sign of that.
        let needs_events = results.iter().any(|(due, observation)| {
            due.needs_events
                && matches!(
                    observation,
                    PathObservation::Hashed(_) | PathObservation::Large(_)
                )
        });
        if needs_events {
            self.backlog.watcher.catch_up().await;
        }
        self.backlog.watcher.take_hints(&mut self.backlog.client);

        let arrivals = find_relay_arrivals(self.context, &mut results).await?;
        for (due, observation) in results {
            self.apply(due, observation);
        }
        for version in &mut self.changes.put {
            if let Some(arrival) = arrivals.get(&version.path) {
                set_origin(version, arrival);
            }
        }
        self.changes.removed = self.confirm_removals().await?;

        let needs_announcing = self.changes.needs_announcing();
        self.context.spool.commit(self.copies).await?;
        if needs_announcing {
            crash::point("hashed");
        }
        self.context.root.journal.record(self.changes).await?;
        if needs_announcing {
            crash::point("journalled");
        }
        Ok(())
    }

    /// Adds one observation to the round, or schedules its path again.
    fn apply(&mut self, due: DuePath, observation: PathObservation) {
        let DuePath {
            path,
            mut pending,
            journalled,
            ..
        } = due;
        let now = Instant::now();
        let backlog = &mut *self.backlog;
        let was_unreadable = backlog.client.skipped.is_unreadable(&path);
        // An event that arrived after the examination began has reported a write.
        let is_rewritten = backlog
            .watcher
            .queue()
            .get(&path)
            .is_some_and(PendingFile::was_written);
        backlog
            .client
            .skipped
            .record(&path, observation.skip_reason());
        if !needs_pin(&observation) {
            self.examiner.pins.unpin(&path);
        }

        match observation {
            PathObservation::Unchanged | PathObservation::Unreadable { .. } => {}
            PathObservation::Absent | PathObservation::Skipped(_) => {
                self.examiner.hasher.appends.forget(&path);
                self.missing.extend(journalled);
            }
            PathObservation::Folder => {
                // An unreadable folder could not be watched, and a disk that was unmounted has lost
                // its watches.
                if was_unreadable || backlog.disks.is_mount_point(&path) {
                    backlog.watcher.request_restart();
                }
                backlog.watcher.request_scan(path);
                self.missing.extend(journalled);
            }
            PathObservation::Unsettled(delay) => {
                backlog.watcher.requeue(path, pending, now + delay)
            }
            PathObservation::ChangedWhileRead(wasted) => {
                pending.cool_down_until(now + WASTED_READS.pause_after(wasted));
                backlog
                    .watcher
                    .requeue(path, pending, now + CHANGED_RETRY_DELAY);
            }
            PathObservation::Large(plan) if is_rewritten && !plan.is_growing => {
                backlog.watcher.requeue(path, pending, now);
            }
            PathObservation::Large(plan) => backlog.client.large_files.add(plan, pending),
            PathObservation::Hashed(version) if is_rewritten && !version.survives_writes => {
                backlog.watcher.requeue(path, pending, now);
            }
            PathObservation::Hashed(version) => {
                if version.is_unlinked {
                    backlog.watcher.requeue(path.clone(), pending, now);
                } else if version.is_growing && !version.arrived_growing {
                    pending.record_growing_version(version.stat.stamp);
                    backlog
                        .watcher
                        .requeue(path.clone(), pending, now + GROWING_RECHECK_DELAY);
                }
                self.add_version(path, journalled, version);
            }
        }
    }

    /// Adds a hashed version to the changes, unless the journal has it already.
    fn add_version(
        &mut self,
        path: RelPath,
        journalled: Option<JournalEntry>,
        version: HashedVersion,
    ) {
        let HashedVersion {
            stat,
            hash,
            copy,
            is_growing,
            is_appended,
            ..
        } = version;
        // A growing version that is now finished is a change. The reverse is not: a finished
        // version stays finished, even if its file is opened again.
        let same_version = journalled.filter(|entry| {
            entry.version() == stat.version(hash) && (is_growing || !entry.growing)
        });
        match same_version {
            Some(entry) if entry.stat == stat => {}
            Some(_) => self.changes.restamped.push((path, stat.stamp)),
            None => {
                self.changes.put.push(NewVersion {
                    path,
                    stat,
                    hash,
                    growing: is_growing,
                    appended: is_appended,
                    trail: Vec::new(),
                    upstream: None,
                    copy: copy.as_ref().map(|copy| copy.name.clone()),
                });
                self.copies.extend(copy);
            }
        }
    }

    /// Returns those of the missing files that may be announced as removed now. The others are
    /// examined again, or are out of sight.
    async fn confirm_removals(&mut self) -> Result<Vec<RelPath>> {
        let mut missing = std::mem::take(&mut self.missing);
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        // A disk may have been unmounted while the paths were examined.
        let backlog = &mut *self.backlog;
        let have_disks_changed = backlog.refresh_disks(Freshness::Fresh).await?;
        let returned = backlog.disks.find_returned(&missing).await?;
        let now = Instant::now();
        missing.retain(|JournalEntry { path, stat, .. }| {
            let is_recreated = backlog
                .watcher
                .queue()
                .get(path)
                .is_some_and(|later| later.was_written() || later.was_replaced());
            // If the file was renamed, subscribers need the old name until they learn the new one.
            let may_be_renamed = backlog.client.large_files.has_inode(stat.stamp.inode);
            if have_disks_changed || returned.contains(path) || may_be_renamed {
                let pending = PendingFile::new(Hint::Touched, now);
                backlog
                    .watcher
                    .requeue(path.clone(), pending, now + REMOVAL_RETRY_DELAY);
                return false;
            }
            !is_recreated && !backlog.disks.hides(path)
        });

        // A relay forgets where a removed file came from. If a person puts it back, it counts as
        // this node's own.
        let root = &self.context.root;
        if root.config.is_relay && !missing.is_empty() {
            let arrivals = ArrivalLog::within(&root.config.path).await;
            let versions = missing.iter().map(|entry| (&entry.path, entry.version()));
            let forget = arrivals.forget(versions);
            root.node.store.commit([forget]).await?;
        }
        Ok(missing.into_iter().map(|entry| entry.path).collect())
    }
}

/// Returns whether a pinned file must stay open, because no finished version was copied yet.
fn needs_pin(observation: &PathObservation) -> bool {
    match observation {
        PathObservation::Hashed(version) => version.is_growing,
        PathObservation::Unsettled(_)
        | PathObservation::ChangedWhileRead(_)
        | PathObservation::Large(_) => true,
        _ => false,
    }
}

/// On a relay, looks up where the hashed files came from. A file that arrived unfinished is marked
/// as growing, so that it is passed on as such.
async fn find_relay_arrivals(
    context: &DetectorContext,
    results: &mut [(DuePath, PathObservation)],
) -> Result<HashMap<RelPath, FileOrigin>> {
    let root = &context.root;
    if !root.config.is_relay {
        return Ok(HashMap::new());
    }
    let mut hashed = Vec::new();
    for (due, observation) in results {
        if let PathObservation::Hashed(version) = observation {
            hashed.push((&due.path, version));
        }
    }
    let versions: Vec<_> = hashed
        .iter()
        .map(|(path, version)| (*path, version.stat.version(version.hash)))
        .collect();
    let folder = ArrivalLog::within(&root.config.path).await;
    let arrivals = folder.find(&root.node.store, &versions).await?;

    let mut by_path = HashMap::new();
    for ((path, version), arrival) in hashed.into_iter().zip(arrivals) {
        if arrival.growing {
            version.is_growing = true;
            version.arrived_growing = true;
            version.copy = None;
        }
        by_path.insert(path.clone(), arrival);
    }
    Ok(by_path)
}

fn set_origin(version: &mut NewVersion, arrival: &FileOrigin) {
    version.trail = arrival.trail.clone();
    let last_share = arrival.trail.last().cloned();
    version.upstream = last_share
        .zip(arrival.seq)
        .map(|(share, seq)| Upstream { share, seq });
}
