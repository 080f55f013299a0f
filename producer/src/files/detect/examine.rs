//! Examines one path on disk, and decides whether its file is to be hashed now.
//!
//! A file is hashed when it is finished, or when a growing version of it is due. A small file is
//! hashed at once. A large one is returned as a plan, to be hashed in the background.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use towpath_fs::{Observation, SettleRules, SettleVerdict, Tree, may_be_temporary};
use towpath_platform::{FileKind, FileStat, LocalPath, OpenState};
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::appends::AppendShortcut;
use super::hash::VersionHasher;
use super::observation::{DuePath, HashedVersion, PathObservation};
use super::pins::PinnedFiles;
use super::read_plan::{LARGE_FILE_BYTES, ReadPlan};
use crate::files::root::ShareRoot;

/// How long a file waits if it has settled, but there is nothing to hash yet.
const RECHECK_DELAY: Duration = Duration::from_secs(1);
/// With `hold`, every closed version up to this size is hashed whole and kept, even if the file was
/// only appended to.
const MAX_ALWAYS_HELD_BYTES: u64 = 64 << 20;

/// Examines the paths of one share. All its methods block.
pub(super) struct PathExaminer {
    root: Arc<ShareRoot>,
    pub(super) hasher: Arc<VersionHasher>,
    pub(super) pins: PinnedFiles,
}

impl PathExaminer {
    pub(super) fn new(root: Arc<ShareRoot>, hasher: Arc<VersionHasher>) -> Self {
        Self {
            root,
            hasher,
            pins: PinnedFiles::default(),
        }
    }

    pub(super) fn examine(
        &self,
        tree: &mut Tree,
        due: &mut DuePath,
        rules: &SettleRules,
    ) -> PathObservation {
        let path = &due.path;
        let current = match tree.stat(path) {
            Ok(current) => current,
            Err(error) => return PathObservation::from_error(error, FileKind::Folder),
        };
        if let Some(version) = self.hash_unlinked_pin(due, current) {
            return PathObservation::Hashed(version);
        }
        let Some(stat) = current else {
            return PathObservation::Absent;
        };
        if !path.is_root()
            && let Some(skip) = self.root.rules.skip_reason(path, stat.kind)
        {
            return PathObservation::Skipped(skip);
        }
        if stat.kind == FileKind::Folder {
            return match tree.check_listable(path) {
                Ok(()) => PathObservation::Folder,
                Err(error) => PathObservation::from_error(error, FileKind::Folder),
            };
        }
        if !due.pending.was_written() && due.is_journalled_as_finished(&stat) {
            return PathObservation::Unchanged;
        }
        tree.open_file(path)
            .and_then(|(file, stat)| self.examine_file(file, stat, due, rules))
            .unwrap_or_else(|error| PathObservation::from_error(error, FileKind::File))
    }

    /// Hashes the path's pinned file, if that has lost its name and is unchanged. `current` is what
    /// the path has now.
    fn hash_unlinked_pin(&self, due: &DuePath, current: Option<FileStat>) -> Option<HashedVersion> {
        let (file, stat) = self.pins.take_if_unlinked(&due.path, current)?;
        let plan = ReadPlan::new(&due.path, stat, due.journalled.clone(), false);
        let PathObservation::Hashed(version) = self.hasher.hash(&plan, &file) else {
            return None;
        };
        Some(HashedVersion {
            is_unlinked: true,
            survives_writes: true,
            ..version
        })
    }

