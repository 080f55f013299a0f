//! Puts files into a user's folder whole, and takes them out of it.
//!
//! A file is written in a hidden work folder on the same filesystem. The steps are always these,
//! and many files can share each flush:
//!
//! 1. Write a work file, and pass it to [`Staging::flush_later`].
//! 2. [`Staging::flush_files`] makes the content durable.
//! 3. [`Staging::place`] renames the file to its final path.
//! 4. [`Staging::flush_folders`] makes the new name durable.

mod copy;
mod flushes;

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

pub use copy::{copy_atomically, set_attributes};
use flushes::PendingFlushes;
use towpath_platform::{Creation, FileKind, FileStamp, FileStat, FolderHandle, file, filesystem};
use towpath_wire::{RelPath, WORK_FILE_PREFIX, cause};

use crate::tree::{Tree, is_absent};

/// [`Staging::lock_names`] waits for half a second at most.
const LOCK_ATTEMPTS: usize = 250;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(2);

/// A tree, together with a work folder on the same filesystem.
pub struct Staging {
    pub tree: Tree,
    work_folder: FolderHandle,
    work_folder_name: String,
    flushes: PendingFlushes,
}

impl Staging {
    /// Opens the root and the work folder inside it, and makes them if they are missing. `label`
    /// tells the work folders in one root apart.
    pub fn open(root: &Path, label: &str) -> io::Result<Self> {
        Self::inside(Tree::create(root)?, label)
    }

    /// Like [`Self::open`], for a root that is open already.
    pub fn inside(tree: Tree, label: &str) -> io::Result<Self> {
        let name = work_folder_name(label);
        let work_folder = tree.root().create_folder(&name)?;
        Ok(Self::at(tree, name, work_folder))
    }

    /// Like [`Self::open`], for a root from which another program takes whatever it finds. The work
    /// folder lies beside the root, out of that program's sight, unless that is on another mount.
    pub fn beside(root: &Path, label: &str) -> io::Result<Self> {
        let tree = Tree::create(root)?;
        let name = work_folder_name(label);
        let outside = FolderHandle::open(root.parent().unwrap_or(root)).and_then(|parent| {
            parent.open_folder(&name).or_else(|_| {
                let made = parent.create_folder(&name)?;
                parent.flush()?;
                Ok(made)
            })
        });
        match outside {
            Ok(folder) if folder.is_on_same_mount(tree.root(), &name) => {
                Ok(Self::at(tree, name, folder))
            }
            _ => Self::open(root, label),
        }
    }

    pub(crate) fn at(tree: Tree, work_folder_name: String, work_folder: FolderHandle) -> Self {
        let mut flushes = PendingFlushes::default();
        flushes.needs_single_flushes = tree.remote_filesystem().is_some();
        Self {
            tree,
            work_folder,
            work_folder_name,
            flushes,
        }
    }

    /// Removes the work files in `root` for which `keep` is false. With `and_folder`, it removes
    /// the work folder too if that is then empty. Returns whether the work folder is still there.
    pub fn clean_up(
        root: &Path,
        label: &str,
        and_folder: bool,
        keep: impl Fn(&str, &FileStat) -> bool,
    ) -> io::Result<bool> {
        let name = work_folder_name(label);
        let opened = Tree::open(root).and_then(|tree| Ok((tree.root().open_folder(&name)?, tree)));
        let (work_folder, tree) = match opened {
            Err(error) if is_absent(&error) => return Ok(false),
            opened => opened?,
        };
        let staging = Self::at(tree, name.clone(), work_folder);
        staging.retain(keep)?;
        Ok(!and_folder || staging.tree.root().remove_folder(&name).is_err())
    }

    pub fn work_folder(&self) -> &FolderHandle {
        &self.work_folder
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        filesystem::free_bytes(self.work_folder.as_file())
    }

    /// Opens a work file for reading and writing, with whatever it holds already, and locks it. So
    /// this waits for an earlier writer of the same file that has yet to end.
    pub fn open_work_file(&self, name: &str) -> io::Result<File> {
        let open = || self.work_folder.create_file(name, Creation::OpenOrPrivate);
        let file = open().or_else(|error| match self.read(name) {
            // The file has been given its final, read-only permission bits already.
            Ok((file, _)) if error.kind() == ErrorKind::PermissionDenied => {
                file::set_mode(&file, 0o600)?;
                open()
            }
            _ => self.replace_work_file(name),
        })?;
        // Some network filesystems have no locks.
        let _ = file.lock();
        Ok(file)
    }

