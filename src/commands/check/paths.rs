//! Tests whether the node could write in a folder or run a program, without doing so.

use std::path::Path;

use anyhow::{Context, Result};
use towpath_config::Config;
use towpath_fs::{MountGuard, Tree};
use towpath_platform::file::is_executable;

/// Fails unless the folder's disk is there, and the folder is writable.
pub(super) fn require_destination(config: &Config, folder: &Path) -> Result<()> {
    require_destination_disk(config, folder)?;
    require_writable(folder)
}

/// Fails if the node would wait for the folder's disk to be mounted.
pub(super) fn require_destination_disk(config: &Config, folder: &Path) -> Result<()> {
    Ok(MountGuard::new(&config.state_dir, folder).check()?)
}

/// For a folder that does not exist yet, this tests the nearest ancestor, in which it will be made.
pub(super) fn require_writable(folder: &Path) -> Result<()> {
    let nearest = folder
        .ancestors()
        .find(|path| path.symlink_metadata().is_ok())
        .unwrap_or(folder);
    let writable = Tree::open(nearest).and_then(|tree| tree.check_writable());
    writable.with_context(|| {
        format!(
            "the node's user must be able to write in the folder {}",
            nearest.display()
        )
    })
}

/// Fails unless `program` is an executable file, by its own path or in a folder of `PATH`.
pub(super) fn require_runnable(program: &Path) -> Result<()> {
    // An absolute path stays as it is when it is joined to a folder.
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&folders).map(|folder| folder.join(program));
    places
        .any(|place| is_executable(&place))
        .then_some(())
        .context("there is no such program, or it is not executable")
}
