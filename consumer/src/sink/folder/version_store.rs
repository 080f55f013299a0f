//! Keeps the files that have lost their name in a destination.
//!
//! Each [`KeepReason`] has a hidden folder in the destination. In it, the versions of `a/b.txt` lie
//! in `a/b.txt/`, each named by the time when it was replaced. They need no database, so they
//! outlive the node's state.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use towpath_fs::{Staging, Tree, Walk, WalkEntry, copy_atomically, hash_file, is_absent};
use towpath_platform::{FileKind, FileStat, FolderHandle, LocalPath, paths};
use towpath_wire::{Hash, RelPath, WORK_FILE_PREFIX, cause};

const NAME_FORMAT: &str = "@%Y-%m-%dT%H-%M-%S%.9fZ";
const VERSIONS_FOLDER: &str = ".towpath-versions";
const DISPLACED_FOLDER: &str = ".towpath-displaced";
const LOCAL_FOLDER: &str = "local";
const FINISHED_FOLDER: &str = "finished";
/// A search by content hashes at most this many versions.
const MAX_HASHED_VERSIONS: usize = 4;

/// Why a version is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeepReason {
    /// A newer version has replaced it, and `keep_versions` asks for it.
    Replaced,
    /// Someone wrote or changed it in the destination. Towpath never removes it.
    Local,
    /// It is the last finished version of a file that is being written anew, and a growing version
    /// has the name.
    Finished,
    /// The named writer saved it, and another writer's newer file has the name.
    Clash(String),
}

impl KeepReason {
    /// All reasons for which the destination may have kept something.
    pub fn all_in(destination: &Tree) -> io::Result<Vec<Self>> {
        let mut reasons = vec![Self::Replaced];
        let displaced = match destination.root().open_folder(DISPLACED_FOLDER) {
            Err(error) if is_absent(&error) => return Ok(reasons),
            displaced => displaced?,
        };
        for name in displaced.names()? {
            reasons.push(match &*String::from_utf8_lossy(&name?) {
                LOCAL_FOLDER => Self::Local,
                FINISHED_FOLDER => Self::Finished,
                writer => Self::Clash(writer.to_owned()),
            });
        }
        Ok(reasons)
    }

    /// The folder of these versions, relative to the destination.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Replaced => VERSIONS_FOLDER.into(),
            Self::Local => Path::new(DISPLACED_FOLDER).join(LOCAL_FOLDER),
            Self::Finished => Path::new(DISPLACED_FOLDER).join(FINISHED_FOLDER),
            Self::Clash(writer) => Path::new(DISPLACED_FOLDER).join(writer),
        }
    }
}

/// One kept file or symlink.
#[derive(Debug, Clone)]
pub struct KeptVersion {
    /// Where the file was in the destination.
    pub path: RelPath,
    pub replaced_at: DateTime<Utc>,
    pub stat: FileStat,
}

impl KeptVersion {
    fn name(&self) -> String {
        self.replaced_at.format(NAME_FORMAT).to_string()
    }
}

/// The versions that one destination keeps for one reason.
pub struct KeptVersions {
    tree: Tree,
    reason: KeepReason,
    /// The destination, and the folders between it and `tree`.
    above: Vec<FolderHandle>,
}

impl KeptVersions {
    /// Returns `None` if the destination has never kept a version for this reason.
    pub fn of(destination: &Tree, reason: KeepReason) -> io::Result<Option<Self>> {
        match Self::open(destination, reason, |parent, name| parent.open_folder(name)) {
            Err(error) if is_absent(&error) => Ok(None),
            versions => versions.map(Some),
        }
    }

    /// Opens the folder for this reason, and makes it if it is missing.
    pub fn create(destination: &Tree, reason: KeepReason) -> io::Result<Self> {
        Self::open(destination, reason, |parent, name| {
            parent.create_folder(name)
        })
    }

    fn open(
        destination: &Tree,
        reason: KeepReason,
        open: fn(&FolderHandle, &[u8]) -> io::Result<FolderHandle>,
    ) -> io::Result<Self> {
        let mut above = Vec::new();
        let mut folder = destination.root().try_clone()?;
        for name in &reason.folder() {
            let inner = open(&folder, paths::to_bytes(name))?;
            above.push(std::mem::replace(&mut folder, inner));
        }
        Ok(Self {
            tree: Tree::at(folder),
            reason,
            above,
        })
    }

    /// Keeps the file or symlink at `path` without moving it. The version is durable after
    /// [`Staging::flush_files`].
    pub fn keep(&mut self, staging: &mut Staging, path: &RelPath) -> io::Result<()> {
        if staging
            .tree
            .stat(path)?
            .is_none_or(|stat| stat.kind == FileKind::Folder)
        {
            return Ok(());
        }
        let folder = staging.tree.folder(&path.parent())?;
        self.add(staging, &folder, path.name(), path)
    }

    /// Like [`Self::keep`], for a work file that was meant for `path`.
    pub fn keep_work_file(
        &mut self,
        staging: &mut Staging,
        name: &str,
        path: &RelPath,
    ) -> io::Result<()> {
        let folder = staging.work_folder().try_clone()?;
        self.add(staging, &folder, name.as_bytes(), path)
    }

    /// Like [`Self::keep`], for a version that `other` has kept.
    pub fn keep_from(
        &mut self,
        staging: &mut Staging,
        other: &mut Self,
        kept: &KeptVersion,
    ) -> io::Result<()> {
        let folder = other.tree.folder(&kept.path)?;
        self.add(staging, &folder, kept.name().as_bytes(), &kept.path)
    }

