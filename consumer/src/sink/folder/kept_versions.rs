//! The feed's own files that are kept out of sight, where `towpath versions` finds them.
//!
//! A *previous* version was replaced or removed, and `keep_versions` asks for it. A file is *set
//! aside* while another subscription's newer file has its name.

use std::io;
use std::path::PathBuf;

use towpath_fs::{Staging, Tree};
use towpath_platform::LocalPath;
use towpath_wire::RelPath;

use super::root::FolderRoot;
use super::version_store::{KeepReason, KeptVersions};

/// Keeps the file at `path` as a previous version, if `keep_versions` asks for that.
pub(crate) fn keep_previous(
    root: &FolderRoot,
    staging: &mut Staging,
    path: &RelPath,
) -> io::Result<()> {
    if root.settings.keep_versions == 0 {
        return Ok(());
    }
    let mut previous = KeptVersions::create(&staging.tree, KeepReason::Replaced)?;
    previous.keep(staging, path)?;
    previous.trim(path, root.settings.keep_versions)
}

/// The feed's files that are set aside. `None` if there have never been any.
pub(crate) fn set_aside(root: &FolderRoot, tree: &Tree) -> io::Result<Option<KeptVersions>> {
    KeptVersions::of(tree, KeepReason::Clash(root.writer.clone()))
}

/// Turns what was set aside for `path` into previous versions, except for the newest `count`.
pub(crate) fn release_set_aside(
    root: &FolderRoot,
    staging: &mut Staging,
    aside: &mut KeptVersions,
    path: &RelPath,
    count: usize,
) -> io::Result<()> {
    for kept in aside.of_file(path)?.iter().skip(count).rev() {
        if root.settings.keep_versions > 0 {
            let mut previous = KeptVersions::create(&staging.tree, KeepReason::Replaced)?;
            previous.keep_from(staging, aside, kept)?;
            staging.flush_files()?;
            previous.trim(path, root.settings.keep_versions)?;
        }
        aside.remove(kept)?;
    }
    Ok(())
}

/// Where the file that the feed saved for `path` is: under that name, unless it is set aside.
pub(crate) fn locate(root: &FolderRoot, path: &RelPath) -> io::Result<PathBuf> {
    let aside = match root.guard.open_existing()? {
        Some(tree) => set_aside(root, &tree)?,
        None => None,
    };
    if let Some(mut aside) = aside
        && let Some(kept) = aside.of_file(path)?.first()
    {
        return Ok(root.path.join(aside.path_of(kept)));
    }
    Ok(root.path.join(path.as_path()))
}
