//! Replaces a hard link by a copy, so that no two names in a mirror stay one file.
//!
//! `files::renames` explains why links are made, and decides when they are replaced.

use std::fs::File;
use std::io;

use towpath_fs::{Staging, copy_contents, is_absent, set_attributes};
use towpath_platform::{FileStamp, FileStat};
use towpath_wire::{Hash, RelPath, cause};

use super::inspect::{has_one_name, is_same_file};
use super::root::FolderRoot;
use super::writer_tag::tag_writer;

/// The work file in which the copy is made.
const WORK_FILE: &str = "unlinked";

/// Makes `path` the only name of its file, which was saved with `hash`. Returns the file's stamp,
/// if the file is still there. The result is durable after [`Staging::flush_folders`].
pub(crate) fn separate(
    root: &FolderRoot,
    staging: &mut Staging,
    path: &RelPath,
    hash: Hash,
) -> io::Result<Option<FileStamp>> {
    let (file, stat) = match staging.tree.open_file(path) {
        Err(error) if is_absent(&error) => return Ok(None),
        opened => opened?,
    };
    if has_one_name(&file)? {
        return Ok(Some(stat.stamp));
    }
    let version = stat.version(hash);
    staging.discard(WORK_FILE)?;
    let duplicate = staging.open_work_file(WORK_FILE)?;
    let replaced = copy_contents(&file, &duplicate, version.size).and_then(|()| {
        tag_writer(&duplicate, path, &hash, &root.writer);
        set_attributes(&duplicate, &version)?;
        duplicate.sync_all()?;
        place_copy(staging, path, &file, &stat)
    });
    staging.discard(WORK_FILE).and(replaced)
}

/// Renames the copy over `path`, if that still has the `original` as it was `before` the copying.
fn place_copy(
    staging: &mut Staging,
    path: &RelPath,
    original: &File,
    before: &FileStat,
) -> io::Result<Option<FileStamp>> {
    let _names_lock = staging.lock_names();
    staging.tree.forget_folders();
    if staging
        .tree
        .stat(path)?
        .is_some_and(|now| is_same_file(&now, before))
    {
        return staging.place(WORK_FILE, path).map(Some);
    }
    if FileStat::of(original)?.stamp.unwritten_since(&before.stamp) {
        // The feed has replaced or removed the file in the meantime.
        return Ok(None);
    }
    Err(io::Error::other(cause!(
        "being-written-here",
        "{path} is being written to here",
        path
    )))
}