    /// Decides whether a file has settled, and hashes it if so.
    fn examine_file(
        &self,
        file: File,
        stat: FileStat,
        due: &mut DuePath,
        rules: &SettleRules,
    ) -> io::Result<PathObservation> {
        let rules = self.rules_for(&due.path, rules);
        let observation = Observation::of_file(&file, &due.path, &stat, &rules);
        let open_state = observation.open_state;
        // The writer has not changed anything yet. An event or a scan will show when it does.
        if open_state == OpenState::Open
            && due.is_journalled_as_finished(&stat)
            && has_old_mtime(&stat)
        {
            return Ok(PathObservation::Unchanged);
        }
        due.needs_events = open_state == OpenState::Unknown;

        let is_large = stat.stamp.size > LARGE_FILE_BYTES;
        let verdict = due.pending.examine(&file, observation, &rules, is_large)?;
        let is_followed = due.is_journalled_as_growing(&stat);
        if is_followed {
            due.pending.record_growing_version(stat.stamp);
        }

        let mut plan = ReadPlan::new(
            &due.path,
            stat,
            due.journalled.clone(),
            due.pending.has_grown(),
        );
        match verdict {
            SettleVerdict::Wait(delay) => {
                // The file may have been closed before its folder was watched.
                let may_be_closed = open_state != OpenState::Open && !due.pending.was_written();
                let is_closed_and_empty = open_state == OpenState::Closed && stat.stamp.size == 0;
                if self.has_hold() && (may_be_closed || is_closed_and_empty) && !rules.after_close {
                    self.pins.pin(&due.path, file, stat);
                }
                return Ok(PathObservation::Unsettled(delay));
            }
            _ if self.may_be_stale_relay_copy(&due.path, &stat) => {
                return Ok(PathObservation::Unsettled(RECHECK_DELAY));
            }
            SettleVerdict::Growing { .. } if is_followed => {
                return Ok(PathObservation::Unsettled(RECHECK_DELAY));
            }
            SettleVerdict::Growing { must_extend } => plan.mark_unfinished(must_extend),
            SettleVerdict::Finished => {}
        }
        self.hash_or_defer(plan, file, rules.settle)
    }

    /// Hashes a settled file if little must be read, and otherwise returns the plan.
    fn hash_or_defer(
        &self,
        mut plan: ReadPlan,
        file: File,
        settle: Duration,
    ) -> io::Result<PathObservation> {
        let is_to_be_held = self.has_hold() && plan.is_closed;
        if !is_to_be_held || plan.stat.stamp.size > MAX_ALWAYS_HELD_BYTES {
            match self
                .hasher
                .appends
                .shortcut(&plan, &file, settle, Instant::now())?
            {
                AppendShortcut::ReadWhole => {}
                AppendShortcut::Wait => return Ok(PathObservation::Unsettled(RECHECK_DELAY)),
                AppendShortcut::Resume(hash) => plan.resume_from(hash),
            }
        }
        // A growing version is not copied, so the file is pinned until a finished one is.
        if is_to_be_held && plan.is_growing {
            self.pins.pin(&plan.path, file.try_clone()?, plan.stat);
        }
        if !plan.is_large() {
            return Ok(self.hasher.hash(&plan, &file));
        }
        if self.has_hold() && !plan.is_growing && has_arrived_recently(&plan.stat) {
            plan.pinned = Some(Arc::new(file));
        }
        Ok(PathObservation::Large(Box::new(plan)))
    }

    /// A file whose name may be a temporary one of rsync or Python must also settle after it is
    /// closed, because such a file is renamed at that moment.
    fn rules_for(&self, path: &RelPath, usual: &SettleRules) -> SettleRules {
        if self.root.config.skip_temporary && may_be_temporary(path) {
            SettleRules {
                after_close: true,
                follows_busy_files: false,
                ..*usual
            }
        } else {
            *usual
        }
    }

    /// Returns whether the file was here before the share, in a folder that a subscription has yet
    /// to bring up to date.
    fn may_be_stale_relay_copy(&self, path: &RelPath, stat: &FileStat) -> bool {
        self.root.journal.is_initial(&stat.stamp)
            && self
                .root
                .awaited_subscriptions()
                .any(|(_, folder)| path.as_path().starts_with(folder))
    }

    fn has_hold(&self) -> bool {
        self.root.config.hold.is_some()
    }
}

/// Two writes within one tick of the clock leave the same stamp. A new write cannot hide behind a
/// stamp that is seconds old.
fn has_old_mtime(stat: &FileStat) -> bool {
    (Utc::now() - stat.stamp.modified()).num_seconds().abs() > 2
}

/// A file that has been there for minutes is unlikely to be removed in the next moments, and needs
/// no pin.
fn has_arrived_recently(stat: &FileStat) -> bool {
    let changed_at = DateTime::from_timestamp_nanos(stat.stamp.ctime);
    (Utc::now() - changed_at).num_minutes() < 5
}
