//! Gets a file's content into the work folder, from the nearest place that has it.
//!
//! The folder itself comes first: the path, the files that are set aside, the rename cache, other
//! paths with the same content, and an interrupted download. Only the rest is fetched.

use std::fs::File;
use std::io;
use std::sync::Arc;

use towpath_fs::Staging;
use towpath_runtime::Failure;
use towpath_wire::{RelPath, Version};

use super::inspect::{has_one_name, open_if_identical};
use super::kept_versions::set_aside;
use super::partial::{ContentCheck, PartialDownload};
use super::root::FolderRoot;
use super::{append, work_files};
use crate::fetch::delta::DeltaBases;
use crate::sink::file_sink::{ContentSource, SinkOperation};
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_state::state_read_failure;
use crate::state::file_task::{FileTask, ForeignContent, LARGE_FILE};

/// How much of a content the folder has.
enum LocalContent {
    /// The path has that content already.
    InPlace(File),
    /// The download holds what could be had here in one piece, from nothing to everything.
    Partial(Box<PartialDownload>, DeltaBases),
}

pub(crate) async fn receive(
    root: &Arc<FolderRoot>,
    task: &FileTask,
    version: Version,
    source: &dyn ContentSource,
) -> Result<SinkOperation, Failure> {
    if let Some(content) = &task.foreign {
        return receive_foreign(root, task, version, content, source).await;
    }
    let is_appended = task.item.put().is_some_and(|put| put.appended);
    let download = if is_appended
        && let Some(download) = append::receive(root, task, version, source).await?
    {
        download
    } else {
        match find_local_content(root, task, version).await? {
            LocalContent::InPlace(file) => return Ok(SinkOperation::Adopt(file)),
            LocalContent::Partial(download, bases) => download.fill(source, bases).await?,
        }
    };
    let is_wanted_elsewhere = root
        .content_locks
        .is_wanted_besides(&version.hash, task.path());
    let file = download
        .finish(work_files::staged(task), is_wanted_elsewhere)
        .await?;
    Ok(SinkOperation::Place(file))
}

async fn find_local_content(
    root: &Arc<FolderRoot>,
    task: &FileTask,
    version: Version,
) -> Result<LocalContent, Failure> {
    let path = task.path().clone();
    let staged = work_files::staged(task);
    let records = &root.state.records;
    let (own, same_content) =
        tokio::try_join!(records.get([&path]), records.with_content(&version))
            .map_err(state_read_failure)?;
    let saved = own.get(&path).and_then(|record| record.saved);
    let search = LocalSearch {
        path,
        version,
        staged,
        saved,
        same_content,
    };
    root.blocking(move |root| search.run(root).map_err(|error| root.write_failure(&error)))
        .await
}

/// The search for one version in the folder.
struct LocalSearch {
    path: RelPath,
    version: Version,
    /// The name of the task's staged work file.
    staged: String,
    saved: Option<SavedFile>,
    /// Other files that were saved with this content.
    same_content: Vec<FileRecord>,
}

impl LocalSearch {
    fn run(&self, root: &Arc<FolderRoot>) -> io::Result<LocalContent> {
        let Self { path, version, .. } = self;
        let mut staging = root.staging()?;
        let mut whole = None;
        if let Some((file, stat)) = open_if_identical(&mut staging.tree, path, version, self.saved)
        {
            // A new mtime or mode would reach the file's other names too, so then it is copied.
            if stat.version(version.hash) == *version || has_one_name(&file)? {
                return Ok(LocalContent::InPlace(file));
            }
            whole = Some(file);
        } else if let Some(mut aside) = set_aside(root, &staging.tree)? {
            whole = aside.with_content(path, version.size, &version.hash)?;
        }
        // A staged file that exists already is a download that had finished when the node stopped.
        let _ = staging.rename(&self.staged, &work_files::download(&version.hash));
        let whole = whole.or_else(|| self.copy_under_other_name(&mut staging));
        let similar = [
            staging.tree.open_file(path),
            staging.read(&work_files::delta_base(path)),
        ];
        let bases = DeltaBases::new(similar.into_iter().flatten(), version);
        let download = PartialDownload::open(root, staging, *version, ContentCheck::Hash, whole)?;
        Ok(LocalContent::Partial(Box::new(download), bases))
    }

    /// A file to copy the content from. A large file in the rename cache is not copied: it becomes
    /// the download itself, and then the result is `None`.
    fn copy_under_other_name(&self, staging: &mut Staging) -> Option<File> {
        let cached = work_files::rename_cache(&self.version.hash);
        let download = work_files::download(&self.version.hash);
        // A cached file that has another name too must stay separate from the new file.
        let is_cached_alone = || {
            staging
                .read(&cached)
                .is_ok_and(|(file, _)| has_one_name(&file).unwrap_or(false))
        };
        let may_take =
            self.version.size > LARGE_FILE && staging.read(&download).is_err() && is_cached_alone();
        if may_take && staging.rename(&cached, &download).is_ok() {
            return None;
        }
        // In this order, a file that moves from its path into the cache is found in one of the two.
        let in_place = self.same_content.iter().find_map(|record| {
            let (file, stat) = staging.tree.open_file(&record.path).ok()?;
            stat.stamp
                .unwritten_since(&record.saved?.stamp)
                .then_some(file)
        });
        in_place.or_else(|| Some(staging.read(&cached).ok()?.0))
    }
}

/// Receives a file that another system has announced, and computes its hash on the way.
async fn receive_foreign(
    root: &Arc<FolderRoot>,
    task: &FileTask,
    announced: Version,
    content: &ForeignContent,
    source: &dyn ContentSource,
) -> Result<SinkOperation, Failure> {
    let path = task.path().clone();
    let content = content.clone();
    let opening = root.blocking(move |root| {
        open_foreign_download(root, &path, announced, content)
            .map_err(|error| root.write_failure(&error))
    });
    let download = opening.await?.fill(source, DeltaBases::default()).await?;
    let version = Version {
        hash: download.hash(),
        ..announced
    };
    let staged = work_files::staged(&task.clone().with_version(version));
    let file = download.finish(staged, false).await?;
    Ok(SinkOperation::PlaceHashed(version, file))
}

fn open_foreign_download(
    root: &Arc<FolderRoot>,
    path: &RelPath,
    version: Version,
    content: ForeignContent,
) -> io::Result<PartialDownload> {
    let mut staging = root.staging()?;
    let Some(identity) = content.identity else {
        // Without a checksum, nothing would show that an earlier try had begun another version.
        staging.discard(&work_files::download(&version.hash))?;
        return PartialDownload::open(root, staging, version, ContentCheck::SizeOnly, None);
    };
    let mut candidates = Vec::new();
    if let Some((old_path, hash)) = content.renamed_from {
        candidates.push(staging.tree.open_file(&old_path));
        candidates.push(staging.read(&work_files::rename_cache(&hash)));
    }
    candidates.push(staging.tree.open_file(path));
    let same_size = candidates
        .into_iter()
        .flatten()
        .find(|(_, stat)| stat.stamp.size == version.size)
        .map(|(file, _)| file);
    PartialDownload::open(
        root,
        staging,
        version,
        ContentCheck::Foreign(identity),
        same_size,
    )
}
