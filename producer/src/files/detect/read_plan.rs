//! The plan for hashing one version of a file: which bytes to read, and what the result will count
//! as.

use std::fs::File;
use std::sync::Arc;

use towpath_fs::RunningHash;
use towpath_platform::FileStat;
use towpath_wire::RelPath;

use crate::files::journal::entry::JournalEntry;

/// Reading more than this at once would delay other files.
pub(super) const LARGE_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct ReadPlan {
    pub(super) path: RelPath,
    pub(super) stat: FileStat,
    pub(super) journalled: Option<JournalEntry>,
    /// No writer had the file open when it had this stat.
    pub(super) is_closed: bool,
    /// The version will be only for subscribers that follow growing files.
    pub(super) is_growing: bool,
    /// The version is discarded unless it begins with the journalled one.
    pub(super) must_extend: bool,
    /// The file may have been appended to, so it is hashed in order from its start.
    pub(super) may_be_append: bool,
    /// The hash state after the journalled version, if only the bytes that follow it are read.
    pub(super) resumed_hash: Option<RunningHash>,
    /// For `hold`: the open file, in case it loses its name while it waits to be hashed.
    pub(super) pinned: Option<Arc<File>>,
}

impl ReadPlan {
    /// Plans to hash a finished file whole. `has_grown` says that it was seen being appended to.
    pub(super) fn new(
        path: &RelPath,
        stat: FileStat,
        journalled: Option<JournalEntry>,
        has_grown: bool,
    ) -> Self {
        let is_longer = journalled.as_ref().is_some_and(|entry| {
            entry.stat.stamp.inode == stat.stamp.inode && entry.stat.stamp.size < stat.stamp.size
        });
        Self {
            path: path.clone(),
            stat,
            journalled,
            is_closed: true,
            is_growing: false,
            must_extend: false,
            may_be_append: has_grown || is_longer,
            resumed_hash: None,
            pinned: None,
        }
    }

    /// Changes the plan to that for a growing version of an unfinished file.
    pub(super) fn mark_unfinished(&mut self, must_extend: bool) {
        self.is_closed = false;
        self.is_growing = true;
        self.may_be_append = true;
        let has_finished_version = self.journalled.as_ref().is_some_and(|entry| !entry.growing);
        self.must_extend = must_extend && has_finished_version;
    }

    /// Changes the plan to read only the new bytes. The earlier bytes are probably unchanged, but
    /// not certainly, so the version counts as growing.
    pub(super) fn resume_from(&mut self, hash: RunningHash) {
        self.is_growing = true;
        self.resumed_hash = Some(hash);
    }

    pub(super) fn is_large(&self) -> bool {
        let already_hashed = self.resumed_hash.as_ref().map_or(0, RunningHash::length);
        self.stat.stamp.size - already_hashed > LARGE_FILE_BYTES
    }
}
