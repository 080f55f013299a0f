//! Staging for a folder from which another program takes files away, and in which none may be replaced.

use std::{fs::File, io, path::Path};

use rustix::{
    fs::{AtFlags, Mode, OFlags, RenameFlags, openat, renameat, renameat_with, statat, unlinkat},
    io::Errno,
};
use towpath_wire::{RelPath, WORK_FILE_PREFIX};

use crate::{Staging, Tree, is_absent, staging::copy_whole, tree::open_folder};

impl Staging {
    /// The work folder lies beside the tray, out of that program's sight, unless a mount lies between.
    pub fn beside(tray: &Path, label: &str) -> io::Result<Self> {
        let (tree, name) = (Tree::create(tray)?, format!("{WORK_FILE_PREFIX}-{label}"));
        let outside = Tree::open(tray.parent().unwrap_or(tray)).and_then(|parent| {
            open_folder(&parent.root, name.as_bytes(), false).or_else(|_| {
                let made = open_folder(&parent.root, name.as_bytes(), true)?;
                parent.root.sync_all().map(|()| made)
            })
        });
        // A rename fails for a mount before it fails for a missing file.
        match outside
            .ok()
            .filter(|folder| renameat(folder, &name, &tree.root, &name) == Err(Errno::NOENT))
        {
            Some(folder) => Ok(Self::at(tree, name, folder)),
            None => Self::open(tray, label),
        }
    }

    /// Opens a work file for reading and writing. A new one has the permission bits that the umask leaves.
    pub fn open_public_work_file(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(&self.folder, name, flags, Mode::from_raw_mode(0o666))?.into())
    }

    /// Gives a flushed work file the first of these names that is free. A missing one has been placed already.
    pub fn place_without_replacing(
        &mut self,
        name: &str,
        paths: impl IntoIterator<Item = RelPath>,
    ) -> io::Result<()> {
        match move_to_free_name(&self.folder, name, &mut self.tree, paths) {
            Ok(path) => self.mark_changed(path.parent()),
            Err(_) if self.stat(name).is_err_and(|error| is_absent(&error)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes a work file of what is at a path of another tree.
    pub fn take(&self, from: &mut Tree, path: &RelPath, name: &str) -> io::Result<()> {
        let folder = from.folder(&path.parent(), false)?;
        match renameat(&folder, path.name(), &self.folder, name) {
            Err(Errno::XDEV) => {
                let (file, stat) = from.open_file(path)?;
                copy_whole(&file, &stat, &self.folder, "draft", name.as_bytes())?;
                self.folder.sync_all()?;
                if from.stat(path)? == Some(stat) {
                    let removed = unlinkat(&folder, path.name(), AtFlags::empty());
                    removed.inspect_err(|_| _ = self.discard(name))?;
                }
                folder.sync_all()
            }
            renamed => Ok(renamed?),
        }
    }

    /// Undoes [`Self::take`].
    pub fn give_back(
        &self,
        name: &str,
        to: &mut Tree,
        paths: impl IntoIterator<Item = RelPath>,
    ) -> io::Result<()> {
        move_to_free_name(&self.folder, name, to, paths).map(drop)
    }
}

pub(crate) fn move_to_free_name(
    from: &File,
    name: &str,
    to: &mut Tree,
    paths: impl IntoIterator<Item = RelPath>,
) -> io::Result<RelPath> {
    let mut failure = Errno::EXIST;
    for path in paths {
        let folder = to.folder(&path.parent(), true)?;
        let moved = match renameat_with(from, name, &folder, path.name(), RenameFlags::NOREPLACE) {
            // NFS cannot rename without replacing, so there a look must do.
            Err(Errno::INVAL)
                if statat(&folder, path.name(), AtFlags::SYMLINK_NOFOLLOW).is_err() =>
            {
                renameat(from, name, &folder, path.name())
            }
            moved => moved,
        };
        match moved {
            Ok(()) => return Ok(path),
            Err(error) => failure = error,
        }
    }
    Err(failure.into())
}
