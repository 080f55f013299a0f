//! The input and the result of examining one path.

use std::io;
use std::time::Duration;

use towpath_fs::{PendingFile, is_absent};
use towpath_platform::{FileKind, FileStat};
use towpath_wire::status::NotSharedReason;
use towpath_wire::{Cause, Hash, RelPath};

use super::read_plan::ReadPlan;
use super::skips::SkipReason;
use crate::files::hold::spool::UncommittedCopy;
use crate::files::journal::entry::JournalEntry;

/// A path that is due to be examined, and all that is known about it.
pub(super) struct DuePath {
    pub(super) path: RelPath,
    /// What hints and earlier examinations have shown.
    pub(super) pending: PendingFile,
    pub(super) journalled: Option<JournalEntry>,
    /// Only events can show whether a writer has the file open. So the events that are in flight
    /// must be awaited before the result is recorded.
    pub(super) needs_events: bool,
}

/// What was found at a path.
pub(super) enum PathObservation {
    Absent,
    Folder,
    Skipped(NotSharedReason),
    Unreadable {
        why: Cause,
        is_folder: bool,
    },
    /// The file is as the journal says.
    Unchanged,
    /// The file must be examined again after this delay.
    Unsettled(Duration),
    /// The file changed while it was hashed. This much time was wasted.
    ChangedWhileRead(Duration),
    /// The file is to be hashed in the background, so that it delays no other.
    Large(Box<ReadPlan>),
    Hashed(HashedVersion),
}

/// A version of a file whose hash is known.
pub(super) struct HashedVersion {
    pub(super) stat: FileStat,
    pub(super) hash: Hash,
    /// The copy for `hold`.
    pub(super) copy: Option<UncommittedCopy>,
    pub(super) is_growing: bool,
    /// A subscription of this node saved the file as growing, and will signal when it is finished.
    pub(super) arrived_growing: bool,
    /// This version begins with the journalled one.
    pub(super) is_appended: bool,
    /// A write during the hashing cannot have corrupted this version.
    pub(super) survives_writes: bool,
    /// The file has lost its name since, so its path must be examined again.
    pub(super) is_unlinked: bool,
}

impl DuePath {
    pub(super) fn new(
        path: RelPath,
        pending: PendingFile,
        journalled: Option<JournalEntry>,
    ) -> Self {
        Self {
            path,
            pending,
            journalled,
            needs_events: false,
        }
    }

    /// Returns whether the journal has the file with this stat, as a finished version.
    pub(super) fn is_journalled_as_finished(&self, stat: &FileStat) -> bool {
        self.journalled
            .as_ref()
            .is_some_and(|entry| entry.stat == *stat && !entry.growing)
    }

    /// Returns whether the journal has the file with this stat, as a growing version.
    pub(super) fn is_journalled_as_growing(&self, stat: &FileStat) -> bool {
        self.journalled
            .as_ref()
            .is_some_and(|entry| entry.stat == *stat && entry.growing)
    }
}

impl PathObservation {
    /// Classifies an error from the disk. `kind` is what the path is assumed to be.
    pub(super) fn from_error(error: io::Error, kind: FileKind) -> Self {
        if is_absent(&error) {
            return Self::Absent;
        }
        Self::Unreadable {
            why: error.into(),
            is_folder: kind == FileKind::Folder,
        }
    }

    pub(super) fn skip_reason(&self) -> Option<SkipReason> {
        match self {
            Self::Skipped(skip) => Some(SkipReason::ByRule(*skip)),
            Self::Unreadable { why, is_folder } => Some(SkipReason::Unreadable {
                why: why.clone(),
                is_folder: *is_folder,
            }),
            _ => None,
        }
    }

    pub(super) fn may_be_folder(&self) -> bool {
        matches!(self, Self::Folder | Self::Unreadable { .. })
    }
}
