//! How a file gets into a user's folder whole: stage, flush, rename, flush.

use std::{
    collections::BTreeSet,
    fs::{File, FileTimes, Permissions, TryLockError},
    io::{self, ErrorKind},
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, linkat, openat, renameat, statat, unlinkat},
    io::Errno,
};
use towpath_wire::{RelPath, Version, WORK_FILE_PREFIX, cause};

use crate::{
    FileKind, FileStamp, FileStat, Tree, copy_contents, is_absent,
    tree::{open_file, open_folder},
};

/// Up to this many files or folders are flushed one by one. For more, flushing their whole
/// filesystem is quicker, though it also waits for what other programs have written.
const FEW: usize = 16;
const LOCK_TRIES: usize = 250;

/// A tree together with a work folder inside it, which is on the same filesystem.
pub struct Staging {
    pub tree: Tree,
    name: String,
    pub(crate) folder: File,
    unflushed: Vec<File>,
    /// Whether more was written than `unflushed` holds.
    overflowed: bool,
    changed_folders: BTreeSet<RelPath>,
    /// Whether one flush of the work folder's filesystem reaches all that was changed.
    local: bool,
}

impl Staging {
    /// Makes the root and the work folder if need be. `label` tells work folders in one root apart.
    pub fn open(root: &Path, label: &str) -> io::Result<Self> {
        Self::inside(Tree::create(root)?, label)
    }

    /// The same for a root that is open already.
    pub fn inside(tree: Tree, label: &str) -> io::Result<Self> {
        Self::within(tree, label, true)
    }

    fn within(tree: Tree, label: &str, create: bool) -> io::Result<Self> {
        let name = format!("{WORK_FILE_PREFIX}-{label}");
        let folder = open_folder(&tree.root, name.as_bytes(), create)?;
        Ok(Self::at(tree, name, folder))
    }

    pub(crate) fn at(tree: Tree, name: String, folder: File) -> Self {
        let local = tree.remote_filesystem().is_none();
        Self {
            tree,
            name,
            folder,
            unflushed: Vec::new(),
            overflowed: false,
            changed_folders: BTreeSet::new(),
            local,
        }
    }

    /// Opens a work file for reading and writing, and keeps what it holds. It waits for a
    /// predecessor that is still writing.
    pub fn open_work_file(&self, name: &str) -> io::Result<File> {
        let file =
            create(&self.folder, name, OFlags::empty()).or_else(|error| match self.read(name) {
                // It has the permission bits of a finished file already.
                Ok((file, _)) if error.kind() == ErrorKind::PermissionDenied => {
                    file.set_permissions(Permissions::from_mode(0o600))?;
                    create(&self.folder, name, OFlags::empty())
                }
                _ => self
                    .discard(name)
                    .and_then(|()| create(&self.folder, name, OFlags::EXCL)),
            })?;
        // Some network filesystems have no locks.
        let _ = file.lock();
        Ok(file)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        free_bytes(&self.folder)
    }

    pub fn read(&self, name: &str) -> io::Result<(File, FileStat)> {
        open_file(&self.folder, name.as_bytes())
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(renameat(&self.folder, from, &self.folder, to)?)
    }

    /// Gives a work file a second name.
    pub fn link(&self, name: &str, second: &str) -> io::Result<()> {
        Ok(linkat(
            &self.folder,
            name,
            &self.folder,
            second,
            AtFlags::empty(),
        )?)
    }

    /// Gives a file of the tree a second name among the work files.
    pub fn link_from_tree(&mut self, path: &RelPath, second: &str) -> io::Result<()> {
        Ok(linkat(
            &self.tree.folder(&path.parent(), false)?,
            path.name(),
            &self.folder,
            second,
            AtFlags::empty(),
        )?)
    }

