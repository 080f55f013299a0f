//! Copies a whole file to where a rename or a link cannot take it, such as another disk.

use std::fs::{File, FileTimes};
use std::io::{self, ErrorKind};

use towpath_platform::{Creation, FileStat, FolderHandle, file};
use towpath_wire::{Hash, Version};

use crate::content::copy_contents;

/// Gives `folder` a flushed copy of `source` called `name`, with the same mtime and permission
/// bits. The copy is written under the name `draft`, so `name` is never seen half written.
pub fn copy_atomically(
    source: &File,
    stat: &FileStat,
    folder: &FolderHandle,
    draft: &str,
    name: &[u8],
) -> io::Result<()> {
    let _ = folder.remove_file(draft);
    let copied = folder
        .create_file(draft, Creation::NewPrivate)
        .and_then(|copy| {
            copy_contents(source, &copy, stat.stamp.size)?;
            set_attributes(&copy, &stat.version(Hash::default()))?;
            copy.sync_all()?;
            folder.rename(draft, folder, name)
        });
    if copied.is_err() {
        let _ = folder.remove_file(draft);
    }
    copied
}

/// Gives a file the mtime and the permission bits of a version.
pub fn set_attributes(file: &File, version: &Version) -> io::Result<()> {
    file.set_times(FileTimes::new().set_modified(version.mtime.into()))?;
    match file::set_mode(file, version.mode & 0o777) {
        // FAT and some SMB servers have no permission bits to set.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied | ErrorKind::Unsupported
            ) =>
        {
            Ok(())
        }
        set => set,
    }
}
