//! Finds the files in a mirror's folder that its records do not have.
//!
//! After its state is lost or restored, a mirror has files that it saved and has forgotten. Once
//! those are recorded again, a verification removes the ones that the source no longer has.

use std::sync::Arc;

use anyhow::Result;
use towpath_runtime::blocking;
use towpath_wire::{Cause, RelPath, cause};

use crate::files::view::SharedFileView;
use crate::sink::folder::root::FolderRoot;
use crate::sink::folder::unrecorded::DestinationWalk;
use crate::state::file_records::FileRecord;
use crate::state::file_state::FileState;

#[derive(Default)]
pub(crate) struct UnrecordedFiles {
    /// How many were the feed's own, and are now recorded.
    pub(crate) own: u64,
    /// How many are somebody else's.
    foreign: u64,
    first_foreign: Option<RelPath>,
}

impl UnrecordedFiles {
    /// What a verification says about the files that it has not compared.
    pub(crate) fn note(&self) -> Option<Cause> {
        let example = self.first_foreign.as_ref()?;
        Some(cause!(
            "foreign-files",
            "files that it did not save, and leaves alone: {count}, such as {example}",
            count = self.foreign,
            example
        ))
    }
}

/// Walks the whole folder, and records the feed's own files as saved but not listed. `None` if it
/// is too early: the first listing has not ended, or a disk is not mounted.
pub(crate) async fn record_own_files(
    root: &Arc<FolderRoot>,
    state: &FileState,
    view: &SharedFileView,
) -> Result<Option<UnrecordedFiles>> {
    let checkpoint = view.lock().checkpoint.clone();
    let epoch = match checkpoint.offset {
        Some(offset) if checkpoint.first_listing_done => offset.epoch,
        _ => return Ok(None),
    };
    let mut found = UnrecordedFiles::default();
    let mut walk = match DestinationWalk::start(root).await {
        Ok(Some(walk)) => walk,
        Ok(None) => return Ok(Some(found)),
        Err(_) => return Ok(None),
    };
    while !walk.is_done() {
        let mut paths;
        (walk, paths) = blocking(move || walk.next_files()).await;
        let records = state.records.get(&paths).await?;
        let is_known = |record: &FileRecord| record.listed.is_some() || record.saved.is_some();
        paths.retain(|path| !records.get(path).is_some_and(is_known));

        let identified;
        (walk, identified) = blocking(move || walk.identify(paths)).await;
        let mut own = Vec::new();
        for (path, saved) in identified {
            if saved.is_some() {
                own.push(FileRecord {
                    path,
                    epoch: epoch.clone(),
                    seq: 0,
                    listed: None,
                    skipped: false,
                    saved,
                });
            } else {
                found.foreign += 1;
                found.first_foreign.get_or_insert(path);
            }
        }
        if !own.is_empty() {
            found.own += own.len() as u64;
            state.store.commit(state.records.put_unknown(own)).await?;
        }
    }
    Ok(Some(found))
}