    pub fn discard(&self, name: &str) -> io::Result<()> {
        match unlinkat(&self.folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes a new work file, in the place of any that has the name.
    pub fn create_work_file(&self, name: &str) -> io::Result<File> {
        create(&self.folder, name, OFlags::EXCL).or_else(|error| match error.kind() {
            ErrorKind::AlreadyExists => self
                .discard(name)
                .and_then(|()| create(&self.folder, name, OFlags::EXCL)),
            _ => Err(error),
        })
    }

    /// Keeps other subscriptions, of any node, from renaming files in this root until the result is
    /// dropped. Some filesystems have no locks, and a user's program may hold this one, so it gives up soon.
    pub fn lock_names(&self) -> Option<File> {
        let root = open_folder(&self.tree.root, b".", false).ok()?;
        for _ in 0..LOCK_TRIES {
            match root.try_lock() {
                Ok(()) => return Some(root),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
                Err(TryLockError::Error(_)) => break,
            }
        }
        None
    }

    pub fn flush_later(&mut self, file: File) -> io::Result<()> {
        match self.unflushed.len() {
            ..FEW => self.unflushed.push(file),
            _ if self.local => self.overflowed = true,
            _ => file.sync_all()?,
        }
        Ok(())
    }

    pub fn flush_files(&mut self) -> io::Result<()> {
        let files = std::mem::take(&mut self.unflushed);
        if std::mem::take(&mut self.overflowed) {
            return flush_filesystem(&self.folder);
        }
        files.iter().try_for_each(File::sync_all)
    }

    /// Makes the names of the work files last.
    pub fn flush_work_folder(&self) -> io::Result<()> {
        self.folder
            .sync_all()
            .and_then(|()| self.tree.root.sync_all())
    }

    /// Gives a flushed work file its final name. That is on disk after [`Self::flush_folders`].
    pub fn place(&mut self, name: &str, path: &RelPath) -> io::Result<FileStamp> {
        let folder = self.tree.folder(&path.parent(), true)?;
        match renameat(&self.folder, name, &folder, path.name()) {
            Err(Errno::ISDIR) => {
                let in_the_way = |_| {
                    io::Error::other(cause!(
                        "folder-in-the-way",
                        "a folder with that name is in the way; move it"
                    ))
                };
                unlinkat(&folder, path.name(), AtFlags::REMOVEDIR).map_err(in_the_way)?;
                renameat(&self.folder, name, &folder, path.name())?;
            }
            Err(Errno::XDEV) => self.place_on_another_disk(name, &folder, path)?,
            renamed => renamed?,
        }
        self.mark_changed(path.parent());
        // The user's program may have taken the file away already.
        let placed = statat(&folder, path.name(), AtFlags::SYMLINK_NOFOLLOW);
        Ok(placed.map_or_else(|_| FileStamp::default(), |stat| FileStat::from(stat).stamp))
    }

    /// Once the file has its name, nothing can fail before the folders are flushed.
    fn place_on_another_disk(
        &mut self,
        name: &str,
        folder: &File,
        path: &RelPath,
    ) -> io::Result<()> {
        let (staged, stat) = self.read(name)?;
        copy_whole(&staged, &stat, folder, &self.name, path.name())?;
        self.local = false;
        let _ = self.discard(name);
        Ok(())
    }

    /// Takes a file out of the tree and keeps it as a work file. Folders that are left empty go too.
    pub fn withdraw(&mut self, path: &RelPath, name: &str) -> io::Result<()> {
        let folder = self.tree.folder(&path.parent(), false)?;
        // Between two names of one file, a rename does nothing at all.
        self.discard(name)?;
        match renameat(&folder, path.name(), &self.folder, name) {
            Err(Errno::XDEV | Errno::NOSPC) => {
                self.local = false;
                unlinkat(&folder, path.name(), AtFlags::empty())?
            }
            renamed => renamed?,
        }
        self.prune(path);
        Ok(())
    }

    /// Removes the folders above a path that is gone, as far as they are empty.
    pub fn prune(&mut self, path: &RelPath) {
        self.prune_from(path.parent());
    }

    /// The same from this folder on.
    pub fn prune_from(&mut self, folder: RelPath) {
        let stays = self.tree.prune(folder);
        self.tree.forget_folders();
        self.mark_changed(stays);
    }

    /// It is on disk after [`Self::flush_folders`].
    pub fn make_folder(&mut self, path: &RelPath) -> io::Result<()> {
        self.tree
            .folder(path, true)
            .map(|_| self.mark_changed(path.clone()))
    }

    /// Has [`Self::flush_folders`] flush a folder, and those above it, which may be new too.
    pub fn mark_changed(&mut self, mut folder: RelPath) {
        while self.changed_folders.insert(folder.clone()) {
            folder = folder.parent();
        }
    }

    pub fn flush_folders(&mut self) -> io::Result<()> {
        let folders = std::mem::take(&mut self.changed_folders);
        if folders.len() > FEW && self.local {
            return flush_filesystem(&self.folder);
        }
        folders
            .iter()
            .try_for_each(|folder| match self.tree.folder(folder, false) {
                Err(error) if is_absent(&error) => Ok(()),
                folder => folder?.sync_all(),
            })
    }

    pub fn retain(&self, mut keep: impl FnMut(&str, &FileStat) -> bool) -> io::Result<()> {
        for entry in Dir::read_from(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if self
                .stat(&name)
                .is_ok_and(|stat| stat.kind != FileKind::Folder && !keep(&name, &stat))
            {
                self.discard(&name)?;
            }
        }
        Ok(())
    }

    pub fn stat(&self, name: &str) -> io::Result<FileStat> {
        Ok(statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW)?.into())
    }

    /// Removes the work files that `keep` declines, then the work folder if `and_folder` and it is
    /// empty. Returns whether the folder is still there.
    pub fn clean_up(
        root: &Path,
        label: &str,
        and_folder: bool,
        keep: impl Fn(&str, &FileStat) -> bool,
    ) -> io::Result<bool> {
        let staging = match Tree::open(root).and_then(|tree| Self::within(tree, label, false)) {
            Err(error) if is_absent(&error) => return Ok(false),
            staging => staging?,
        };
        staging.retain(keep)?;
        Ok(!and_folder || unlinkat(&staging.tree.root, &staging.name, AtFlags::REMOVEDIR).is_err())
    }
}

/// Gives `folder` a flushed copy called `name`, by way of the name `draft`.
pub(crate) fn copy_whole(
    from: &File,
    stat: &FileStat,
    folder: &File,
    draft: &str,
    name: &[u8],
) -> io::Result<()> {
    let _ = unlinkat(folder, draft, AtFlags::empty());
    let copied = create(folder, draft, OFlags::EXCL).and_then(|to| {
        copy_contents(from, &to, stat.stamp.size)?;
        set_attributes(&to, &stat.version(Default::default()))?;
        to.sync_all()?;
        Ok(renameat(folder, draft, folder, name)?)
    });
    copied.inspect_err(|_| _ = unlinkat(folder, draft, AtFlags::empty()))
}

fn create(folder: &File, name: &str, also: OFlags) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC | also;
    Ok(openat(folder, name, flags, Mode::from_raw_mode(0o600))?.into())
}

