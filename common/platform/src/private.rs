//! Files and folders that only their owner may read, for keys, passwords and the state.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

/// Makes a file for writing, or empties the one that is there.
pub fn create_file(path: &Path) -> io::Result<File> {
    options().create(true).truncate(true).open(path)
}

/// Makes a file for writing, and fails with `AlreadyExists` if the name is taken.
pub fn create_new_file(path: &Path) -> io::Result<File> {
    options().create_new(true).open(path)
}

/// Makes a folder unless it exists. The folder above it must exist.
pub fn create_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if path.is_dir() => Ok(()),
        made => made,
    }
}

/// The permissions that [`create_folder`] gives.
pub fn folder_permissions() -> Permissions {
    Permissions::from_mode(0o700)
}

/// Takes away all access of others to an existing file.
pub fn restrict_file(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o600))
}

/// Gives `path` the owner and group of `model`. Only root can give a file to another user.
pub fn copy_owner(model: &Path, path: &Path) -> io::Result<()> {
    let model = fs::metadata(model)?;
    chown(path, Some(model.uid()), Some(model.gid()))
}

fn options() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}
