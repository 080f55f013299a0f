//! Collects the files and folders that must be flushed, so that many can share one flush.

use std::collections::BTreeSet;
use std::fs::File;
use std::{io, mem};

use towpath_platform::FolderHandle;
use towpath_wire::RelPath;

use crate::tree::Tree;

/// Up to this many files or folders are flushed one by one. For more, flushing their whole
/// filesystem is quicker, though it also waits for what other programs have written.
const MAX_SINGLE_FLUSHES: usize = 16;

#[derive(Default)]
pub(super) struct PendingFlushes {
    files: Vec<File>,
    /// More files were written than `files` holds.
    has_more_files: bool,
    folders: BTreeSet<RelPath>,
    /// A flush of the work folder's filesystem would not reach everything: that filesystem is a
    /// remote one, or some change was on another disk.
    pub(super) needs_single_flushes: bool,
}

impl PendingFlushes {
    pub(super) fn add_file(&mut self, file: File) -> io::Result<()> {
        if self.files.len() < MAX_SINGLE_FLUSHES {
            self.files.push(file);
        } else if self.needs_single_flushes {
            file.sync_all()?;
        } else {
            self.has_more_files = true;
        }
        Ok(())
    }

    /// Adds a folder and all those above it, which may be new too.
    pub(super) fn add_folder(&mut self, mut folder: RelPath) {
        while self.folders.insert(folder.clone()) {
            folder = folder.parent();
        }
    }

    pub(super) fn flush_files(&mut self, work_folder: &FolderHandle) -> io::Result<()> {
        let files = mem::take(&mut self.files);
        if mem::take(&mut self.has_more_files) {
            return work_folder.flush_filesystem();
        }
        files.iter().try_for_each(File::sync_all)
    }

    pub(super) fn flush_folders(
        &mut self,
        tree: &mut Tree,
        work_folder: &FolderHandle,
    ) -> io::Result<()> {
        let folders = mem::take(&mut self.folders);
        if folders.len() > MAX_SINGLE_FLUSHES && !self.needs_single_flushes {
            return work_folder.flush_filesystem();
        }
        folders
            .iter()
            .try_for_each(|folder| tree.flush_folder(folder))
    }
}
