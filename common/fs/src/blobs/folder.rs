//! The folder that holds a store's blobs: how it is made, flushed and removed.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use towpath_platform::{FileStat, FolderHandle};

use crate::staging::Staging;
use crate::tree::{Tree, is_absent};

/// Where a [`BlobStore`](super::BlobStore) keeps its blobs.
pub struct BlobFolder {
    parent: PathBuf,
    name: String,
    is_removed_when_empty: bool,
}

impl BlobFolder {
    /// A folder that is made durably once, and then stays.
    pub fn lasting(parent: PathBuf, name: String) -> Self {
        Self {
            parent,
            name,
            is_removed_when_empty: false,
        }
    }

    /// A folder that a sweep removes if it leaves no blob. The folder may be new at any commit, so
    /// each commit also flushes `parent`.
    pub fn removed_when_empty(parent: PathBuf, name: String) -> Self {
        Self {
            parent,
            name,
            is_removed_when_empty: true,
        }
    }

    pub(super) fn path(&self) -> PathBuf {
        self.parent.join(&self.name)
    }

    /// Opens the folder, and makes it first if it is missing.
    pub(super) fn create(&self) -> io::Result<Arc<FolderHandle>> {
        if self.is_removed_when_empty {
            let parent = Tree::create(&self.parent)?;
            parent.root().create_folder(&self.name).map(Arc::new)
        } else {
            Ok(Tree::create(&self.path())?.root().clone())
        }
    }

    /// Opens the folder as a work folder, whose files can share their flushes.
    pub(super) fn open(&self) -> io::Result<Staging> {
        let parent = Tree::open(&self.parent)?;
        let folder = FolderHandle::open(&self.path())?;
        Ok(Staging::at(parent, self.name.clone(), folder))
    }

    /// Makes the names in the folder durable. `staging` comes from [`Self::open`].
    pub(super) fn flush_names(&self, staging: &Staging) -> io::Result<()> {
        if self.is_removed_when_empty {
            staging.flush_work_folder()
        } else {
            staging.work_folder().flush()
        }
    }

    pub(super) fn open_file(&self, name: &str) -> io::Result<(File, FileStat)> {
        FolderHandle::open(&self.path())?.open_file(name)
    }

    /// An error is ignored, because the next sweep removes the file.
    pub(super) fn remove_file(&self, name: &str) {
        let _ = std::fs::remove_file(self.path().join(name));
    }

    /// Removes the files for whose names `keep` is false.
    pub(super) fn retain(&self, keep: impl Fn(&str) -> bool) -> io::Result<()> {
        let staging = match self.open() {
            Err(error) if is_absent(&error) => return Ok(()),
            opened => opened?,
        };
        staging.retain(|name, _| keep(name))?;
        if self.is_removed_when_empty {
            // This fails if any file is left.
            let _ = staging.tree.root().remove_folder(&self.name);
        }
        Ok(())
    }
}
