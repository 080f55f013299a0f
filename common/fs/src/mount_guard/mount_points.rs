//! Compares the disks that are mounted with those that should be.

use std::io;
use std::path::{Path, PathBuf};

use towpath_platform::FolderHandle;
use towpath_platform::filesystem::FolderId;
use towpath_platform::mounts::{self, Freshness, Mounts};
use towpath_wire::cause;

use super::records::MountedDisk;
use super::refusal::{DiskChange, away};
use crate::tree::{Tree, is_absent};

/// What a folder is used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FolderAccess {
    Read,
    Write,
}

/// The mount points inside a folder. The folder's path must have no symlink in it.
pub fn mount_points_below(folder: &Path, freshness: Freshness) -> io::Result<Vec<PathBuf>> {
    Ok(Mounts::read(freshness)?
        .below(folder)
        .map(|entry| entry.point.clone())
        .collect())
}

/// Fails if a state folder has yet to be made, and would be made under a bare mount point.
pub fn check_state_disk(state_dir: &Path) -> io::Result<()> {
    if state_dir.exists() {
        return Ok(());
    }
    let real = resolve(state_dir);
    match planned_and_missing(&*Mounts::now()?, &real, FolderAccess::Write)
        .iter()
        .find(|point| real.starts_with(point))
    {
        Some(point) => Err(io::Error::other(cause!(
            "state-disk-away",
            "no disk is mounted at {path}; mount it, or make the state folder by hand if it belongs there without one",
            path = point.display()
        ))),
        None => Ok(()),
    }
}

/// The mount points above and below `folder` that fstab or systemd names, and that have no disk.
/// One below counts only if it is meant to be mounted at all times, and allows the `access`.
pub(super) fn planned_and_missing(
    mounts: &Mounts,
    folder: &Path,
    access: FolderAccess,
) -> Vec<PathBuf> {
    let mut missing = Vec::new();
    for mut entry in mounts::planned() {
        // Only the folder above is resolved at first. Resolving a mount point itself enters its
        // disk, which may be unrelated to `folder` and may hang.
        if !mounts.has(&entry.point)
            && let Some((above, name)) = entry.point.parent().zip(entry.point.file_name())
        {
            let point = resolve(above).join(name);
            entry.point = if point.is_symlink() {
                resolve(&point)
            } else {
                point
            };
        }
        let is_usable = access == FolderAccess::Read || !entry.has_option("ro");
        let is_below = entry.point.starts_with(folder) && !entry.has_option("noauto") && is_usable;
        let is_of_concern =
            entry.point != Path::new("/") && (folder.starts_with(&entry.point) || is_below);
        // Opening the mount point makes an automounter mount its disk.
        if is_of_concern && (Tree::open(&entry.point).is_err() || !mounts.satisfies(&entry)) {
            missing.push(entry.point);
        }
    }
    missing
}

/// The disk as it is now. This fails if the disk is no longer at its mount point.
pub(super) fn find_disk(mounts: &Mounts, disk: &MountedDisk) -> io::Result<MountedDisk> {
    let point = Path::new(&disk.point);
    match existing_folder_id(point)? {
        Some(top) if top.succeeds(&disk.top) => Ok(MountedDisk {
            point: disk.point.clone(),
            top,
        }),
        _ if mounts.has(point) => Err(away(point, DiskChange::Swapped)),
        _ => Err(away(point, DiskChange::Unmounted)),
    }
}

/// The path with symlinks resolved as far as it exists.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let resolved = |above: &Path| {
        let mut real = above.canonicalize().ok()?;
        real.extend(path.strip_prefix(above).ok()?);
        Some(real)
    };
    path.ancestors()
        .find_map(resolved)
        .unwrap_or_else(|| path.to_owned())
}

pub(super) fn folder_id(path: &Path) -> io::Result<FolderId> {
    FolderId::of(FolderHandle::open(path)?.as_file())
}

/// Like [`folder_id`], but returns `None` if no folder is at `path`.
pub(super) fn existing_folder_id(path: &Path) -> io::Result<Option<FolderId>> {
    match folder_id(path) {
        Err(error) if is_absent(&error) => Ok(None),
        id => id.map(Some),
    }
}
