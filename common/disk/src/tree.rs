//! A folder that cannot be left.
//!
//! Every path is opened name by name from the root, and no name may be a symlink. So a symlink
//! that appears between a check and a use leads nowhere.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    time::UNIX_EPOCH,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, mkdirat, openat, statat, unlinkat},
    io::Errno,
};
use towpath_wire::{RelPath, cause};

use crate::{FileKind, FileStat};

pub(crate) const FOLDER: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Keep one only for a piece of work: while it is open, its disk cannot be unmounted.
pub struct Tree {
    pub(crate) root: Arc<File>,
    /// Files come folder by folder, so the last one is likely to be needed again.
    last: Option<(RelPath, Arc<File>)>,
}

impl Tree {
    pub fn open(path: &Path) -> io::Result<Self> {
        let root = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self::at(root.into()))
    }

    pub(crate) fn at(root: File) -> Self {
        Self {
            root: Arc::new(root),
            last: None,
        }
    }

    /// Opens the folder, and makes it first if need be.
    pub fn create(path: &Path) -> io::Result<Self> {
        if let (false, Some(parent)) = (path.try_exists()?, path.parent()) {
            let parent = Self::create(parent)?;
            std::fs::create_dir_all(path)?;
            parent.root.sync_all()?;
        }
        Self::open(path)
    }

    /// Differs when another folder, or another disk, has taken the root's place. A disk's number
    /// can change when it is mounted again, so that counts only where there is no time of birth.
    pub fn identity(&self) -> io::Result<String> {
        let root = self.root.metadata()?;
        let born = root
            .created()
            .ok()
            .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        Ok(match born.filter(|born| !born.is_zero()) {
            Some(born) => format!("{} born {}", root.ino(), born.as_nanos()),
            None => format!("{} on {}", root.ino(), root.dev()),
        })
    }

    /// The kind of filesystem, if it is one that other machines or programs change unseen.
    pub fn remote_filesystem(&self) -> Option<&'static str> {
        remote_filesystem(&self.root)
    }

    pub fn check_writable(&self) -> io::Result<()> {
        Ok(rustix::fs::accessat(
            &self.root,
            ".",
            rustix::fs::Access::WRITE_OK,
            AtFlags::empty(),
        )?)
    }

    /// Fails if the names in the folder, or the things that they name, cannot be looked at.
    pub fn check_listable(&mut self, folder: &RelPath) -> io::Result<()> {
        Ok(statat(&self.folder(folder, false)?, ".", AtFlags::empty()).map(drop)?)
    }

    pub(crate) fn folder(&mut self, path: &RelPath, create: bool) -> io::Result<Arc<File>> {
        if let Some((_, folder)) = self.last.as_ref().filter(|(last, _)| last == path) {
            return Ok(folder.clone());
        }
        let mut folder = self.root.clone();
        for name in path.names() {
            folder = Arc::new(open_folder(&folder, name, create)?);
        }
        self.last = Some((path.clone(), folder.clone()));
        Ok(folder)
    }

    /// `None` if nothing is there.
    pub fn stat(&mut self, path: &RelPath) -> io::Result<Option<FileStat>> {
        let name = if path.is_root() { b"." } else { path.name() };
        let folder = self.folder(&path.parent(), false);
        match folder.and_then(|folder| Ok(statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?)) {
            Ok(stat) => Ok(Some(stat.into())),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Opens a regular file for reading. Anything else counts as absent.
    pub fn open_file(&mut self, path: &RelPath) -> io::Result<(File, FileStat)> {
        open_file(&*self.folder(&path.parent(), false)?, path.name())
    }

    /// Removes `folder` and those above it for as long as they are empty. Returns the first that stays.
    pub(crate) fn prune(&mut self, mut folder: RelPath) -> RelPath {
        while !folder.is_root() {
            let parent = self.folder(&folder.parent(), false);
            match parent
                .and_then(|parent| Ok(unlinkat(&parent, folder.name(), AtFlags::REMOVEDIR)?))
            {
                Err(error) if error.kind() != ErrorKind::NotFound => break,
                _ => folder = folder.parent(),
            }
        }
        folder
    }

    /// That it is gone already is no error.
    pub fn remove(&mut self, path: &RelPath) -> io::Result<()> {
        let folder = self.folder(&path.parent(), false);
        match folder.and_then(|folder| Ok(unlinkat(&folder, path.name(), AtFlags::empty())?)) {
            Err(error) if is_absent(&error) => Ok(()),
            removed => removed,
        }
    }

    /// Makes a removal last.
    pub fn flush_folder_of(&mut self, path: &RelPath) -> io::Result<()> {
        match self.folder(&path.parent(), false) {
            Err(error) if is_absent(&error) => Ok(()),
            folder => folder?.sync_all(),
        }
    }

    /// Has the next call open its folder anew, since the last one may have been removed.
    pub fn forget_folders(&mut self) {
        self.last = None;
    }
}

pub(crate) fn open_folder(parent: &File, name: &[u8], create: bool) -> io::Result<File> {
    let mut opened = openat(parent, name, FOLDER, Mode::empty());
    if create && matches!(opened, Err(Errno::NOENT)) {
        opened = match mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => openat(parent, name, FOLDER, Mode::empty()),
            Err(error) => Err(error),
        };
    }
    opened.map(File::from).map_err(|error| match error {
        Errno::LOOP | Errno::NOTDIR => {
            let why = cause!(
                "not-a-folder",
                "{name} is a symlink or a file where a folder should be",
                name = format!("{:?}", String::from_utf8_lossy(name))
            );
            io::Error::new(ErrorKind::NotADirectory, why)
        }
        other => other.into(),
    })
}

