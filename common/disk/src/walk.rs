//! Lists a tree in pieces, so that neither memory nor a pause grows with its size.

use std::{fs::File, io, sync::Arc};

use rustix::fs::{AtFlags, Dir, statat};
use towpath_wire::{RelPath, cause};

use crate::{FileKind, FileStat, Tree, is_absent};

pub enum WalkEntry {
    /// Anything but a folder that was entered.
    Entry(RelPath, FileStat),
    Unreadable(RelPath, io::Error),
}

pub struct Walk {
    start: Option<RelPath>,
    /// The folders being read, outermost first.
    open: Vec<(RelPath, Arc<File>, Dir)>,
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

    /// Goes on for up to `limit` names, into the folders that `enter` allows.
    pub fn advance(
        &mut self,
        tree: &mut Tree,
        limit: usize,
        enter: impl Fn(&RelPath) -> bool,
    ) -> Vec<WalkEntry> {
        let mut found = Vec::new();
        if let Some(start) = self.start.take() {
            found.extend(self.enter(tree, start));
        }
        for _ in 0..limit {
            let Some((folder, handle, names)) = self.open.last_mut() else {
                break;
            };
            let entry = match names.read() {
                Some(Ok(entry)) => entry,
                ended => {
                    found.extend(
                        ended
                            .and_then(Result::err)
                            .and_then(|error| unreadable(folder.clone(), error.into())),
                    );
                    self.open.pop();
                    continue;
                }
            };
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") || RelPath::is_work_file(name) {
                continue;
            }
            let path = match folder.join(name) {
                Ok(path) => path,
                Err(why) => {
                    found.push(WalkEntry::Unreadable(
                        folder.clone(),
                        io::Error::other(cause!("below-folder", "below it, {why}", why)),
                    ));
                    continue;
                }
            };
            found.extend(
                match statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW).map(FileStat::from) {
                    Ok(stat) if stat.kind == FileKind::Folder && enter(&path) => {
                        self.enter(tree, path)
                    }
                    Ok(stat) => Some(WalkEntry::Entry(path, stat)),
                    Err(error) => unreadable(path, error.into()),
                },
            );
        }
        found
    }

    fn enter(&mut self, tree: &mut Tree, folder: RelPath) -> Option<WalkEntry> {
        match tree
            .folder(&folder, false)
            .and_then(|handle| Ok((Dir::read_from(&handle)?, handle)))
        {
            Ok((names, handle)) => {
                self.open.push((folder, handle, names));
                None
            }
            Err(error) => unreadable(folder, error),
        }
    }
}

/// What vanishes during a walk was simply not found.
fn unreadable(path: RelPath, error: io::Error) -> Option<WalkEntry> {
    (!is_absent(&error)).then_some(WalkEntry::Unreadable(path, error))
}
