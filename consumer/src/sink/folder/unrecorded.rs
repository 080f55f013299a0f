//! Walks the folder, and recognises the files that a feed has saved without using its records.
//!
//! Each saved file names its writer in an extended attribute, which survives the loss of the state.

use std::io;
use std::sync::Arc;

use towpath_fs::{Tree, Walk, WalkEntry, hash_file};
use towpath_platform::FileKind;
use towpath_store::now;
use towpath_wire::RelPath;

use super::root::FolderRoot;
use super::writer_tag::{may_be_written_by, tagged_writer};
use crate::state::file_records::SavedFile;

/// How many names one step of the walk reads.
const NAMES_PER_STEP: usize = 1000;

/// A walk through all selected files of the folder. Its steps run on another thread, so they take
/// the walk and give it back.
pub(crate) struct DestinationWalk {
    root: Arc<FolderRoot>,
    tree: Tree,
    walk: Walk,
}

impl DestinationWalk {
    /// `None` if the folder does not exist yet. Fails while one of its disks is not mounted.
    pub(crate) async fn start(root: &Arc<FolderRoot>) -> io::Result<Option<Self>> {
        let tree = root.blocking(|root| root.guard.open_existing()).await?;
        Ok(tree.map(|tree| Self {
            root: root.clone(),
            tree,
            walk: Walk::below(RelPath::root()),
        }))
    }

    pub(crate) fn is_done(&self) -> bool {
        self.walk.is_done()
    }

    pub(crate) fn next_files(mut self) -> (Self, Vec<RelPath>) {
        let selector = &self.root.settings.selector;
        let selected_file = |found| match found {
            WalkEntry::Entry(path, stat)
                if stat.kind == FileKind::File && selector.selects(&path) =>
            {
                Some(path)
            }
            _ => None,
        };
        let found = self.walk.advance(&mut self.tree, NAMES_PER_STEP, |folder| {
            !selector.excludes(folder)
        });
        let paths = found.into_iter().filter_map(selected_file).collect();
        (self, paths)
    }

    /// Returns each path with what the feed saved there, or with `None` if the file is not its own.
    pub(crate) fn identify(
        mut self,
        paths: Vec<RelPath>,
    ) -> (Self, Vec<(RelPath, Option<SavedFile>)>) {
        let mut identified = Vec::new();
        for path in paths {
            let saved = self.own_file(&path).ok().flatten();
            identified.push((path, saved));
        }
        (self, identified)
    }

    /// `None` unless the feed has saved this very content under this name, and no other
    /// subscription wants the file.
    fn own_file(&mut self, path: &RelPath) -> io::Result<Option<SavedFile>> {
        let (file, stat) = self.tree.open_file(path)?;
        if !may_be_written_by(&file, &self.root.writer) {
            return Ok(None);
        }
        let Some(hash) = hash_file(&file, &stat)? else {
            return Ok(None);
        };
        if self.root.neighbours.still_want(path, &hash)?
            || tagged_writer(&file, path, &hash)?.is_none()
        {
            return Ok(None);
        }
        Ok(Some(SavedFile {
            version: stat.version(hash),
            stamp: stat.stamp,
            at: now(),
            expired: false,
            growing: false,
        }))
    }
}
