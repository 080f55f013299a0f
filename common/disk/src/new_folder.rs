//! A folder that appears whole, flushed and private, or not at all.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use towpath_wire::{RelPath, WORK_FILE_PREFIX};

use crate::{Staging, Tree, tray::move_to_free_name};

/// It is a work folder beside its place until it is finished. Dropping it removes that.
pub struct AtomicFolder {
    draft: TempDir,
    /// It holds the lock that tells the draft from one that a crash has left.
    staging: Staging,
    folders: BTreeSet<PathBuf>,
    parent: Tree,
    name: RelPath,
}

impl AtomicFolder {
    /// The folder above `place` must exist.
    pub fn begin(place: &Path) -> io::Result<Self> {
        let (above, name) = place
            .parent()
            .zip(place.file_name())
            .ok_or(ErrorKind::InvalidInput)?;
        let (parent, name) = (
            Tree::open(above)?,
            RelPath::new(name.as_bytes()).map_err(io::Error::other)?,
        );
        // No share or mailbox has a name with an underscore, so this is none of their work folders.
        let prefix = format!("{WORK_FILE_PREFIX}-_new-");
        for entry in fs::read_dir(above)?.flatten() {
            if entry.file_name().as_bytes().starts_with(prefix.as_bytes()) {
                let _ = remove_if_abandoned(&entry.path());
            }
        }
        let private = Permissions::from_mode(0o700);
        let draft = tempfile::Builder::new()
            .prefix(&prefix)
            .permissions(private)
            .tempdir_in(above)?;
        let folder = File::open(draft.path())?;
        // Some network filesystems have no locks. Nothing is removed there.
        let _ = folder.lock();
        let staging = Staging::at(Tree::open(draft.path())?, String::new(), folder);
        Ok(Self {
            folders: [draft.path().to_owned()].into(),
            draft,
            staging,
            parent,
            name,
        })
    }

    /// Where one of its files lies for now.
    pub fn path(&self, name: &str) -> PathBuf {
        self.draft.path().join(name)
    }

    /// Makes an empty file, and the folders above it.
    pub fn create(&mut self, name: &str) -> io::Result<File> {
        let path = self.path(name);
        let new = path
            .ancestors()
            .skip(1)
            .take_while(|folder| !self.folders.contains(*folder));
        for folder in Vec::from_iter(new).into_iter().rev() {
            DirBuilder::new().mode(0o700).create(folder)?;
            self.folders.insert(folder.to_owned());
        }
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
    }

    /// Has [`Self::finish`] flush a file that is complete.
    pub fn written(&mut self, file: File) -> io::Result<()> {
        self.staging.flush_later(file)
    }

    /// It fails with `AlreadyExists` if anything has taken its place.
    pub fn finish(mut self) -> io::Result<()> {
        self.staging.flush_files()?;
        self.folders
            .iter()
            .try_for_each(|folder| File::open(folder)?.sync_all())?;
        let draft = self
            .draft
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        move_to_free_name(
            &self.parent.root.try_clone()?,
            &draft,
            &mut self.parent,
            [self.name],
        )?;
        self.draft.disable_cleanup(true);
        self.parent.root.sync_all()
    }
}

/// An empty one may be about to be locked.
fn remove_if_abandoned(draft: &Path) -> io::Result<()> {
    if fs::read_dir(draft)?.next().is_some() {
        let folder = File::open(draft)?;
        folder.try_lock()?;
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
        assert!(
            first.join("deep/file").exists() && fs::read_dir(above.path()).unwrap().count() == 2
        );
    }
}
