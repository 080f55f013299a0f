//! Removes from the folder the files and the previous versions that are older than `keep_for`.

use std::io;

use chrono::{DateTime, Utc};
use towpath_fs::Staging;
use towpath_wire::RelPath;

use super::inspect::is_as_saved;
use super::kept_versions::set_aside;
use super::root::FolderRoot;
use super::version_store::{KeepReason, KeptVersions};
use crate::state::file_records::FileRecord;

/// The work file through which a file is removed.
const WORK_FILE: &str = "expired";

/// Returns the records that are dealt with. A file that cannot be removed holds up no other.
pub(crate) fn remove_files(
    root: &FolderRoot,
    records: Vec<FileRecord>,
) -> (Vec<FileRecord>, io::Result<()>) {
    let mut done = Vec::new();
    let mut outcome = Ok(());
    let flushed = root.staging().and_then(|mut staging| {
        let mut aside = set_aside(root, &staging.tree)?;
        for record in records {
            match remove_file(root, &mut staging, aside.as_mut(), &record) {
                Ok(()) => done.push(record),
                Err(error) => outcome = Err(error),
            }
        }
        staging.flush_folders()
    });
    (done, outcome.and(flushed))
}

/// A file that somebody has changed since is theirs, and stays. A file that another subscription
/// has too is left for that one to remove.
fn remove_file(
    root: &FolderRoot,
    staging: &mut Staging,
    aside: Option<&mut KeptVersions>,
    record: &FileRecord,
) -> io::Result<()> {
    let path = &record.path;
    if let Some(aside) = aside {
        aside.trim(path, 0)?;
    }
    if let Some(saved) = &record.saved
        && staging.tree.stat(path)?.is_some()
        && is_as_saved(&mut staging.tree, path, saved)
        && !root.neighbours.still_want(path, &saved.version.hash)?
    {
        staging.withdraw(path, WORK_FILE)?;
        staging.discard(WORK_FILE)?;
    }
    Ok(())
}

/// Removes only the feed's own previous versions. A kept file that was written or changed in the
/// destination has no age limit.
pub(crate) fn remove_kept_versions(root: &FolderRoot, horizon: DateTime<Utc>) -> io::Result<()> {
    let Some(tree) = root.guard.open_existing()? else {
        return Ok(());
    };
    let Some(mut previous) = KeptVersions::of(&tree, KeepReason::Replaced)? else {
        return Ok(());
    };
    previous.for_each(&RelPath::root(), |previous, kept| {
        if kept.replaced_at < horizon {
            previous.remove(&kept)?;
        }
        Ok(true)
    })
}
