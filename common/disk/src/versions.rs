//! Files that have lost their name in a destination, and are kept.
//!
//! Each [`KeepReason`] has a folder. In it, the versions of `a/b.txt` lie in `a/b.txt/`, each named by the time
//! when it was replaced. They need no database, so they outlive the node's state.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use rustix::fs::{AtFlags, Dir, linkat, readlinkat, statat, symlinkat, unlinkat};
use towpath_wire::{Hash, RelPath, WORK_FILE_PREFIX, cause};

use crate::{
    FileKind, FileStat, Staging, Tree, Walk, WalkEntry, hash_file, is_absent,
    staging::copy_whole,
    tree::{open_file, open_folder},
};

const NAME: &str = "@%Y-%m-%dT%H-%M-%S%.9fZ";
const FORMER: &str = ".towpath-versions";
const DISPLACED: &str = ".towpath-displaced";
const LOCAL: &str = "local";
const FINISHED: &str = "finished";

/// Why a version is kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeepReason {
    /// `keep_versions` asks for it.
    Replaced,
    /// It was written or changed in the destination. Towpath never removes it.
    Local,
    /// It is the last finished version of a file that is being written anew, and a growing one has the name.
    Finished,
    /// This writer saved it, and another writer's newer file has the name.
    Clash(String),
}

/// The versions that one destination keeps for one reason.
pub struct KeptVersions {
    tree: Tree,
    reason: KeepReason,
    /// The folders between the destination and `tree`, with the destination itself.
    above: Vec<File>,
}

#[derive(Debug, Clone)]
pub struct KeptVersion {
    /// Where the file was.
    pub path: RelPath,
    pub replaced_at: DateTime<Utc>,
    pub stat: FileStat,
}

impl KeepReason {
    /// All for which the destination may have kept something.
    pub fn all_in(destination: &Tree) -> io::Result<Vec<Self>> {
        let displaced = match open_folder(&destination.root, DISPLACED.as_bytes(), false) {
            Err(error) if is_absent(&error) => return Ok(vec![Self::Replaced]),
            displaced => displaced?,
        };
        let mut all = vec![Self::Replaced];
        for entry in Dir::read_from(&displaced)? {
            match &*entry?.file_name().to_string_lossy() {
                "." | ".." => {}
                LOCAL => all.push(Self::Local),
                FINISHED => all.push(Self::Finished),
                writer => all.push(Self::Clash(writer.to_owned())),
            }
        }
        Ok(all)
    }

    /// From the destination to the folder of these versions.
    pub fn folder(&self) -> PathBuf {
        match self {
            Self::Replaced => FORMER.into(),
            Self::Local => Path::new(DISPLACED).join(LOCAL),
            Self::Finished => Path::new(DISPLACED).join(FINISHED),
            Self::Clash(writer) => Path::new(DISPLACED).join(writer),
        }
    }
}

impl KeptVersions {
    /// `None` if the destination has kept none for that reason.
    pub fn of(destination: &Tree, reason: KeepReason) -> io::Result<Option<Self>> {
        match Self::open(destination, reason, false) {
            Err(error) if is_absent(&error) => Ok(None),
            versions => versions.map(Some),
        }
    }

    pub fn create(destination: &Tree, reason: KeepReason) -> io::Result<Self> {
        Self::open(destination, reason, true)
    }

    fn open(destination: &Tree, reason: KeepReason, create: bool) -> io::Result<Self> {
        let mut above = Vec::new();
        let mut folder = destination.root.try_clone()?;
        for name in &reason.folder() {
            let inner = open_folder(&folder, name.as_encoded_bytes(), create)?;
            above.push(std::mem::replace(&mut folder, inner));
        }
        Ok(Self {
            tree: Tree::at(folder),
            reason,
            above,
        })
    }

    /// Keeps the file or symlink at `path` without moving it. That is on disk after [`Staging::flush_files`].
    pub fn keep(&mut self, staging: &mut Staging, path: &RelPath) -> io::Result<()> {
        if staging
            .tree
            .stat(path)?
            .is_none_or(|stat| stat.kind == FileKind::Folder)
        {
            return Ok(());
        }
        let folder = staging.tree.folder(&path.parent(), false)?;
        self.add(staging, &folder, path.name(), path)
    }

    /// The same for a work file that was meant for `path`.
    pub fn keep_work_file(
        &mut self,
        staging: &mut Staging,
        name: &str,
        path: &RelPath,
    ) -> io::Result<()> {
        let folder = staging.folder.try_clone()?;
        self.add(staging, &folder, name.as_bytes(), path)
    }

    /// The same for one of `other`'s versions.
    pub fn keep_from(
        &mut self,
        staging: &mut Staging,
        other: &mut Self,
        kept: &KeptVersion,
    ) -> io::Result<()> {
        let folder = other.tree.folder(&kept.path, false)?;
        self.add(staging, &folder, kept.name().as_bytes(), &kept.path)
    }

