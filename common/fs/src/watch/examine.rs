//! Examines one path on disk, for a client that needs to know only whether a file is finished.

use std::time::Duration;

use towpath_platform::{FileKind, FileStat, OpenState};
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use crate::settle::{Observation, PendingFile, SettleRules, SettleVerdict};
use crate::tree::Tree;

/// How long a file waits that is due to be published as growing, which this examination never does.
const GROWING_RECHECK_DELAY: Duration = Duration::from_secs(1);

/// A file that the watcher has examined.
#[derive(Debug)]
pub enum ExaminedFile {
    /// The file has left the queue. It may be a link or a special file, and may be unreadable.
    Finished {
        path: RelPath,
        stat: FileStat,
        pending: PendingFile,
    },
    /// The file is back in the queue, and is examined again at `due`.
    Unsettled { path: RelPath, due: Instant },
}

/// What is at a path.
pub(super) enum PathFinding {
    /// Nothing is there, or the folder above cannot be read. The next scan reports such a folder.
    Absent,
    Folder,
    /// The file must be examined again after this time.
    Unsettled(Duration),
    Finished(FileStat),
}

/// Judges what is at `path` now. This call blocks.
pub(super) fn examine_path(
    tree: &mut Tree,
    path: &RelPath,
    pending: &mut PendingFile,
    rules: &SettleRules,
) -> PathFinding {
    let Ok(Some(mut stat)) = tree.stat(path) else {
        return PathFinding::Absent;
    };
    if stat.kind == FileKind::Folder {
        return PathFinding::Folder;
    }
    let observation = match tree.open_file(path) {
        Ok((file, opened)) => {
            stat = opened;
            Observation::of_file(&file, path, &stat, rules)
        }
        // The client meets this error too when it reads the file, and reports it.
        Err(_) => Observation::new(stat.stamp, OpenState::Unknown, rules),
    };
    match pending.judge(observation, rules, Instant::now()) {
        SettleVerdict::Finished => PathFinding::Finished(stat),
        SettleVerdict::Wait(delay) => PathFinding::Unsettled(delay),
        SettleVerdict::Growing { .. } => PathFinding::Unsettled(GROWING_RECHECK_DELAY),
    }
}
