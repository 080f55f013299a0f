//! Fetches only the new end of a file that is appended to.
//!
//! A version must appear whole, so the file in place is never appended to. Instead a large file has
//! two copies, which take turns. The one that was replaced waits in the work folder as the
//! *standby*, and is brought up to date for the next version.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use towpath_fs::Staging;
use towpath_platform::is_only_reader;
use towpath_runtime::{Failure, blocking};
use towpath_wire::{RelPath, Version};

use super::append_cache::AppendedVersion;
use super::inspect::has_one_name;
use super::partial::PartialDownload;
use super::root::FolderRoot;
use super::work_files;
use crate::fetch::delta::DeltaBases;
use crate::sink::file_sink::ContentSource;
use crate::state::file_records::SavedFile;
use crate::state::file_state::state_read_failure;
use crate::state::file_task::{FileTask, LARGE_FILE};

/// A smaller file is fetched whole just as quickly.
const MIN_SIZE: u64 = 128 << 10;

/// Makes `version` from the saved one and the new end. `None` if it does not begin with the saved
/// version, or if finding that out would not be cheap.
pub(crate) async fn receive(
    root: &Arc<FolderRoot>,
    task: &FileTask,
    version: Version,
    source: &dyn ContentSource,
) -> Result<Option<PartialDownload>, Failure> {
    let path = task.path();
    let records = root
        .state
        .records
        .get([path])
        .await
        .map_err(state_read_failure)?;
    let is_usable = |saved: &SavedFile| {
        !saved.expired && (MIN_SIZE..version.size).contains(&saved.version.size)
    };
    let Some(saved) = records
        .get(path)
        .and_then(|record| record.saved)
        .filter(is_usable)
    else {
        return Ok(None);
    };
    let last = root
        .appended
        .take(path)
        .filter(|last| last.hash == saved.version.hash);
    let expects_more = task.is_growing() || last.is_some();

    let owned_path = path.clone();
    let starting = root.writing(move |root| {
        start_from_saved(root, &owned_path, version, saved, last)
            .map_err(|error| root.write_failure(&error))
    });
    let Some(download) = starting.await? else {
        return Ok(None);
    };
    let download = download.fill(source, DeltaBases::default()).await?;
    if download.is_full() && download.hash() != version.hash {
        blocking(move || download.discard()).await;
        return Ok(None);
    }
    if version.size > LARGE_FILE {
        let appended = AppendedVersion {
            hash: version.hash,
            hasher: download.hasher(),
            base: saved.version,
            expects_more,
        };
        root.appended.insert(path.clone(), appended);
    }
    Ok(Some(download))
}

/// Returns a download that holds the saved version.
fn start_from_saved(
    root: &Arc<FolderRoot>,
    path: &RelPath,
    version: Version,
    saved: SavedFile,
    last: Option<AppendedVersion>,
) -> io::Result<Option<PartialDownload>> {
    let mut staging = root.staging()?;
    let download = work_files::download(&version.hash);
    let standby = work_files::standby(path);
    let Ok((current, stat)) = staging.tree.open_file(path) else {
        return Ok(None);
    };
    // If there is a download already, an earlier try may have come further than the saved version.
    if stat.stamp != saved.stamp || staging.stat(&download).is_ok() {
        return Ok(None);
    }
    if last
        .as_ref()
        .is_some_and(|last| is_standby_usable(&staging, &standby, &last.base))
    {
        staging.rename(&standby, &download)?;
        extend_standby(
            &current,
            &staging.open_work_file(&download)?,
            saved.version.size,
        )?;
    } else {
        staging.discard(&standby)?;
        if staging.free_bytes()? > version.size {
            towpath_fs::copy_contents(
                &current,
                &staging.open_work_file(&download)?,
                saved.version.size,
            )?;
        } else if saved.growing && has_one_name(&current)? {
            // An unfinished version must not take the space that its successor needs.
            staging.withdraw(path, &download)?;
        } else {
            return Ok(None);
        }
    }
    PartialDownload::resume(root, staging, version, last.map(|last| last.hasher)).map(Some)
}

/// Whether the standby is that version, and no other name or reader would see it change.
fn is_standby_usable(staging: &Staging, standby: &str, version: &Version) -> bool {
    staging.read(standby).is_ok_and(|(file, stat)| {
        stat.stamp.size == version.size
            && stat.stamp.modified() == version.mtime
            && has_one_name(&file).unwrap_or(false)
            && is_only_reader(&file)
    })
}

/// Appends to the standby what the current file has beyond it, up to `size`.
fn extend_standby(mut current: &File, mut standby: &File, size: u64) -> io::Result<()> {
    let length = standby.seek(SeekFrom::End(0))?;
    current.seek(SeekFrom::Start(length))?;
    io::copy(&mut current.take(size.saturating_sub(length)), &mut standby)?;
    Ok(())
}
