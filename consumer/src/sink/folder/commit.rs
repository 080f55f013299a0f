//! The second half of a round's changes: renames the flushed work files, and flushes the folders.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use towpath_config::SubscriptionMode;
use towpath_fs::Staging;
use towpath_platform::{FileKind, FileStat};
use towpath_wire::{MAX_INLINE_BYTES, RelPath, cause};

use super::inspect::is_same_file;
use super::root::FolderRoot;
use super::stage::{FinalStep, stage_change, stage_removal};
use super::version_store::{KeepReason, KeptVersions};
use super::{kept_versions, work_files};
use crate::sink::file_sink::{SinkChange, SinkOperation, SinkOutcome, SinkResults, StagedChanges};

/// Changes that lack only their renames.
pub(crate) struct StagedFolderChanges {
    root: Arc<FolderRoot>,
    changes: Vec<SinkChange>,
    /// The open folder and each change's final step, or the error that has failed all changes.
    staged: io::Result<(Staging, Vec<io::Result<FinalStep>>)>,
}

#[async_trait]
impl StagedChanges for StagedFolderChanges {
    async fn commit(self: Box<Self>) -> Result<SinkResults> {
        let root = self.root.clone();
        let results = root.writing(move |_| self.finish_all()).await;
        results.with_context(|| {
            cause!(
                "cannot-flush",
                "cannot flush {path}",
                path = root.path.display()
            )
        })
    }
}

impl StagedFolderChanges {
    /// Stages every change, and then flushes all their files together.
    pub(crate) fn stage(root: &Arc<FolderRoot>, changes: Vec<(SinkChange, SinkOperation)>) -> Self {
        let (changes, operations): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        let staged = root.staging().and_then(|mut staging| {
            let steps = changes
                .iter()
                .zip(operations)
                .map(|(change, operation)| stage_change(root, &mut staging, change, operation))
                .collect();
            staging.flush_files()?;
            Ok((staging, steps))
        });
        Self {
            root: root.clone(),
            changes,
            staged,
        }
    }

    fn finish_all(self) -> io::Result<SinkResults> {
        let root = &*self.root;
        let (mut staging, steps) = match self.staged {
            Ok(staged) => staged,
            Err(error) => {
                let fail = |change| (change, Err(root.write_failure(&error)));
                return Ok(self.changes.into_iter().map(fail).collect());
            }
        };
        let names_lock = staging.lock_names();
        staging.tree.forget_folders();
        let mut aside = kept_versions::set_aside(root, &staging.tree)?;
        let mut results = Vec::new();
        for (change, step) in self.changes.into_iter().zip(steps) {
            let result = step.and_then(|step| finish(root, &mut staging, &change, step));
            if let Ok(outcome) = &result {
                if let Some(aside) = &mut aside {
                    let released = release_set_aside(root, &mut staging, aside, &change, outcome);
                    warn_if_not_released(root, &change, released);
                }
                if change.ends_growth() {
                    warn_if_not_released(root, &change, release_finished(&staging, &change));
                }
            }
            results.push((change, result.map_err(|error| root.write_failure(&error))));
        }
        drop(names_lock);
        staging.flush_folders()?;
        Ok(results)
    }
}

fn finish(
    root: &FolderRoot,
    staging: &mut Staging,
    change: &SinkChange,
    step: FinalStep,
) -> io::Result<SinkOutcome> {
    let path = change.path();
    match step {
        FinalStep::Rename(displaced) => {
            require_unchanged(staging, path, displaced)?;
            cache_displaced(root, staging, change, displaced);
            let stamp = staging.place(&work_files::staged(&change.task), path)?;
            Ok(SinkOutcome::Saved(stamp))
        }
        FinalStep::Withdraw(removed) => {
            require_unchanged(staging, path, Some(removed))?;
            let hash = change
                .saved
                .map(|saved| saved.version.hash)
                .unwrap_or_default();
            staging.withdraw(path, &work_files::rename_cache(&hash))?;
            Ok(SinkOutcome::Removed)
        }
        FinalStep::Unlink(new_name) => unlink_old_name(root, staging, change, &new_name),
        FinalStep::StayAside => {
            staging.discard(&work_files::staged(&change.task))?;
            match change.task.item.version() {
                Some(version) if change.is_repeat(&version) => Ok(SinkOutcome::AttributesSet(None)),
                _ => Ok(SinkOutcome::SetAside),
            }
        }
        FinalStep::Done(SinkOutcome::Absent) => {
            staging.prune(path);
            Ok(SinkOutcome::Absent)
        }
        FinalStep::Done(outcome) => Ok(outcome),
    }
}

