//! What a role tells the watcher: how its folder is reached, and which paths in it matter.

use anyhow::Result;
use towpath_platform::FileStat;
use towpath_wire::RelPath;

use crate::hints::{Hint, HintSource};
use crate::settle::SettleQueue;
use crate::tree::Tree;
use crate::walk::WalkEntry;

/// The way to a folder. Its errors reach the watcher's caller unchanged.
pub trait WatchedFolder: Clone + Send + Sync + 'static {
    /// Runs `work` in the folder, on a thread that may block.
    ///
    /// This must fail if the folder is out of sight, as when its disk is unmounted. Otherwise its
    /// files would be found absent.
    fn with_tree<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send;

    /// Opens a new source of the folder's hints. It is called at the start, and after lost hints.
    fn open_hints(&self) -> impl Future<Output = Result<HintSource>> + Send;

    /// Whether scans go into this subfolder.
    fn enters(&self, folder: &RelPath) -> bool;
}

/// Why a folder is scanned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanReason {
    /// The folder may have files that no event has announced: the watch has just started, the
    /// folder is new, or the client has requested the scan.
    Unseen,
    /// Events were lost, and the watch has been started anew.
    LostHints,
    /// The schedule of whole scans.
    Scheduled,
}

/// The role for which a folder is watched. It chooses among the paths that events and scans name.
///
/// Each scan calls [`Self::begin_scan`], then [`Self::select_files`] and [`Self::retain_changed`]
/// for each batch of entries, and then [`Self::end_scan`]. The calls of several scans interleave.
/// The files that pass both choices are queued.
pub trait WatchClient: Send + Sync {
    type Folder: WatchedFolder;
    /// What the client keeps for the length of one scan.
    type Scan: Send + Sync;

    /// How many files the client has taken and is not done with. They count as pending.
    fn held_count(&self) -> usize;

    /// Whether the watcher may now start a whole scan of its own accord, be it a scheduled one or
    /// one for lost hints. Neither is forgotten while this is false.
    fn may_rescan(&self) -> bool;

    /// Sees each event before it is queued. Returns the hint to queue, or `None` to drop it.
    fn filter_hint(&mut self, _path: &RelPath, hint: Hint, _queue: &SettleQueue) -> Option<Hint> {
        Some(hint)
    }

    fn begin_scan(
        &mut self,
        folder: &RelPath,
        reason: ScanReason,
    ) -> impl Future<Output = Result<Self::Scan>> + Send;

    /// Picks the files that matter from entries that have just been listed. No path is examined
    /// between the listing and this call.
    fn select_files(
        &mut self,
        scan: &Self::Scan,
        entries: Vec<WalkEntry>,
        queue: &SettleQueue,
    ) -> Vec<(RelPath, FileStat)>;

    /// Drops those of the selected files that the client has already. This may be slow, since it
    /// runs while the next batch is listed.
    fn retain_changed(
        &self,
        _scan: &mut Self::Scan,
        _files: &mut Vec<(RelPath, FileStat)>,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Ends a scan that has listed all of its folder.
    fn end_scan(&mut self, _folder: RelPath, _scan: Self::Scan) {}
}
