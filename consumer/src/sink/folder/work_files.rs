//! The names of the files in a feed's work folder, and when each kind is removed.
//!
//! The names outlive a restart, so that a download can resume. They must not change.

use std::io;
use std::sync::Arc;

use towpath_fs::Staging;
use towpath_platform::FileStat;
use towpath_store::now;
use towpath_wire::{Hash, RelPath};

use super::root::FolderRoot;
use crate::sink::file_sink::{AbandonedDownload, FeedActivity};
use crate::state::file_task::FileTask;

/// How long a removed file waits in the rename cache for the notice of its new name.
const RENAME_CACHE_MS: i64 = 4000;
/// A download holds its delta base open, so this need only span the wait for a download slot.
const DELTA_BASE_MS: i64 = 3_600_000;
/// This spans the pause between two versions of a growing file.
const STANDBY_MS: i64 = 45_000;

/// The file into which a content is fetched. A download goes on wherever an earlier one stopped.
pub(crate) fn download(hash: &Hash) -> String {
    format!("growing-{}", hash.short())
}

/// The complete file that is renamed into place for this task.
pub(crate) fn staged(task: &FileTask) -> String {
    // The two kinds have different names, because a download that is abandoned for a notice with
    // inline content may still be renaming its own file.
    let kind = if task.has_content() { "inline" } else { "part" };
    let hash = task.hash().unwrap_or_default();
    format!(
        "{kind}-{}-{}",
        Hash::of(task.path().as_bytes()).short(),
        hash.short()
    )
}

/// A content that has lost its name, and is kept for a moment in case it gets another.
pub(crate) fn rename_cache(hash: &Hash) -> String {
    format!("spare-{}", hash.short())
}

/// For a file that is appended to: the version before the one in place.
pub(crate) fn standby(path: &RelPath) -> String {
    format!("standby-{}", Hash::of(path.as_bytes()).short())
}

/// What had arrived of an earlier version when its download was abandoned for a later one.
pub(crate) fn delta_base(path: &RelPath) -> String {
    format!("remnant-{}", Hash::of(path.as_bytes()).short())
}

/// Removes the work files that are no longer of use. Returns whether any remain.
pub(crate) async fn clean_up(root: &Arc<FolderRoot>, activity: FeedActivity) -> bool {
    let is_idle = activity.is_idle;
    // The rename cache serves the jobs that were queued before an entry was made, or just after.
    let rename_cache_since = activity.oldest_untried.unwrap_or_else(now) - RENAME_CACHE_MS;
    let delta_bases_since = now() - DELTA_BASE_MS;
    let is_needed = move |name: &str, stat: &FileStat| {
        let changed_at_ms = stat.stamp.ctime / 1_000_000;
        match name.split('-').next() {
            Some("spare") => changed_at_ms > rename_cache_since,
            Some("standby") => changed_at_ms > now() - STANDBY_MS,
            Some("remnant") => !is_idle && changed_at_ms > delta_bases_since,
            _ => !is_idle,
        }
    };
    let cleaning =
        root.writing(move |root| Staging::clean_up(&root.path, &root.label, is_idle, is_needed));
    cleaning.await.unwrap_or(true)
}

/// Removes the work files of abandoned downloads. Where another version takes the place of one, the
/// longest download so far is kept as a delta base. Otherwise a growing file might never arrive.
pub(crate) fn abandon(root: &FolderRoot, downloads: &[AbandonedDownload]) -> io::Result<()> {
    let staging = root.staging()?;
    let size_of = |name: &str| staging.read(name).map_or(0, |(_, stat)| stat.stamp.size);
    for AbandonedDownload { task, is_replaced } in downloads {
        let hash = task.hash().unwrap_or_default();
        let name = download(&hash);
        let size = size_of(&name);
        if !root.content_locks.is_wanted_besides(&hash, task.path()) {
            let base = delta_base(task.path());
            let cached = rename_cache(&hash);
            if *is_replaced && size > size_of(&base) {
                staging.rename(&name, &base)?;
            } else if size > size_of(&cached) {
                staging.rename(&name, &cached)?;
            } else {
                staging.discard(&name)?;
            }
        }
        staging.discard(&staged(task))?;
    }
    Ok(())
}
