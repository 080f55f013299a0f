//! Makes, lists and removes folders as such. Only some sources of notices announce those.

use std::{fs, io};

use towpath_platform::LocalPath;
use towpath_wire::RelPath;

use super::root::FolderRoot;

/// Makes the folders durably. One that cannot be made holds up no other.
pub(crate) fn make(root: &FolderRoot, folders: &[RelPath]) -> io::Result<()> {
    let mut staging = root.staging()?;
    let mut outcome = Ok(());
    for folder in folders {
        outcome = outcome.and(staging.make_folder(folder));
    }
    outcome.and(staging.flush_folders())
}

/// Removes those of the folders that are empty. Each folder must come before those inside it.
pub(crate) fn remove_empty(root: &FolderRoot, folders: Vec<RelPath>) -> io::Result<()> {
    let mut staging = root.staging()?;
    for folder in folders.into_iter().rev() {
        staging.prune_from(folder);
    }
    staging.flush_folders()
}

/// The folder and all folders below it, each before those inside it. Follows no symlink.
pub(crate) fn list(root: &FolderRoot, folder: &RelPath) -> Vec<RelPath> {
    let mut found = vec![folder.clone()];
    let is_behind_symlink = folder
        .as_path()
        .ancestors()
        .any(|above| !above.as_os_str().is_empty() && root.path.join(above).is_symlink());
    if is_behind_symlink {
        return found;
    }
    let mut next = 0;
    while let Some(parent) = found.get(next).cloned() {
        let entries = fs::read_dir(root.path.join(parent.as_path()))
            .into_iter()
            .flatten()
            .flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(
            folders.filter_map(|entry| parent.join(entry.file_name().as_encoded_bytes()).ok()),
        );
        next += 1;
    }
    found
}
