//! Compares files in the folder with what a feed has saved or is about to save. Changes nothing.

use std::fs::File;
use std::io;

use towpath_fs::{Tree, hash_file};
use towpath_platform::file::link_count;
use towpath_platform::{FileKind, FileStamp, FileStat};
use towpath_wire::{Hash, RelPath, Version};

use super::root::FolderRoot;
use crate::sink::file_sink::FileToInspect;
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_task::FileTask;

/// For a verification: the hash of each file, as far as it can be read.
pub(crate) fn hashes(root: &FolderRoot, files: &[FileToInspect]) -> Vec<Option<Hash>> {
    let mut tree = Tree::open(&root.path).ok();
    let hash = |wanted: &FileToInspect| {
        let (file, stat) = tree.as_mut()?.open_file(&wanted.path).ok()?;
        let saved = wanted.saved.stamp;
        if stat.stamp == saved && !wanted.must_read {
            return Some(wanted.saved.version.hash);
        }
        if stat.stamp.mtime != saved.mtime || stat.stamp.mode != saved.mode {
            // No content has this hash, so the file counts as different.
            return Some(Hash::default());
        }
        hash_file(&file, &stat).ok()?
    };
    files.iter().map(hash).collect()
}

/// After a crash: those files of the intent that were renamed into place, with their stamps.
pub(crate) fn find_committed(
    root: &FolderRoot,
    intent: Vec<FileTask>,
) -> io::Result<Vec<(FileTask, FileStamp)>> {
    let mut tree = root.guard.open_existing()?;
    let committed = intent.into_iter().filter_map(|task| {
        let version = task.item.version()?;
        let (_, stat) = open_if_identical(tree.as_mut()?, task.path(), &version, None)?;
        // With another mtime, this is the file that was there before.
        has_mtime_of(&stat, &version).then_some((task, stat.stamp))
    });
    Ok(committed.collect())
}

/// A file of a mirror that is not as its record says.
#[derive(PartialEq)]
pub(crate) struct DriftedFile {
    pub(crate) path: RelPath,
    saved: FileStamp,
    found: Option<FileStamp>,
}

/// Compares only stamps, and reads no content. Finds nothing while a disk is not mounted, since
/// `towpath status` reports that on its own.
pub(crate) fn find_drifted(root: &FolderRoot, records: Vec<FileRecord>) -> Vec<DriftedFile> {
    let Ok(mut tree) = root.guard.open_existing() else {
        return Vec::new();
    };
    records
        .into_iter()
        .filter(|record| root.settings.selector.selects(&record.path))
        .filter_map(|record| drift_of(tree.as_mut(), record))
        .collect()
}

fn drift_of(tree: Option<&mut Tree>, record: FileRecord) -> Option<DriftedFile> {
    let saved = record.saved?;
    let is_set_aside = saved.stamp == FileStamp::default();
    if saved.expired || record.skipped || is_set_aside {
        return None;
    }
    let found = tree
        .and_then(|tree| tree.stat(&record.path).ok()?)
        .map(|stat| stat.stamp);
    let is_unwritten = found.is_some_and(|found| found.unwritten_since(&saved.stamp));
    if record.listed.is_some() && is_unwritten {
        return None;
    }
    Some(DriftedFile {
        path: record.path,
        saved: saved.stamp,
        found,
    })
}

/// Whether the path still has what the feed saved there. A file whose stamp has changed in any way
/// is read, because a program can set an mtime back.
pub(crate) fn is_as_saved(tree: &mut Tree, path: &RelPath, saved: &SavedFile) -> bool {
    if saved.expired {
        return false;
    }
    let stat = tree.stat(path).ok().flatten();
    let is_untouched =
        stat.is_some_and(|stat| stat.kind == FileKind::File && stat.stamp == saved.stamp);
    is_untouched || open_if_identical(tree, path, &saved.version, None).is_some()
}

/// The file at `path`, if it has the version's content. It is read, unless its size or `saved`
/// shows that it differs.
pub(crate) fn open_if_identical(
    tree: &mut Tree,
    path: &RelPath,
    version: &Version,
    saved: Option<SavedFile>,
) -> Option<(File, FileStat)> {
    let (file, stat) = tree.open_file(path).ok()?;
    let known_to_differ =
        saved.is_some_and(|saved| saved.stamp == stat.stamp && saved.version.hash != version.hash);
    if stat.stamp.size != version.size || known_to_differ {
        return None;
    }
    let hash = hash_file(&file, &stat).ok()?;
    (hash == Some(version.hash)).then_some((file, stat))
}

/// Whether both describe one file, and nothing was written to it in between.
pub(crate) fn is_same_file(now: &FileStat, before: &FileStat) -> bool {
    now.stamp.inode == before.stamp.inode && now.stamp.unwritten_since(&before.stamp)
}

/// Whether the file has the version's mtime. Some filesystems round an mtime to two seconds.
pub(crate) fn has_mtime_of(stat: &FileStat, version: &Version) -> bool {
    (stat.stamp.modified() - version.mtime).num_seconds().abs() <= 2
}

/// Whether the file has no other hard link, through which a change of it would show.
pub(crate) fn has_one_name(file: &File) -> io::Result<bool> {
    Ok(link_count(file)? == 1)
}