/// Fails if the path has any file but the one that it had while the change was staged.
fn require_unchanged(
    staging: &mut Staging,
    path: &RelPath,
    staged_over: Option<FileStat>,
) -> io::Result<()> {
    let Some(now) = staging
        .tree
        .stat(path)?
        .filter(|now| now.kind != FileKind::Folder)
    else {
        return Ok(());
    };
    if staged_over.is_some_and(|before| is_same_file(&now, &before)) {
        return Ok(());
    }
    Err(io::Error::other(cause!(
        "name-just-written",
        "someone else has just written to that name"
    )))
}

/// Links the file that is about to be replaced into the work folder. When logs are rotated, it is
/// about to be wanted under another name. When it is appended to, it serves as the standby.
fn cache_displaced(
    root: &FolderRoot,
    staging: &mut Staging,
    change: &SinkChange,
    displaced: Option<FileStat>,
) {
    let Some(saved) = change
        .saved
        .filter(|saved| saved.version.size > MAX_INLINE_BYTES)
    else {
        return;
    };
    let path = change.path();
    let is_untouched = displaced.is_some_and(|displaced| displaced.stamp == saved.stamp);
    let new = change.task.item.version();
    let is_standby = is_untouched
        && new.is_some_and(|new| root.appended.wants_standby(path, &new, &saved.version));
    let name = if is_standby {
        work_files::standby(path)
    } else {
        work_files::rename_cache(&saved.version.hash)
    };
    // Without the link, the content is only fetched again.
    let _ = staging.link_from_tree(path, &name);
}

/// Completes a rename. If the two names are not one file after all, or another subscription wants
/// the old name, this becomes an ordinary removal.
fn unlink_old_name(
    root: &FolderRoot,
    staging: &mut Staging,
    change: &SinkChange,
    new_name: &RelPath,
) -> io::Result<SinkOutcome> {
    let path = change.path();
    let new = staging.tree.stat(new_name)?;
    let old = staging.tree.stat(path)?;
    let is_wanted_by_other = || match change.saved {
        Some(saved) => root.neighbours.still_want(path, &saved.version.hash),
        None => Ok(false),
    };
    if new.is_some() && new == old && !is_wanted_by_other()? {
        staging.tree.remove(path)?;
        staging.prune(path);
        return Ok(SinkOutcome::Removed);
    }
    let step = stage_removal(root, staging, change)?;
    staging.flush_files()?;
    finish(root, staging, change, step)
}

/// Releases the files that were set aside for the path, unless one is still the feed's latest.
fn release_set_aside(
    root: &FolderRoot,
    staging: &mut Staging,
    aside: &mut KeptVersions,
    change: &SinkChange,
    outcome: &SinkOutcome,
) -> io::Result<()> {
    // Without `on_saved`, nobody has had a collected file that was set aside, so it stays.
    if root.mode == SubscriptionMode::Collect && root.settings.on_saved.is_none() {
        return Ok(());
    }
    let count = match outcome {
        SinkOutcome::SetAside | SinkOutcome::AttributesSet(_) => 1,
        _ => 0,
    };
    kept_versions::release_set_aside(root, staging, aside, change.path(), count)
}

/// Removes the last finished version, which was kept while the file was being rewritten.
fn release_finished(staging: &Staging, change: &SinkChange) -> io::Result<()> {
    match KeptVersions::of(&staging.tree, KeepReason::Finished)? {
        Some(mut kept) => kept.trim(change.path(), 0),
        None => Ok(()),
    }
}

fn warn_if_not_released(root: &FolderRoot, change: &SinkChange, released: io::Result<()>) {
    if let Err(error) = released {
        tracing::warn!(
            "{}: cannot clear away a kept version of {}: {error}",
            root.feed_name,
            change.path()
        );
    }
}
