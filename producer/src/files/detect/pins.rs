//! For `hold`: keeps files open that may be finished but are not copied yet. If such a file is
//! deleted or replaced first, its content can still be read.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Mutex;

use towpath_platform::FileStat;
use towpath_runtime::lock;
use towpath_wire::RelPath;

/// Each pinned file uses a file descriptor.
const MAX_FILES: usize = 2048;

/// The open files by path, each with its stat at the time when it was pinned.
#[derive(Default)]
pub(super) struct PinnedFiles(Mutex<HashMap<RelPath, (File, FileStat)>>);

impl PinnedFiles {
    /// Keeps the file open, unless too many are.
    pub(super) fn pin(&self, path: &RelPath, file: File, stat: FileStat) {
        let mut files = lock(&self.0);
        if files.len() < MAX_FILES || files.contains_key(path) {
            files.insert(path.clone(), (file, stat));
        }
    }

    pub(super) fn unpin(&self, path: &RelPath) {
        lock(&self.0).remove(path);
    }

    /// Takes out the path's pinned file, if the path no longer leads to it. `current` is what the
    /// path has now.
    pub(super) fn take_if_unlinked(
        &self,
        path: &RelPath,
        current: Option<FileStat>,
    ) -> Option<(File, FileStat)> {
        let mut files = lock(&self.0);
        let (_, pinned) = files.get(path)?;
        if current.is_some_and(|current| current.stamp.inode == pinned.stamp.inode) {
            return None;
        }
        files.remove(path)
    }
}