    /// Opens a work file for reading and writing. A new one has the permission bits that the umask
    /// leaves, as a file of any other program would.
    pub fn open_public_work_file(&self, name: &str) -> io::Result<File> {
        self.work_folder.create_file(name, Creation::OpenOrPublic)
    }

    /// Makes an empty work file, in the place of any that has the name.
    pub fn create_work_file(&self, name: &str) -> io::Result<File> {
        match self.work_folder.create_file(name, Creation::NewPrivate) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.replace_work_file(name),
            made => made,
        }
    }

    fn replace_work_file(&self, name: &str) -> io::Result<File> {
        self.discard(name)?;
        self.work_folder.create_file(name, Creation::NewPrivate)
    }

    /// Opens a work file for reading.
    pub fn read(&self, name: &str) -> io::Result<(File, FileStat)> {
        self.work_folder.open_file(name)
    }

    /// Describes a work file.
    pub fn stat(&self, name: &str) -> io::Result<FileStat> {
        self.work_folder.stat(name)
    }

    /// Renames a work file.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.work_folder.rename(from, &self.work_folder, to)
    }

    /// Gives a work file a second name.
    pub fn link(&self, name: &str, second: &str) -> io::Result<()> {
        self.work_folder.hard_link(name, &self.work_folder, second)
    }

    /// Gives a file of the tree a second name among the work files.
    pub fn link_from_tree(&mut self, path: &RelPath, second: &str) -> io::Result<()> {
        let folder = self.tree.folder(&path.parent())?;
        folder.hard_link(path.name(), &self.work_folder, second)
    }

    /// Removes a work file, if it exists.
    pub fn discard(&self, name: &str) -> io::Result<()> {
        match self.work_folder.remove_file(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Removes the work files for which `keep` is false.
    pub fn retain(&self, mut keep: impl FnMut(&str, &FileStat) -> bool) -> io::Result<()> {
        for name in self.work_folder.names()? {
            let name = String::from_utf8_lossy(&name?).into_owned();
            if let Ok(stat) = self.stat(&name)
                && stat.kind != FileKind::Folder
                && !keep(&name, &stat)
            {
                self.discard(&name)?;
            }
        }
        Ok(())
    }

    /// Keeps other subscriptions, of any node, from renaming files in this root until the result is
    /// dropped. It gives up soon, since some filesystems have no locks, and a user's program may
    /// hold this one.
    pub fn lock_names(&self) -> Option<FolderHandle> {
        let root = self.tree.root().open_folder(".").ok()?;
        for _ in 0..LOCK_ATTEMPTS {
            match root.as_file().try_lock() {
                Ok(()) => return Some(root),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_DELAY),
                Err(TryLockError::Error(_)) => break,
            }
        }
        None
    }

    /// Renames a flushed work file to `path`, in the place of any file or empty folder there.
    /// Returns the stamp that the file then has.
    pub fn place(&mut self, name: &str, path: &RelPath) -> io::Result<FileStamp> {
        let folder = self.tree.create_folder(&path.parent())?;
        match self.work_folder.rename(name, &folder, path.name()) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                folder.remove_folder(path.name()).map_err(|_| {
                    io::Error::other(cause!(
                        "folder-in-the-way",
                        "a folder with that name is in the way; move it"
                    ))
                })?;
                self.work_folder.rename(name, &folder, path.name())?;
            }
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                let (staged, stat) = self.read(name)?;
                copy_atomically(&staged, &stat, &folder, &self.work_folder_name, path.name())?;
                self.flushes.needs_single_flushes = true;
                // The file has its name now, so nothing may fail before its folder is marked.
                let _ = self.discard(name);
            }
            renamed => renamed?,
        }
        self.mark_changed(path.parent());
        // The user's program may have taken the file away already.
        Ok(folder
            .stat(path.name())
            .map(|stat| stat.stamp)
            .unwrap_or_default())
    }

    /// Renames a flushed work file to the first of `paths` that is free. A missing work file counts
    /// as placed already, so this can be repeated after a crash.
    pub fn place_without_replacing(
        &mut self,
        name: &str,
        paths: impl IntoIterator<Item = RelPath>,
    ) -> io::Result<()> {
        match self
            .tree
            .move_in_without_replacing(&self.work_folder, name, paths)
        {
            Ok(path) => self.mark_changed(path.parent()),
            Err(_) if self.stat(name).is_err_and(|error| is_absent(&error)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Takes a file out of the tree, and keeps it as a work file where that needs no copy. Folders
    /// that are left empty are removed.
    pub fn withdraw(&mut self, path: &RelPath, name: &str) -> io::Result<()> {
        let folder = self.tree.folder(&path.parent())?;
        // If the work name were a link to the same file, the rename would do nothing at all.
        self.discard(name)?;
        match folder.rename(path.name(), &self.work_folder, name) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::CrossesDevices | ErrorKind::StorageFull
                ) =>
            {
                self.flushes.needs_single_flushes = true;
                folder.remove_file(path.name())?;
            }
            renamed => renamed?,
        }
        self.prune(path);
        Ok(())
    }

    /// Moves a file of another tree into the work folder. From another disk it is copied, and the
    /// original is removed only if it has not changed meanwhile.
    pub fn take(&self, source: &mut Tree, path: &RelPath, name: &str) -> io::Result<()> {
        let folder = source.folder(&path.parent())?;
        match folder.rename(path.name(), &self.work_folder, name) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
            renamed => return renamed,
        }
        let (file, stat) = source.open_file(path)?;
        copy_atomically(&file, &stat, &self.work_folder, "draft", name.as_bytes())?;
        self.work_folder.flush()?;
        if source.stat(path)? == Some(stat)
            && let Err(error) = folder.remove_file(path.name())
        {
            let _ = self.discard(name);
            return Err(error);
        }
        folder.flush()
    }

    /// Undoes [`Self::take`], under the first of `paths` that is free.
    pub fn give_back(
        &self,
        name: &str,
        target: &mut Tree,
        paths: impl IntoIterator<Item = RelPath>,
    ) -> io::Result<()> {
        target
            .move_in_without_replacing(&self.work_folder, name, paths)
            .map(drop)
    }

    /// Makes a folder of the tree, and those above it.
    pub fn make_folder(&mut self, path: &RelPath) -> io::Result<()> {
        self.tree.create_folder(path)?;
        self.mark_changed(path.clone());
        Ok(())
    }

    /// Removes the folders above a path that is gone, as far as they are empty.
    pub fn prune(&mut self, path: &RelPath) {
        self.prune_from(path.parent());
    }

    /// Removes `folder` and those above it, as far as they are empty.
    pub fn prune_from(&mut self, folder: RelPath) {
        let remaining = self.tree.prune(folder);
        self.mark_changed(remaining);
    }

    /// Includes a written file in the next [`Self::flush_files`].
    pub fn flush_later(&mut self, file: File) -> io::Result<()> {
        self.flushes.add_file(file)
    }

    /// Includes a folder, and those above it, in the next [`Self::flush_folders`].
    pub fn mark_changed(&mut self, folder: RelPath) {
        self.flushes.add_folder(folder);
    }

    /// Makes the content of the written files durable.
    pub fn flush_files(&mut self) -> io::Result<()> {
        self.flushes.flush_files(&self.work_folder)
    }

    /// Makes the names of the work files durable.
    pub fn flush_work_folder(&self) -> io::Result<()> {
        self.work_folder.flush()?;
        self.tree.root().flush()
    }

    /// Makes every change of a name in the tree durable.
    pub fn flush_folders(&mut self) -> io::Result<()> {
        self.flushes
            .flush_folders(&mut self.tree, &self.work_folder)
    }
}

fn work_folder_name(label: &str) -> String {
    format!("{WORK_FILE_PREFIX}-{label}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_withdrawn_even_if_its_work_name_is_a_link_to_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = RelPath::new("a").unwrap();
        std::fs::write(folder.path().join("a"), "x").unwrap();
        let mut staging = Staging::open(folder.path(), "test").unwrap();
        staging.link_from_tree(&path, "link").unwrap();
        staging.withdraw(&path, "link").unwrap();
        assert_eq!(staging.tree.stat(&path).unwrap(), None);
        assert_eq!(staging.stat("link").unwrap().stamp.size, 1);
    }
}
