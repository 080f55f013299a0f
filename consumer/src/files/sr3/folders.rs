//! Follows what Sarracenia tells of folders. One notice stands for all the files in the folder.

use std::{collections::HashMap, fs, io, path::Path, sync::Arc};

use anyhow::Result;
use sqlx::Row;
use towpath_config::Mode;
use towpath_wire::{Change, Put, RelPath};

use super::{
    Sr3Runner,
    history::{self, RenameTarget, Sr3History, Sr3Time},
    translate::Sr3Translator,
};
use crate::files::{FileFeed, FileTask};

impl Sr3Runner {
    /// Makes the folders, each with the time of its notice.
    pub(super) async fn make_folders(&self, folders: Vec<(RelPath, Sr3Time)>) -> Result<()> {
        let paths = Vec::from_iter(folders.iter().map(|(path, _)| path.clone()));
        let mut history = Sr3History::of(&self.feed, &paths).await?;
        let mut present = Vec::new();
        for (path, order) in folders {
            present.extend(history.locate(path, order).await?.map(|place| place.path));
        }
        present.retain(|path| !self.feed.into.selector.excludes(path));
        if !present.is_empty() {
            change(&self.feed, move |feed| make(feed, &present)).await;
        }
        Ok(())
    }

    /// Follows a folder's rename, or without a new name its removal. After a crash the notice comes again, and
    /// this goes on with the files that are left.
    pub(super) async fn vacate_folder(
        &mut self,
        folder: RelPath,
        order: Sr3Time,
        new_name: Option<RenameTarget>,
    ) -> Result<()> {
        let feed = self.feed.clone();
        let is_mirror = feed.common.settings.mode == Mode::Mirror;
        let mut last = None;
        while let paths @ [.., end] = &listed_below(&feed, &folder, last.as_ref()).await?[..] {
            // New names are saved first, so that their content is still here.
            if let Some(new_name) = &new_name {
                self.save_renamed(&folder, paths, order, new_name).await?;
            }
            let history = Sr3History::of(&feed, paths).await?;
            let mut translator = Sr3Translator::new(&feed, &mut self.position, paths).await?;
            for path in paths
                .iter()
                .filter(|path| history.carried_by(path, order).is_some())
            {
                translator.add(path.clone(), Change::Remove, None);
            }
            let translation = translator.finish();
            self.take_on(translation, history).await?;
            last = Some(end.clone());
        }
        // A collector still wants a file whose notice was overtaken by its folder's removal.
        if is_mirror || new_name.is_some() {
            let mut history = Sr3History::of(&feed, std::slice::from_ref(&folder)).await?;
            history.note_folder(&folder, order, new_name.clone());
            feed.store().commit([history.save()]).await?;
            change(&feed, move |feed| {
                move_empty_folders(feed, &folder, new_name.as_ref())
            })
            .await;
        }
        Ok(())
    }

    /// Takes on these files of a renamed folder under their new names.
    async fn save_renamed(
        &mut self,
        folder: &RelPath,
        paths: &[RelPath],
        order: Sr3Time,
        new_name: &RenameTarget,
    ) -> Result<()> {
        let feed = self.feed.clone();
        let renamed = Vec::from_iter(
            paths
                .iter()
                .filter_map(|path| Some((path, new_name.of(folder, path)?))),
        );
        let both = Vec::from_iter(
            renamed
                .iter()
                .flat_map(|(path, new)| [(*path).clone(), new.path.clone()]),
        );
        let mut history = Sr3History::of(&feed, &both).await?;
        let records = feed.records.get(paths).await?;
        let jobs = feed
            .downloads
            .with_keys(paths.iter().map(RelPath::key))
            .await?;
        let mut pending: HashMap<RelPath, FileTask> = jobs
            .into_iter()
            .map(|job| (job.payload.item.path.clone(), job.payload))
            .collect();

        let mut puts = Vec::new();
        for (path, new) in renamed {
            let Some(order) = history.carried_by(path, order) else {
                continue;
            };
            let Some(place) = history.locate(new.path.clone(), order).await? else {
                continue;
            };
            let new = place.renamed.unwrap_or(new);
            let saved = records
                .get(path)
                .and_then(|record| record.saved)
                .filter(|saved| !saved.expired);
            let (put, foreign) = match (
                pending
                    .remove(path)
                    .map(|task| (task.item.change, task.foreign)),
                saved,
            ) {
                (Some((Change::Put(put), foreign)), _) => (
                    Put {
                        url: put.url.map(|url| new.url_for(url)),
                        ..put
                    },
                    foreign.map(|foreign| *foreign),
                ),
                // Its hash is known, so it is found in the folder like any content, and else downloaded.
                (_, Some(saved)) => (
                    Put {
                        url: Some(new.url),
                        ..saved.version.into()
                    },
                    None,
                ),
                _ => continue,
            };
            history.note_file(&place.path, place.order);
            puts.push((place.path, put, foreign));
        }
        let new_paths = Vec::from_iter(puts.iter().map(|(path, ..)| path.clone()));
        let mut translator = Sr3Translator::new(&feed, &mut self.position, &new_paths).await?;
        for (path, put, foreign) in puts {
            translator.add(path, Change::Put(put), foreign);
        }
        let translation = translator.finish();
        self.take_on(translation, history).await
    }
}

