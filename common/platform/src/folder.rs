//! An open folder, and the operations on the names directly in it.
//!
//! Each call takes a single name and never follows a symlink. A caller that opens a path name by
//! name therefore stays below its root, even if a symlink appears between a check and a use.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use towpath_wire::cause;

use crate::stat::{FileKind, FileStat};

/// An open folder. Its disk cannot be unmounted while the handle exists.
pub struct FolderHandle(File);

/// How [`FolderHandle::create_file`] treats the name, and who may read a new file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Creation {
    /// Fails if the name is taken. Only the owner may read the file.
    NewPrivate,
    /// Opens an existing file as it is. Only the owner may read a new one.
    OpenOrPrivate,
    /// Opens an existing file as it is. A new one has the permission bits that the umask leaves.
    OpenOrPublic,
}

/// The names in a folder, without `.` and `..`, in no particular order.
pub struct FolderNames(Dir);

impl FolderHandle {
    /// Opens a folder by its path. This is the only call here that follows symlinks.
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self(folder.into()))
    }

    /// Opens a subfolder. A symlink or a file of that name gives `NotADirectory`.
    pub fn open_folder(&self, name: impl AsRef<[u8]>) -> io::Result<Self> {
        let name = name.as_ref();
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match fs::openat(&self.0, name, flags, Mode::empty()) {
            Ok(folder) => Ok(Self(folder.into())),
            Err(Errno::LOOP | Errno::NOTDIR) => {
                let why = cause!(
                    "not-a-folder",
                    "{name} is a symlink or a file where a folder should be",
                    name = format!("{:?}", String::from_utf8_lossy(name))
                );
                Err(io::Error::new(ErrorKind::NotADirectory, why))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Opens a subfolder, and makes it first if it is missing.
    pub fn create_folder(&self, name: impl AsRef<[u8]>) -> io::Result<Self> {
        let name = name.as_ref();
        match self.open_folder(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            opened => return opened,
        }
        match fs::mkdirat(&self.0, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => self.open_folder(name),
            Err(error) => Err(error.into()),
        }
    }

    /// Opens a regular file for reading. Anything else of that name gives `NotFound`.
    pub fn open_file(&self, name: impl AsRef<[u8]>) -> io::Result<(File, FileStat)> {
        let not_a_file = || {
            let why = cause!("not-a-regular-file", "it is not a regular file");
            io::Error::new(ErrorKind::NotFound, why)
        };
        // Without NONBLOCK, opening a pipe would wait for its writer.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match fs::openat(&self.0, name.as_ref(), flags, Mode::empty()) {
            Err(Errno::LOOP | Errno::NXIO) => return Err(not_a_file()),
            opened => File::from(opened?),
        };
        let stat = FileStat::of(&file)?;
        if stat.kind != FileKind::File {
            return Err(not_a_file());
        }
        Ok((file, stat))
    }

    /// Opens a file for reading and writing, and makes it if it is missing.
    pub fn create_file(&self, name: impl AsRef<[u8]>, creation: Creation) -> io::Result<File> {
        let mut flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        flags.set(OFlags::EXCL, creation == Creation::NewPrivate);
        let mode = match creation {
            Creation::NewPrivate | Creation::OpenOrPrivate => 0o600,
            Creation::OpenOrPublic => 0o666,
        };
        Ok(fs::openat(&self.0, name.as_ref(), flags, Mode::from_raw_mode(mode))?.into())
    }

    /// Describes what has this name. For a symlink, that is the link itself.
    pub fn stat(&self, name: impl AsRef<[u8]>) -> io::Result<FileStat> {
        Ok(fs::statat(&self.0, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?.into())
    }

    pub fn names(&self) -> io::Result<FolderNames> {
        Ok(FolderNames(Dir::read_from(&self.0)?))
    }

    /// Moves a name atomically, in the place of any file that has the new name.
    pub fn rename(
        &self,
        name: impl AsRef<[u8]>,
        target: &Self,
        new_name: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        Ok(fs::renameat(
            &self.0,
            name.as_ref(),
            &target.0,
            new_name.as_ref(),
        )?)
    }

    /// Moves a name, and fails if the new name is taken.
    pub fn rename_without_replacing(
        &self,
        name: impl AsRef<[u8]>,
        target: &Self,
        new_name: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let name = name.as_ref();
        let new_name = new_name.as_ref();
        match fs::renameat_with(&self.0, name, &target.0, new_name, RenameFlags::NOREPLACE) {
            // NFS refuses the flag. There, a check just before the rename is all that can be done.
            Err(Errno::INVAL) if target.stat(new_name).is_err() => {
                self.rename(name, target, new_name)
            }
            renamed => Ok(renamed?),
        }
    }

    /// Tests for the same mount by renaming `missing_name`, which must not exist in this folder.
    /// EXDEV means another mount, and ENOENT the same one.
    pub fn is_on_same_mount(&self, other: &Self, missing_name: &str) -> bool {
        fs::renameat(&self.0, missing_name, &other.0, missing_name) == Err(Errno::NOENT)
    }

    /// Gives a file a second name.
    pub fn hard_link(
        &self,
        name: impl AsRef<[u8]>,
        target: &Self,
        new_name: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        Ok(fs::linkat(
            &self.0,
            name.as_ref(),
            &target.0,
            new_name.as_ref(),
            AtFlags::empty(),
        )?)
    }

    /// Makes a symlink that points where the symlink `name` does.
    pub fn copy_symlink(&self, name: &[u8], target: &Self, new_name: &[u8]) -> io::Result<()> {
        let destination = fs::readlinkat(&self.0, name, Vec::new())?;
        Ok(fs::symlinkat(destination, &target.0, new_name)?)
    }

    pub fn remove_file(&self, name: impl AsRef<[u8]>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name.as_ref(), AtFlags::empty())?)
    }

    /// Removes a subfolder if it is empty.
    pub fn remove_folder(&self, name: impl AsRef<[u8]>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name.as_ref(), AtFlags::REMOVEDIR)?)
    }

    /// Fails if this process may not make or remove names here.
    pub fn check_writable(&self) -> io::Result<()> {
        Ok(fs::accessat(
            &self.0,
            ".",
            fs::Access::WRITE_OK,
            AtFlags::empty(),
        )?)
    }

    /// Makes the changes of names in this folder durable.
    pub fn flush(&self) -> io::Result<()> {
        self.0.sync_all()
    }

    /// Makes everything on this folder's filesystem durable, also what other programs have written.
    pub fn flush_filesystem(&self) -> io::Result<()> {
        Ok(fs::syncfs(&self.0)?)
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// The folder as a file, for locks and for the functions of [`crate::filesystem`].
    pub fn as_file(&self) -> &File {
        &self.0
    }
}

impl Iterator for FolderNames {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.0.read()? {
                Ok(entry) => match entry.file_name().to_bytes() {
                    b"." | b".." => {}
                    name => return Some(Ok(name.to_vec())),
                },
                Err(error) => return Some(Err(error.into())),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_symlink_is_followed() {
        let inside = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        std::fs::write(outside.path().join("secret"), "x").unwrap();
        symlink(outside.path(), inside.path().join("folder")).unwrap();
        symlink(outside.path().join("secret"), inside.path().join("file")).unwrap();
        let root = FolderHandle::open(inside.path()).unwrap();

        assert_eq!(root.stat("file").unwrap().kind, FileKind::Symlink);
        assert_eq!(
            root.open_file("file").unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert!(root.create_file("file", Creation::OpenOrPublic).is_err());
        for opened in [root.open_folder("folder"), root.create_folder("folder")] {
            assert_eq!(opened.err().unwrap().kind(), ErrorKind::NotADirectory);
        }
    }
}