/// The room that is left on the disk of a file or folder.
pub fn free_bytes(file: &File) -> io::Result<u64> {
    let disk = rustix::fs::fstatvfs(file)?;
    // A filesystem that reports no size at all may have any amount of room.
    Ok(if disk.f_blocks == 0 {
        u64::MAX
    } else {
        disk.f_bavail.saturating_mul(disk.f_frsize)
    })
}

/// Has the disk start on what has just been written, so that the flush at the end finds little to do.
pub fn start_writeback(file: &File, range: Range<u64>) {
    // Linux starts writing the pages that are dirty, and so does not drop them.
    let length = std::num::NonZero::new(range.end - range.start);
    let _ = rustix::fs::fadvise(file, range.start, length, rustix::fs::Advice::DontNeed);
}

/// Gives a file a version's mtime and permission bits.
pub fn set_attributes(file: &File, version: &Version) -> io::Result<()> {
    file.set_times(FileTimes::new().set_modified(version.mtime.into()))?;
    match file.set_permissions(Permissions::from_mode(version.mode & 0o777)) {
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

fn flush_filesystem(folder: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(folder)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_withdrawn_even_if_its_work_name_is_a_link_to_it() {
        let (folder, path) = (tempfile::tempdir().unwrap(), RelPath::new("a").unwrap());
        std::fs::write(folder.path().join("a"), "x").unwrap();
        let mut staging = Staging::open(folder.path(), "test").unwrap();
        staging.link_from_tree(&path, "spare").unwrap();
        staging.withdraw(&path, "spare").unwrap();
        assert_eq!(
            (
                staging.tree.stat(&path).unwrap(),
                staging.read("spare").unwrap().1.stamp.size
            ),
            (None, 1)
        );
    }
}
