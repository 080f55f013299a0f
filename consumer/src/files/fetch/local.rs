//! Looks for a file's content in the destination, before any of it is asked for.

use std::{fs::File, io, os::unix::fs::MetadataExt, sync::Arc};

use towpath_disk::Staging;
use towpath_node::blocking;
use towpath_store::Fault;
use towpath_wire::Version;

use super::{
    LARGE_FILE,
    delta::DeltaBases,
    part::{ContentCheck, PartialDownload},
};
use crate::files::{
    FileFeed, FileTask,
    place::{download, identical, spare},
    records::FileRecord,
    state_read_fault,
};

pub(super) enum LocalContent {
    /// The path has that content already.
    InPlace(File),
    /// The part holds whatever was to be had here in one piece, from nothing to everything.
    Part(Box<PartialDownload>, DeltaBases),
}

pub(super) async fn start(
    feed: &Arc<FileFeed>,
    task: &FileTask,
    version: Version,
) -> Result<LocalContent, Fault> {
    let (feed, path, name, remnant) = (
        feed.clone(),
        task.item.path.clone(),
        task.part(),
        task.remnant(),
    );
    let known = tokio::try_join!(
        feed.records.get([&path]),
        feed.records.with_content(&version)
    );
    let (records, holders) = known.map_err(state_read_fault)?;
    blocking(move || {
        let look = || {
            let mut staging = feed.staging()?;
            let saved = records.get(&path).and_then(|record| record.saved);
            let mut whole = None;
            if let Some((file, stat)) = identical(&mut staging.tree, &path, &version, saved) {
                // A new mtime or mode would reach the file's other names too.
                if stat.version(version.hash) == version || file.metadata()?.nlink() == 1 {
                    return Ok(LocalContent::InPlace(file));
                }
                whole = Some(file);
            } else if let Some(mut aside) = feed.set_aside(&staging.tree)? {
                whole = aside.with_content(&path, version.size, &version.hash)?;
            }
            // A part is a download that had ended when the node did.
            let _ = staging.rename(&name, &download(&version.hash));
            let whole = whole.or_else(|| whole_copy(&mut staging, &holders, &version));
            let bases = DeltaBases::new(
                [staging.tree.open_file(&path), staging.read(&remnant)]
                    .into_iter()
                    .flatten(),
                &version,
            );
            Ok(LocalContent::Part(
                PartialDownload::open(
                    &feed,
                    staging,
                    download(&version.hash),
                    (version, ContentCheck::Hash),
                    whole,
                )?
                .into(),
                bases,
            ))
        };
        look().map_err(|error: io::Error| feed.cannot_write(&error))
    })
    .await
}

/// A file to copy from. There is none if a large spare could simply be taken.
fn whole_copy(staging: &mut Staging, holders: &[FileRecord], version: &Version) -> Option<File> {
    let (spare, download) = (spare(&version.hash), download(&version.hash));
    // One that has another name too must stay apart from the new file.
    let is_alone = || {
        staging
            .read(&spare)
            .is_ok_and(|(file, _)| file.metadata().is_ok_and(|file| file.nlink() == 1))
    };
    if version.size > LARGE_FILE
        && staging.read(&download).is_err()
        && is_alone()
        && staging.rename(&spare, &download).is_ok()
    {
        return None;
    }
    // In this order, a file on its way from being a holder to being a spare is found as one of them.
    let held = holders.iter().find_map(|record| {
        let (file, stat) = staging.tree.open_file(&record.path).ok()?;
        stat.stamp
            .unwritten_since(&record.saved?.stamp)
            .then_some(file)
    });
    held.or_else(|| Some(staging.read(&spare).ok()?.0))
}
