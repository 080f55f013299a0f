//! Former versions of a destination's files.
//!
//! Those of `a/b.txt` lie in `.towpath-versions/a/b.txt/`, each named by the time when it was
//! replaced. They need no database, so they outlive the node's state.

use std::{fs::File, io, path::Path};

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use rustix::fs::{AtFlags, Dir, linkat, statat, unlinkat};
use towpath_wire::{RelPath, WORK_PREFIX};

use crate::{Found, Kind, Stat, Tree, Walk, is_absent, staging::copy_whole, tree::open_folder};

const NAME: &str = "@%Y-%m-%dT%H-%M-%S%.9fZ";

pub struct Versions(Tree);

#[derive(Debug, Clone)]
pub struct Kept {
    /// Where the file was.
    pub path: RelPath,
    /// 1 is the newest.
    pub number: usize,
    pub replaced_at: DateTime<Utc>,
    pub stat: Stat,
}

impl Versions {
    /// `None` if the destination has kept none.
    pub fn of(destination: &Path) -> io::Result<Option<Self>> {
        match Tree::open(destination).and_then(|tree| Self::within(&tree, false)) {
            Err(error) if is_absent(&error) => Ok(None),
            versions => versions.map(Some),
        }
    }

    pub(crate) fn within(destination: &Tree, create: bool) -> io::Result<Self> {
        let folder = open_folder(&destination.root, format!("{WORK_PREFIX}-versions").as_bytes(), create)?;
        Ok(Self(Tree::at(folder)))
    }

    /// Keeps the file at `path` without moving it, and forgets all but the newest `count`.
    /// Returns the folders that must be flushed.
    pub(crate) fn keep(
        &mut self,
        destination: &mut Tree,
        path: &RelPath,
        count: usize,
    ) -> io::Result<Vec<File>> {
        let Some(stat) = destination.stat(path)?.filter(|stat| stat.kind == Kind::File) else {
            return Ok(Vec::new());
        };
        let (folder, kept) = (self.0.folder(path, true)?, self.of_file(path)?);
        // An earlier try has come this far.
        if kept.first().is_some_and(|newest| newest.stat.stamp.inode == stat.stamp.inode) {
            return Ok(Vec::new());
        }
        // A clock that was set back must not make this look older than the others.
        let after_newest = kept.first().map(|newest| newest.replaced_at + TimeDelta::nanoseconds(1));
        let name = Utc::now().max(after_newest.unwrap_or_default()).format(NAME).to_string();
        if linkat(&destination.folder(&path.folder(), false)?, path.name(), &folder, &name, AtFlags::empty())
            .is_err()
        {
            copy_whole(&destination.open_file(path)?.0, &stat, &folder, WORK_PREFIX, name.as_bytes())?;
        }
        kept.iter().skip(count - 1).try_for_each(|oldest| self.forget(oldest))?;

        let above =
            std::iter::successors(Some(path.clone()), |path| (!path.is_root()).then(|| path.folder()));
        let changed = above.take(if kept.is_empty() { usize::MAX } else { 1 });
        let changed: Vec<_> =
            changed.map(|folder| self.0.folder(&folder, false)).collect::<Result<_, _>>()?;
        changed.iter().chain([&destination.root]).map(|folder| folder.try_clone()).collect()
    }

    /// Newest first.
    fn of_file(&mut self, path: &RelPath) -> io::Result<Vec<Kept>> {
        let (folder, mut found) = (self.0.folder(path, false)?, Vec::new());
        for entry in Dir::read_from(&folder)? {
            let entry = entry?;
            if let Ok(time) = NaiveDateTime::parse_from_str(&entry.file_name().to_string_lossy(), NAME) {
                found.push((
                    time.and_utc(),
                    Stat::from(statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)?),
                ));
            }
        }
        found.retain(|(_, stat)| stat.kind == Kind::File);
        found.sort_by_key(|&(time, _)| std::cmp::Reverse(time));
        let numbered = (1..).zip(found).map(|(number, (replaced_at, stat))| Kept {
            path: path.clone(),
            number,
            replaced_at,
            stat,
        });
        Ok(numbered.collect())
    }

    /// Gives `each` all versions of the file at `path`, and of the files below it.
    pub fn each<E: From<io::Error>>(
        &mut self,
        path: &RelPath,
        mut each: impl FnMut(&mut Self, Kept) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut walk = Walk::below(path.clone());
        let entered = std::cell::RefCell::new(vec![path.clone()]);
        while !walk.is_done() {
            let enter = |folder: &RelPath| {
                entered.borrow_mut().push(folder.clone());
                true
            };
            for found in walk.advance(&mut self.0, 1000, enter) {
                if let Found::Unreadable(_, error) = found {
                    return Err(error.into());
                }
            }
            for file in entered.take() {
                match self.of_file(&file) {
                    Err(error) if is_absent(&error) => {}
                    versions => versions?.into_iter().try_for_each(|kept| each(self, kept))?,
                }
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, kept: &Kept) -> io::Result<()> {
        unlinkat(&self.0.folder(&kept.path, false)?, kept.name(), AtFlags::empty())?;
        self.0.prune(kept.path.clone());
        self.0.forget_folders();
        Ok(())
    }

    /// Copies a version to `path` in `target`, where nothing may be yet.
    pub fn restore(&mut self, kept: &Kept, target: &mut Tree, path: &RelPath) -> io::Result<()> {
        if target.stat(path)?.is_some() {
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "something is there already, and is not overwritten",
            ));
        }
        let (file, stat) =
            crate::tree::open_file(&*self.0.folder(&kept.path, false)?, kept.name().as_bytes())?;
        let folder = target.folder(&path.folder(), true)?;
        copy_whole(&file, &stat, &folder, WORK_PREFIX, path.name())?;
        folder.sync_all()
    }
}

impl Kept {
    fn name(&self) -> String {
        self.replaced_at.format(NAME).to_string()
    }
}