    /// Keeps the file `name` of the folder `source` as the newest version of `path`.
    fn add(
        &mut self,
        staging: &mut Staging,
        source: &FolderHandle,
        name: &[u8],
        path: &RelPath,
    ) -> io::Result<()> {
        let stat = source.stat(name)?;
        let folder = self.tree.create_folder(path)?;
        let newest = self.of_file(path)?.into_iter().next();
        // An earlier attempt may have kept this very file, and then failed to flush.
        let is_kept = newest
            .as_ref()
            .is_some_and(|newest| newest.stat.stamp == stat.stamp);
        if !is_kept {
            // A clock that was set back must not make this version look older than the others.
            let after_newest = newest
                .as_ref()
                .map(|newest| newest.replaced_at + TimeDelta::nanoseconds(1));
            let replaced_at = Utc::now().max(after_newest.unwrap_or_default());
            let version_name = replaced_at.format(NAME_FORMAT).to_string();
            if source.hard_link(name, &folder, &version_name).is_err() {
                duplicate(source, name, &stat, &folder, version_name.as_bytes())?;
            }
            // With an earlier version there, the folders above are durable already.
            if newest.is_some() {
                return flush_later(staging, &folder);
            }
        }
        let parent = |path: &RelPath| (!path.is_root()).then(|| path.parent());
        for folder in std::iter::successors(Some(path.clone()), parent) {
            flush_later(staging, &*self.tree.folder(&folder)?)?;
        }
        self.above
            .iter()
            .try_for_each(|folder| flush_later(staging, folder))
    }

    /// The versions of one file, newest first.
    pub fn of_file(&mut self, path: &RelPath) -> io::Result<Vec<KeptVersion>> {
        let folder = match self.tree.folder(path) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            folder => folder?,
        };
        let mut versions = Vec::new();
        for name in folder.names()? {
            let name = name?;
            if let Ok(time) =
                NaiveDateTime::parse_from_str(&String::from_utf8_lossy(&name), NAME_FORMAT)
                && let Ok(stat) = folder.stat(&name)
                && matches!(stat.kind, FileKind::File | FileKind::Symlink)
            {
                versions.push(KeptVersion {
                    path: path.clone(),
                    replaced_at: time.and_utc(),
                    stat,
                });
            }
        }
        versions.sort_by_key(|kept| Reverse(kept.replaced_at));
        Ok(versions)
    }

    /// Opens one of the latest few versions of a file that has this content.
    pub fn with_content(
        &mut self,
        path: &RelPath,
        size: u64,
        hash: &Hash,
    ) -> io::Result<Option<File>> {
        let mut versions = self.of_file(path)?;
        versions.retain(|kept| kept.stat.stamp.size == size);
        for kept in versions.iter().take(MAX_HASHED_VERSIONS) {
            if let Ok((file, stat)) = self.tree.folder(path)?.open_file(kept.name())
                && hash_file(&file, &stat)?.as_ref() == Some(hash)
            {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Calls `visit` for each version of the file at `path` and of the files below it, until that
    /// returns false.
    pub fn for_each(
        &mut self,
        path: &RelPath,
        mut visit: impl FnMut(&mut Self, KeptVersion) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut walk = Walk::below(path.clone());
        // Each folder of this tree may stand for a file of the destination.
        let entered = RefCell::new(vec![path.clone()]);
        while !walk.is_done() {
            let enter = |folder: &RelPath| {
                entered.borrow_mut().push(folder.clone());
                true
            };
            for entry in walk.advance(&mut self.tree, 1000, enter) {
                if let WalkEntry::Unreadable(_, error) = entry {
                    return Err(error);
                }
            }
            for file in entered.take() {
                for kept in self.of_file(&file)? {
                    if !visit(self, kept)? {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Where a version lies, relative to the destination.
    pub fn path_of(&self, kept: &KeptVersion) -> PathBuf {
        self.reason
            .folder()
            .join(kept.path.as_path())
            .join(kept.name())
    }

    /// Removes all but the newest `count` versions of a file.
    pub fn trim(&mut self, path: &RelPath, count: usize) -> io::Result<()> {
        self.of_file(path)?
            .iter()
            .skip(count)
            .try_for_each(|old| self.remove(old))
    }

    /// Removes a version, and the folders that this leaves empty.
    pub fn remove(&mut self, kept: &KeptVersion) -> io::Result<()> {
        self.tree.folder(&kept.path)?.remove_file(kept.name())?;
        self.tree.prune(kept.path.clone());
        Ok(())
    }

    /// Copies a version to `path` in `target`, where nothing may be yet.
    pub fn restore(
        &mut self,
        kept: &KeptVersion,
        target: &mut Tree,
        path: &RelPath,
    ) -> io::Result<()> {
        if target.stat(path)?.is_some() {
            let why = cause!(
                "path-taken",
                "something is there already, and is not overwritten"
            );
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
        }
        let source = self.tree.folder(&kept.path)?;
        let folder = target.create_folder(&path.parent())?;
        duplicate(
            &source,
            kept.name().as_bytes(),
            &kept.stat,
            &folder,
            path.name(),
        )?;
        folder.flush()
    }
}

fn flush_later(staging: &mut Staging, folder: &FolderHandle) -> io::Result<()> {
    staging.flush_later(folder.as_file().try_clone()?)
}

/// Gives the folder `target` a flushed copy of a file or symlink.
fn duplicate(
    source: &FolderHandle,
    name: &[u8],
    stat: &FileStat,
    target: &FolderHandle,
    new_name: &[u8],
) -> io::Result<()> {
    if stat.kind == FileKind::Symlink {
        return source.copy_symlink(name, target, new_name);
    }
    let (file, stat) = source.open_file(name)?;
    copy_atomically(&file, &stat, target, WORK_FILE_PREFIX, new_name)
}