/// The next thousand files that the producer has had below the folder, in the order of their paths.
pub(super) async fn listed_below(
    feed: &FileFeed,
    folder: &RelPath,
    after: Option<&RelPath>,
) -> Result<Vec<RelPath>> {
    // "0" follows "/".
    let sql = "SELECT path FROM saved_files WHERE feed = ? AND path > ? AND path < ? AND listed IS NOT NULL
        ORDER BY path LIMIT 1000";
    let start = after.map_or(folder.key() + "/", RelPath::key);
    let rows = history::query(feed, sql)
        .bind(start)
        .bind(folder.key() + "0")
        .fetch_all(feed.store().reader())
        .await?;
    rows.iter()
        .map(|row| Ok(RelPath::from_key(row.try_get("path")?)?))
        .collect()
}

/// A failure is only logged: a file that needs a folder makes it too, and is retried until that works.
async fn change(
    feed: &Arc<FileFeed>,
    work: impl FnOnce(&FileFeed) -> io::Result<()> + Send + 'static,
) {
    let changer = feed.clone();
    if let Err(error) = feed.common.scope.writing(move || work(&changer)).await {
        tracing::warn!("{}: {}", feed.name(), feed.cannot_write(&error).reason());
    }
}

fn make(feed: &FileFeed, folders: &[RelPath]) -> io::Result<()> {
    let mut staging = feed.staging()?;
    let mut outcome = Ok(());
    for folder in folders {
        outcome = outcome.and(staging.make_folder(folder));
    }
    outcome.and(staging.flush_folders())
}

/// Makes the folder's subfolders under its new name, and in a mirror removes those that are empty under the old one.
fn move_empty_folders(
    feed: &FileFeed,
    folder: &RelPath,
    new_name: Option<&RenameTarget>,
) -> io::Result<()> {
    let mut folders = subfolders(&feed.folder, folder);
    let is_wanted = |path: &RelPath| !feed.into.selector.excludes(path);
    let renamed = folders
        .iter()
        .filter_map(|path| Some(new_name?.of(folder, path)?.path));
    make(feed, &Vec::from_iter(renamed.filter(is_wanted)))?;
    if feed.common.settings.mode != Mode::Mirror {
        return Ok(());
    }
    let mut staging = feed.staging()?;
    folders.retain(is_wanted);
    folders
        .into_iter()
        .rev()
        .for_each(|path| staging.prune_from(path));
    staging.flush_folders()
}

/// The folder, and after each folder those in it. It follows no symlink.
fn subfolders(root: &Path, folder: &RelPath) -> Vec<RelPath> {
    let mut found = vec![folder.clone()];
    let is_real = folder
        .as_path()
        .ancestors()
        .all(|above| above.as_os_str().is_empty() || !root.join(above).is_symlink());
    let mut next = 0;
    while let Some(parent) = found.get(next).filter(|_| is_real).cloned() {
        let entries = fs::read_dir(root.join(parent.as_path()))
            .into_iter()
            .flatten()
            .flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        found.extend(
            folders.filter_map(|entry| parent.join(entry.file_name().as_encoded_bytes()).ok()),
        );
        next += 1;
    }
    found
}