    fn add(
        &mut self,
        staging: &mut Staging,
        from: &File,
        name: &[u8],
        path: &RelPath,
    ) -> io::Result<()> {
        let stat = FileStat::from(statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?);
        let folder = self.tree.folder(path, true)?;
        let newest = self.of_file(path)?.into_iter().next();
        // Else an earlier try has come this far, and may have failed to flush.
        if newest
            .as_ref()
            .is_none_or(|newest| newest.stat.stamp != stat.stamp)
        {
            // A clock that was set back must not make this look older than the others.
            let after_newest = newest
                .as_ref()
                .map(|newest| newest.replaced_at + TimeDelta::nanoseconds(1));
            let time = Utc::now()
                .max(after_newest.unwrap_or_default())
                .format(NAME)
                .to_string();
            if linkat(from, name, &folder, &time, AtFlags::empty()).is_err() {
                duplicate(from, name, &stat, &folder, time.as_bytes())?;
            }
            if newest.is_some() {
                return staging.flush_later(folder.try_clone()?);
            }
        }
        let folders = std::iter::successors(Some(path.clone()), |path| {
            (!path.is_root()).then(|| path.parent())
        });
        for folder in folders {
            staging.flush_later(self.tree.folder(&folder, false)?.try_clone()?)?;
        }
        self.above
            .iter()
            .try_for_each(|folder| staging.flush_later(folder.try_clone()?))
    }

    /// Forgets all but the newest `count` versions of a file.
    pub fn trim(&mut self, path: &RelPath, count: usize) -> io::Result<()> {
        self.of_file(path)?
            .iter()
            .skip(count)
            .try_for_each(|oldest| self.remove(oldest))
    }

    /// Newest first.
    pub fn of_file(&mut self, path: &RelPath) -> io::Result<Vec<KeptVersion>> {
        let folder = match self.tree.folder(path, false) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            folder => folder?,
        };
        let mut found = Vec::new();
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            if let Ok(time) =
                NaiveDateTime::parse_from_str(&entry.file_name().to_string_lossy(), NAME)
                && let Ok(stat) = statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)
            {
                found.push(KeptVersion {
                    path: path.clone(),
                    replaced_at: time.and_utc(),
                    stat: stat.into(),
                });
            }
        }
        found.retain(|kept| matches!(kept.stat.kind, FileKind::File | FileKind::Symlink));
        found.sort_by_key(|kept| std::cmp::Reverse(kept.replaced_at));
        Ok(found)
    }

    /// One of the latest few versions of a file that has this content.
    pub fn with_content(
        &mut self,
        path: &RelPath,
        size: u64,
        hash: &Hash,
    ) -> io::Result<Option<File>> {
        for kept in self
            .of_file(path)?
            .iter()
            .filter(|kept| kept.stat.stamp.size == size)
            .take(4)
        {
            if let Ok((file, stat)) =
                open_file(&*self.tree.folder(path, false)?, kept.name().as_bytes())
                && hash_file(&file, &stat)?.as_ref() == Some(hash)
            {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Gives `each` all versions of the file at `path`, and of the files below it, until it returns false.
    pub fn for_each(
        &mut self,
        path: &RelPath,
        mut each: impl FnMut(&mut Self, KeptVersion) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut walk = Walk::below(path.clone());
        let entered = std::cell::RefCell::new(vec![path.clone()]);
        while !walk.is_done() {
            let enter = |folder: &RelPath| {
                entered.borrow_mut().push(folder.clone());
                true
            };
            for found in walk.advance(&mut self.tree, 1000, enter) {
                if let WalkEntry::Unreadable(_, error) = found {
                    return Err(error);
                }
            }
            for file in entered.take() {
                for kept in self.of_file(&file)? {
                    if !each(self, kept)? {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// From the destination to the version.
    pub fn path_of(&self, kept: &KeptVersion) -> PathBuf {
        self.reason
            .folder()
            .join(kept.path.as_path())
            .join(kept.name())
    }

    pub fn remove(&mut self, kept: &KeptVersion) -> io::Result<()> {
        unlinkat(
            &self.tree.folder(&kept.path, false)?,
            kept.name(),
            AtFlags::empty(),
        )?;
        self.tree.prune(kept.path.clone());
        self.tree.forget_folders();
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
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                cause!(
                    "path-taken",
                    "something is there already, and is not overwritten"
                ),
            ));
        }
        let from = self.tree.folder(&kept.path, false)?;
        let folder = target.folder(&path.parent(), true)?;
        duplicate(
            &from,
            kept.name().as_bytes(),
            &kept.stat,
            &folder,
            path.name(),
        )?;
        folder.sync_all()
    }
}

/// Gives the folder `to` a flushed copy of a file or symlink.
fn duplicate(from: &File, name: &[u8], stat: &FileStat, to: &File, copy: &[u8]) -> io::Result<()> {
    if stat.kind == FileKind::Symlink {
        return Ok(symlinkat(readlinkat(from, name, Vec::new())?, to, copy)?);
    }
    let (file, stat) = open_file(from, name)?;
    copy_whole(&file, &stat, to, WORK_FILE_PREFIX, copy)
}

impl KeptVersion {
    fn name(&self) -> String {
        self.replaced_at.format(NAME).to_string()
    }
}
