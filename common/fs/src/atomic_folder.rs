//! Makes a folder that appears whole, flushed and private, or not at all. Backups are made so.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use towpath_platform::{FolderHandle, paths, private};
use towpath_wire::{RelPath, WORK_FILE_PREFIX};

use crate::staging::Staging;
use crate::tree::Tree;

/// A folder that is being filled as a hidden draft beside its final path. Dropping it before
/// [`Self::finish`] removes the draft.
pub struct AtomicFolder {
    draft: TempDir,
    /// Its work folder is the draft, and holds the lock that tells a live draft from a crashed one.
    staging: Staging,
    folders: BTreeSet<PathBuf>,
    parent: Tree,
    name: RelPath,
}

impl AtomicFolder {
    /// Starts a draft, and removes those that crashes have left. The folder above `path` must
    /// exist.
    pub fn begin(path: &Path) -> io::Result<Self> {
        let (above, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(ErrorKind::InvalidInput)?;
        let parent = Tree::open(above)?;
        let name = RelPath::new(paths::to_bytes(name)).map_err(io::Error::other)?;
        // No share or mailbox has a name with an underscore, so this is none of their work folders.
        let prefix = format!("{WORK_FILE_PREFIX}-_new-");
        for entry in fs::read_dir(above)?.flatten() {
            if paths::to_bytes(&entry.file_name()).starts_with(prefix.as_bytes()) {
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        let draft = tempfile::Builder::new()
            .prefix(&prefix)
            .permissions(private::folder_permissions())
            .tempdir_in(above)?;
        let handle = FolderHandle::open(draft.path())?;
        // Some network filesystems have no locks. There, no draft is ever removed as abandoned.
        let _ = handle.as_file().lock();
        let staging = Staging::at(Tree::open(draft.path())?, String::new(), handle);
        let folders = BTreeSet::from([draft.path().to_owned()]);
        Ok(Self {
            draft,
            staging,
            folders,
            parent,
            name,
        })
    }

    /// Where one of the folder's files lies until [`Self::finish`].
    pub fn path(&self, name: &str) -> PathBuf {
        self.draft.path().join(name)
    }

    /// Makes an empty file, and the folders above it.
    pub fn create(&mut self, name: &str) -> io::Result<File> {
        let path = self.path(name);
        let missing = path
            .ancestors()
            .skip(1)
            .take_while(|folder| !self.folders.contains(*folder));
        for folder in Vec::from_iter(missing).into_iter().rev() {
            private::create_folder(folder)?;
            self.folders.insert(folder.to_owned());
        }
        private::create_new_file(&path)
    }

    /// Takes back a file that is complete, for [`Self::finish`] to flush.
    pub fn written(&mut self, file: File) -> io::Result<()> {
        self.staging.flush_later(file)
    }

    /// Flushes everything and gives the folder its name. If anything has taken that name meanwhile,
    /// this fails with `AlreadyExists`.
    pub fn finish(mut self) -> io::Result<()> {
        self.staging.flush_files()?;
        for folder in &self.folders {
            FolderHandle::open(folder)?.flush()?;
        }
        let parent = self.parent.root().clone();
        let draft_name = self
            .draft
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        self.parent
            .move_in_without_replacing(&parent, &draft_name, [self.name])?;
        self.draft.disable_cleanup(true);
        parent.flush()
    }
}

/// Removes a draft that nobody holds locked. An empty one stays, since it may be about to be
/// locked.
fn remove_if_abandoned(draft: &Path) -> io::Result<()> {
    if fs::read_dir(draft)?.next().is_some() {
        let folder = FolderHandle::open(draft)?;
        folder.as_file().try_lock()?;
        fs::remove_dir_all(draft)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_replaces_nothing_and_removes_only_the_drafts_that_nobody_is_writing() {
        let above = tempfile::tempdir().unwrap();
        let [first, second, abandoned] =
            ["a", "b", ".towpath-_new-x"].map(|name| above.path().join(name));
        let mut slow = AtomicFolder::begin(&first).unwrap();
        slow.create("deep/file").unwrap();
        fs::create_dir_all(abandoned.join("half")).unwrap();

        let overtaken = AtomicFolder::begin(&second).unwrap();
        fs::create_dir(&second).unwrap();
        assert_eq!(
            overtaken.finish().unwrap_err().kind(),
            ErrorKind::AlreadyExists
        );
        assert!(!first.exists() && !abandoned.exists());
        slow.finish().unwrap();
        assert!(first.join("deep/file").exists());
        assert_eq!(fs::read_dir(above.path()).unwrap().count(), 2);
    }
}
