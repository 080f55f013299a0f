//! For `hold`: keeps files open that may be finished and are not yet copied, in case they are deleted first.

use std::{collections::HashMap, fs::File, sync::Mutex};

use towpath_disk::Stat;
use towpath_node::lock;
use towpath_wire::RelPath;

use super::{
    look::{DuePath, PathExaminer, PathObservation},
    read::{HashedVersion, ReadPlan},
};

/// Each takes a descriptor.
const MAX_FILES: usize = 2048;

#[derive(Default)]
pub(super) struct PinnedFiles(Mutex<HashMap<RelPath, (File, Stat)>>);

impl PinnedFiles {
    pub(super) fn pin(&self, path: &RelPath, file: File, stat: Stat) {
        let mut files = lock(&self.0);
        if files.len() < MAX_FILES || files.contains_key(path) {
            files.insert(path.clone(), (file, stat));
        }
    }

    pub(super) fn unpin(&self, path: &RelPath) {
        lock(&self.0).remove(path);
    }

    /// Reads the path's pinned file, if that has lost its name and is unchanged. `found` is what the path
    /// has now. It blocks.
    pub(super) fn read_if_gone(
        &self,
        looker: &PathExaminer,
        candidate: &DuePath,
        found: Option<Stat>,
    ) -> Option<HashedVersion> {
        let (file, stat) = {
            let mut files = lock(&self.0);
            let inode = files.get(&candidate.path)?.1.stamp.inode;
            if found.is_some_and(|found| found.stamp.inode == inode) {
                return None;
            }
            files.remove(&candidate.path)?
        };
        match ReadPlan::new(&candidate.path, stat, candidate.known.clone(), false)
            .read(looker, &file)
        {
            PathObservation::Read(read) => Some(HashedVersion {
                is_gone: true,
                survives_writes: true,
                ..read
            }),
            _ => None,
        }
    }
}
