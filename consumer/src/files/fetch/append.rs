//! Fetches only the new end of a file that is appended to.
//!
//! A version must appear whole, so it is never appended to in place. Instead a large file has two copies, which
//! take turns: the one that was replaced stands by in the work folder, and is brought up to date for the next version.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex},
};

use towpath_disk::{Staging, is_only_reader};
use towpath_node::{blocking, lock};
use towpath_store::Fault;
use towpath_wire::{Hash, Put, RelPath, Version};

use super::{LARGE_FILE, delta::DeltaBases, part::PartialDownload, source};
use crate::files::{FileFeed, FileTask, place::download, records::SavedFile, state_read_fault};

/// A smaller file is as quickly fetched whole.
const MIN_SIZE: u64 = 128 << 10;
/// Beyond this many files, all are forgotten, and each is read once more.
const MAX_FILES: usize = 1024;

/// For each large file that was last fetched in this way: the state of its hash.
#[derive(Default)]
pub(crate) struct AppendCache(Mutex<HashMap<RelPath, AppendedVersion>>);

#[derive(Clone)]
struct AppendedVersion {
    hash: Hash,
    hasher: Box<blake3::Hasher>,
    /// The version that it was made from, and begins with.
    base: Version,
    /// More versions are likely to follow soon.
    goes_on: bool,
}

impl AppendCache {
    /// Whether the file that `version` replaces at `path` should stand by.
    pub(crate) fn wants_standby(
        &self,
        path: &RelPath,
        version: &Version,
        replaced: &Version,
    ) -> bool {
        lock(&self.0)
            .get(path)
            .is_some_and(|last| last.goes_on && last.hash == version.hash && last.base == *replaced)
    }
}

/// The whole version. `None` if it does not begin with the one that is here, or that cannot be told cheaply.
pub(super) async fn fetch(
    feed: &Arc<FileFeed>,
    task: &FileTask,
    put: &Put,
) -> Result<Option<PartialDownload>, Fault> {
    let path = &task.item.path;
    let version = put.version;
    let record = feed
        .records
        .get([path])
        .await
        .map_err(state_read_fault)?
        .remove(path);
    let is_base = |saved: &SavedFile| {
        !saved.expired && (MIN_SIZE..version.size).contains(&saved.version.size)
    };
    let Some(saved) = record.and_then(|record| record.saved).filter(is_base) else {
        return Ok(None);
    };
    let last = lock(&feed.slots.appended.0)
        .remove(path)
        .filter(|last| last.hash == saved.version.hash);
    let goes_on = put.growing || last.is_some();

    let (beginner, begun) = (feed.clone(), task.clone());
    let begin = move || {
        begin(&beginner, &begun, version, saved, last)
            .map_err(|error| beginner.cannot_write(&error))
    };
    let Some(part) = feed.common.scope.writing(begin).await? else {
        return Ok(None);
    };
    let flow = source::open(feed, task, put, part.held(), DeltaBases::default()).await?;
    let part = part.fill(flow).await?;
    if part.is_full() && part.hash() != version.hash {
        blocking(move || part.discard()).await;
        return Ok(None);
    }
    if version.size > LARGE_FILE {
        let mut all = lock(&feed.slots.appended.0);
        if all.len() >= MAX_FILES {
            all.clear();
        }
        let extension = AppendedVersion {
            hash: version.hash,
            hasher: part.hasher(),
            base: saved.version,
            goes_on,
        };
        all.insert(path.clone(), extension);
    }
    Ok(Some(part))
}

/// A part that holds the saved version. It blocks.
fn begin(
    feed: &Arc<FileFeed>,
    task: &FileTask,
    version: Version,
    saved: SavedFile,
    last: Option<AppendedVersion>,
) -> io::Result<Option<PartialDownload>> {
    let mut staging = feed.staging()?;
    let path = &task.item.path;
    let name = download(&version.hash);
    let Ok((current, stat)) = staging.tree.open_file(path) else {
        return Ok(None);
    };
    // An earlier try may have come further.
    if stat.stamp != saved.stamp || staging.stat(&name).is_ok() {
        return Ok(None);
    }
    if last
        .as_ref()
        .is_some_and(|last| is_ready(&staging, &task.standby(), &last.base))
    {
        staging.rename(&task.standby(), &name)?;
        catch_up(&current, &staging.file(&name)?, saved.version.size)?;
    } else {
        staging.discard(&task.standby())?;
        if staging.free_bytes()? > version.size {
            towpath_disk::copy(&current, &staging.file(&name)?, saved.version.size)?;
        } else if saved.growing && current.metadata()?.nlink() == 1 {
            // An unfinished version must not take the room that its successor needs.
            staging.withdraw(path, &name)?;
        } else {
            return Ok(None);
        }
    }
    PartialDownload::resume(feed, staging, name, version, last.map(|last| last.hasher)).map(Some)
}

/// Whether the standby is that version, and no other name or reader would see it change.
fn is_ready(staging: &Staging, standby: &str, version: &Version) -> bool {
    staging.read(standby).is_ok_and(|(file, stat)| {
        stat.stamp.size == version.size
            && stat.stamp.modified() == version.mtime
            && file.metadata().is_ok_and(|file| file.nlink() == 1)
            && is_only_reader(&file)
    })
}

fn catch_up(mut current: &File, mut standby: &File, size: u64) -> io::Result<()> {
    let length = standby.seek(SeekFrom::End(0))?;
    current.seek(SeekFrom::Start(length))?;
    io::copy(&mut current.take(size.saturating_sub(length)), &mut standby).map(drop)
}
