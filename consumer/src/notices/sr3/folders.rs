//! Applies Sarracenia's notices of folders. One such notice stands for all files in the folder.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use anyhow::Result;
use towpath_config::SubscriptionMode;
use towpath_wire::{Change, Put, RelPath};

use super::history::{RenameTarget, Sr3History, Sr3Time};
use super::intake::Sr3Intake;
use crate::sink::folder::root::FolderRoot;
use crate::sink::folder::subfolders;
use crate::state::file_records::SavedFile;
use crate::state::file_task::{FileTask, ForeignContent};

/// Makes the folders, unless later notices have removed them. Each comes with its notice's time.
pub(crate) async fn make(root: &Arc<FolderRoot>, folders: Vec<(RelPath, Sr3Time)>) -> Result<()> {
    let paths = Vec::from_iter(folders.iter().map(|(path, _)| path.clone()));
    let mut history = Sr3History::load(&root.state, &paths).await?;
    let mut wanted = Vec::new();
    for (path, time) in folders {
        if let Some(resolved) = history.resolve(path, time).await?
            && !root.settings.selector.excludes(&resolved.path)
        {
            wanted.push(resolved.path);
        }
    }
    if !wanted.is_empty() {
        change_folders(root, move |root| subfolders::make(root, &wanted)).await;
    }
    Ok(())
}

/// Applies a folder's rename, or without a `target` its removal. After a crash the notice comes
/// again, and this goes on with the files that are left.
pub(crate) async fn vacate(
    intake: &mut Sr3Intake<'_>,
    folder: RelPath,
    time: Sr3Time,
    target: Option<RenameTarget>,
) -> Result<()> {
    let root = intake.pipeline.feed.folder.clone();
    let state = intake.pipeline.feed.state.clone();
    let mut after = None;
    loop {
        let paths = state.records.listed_below(&folder, after.as_ref()).await?;
        let Some(last) = paths.last() else { break };
        after = Some(last.clone());
        // The new names are saved first, while their content is still here.
        if let Some(target) = &target {
            save_renamed(intake, &folder, &paths, time, target).await?;
        }
        let history = Sr3History::load(&state, &paths).await?;
        let mut translator = intake.translator(&paths).await?;
        for path in &paths {
            if history.time_after_folder_change(path, time).is_some() {
                translator.add(path.clone(), Change::Remove, None);
            }
        }
        let translation = translator.finish();
        intake.commit(translation, history).await?;
    }
    // A collector does not note a removal: it still wants a file whose notice comes later.
    if root.mode == SubscriptionMode::Mirror || target.is_some() {
        let mut history = Sr3History::load(&state, std::slice::from_ref(&folder)).await?;
        history.note_folder(&folder, time, target.clone());
        state.store.commit([history.save()]).await?;
        change_folders(&root, move |root| {
            move_empty_folders(root, &folder, target.as_ref())
        })
        .await;
    }
    Ok(())
}

/// A file of a renamed folder, as it is to be announced under its new name.
struct RenamedFile {
    path: RelPath,
    put: Put,
    foreign: Option<ForeignContent>,
}

/// Accepts these files of a renamed folder under their new names.
async fn save_renamed(
    intake: &mut Sr3Intake<'_>,
    folder: &RelPath,
    paths: &[RelPath],
    time: Sr3Time,
    target: &RenameTarget,
) -> Result<()> {
    let state = intake.pipeline.feed.state.clone();
    let moves: Vec<_> = paths
        .iter()
        .filter_map(|old| Some((old, target.apply(folder, old)?)))
        .collect();
    let old_and_new: Vec<_> = moves
        .iter()
        .flat_map(|(old, new)| [(*old).clone(), new.path.clone()])
        .collect();
    let mut history = Sr3History::load(&state, &old_and_new).await?;
    let records = state.records.get(paths).await?;
    let jobs = state
        .downloads
        .with_keys(paths.iter().map(RelPath::to_key))
        .await?;
    let mut pending: HashMap<RelPath, FileTask> = jobs
        .into_iter()
        .map(|job| (job.payload.path().clone(), job.payload))
        .collect();

    let mut files = Vec::new();
    for (old, new) in moves {
        let Some(time) = history.time_after_folder_change(old, time) else {
            continue;
        };
        let Some(resolved) = history.resolve(new.path.clone(), time).await? else {
            continue;
        };
        let new = resolved.renamed.unwrap_or(new);
        let saved = records.get(old).and_then(|record| record.saved);
        if let Some(file) = renamed_file(resolved.path, new, pending.remove(old), saved) {
            history.note_file(&file.path, resolved.time);
            files.push(file);
        }
    }
    let new_paths = Vec::from_iter(files.iter().map(|file| file.path.clone()));
    let mut translator = intake.translator(&new_paths).await?;
    for file in files {
        translator.add(file.path, Change::Put(file.put), file.foreign);
    }
    let translation = translator.finish();
    intake.commit(translation, history).await
}

/// Uses the file's pending download if it has one, or else what was saved. `None` without either.
fn renamed_file(
    path: RelPath,
    new: RenameTarget,
    pending: Option<FileTask>,
    saved: Option<SavedFile>,
) -> Option<RenamedFile> {
    if let Some(task) = pending
        && let Change::Put(mut put) = task.item.change
    {
        put.url = put.url.map(|url| new.url_for(url));
        let foreign = task.foreign.map(|content| *content);
        return Some(RenamedFile { path, put, foreign });
    }
    // The hash is known, so the content is found in the folder like any other, or else downloaded.
    let saved = saved.filter(|saved| !saved.expired)?;
    let put = Put {
        url: Some(new.url),
        ..saved.version.into()
    };
    Some(RenamedFile {
        path,
        put,
        foreign: None,
    })
}

/// Only logs a failure. A file that needs a folder makes it too, and is retried until that works.
async fn change_folders(
    root: &Arc<FolderRoot>,
    work: impl FnOnce(&FolderRoot) -> io::Result<()> + Send + 'static,
) {
    if let Err(error) = root.writing(move |root| work(root)).await {
        tracing::warn!(
            "{}: {}",
            root.feed_name,
            root.write_failure(&error).reason()
        );
    }
}

/// Makes the folder's subfolders under its new name. A mirror also removes the empty old ones.
fn move_empty_folders(
    root: &FolderRoot,
    folder: &RelPath,
    target: Option<&RenameTarget>,
) -> io::Result<()> {
    let is_wanted = |path: &RelPath| !root.settings.selector.excludes(path);
    let mut old = subfolders::list(root, folder);
    let new: Vec<_> = old
        .iter()
        .filter_map(|path| Some(target?.apply(folder, path)?.path))
        .filter(is_wanted)
        .collect();
    subfolders::make(root, &new)?;
    if root.mode != SubscriptionMode::Mirror {
        return Ok(());
    }
    old.retain(is_wanted);
    subfolders::remove_empty(root, old)
}
