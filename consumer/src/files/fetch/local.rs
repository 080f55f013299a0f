//! Looks for a file's content in the destination, before any of it is asked for.

use std::{fs::File, io, sync::Arc};

use towpath_disk::Staging;
use towpath_node::blocking;
use towpath_store::Fault;
use towpath_wire::Version;

use super::{LARGE, part::Part};
use crate::files::{
    Feed, Task,
    place::{identical, spare},
    records::Record,
};

pub(super) enum Start {
    /// The path has that content already.
    InPlace(File),
    /// It holds whatever was to be had here, from nothing to everything.
    Part(Box<Part>),
}

pub(super) async fn start(feed: &Arc<Feed>, task: &Task, version: Version) -> Result<Start, Fault> {
    let (feed, path, name) = (feed.clone(), task.item.path.clone(), task.part().unwrap_or_default());
    let known = tokio::try_join!(feed.records.get([&path]), feed.records.holders(&version.hash));
    let (records, holders) = known.map_err(|error| Fault::Retry(format!("{error:#}")))?;
    blocking(move || {
        let look = || {
            let mut staging = feed.staging()?;
            let saved = records.get(&path).and_then(|record| record.saved);
            if let Some((file, _)) = identical(&mut staging.tree, &path, &version, saved) {
                return Ok(Start::InPlace(file));
            }
            // A file on its way from being a holder to being a spare is found as one or the other.
            let taken = version.size > LARGE && staging.rename(&spare(&version.hash), &name).is_ok();
            let source = (!taken).then(|| {
                holder(&mut staging, &holders).or_else(|| Some(staging.read(&spare(&version.hash)).ok()?.0))
            });
            Part::open(&feed, staging, name, version, source.flatten()).map(|part| Start::Part(part.into()))
        };
        look().map_err(|error: io::Error| feed.cannot_write(&error))
    })
    .await
}

fn holder(staging: &mut Staging, holders: &[Record]) -> Option<File> {
    holders.iter().find_map(|record| {
        let (file, stat) = staging.tree.open_file(&record.path).ok()?;
        stat.stamp.unwritten_since(&record.saved?.stamp).then_some(file)
    })
}
