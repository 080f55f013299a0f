//! Finds the files in a mirror's folder that its records do not have.
//!
//! After its state is lost or restored, a mirror has files that it saved and has forgotten. Their notes show that
//! they are its own. Once they are recorded again, verification removes those that the source no longer has.

use std::{io, sync::Arc};

use anyhow::Result;
use towpath_disk::{Found, Kind, Tree, Walk, hash_file, may_be_written_by, noted_writer};
use towpath_node::{blocking, lock};
use towpath_store::now;
use towpath_wire::{Cause, RelPath, cause};

use super::{
    FileFeed,
    records::{FileRecord, SavedFile},
};

/// How many names are looked at in one go.
const STEP: usize = 1000;

#[derive(Default)]
pub(super) struct UnrecordedFiles {
    /// How many were the feed's own, and are now recorded.
    pub(super) claimed: u64,
    /// How many are somebody else's, and the first of those.
    foreign: u64,
    example: Option<RelPath>,
}

impl UnrecordedFiles {
    /// What a verification says of the files that it has not compared.
    pub(super) fn note(&self) -> Option<Cause> {
        let example = self.example.as_ref()?;
        Some(cause!(
            "foreign-files",
            "files that it did not save, and leaves alone: {count}, such as {example}",
            count = self.foreign,
            example
        ))
    }
}

impl FileFeed {
    /// Walks the whole folder. It does nothing before the feed has been told what the source has.
    pub(super) async fn claim_strays(self: &Arc<Self>) -> Result<Option<UnrecordedFiles>> {
        let standing = lock(&self.view).checkpoint.clone();
        let Some(position) = standing.position.filter(|_| standing.started) else {
            return Ok(None);
        };
        let feed = self.clone();
        let Ok(tree) = blocking(move || feed.guard.existing()).await else {
            return Ok(None);
        };
        let mut strays = UnrecordedFiles::default();
        let Some(mut tree) = tree else {
            return Ok(Some(strays));
        };
        let mut walk = Walk::below(RelPath::root());
        while !walk.is_done() {
            let feed = self.clone();
            let mut paths;
            (paths, walk, tree) =
                blocking(move || (next_files(&feed, &mut walk, &mut tree), walk, tree)).await;
            let records = self.records.get(&paths).await?;
            let is_known = |record: &FileRecord| record.listed.is_some() || record.saved.is_some();
            paths.retain(|path| !records.get(path).is_some_and(is_known));

            let feed = self.clone();
            let judged: Vec<_>;
            (judged, tree) = blocking(move || {
                let judge = |path| (own_file(&feed, &mut tree, &path).ok().flatten(), path);
                (paths.into_iter().map(judge).collect(), tree)
            })
            .await;
            let mut own = Vec::new();
            for (saved, path) in judged {
                if saved.is_some() {
                    let epoch = position.epoch.clone();
                    own.push(FileRecord {
                        path,
                        epoch,
                        seq: 0,
                        listed: None,
                        skipped: false,
                        saved,
                    });
                } else {
                    strays.foreign += 1;
                    strays.example.get_or_insert(path);
                }
            }
            if !own.is_empty() {
                strays.claimed += own.len() as u64;
                self.store().commit(self.records.put_unknown(own)).await?;
            }
        }
        Ok(Some(strays))
    }
}

fn next_files(feed: &FileFeed, walk: &mut Walk, tree: &mut Tree) -> Vec<RelPath> {
    let selector = &feed.into.selector;
    let selected = |found| match found {
        Found::Entry(path, stat) if stat.kind == Kind::File && selector.selects(&path) => {
            Some(path)
        }
        _ => None,
    };
    walk.advance(tree, STEP, |folder| !selector.excludes(folder))
        .into_iter()
        .filter_map(selected)
        .collect()
}

/// `None` unless the feed has saved this very content under this name, and has not left it to another subscription.
fn own_file(feed: &FileFeed, tree: &mut Tree, path: &RelPath) -> io::Result<Option<SavedFile>> {
    let (file, stat) = tree.open_file(path)?;
    if !may_be_written_by(&file, &feed.writer) {
        return Ok(None);
    }
    let Some(hash) = hash_file(&file, &stat)? else {
        return Ok(None);
    };
    if feed.neighbour_with(path, &hash, true)?.is_some() {
        return Ok(None);
    }
    let saved = SavedFile {
        version: stat.version(hash),
        stamp: stat.stamp,
        at: now(),
        expired: false,
        growing: false,
    };
    Ok(noted_writer(&file, path, &hash)?.map(|_| saved))
}
