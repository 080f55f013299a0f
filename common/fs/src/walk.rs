//! Lists a tree in steps, so that neither the memory nor the length of a step grows with its size.

use std::io;
use std::sync::Arc;

use towpath_platform::{FileKind, FileStat, FolderHandle, FolderNames};
use towpath_wire::{RelPath, cause};

use crate::tree::{Tree, is_absent};

/// What a [`Walk`] has found at one path.
pub enum WalkEntry {
    /// Anything except a folder that the walk has entered.
    Entry(RelPath, FileStat),
    /// The listing is incomplete at and below this path.
    Unreadable(RelPath, io::Error),
}

/// A depth-first listing that skips Towpath's own work files, and whatever vanishes meanwhile.
pub struct Walk {
    start: Option<RelPath>,
    /// The folders that are being read, outermost first.
    open: Vec<OpenFolder>,
}

struct OpenFolder {
    path: RelPath,
    handle: Arc<FolderHandle>,
    names: FolderNames,
}

impl Walk {
    pub fn below(folder: RelPath) -> Self {
        Self {
            start: Some(folder),
            open: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.start.is_none() && self.open.is_empty()
    }

    /// Reads up to `limit` more names, and enters the folders for which `may_enter` is true.
    pub fn advance(
        &mut self,
        tree: &mut Tree,
        limit: usize,
        may_enter: impl Fn(&RelPath) -> bool,
    ) -> Vec<WalkEntry> {
        let mut found = Vec::new();
        if let Some(start) = self.start.take() {
            found.extend(self.enter(tree, start));
        }
        for _ in 0..limit {
            if self.is_done() {
                break;
            }
            found.extend(self.step(tree, &may_enter));
        }
        found
    }

    /// Reads one name of the innermost folder, or leaves that folder at its end.
    fn step(&mut self, tree: &mut Tree, may_enter: impl Fn(&RelPath) -> bool) -> Option<WalkEntry> {
        let folder = self.open.last_mut()?;
        let name = match folder.names.next() {
            Some(Ok(name)) => name,
            end => {
                let path = self.open.pop()?.path;
                return unreadable(path, end?.err()?);
            }
        };
        if RelPath::is_work_file(&name) {
            return None;
        }
        let path = match folder.path.join(&name) {
            Ok(path) => path,
            Err(why) => {
                let error = io::Error::other(cause!("below-folder", "below it, {why}", why));
                return Some(WalkEntry::Unreadable(folder.path.clone(), error));
            }
        };
        match folder.handle.stat(&name) {
            Ok(stat) if stat.kind == FileKind::Folder && may_enter(&path) => self.enter(tree, path),
            Ok(stat) => Some(WalkEntry::Entry(path, stat)),
            Err(error) => unreadable(path, error),
        }
    }

    /// Returns an entry only if the folder cannot be read.
    fn enter(&mut self, tree: &mut Tree, path: RelPath) -> Option<WalkEntry> {
        match tree
            .folder(&path)
            .and_then(|handle| Ok((handle.names()?, handle)))
        {
            Ok((names, handle)) => {
                self.open.push(OpenFolder {
                    path,
                    handle,
                    names,
                });
                None
            }
            Err(error) => unreadable(path, error),
        }
    }
}

fn unreadable(path: RelPath, error: io::Error) -> Option<WalkEntry> {
    (!is_absent(&error)).then_some(WalkEntry::Unreadable(path, error))
}
