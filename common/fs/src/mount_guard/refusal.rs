//! The error with which a guard refuses a folder whose disk is not as it was.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use towpath_wire::cause;

/// What has happened to the disk at a mount point.
#[derive(Debug, Clone, Copy)]
pub(super) enum DiskChange {
    Unmounted,
    /// Another disk is mounted in its place.
    Swapped,
    /// A disk has been mounted over files that the node has written.
    Covered,
}

/// Why a folder must not be written in for now. It is the payload of an [`io::Error`].
#[derive(Debug)]
struct DiskAway {
    point: PathBuf,
    change: DiskChange,
}

/// Whether the error is a guard's refusal. Its text says why, and what to do.
pub fn is_disk_away(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<DiskAway>())
}

pub(super) fn away(point: &Path, change: DiskChange) -> io::Error {
    io::Error::other(DiskAway {
        point: point.to_owned(),
        change,
    })
}

impl fmt::Display for DiskAway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let point = self.point.display();
        let what = match self.change {
            DiskChange::Unmounted => cause!(
                "disk-away",
                "no disk is mounted at {path}, so nothing is written; mount it",
                path = point
            ),
            DiskChange::Swapped => cause!(
                "disk-swapped",
                "{path} is another disk than before, so nothing is written; put the right one back",
                path = point
            ),
            DiskChange::Covered => cause!(
                "disk-covers-files",
                "the disk at {path} hides the files that were written before it was there, so nothing is \
                written; take it away again",
                path = point
            ),
        };
        cause!(
            "advice-accept-folder",
            "{what}, or run `towpath accept --folder {path}` to go on with what is there now",
            what,
            path = point
        )
        .fmt(f)
    }
}

impl Error for DiskAway {}