pub(crate) fn open_file(folder: &File, name: &[u8]) -> io::Result<(File, FileStat)> {
    let not_a_file = || {
        io::Error::new(
            ErrorKind::NotFound,
            cause!("not-a-regular-file", "it is not a regular file"),
        )
    };
    // Without NONBLOCK, opening a pipe would wait for its writer.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = match openat(folder, name, flags, Mode::empty()) {
        Err(Errno::LOOP | Errno::NXIO) => return Err(not_a_file()),
        opened => File::from(opened?),
    };
    let stat = FileStat::of(&file)?;
    if stat.kind == FileKind::File {
        Ok((file, stat))
    } else {
        Err(not_a_file())
    }
}

/// Whether the error shows that a path is not there, as opposed to not being readable.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) fn remote_filesystem(file: &File) -> Option<&'static str> {
    remote_kind(rustix::fs::fstatfs(file).ok()?.f_type as u32)
}

/// By the magic numbers of statfs(2).
fn remote_kind(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x6573_5546 => "FUSE",
        0x0102_1997 => "9P",
        0x00c3_6400 => "Ceph",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x786f_4256 => "a VirtualBox shared folder",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_symlink_is_followed() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(outside.path().join("secret"), "x").unwrap();
        std::os::unix::fs::symlink(outside.path(), inside.path().join("folder")).unwrap();
        std::os::unix::fs::symlink(outside.path().join("secret"), inside.path().join("file"))
            .unwrap();
        let (mut tree, path) = (Tree::open(inside.path()).unwrap(), |text| {
            RelPath::new(text).unwrap()
        });

        assert_eq!(tree.stat(&path("folder/secret")).unwrap(), None);
        assert_eq!(
            tree.stat(&path("file")).unwrap().unwrap().kind,
            FileKind::Symlink
        );
        assert!(is_absent(
            &tree.open_file(&path("folder/secret")).unwrap_err()
        ));
        assert!(is_absent(&tree.open_file(&path("file")).unwrap_err()));
        assert!(tree.folder(&path("folder/new"), true).is_err());
        assert!(!outside.path().join("new").exists());
    }

    #[test]
    fn network_filesystems_are_told_from_local_ones() {
        assert_eq!(
            [0x6969, 0xfe53_4d42, 0xef53].map(remote_kind),
            [Some("NFS"), Some("SMB"), None]
        );
    }
}
