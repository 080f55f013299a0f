//! A folder and all that lies below it, which no path can lead out of.
//!
//! Every path is opened name by name from the root, and no name may be a symlink. So a symlink
//! that appears between a check and a use leads nowhere.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use towpath_platform::{FileStat, FolderHandle, filesystem};
use towpath_wire::RelPath;

/// An open root. Keep one only for a piece of work, since its disk cannot be unmounted meanwhile.
pub struct Tree {
    root: Arc<FolderHandle>,
    /// Files come folder by folder, so the last folder is likely to be needed again.
    last_folder: Option<(RelPath, Arc<FolderHandle>)>,
}

impl Tree {
    pub fn open(path: &Path) -> io::Result<Self> {
        FolderHandle::open(path).map(Self::at)
    }

    /// Opens the root, and first makes it durably if it is missing.
    pub fn create(path: &Path) -> io::Result<Self> {
        if !path.try_exists()?
            && let Some(parent) = path.parent()
        {
            let parent = Self::create(parent)?;
            std::fs::create_dir_all(path)?;
            parent.root.flush()?;
        }
        Self::open(path)
    }

    pub fn at(root: FolderHandle) -> Self {
        Self {
            root: Arc::new(root),
            last_folder: None,
        }
    }

    pub fn root(&self) -> &Arc<FolderHandle> {
        &self.root
    }

    /// A text that changes when another folder, or another disk, has taken the root's place.
    pub fn identity(&self) -> io::Result<String> {
        filesystem::folder_identity(self.root.as_file())
    }

    /// The kind of filesystem, if other machines or programs change it without local events.
    pub fn remote_filesystem(&self) -> Option<&'static str> {
        filesystem::remote_kind(self.root.as_file())
    }

    pub fn check_writable(&self) -> io::Result<()> {
        self.root.check_writable()
    }

    /// Fails if this process may not list the folder, or may not examine what is in it.
    pub fn check_listable(&mut self, folder: &RelPath) -> io::Result<()> {
        self.folder(folder)?.stat(".").map(drop)
    }

    /// Opens a folder of the tree.
    pub fn folder(&mut self, path: &RelPath) -> io::Result<Arc<FolderHandle>> {
        self.descend(path, |parent, name| parent.open_folder(name))
    }

    /// Opens a folder of the tree, and makes it and those above it if they are missing.
    pub fn create_folder(&mut self, path: &RelPath) -> io::Result<Arc<FolderHandle>> {
        self.descend(path, |parent, name| parent.create_folder(name))
    }

    fn descend(
        &mut self,
        path: &RelPath,
        open: fn(&FolderHandle, &[u8]) -> io::Result<FolderHandle>,
    ) -> io::Result<Arc<FolderHandle>> {
        if let Some((last, folder)) = &self.last_folder
            && last == path
        {
            return Ok(folder.clone());
        }
        let mut folder = self.root.clone();
        for name in path.names() {
            folder = Arc::new(open(&folder, name)?);
        }
        self.last_folder = Some((path.clone(), folder.clone()));
        Ok(folder)
    }

    /// Drops the cached folder, which may have been removed or renamed since it was opened.
    pub fn forget_folders(&mut self) {
        self.last_folder = None;
    }

    /// Describes what is at `path`, or returns `None` if nothing is.
    pub fn stat(&mut self, path: &RelPath) -> io::Result<Option<FileStat>> {
        let name = if path.is_root() { b"." } else { path.name() };
        match self
            .folder(&path.parent())
            .and_then(|folder| folder.stat(name))
        {
            Err(error) if is_absent(&error) => Ok(None),
            stat => stat.map(Some),
        }
    }

    /// Opens a regular file for reading. Anything else counts as [absent](is_absent).
    pub fn open_file(&mut self, path: &RelPath) -> io::Result<(File, FileStat)> {
        self.folder(&path.parent())?.open_file(path.name())
    }

    /// Removes a file. It is no error if the file is gone already.
    pub fn remove(&mut self, path: &RelPath) -> io::Result<()> {
        let folder = self.folder(&path.parent());
        ignore_absent(folder.and_then(|folder| folder.remove_file(path.name())))
    }

    /// Makes the removal of `path` durable.
    pub fn flush_folder_of(&mut self, path: &RelPath) -> io::Result<()> {
        self.flush_folder(&path.parent())
    }

    /// Flushes a folder, unless it is gone.
    pub(crate) fn flush_folder(&mut self, path: &RelPath) -> io::Result<()> {
        match self.folder(path) {
            Err(error) if is_absent(&error) => Ok(()),
            folder => folder?.flush(),
        }
    }

    /// Removes `folder` and those above it for as long as they are empty. Returns the first that
    /// stays.
    pub fn prune(&mut self, mut folder: RelPath) -> RelPath {
        while !folder.is_root() {
            let parent = self.folder(&folder.parent());
            match parent.and_then(|parent| parent.remove_folder(folder.name())) {
                Err(error) if error.kind() != ErrorKind::NotFound => break,
                _ => folder = folder.parent(),
            }
        }
        self.forget_folders();
        folder
    }

    /// Moves `name` from the folder `source` to the first of `paths` that is free, and returns
    /// that.
    pub(crate) fn move_in_without_replacing(
        &mut self,
        source: &FolderHandle,
        name: &str,
        paths: impl IntoIterator<Item = RelPath>,
    ) -> io::Result<RelPath> {
        let mut last_error = ErrorKind::AlreadyExists.into();
        for path in paths {
            let folder = self.create_folder(&path.parent())?;
            match source.rename_without_replacing(name, &folder, path.name()) {
                Ok(()) => return Ok(path),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}

/// Whether the error shows that a path is not there, as opposed to not being readable.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn ignore_absent(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if is_absent(&error) => Ok(()),
        result => result,
    }
}
