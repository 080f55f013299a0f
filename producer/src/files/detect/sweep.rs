//! Finds the removals that events have missed.
//!
//! A scan reads the disk, and so names only files that are there. A *sweep* reads the journal, and
//! names the files that are gone. It runs a step at a time, between other work.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use towpath_wire::RelPath;

use crate::files::root::ShareRoot;

const PATHS_PER_STEP: u32 = 2000;

/// The unfinished sweeps of one share. The one at the front takes the next step, and then goes to
/// the back.
#[derive(Default)]
pub(super) struct JournalSweeps(VecDeque<JournalSweep>);

struct JournalSweep {
    folder: RelPath,
    last_checked: Option<RelPath>,
}

impl JournalSweeps {
    /// Requests a sweep of the journal's files below `folder`.
    pub(super) fn request(&mut self, folder: RelPath) {
        self.0.push_back(JournalSweep {
            folder,
            last_checked: None,
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks the next journal entries against the disk. Returns the paths that are gone.
    pub(super) async fn step(&mut self, root: &Arc<ShareRoot>) -> Result<Vec<RelPath>> {
        let Some(mut sweep) = self.0.pop_front() else {
            return Ok(Vec::new());
        };
        let entries = root
            .journal
            .files_below(&sweep.folder, sweep.last_checked.as_ref(), PATHS_PER_STEP)
            .await?;
        if entries.len() == PATHS_PER_STEP as usize {
            sweep.last_checked = entries.last().map(|entry| entry.path.clone());
            self.0.push_back(sweep);
        }
        let gone = root.with_tree(move |root, tree| {
            entries
                .into_iter()
                .map(|entry| entry.path)
                .filter(|path| root.rules.is_gone(tree, path))
                .collect()
        });
        Ok(gone.await?)
    }
}
