//! Decodes a group of Sarracenia's notices, and applies them in as few rounds as their order
//! allows.

use std::mem::take;

use anyhow::Result;
use towpath_bus::{Ack, Delivery};
use towpath_config::{Sr3FeedConfig, SubscriptionMode};
use towpath_platform::LocalPath;
use towpath_runtime::crash;
use towpath_wire::sr3::{self, Sr3Event, Sr3Notice};
use towpath_wire::{Change, RejectedItem, RelPath, topic};

use super::folders;
use super::history::{RenameTarget, Sr3History, Sr3Time};
use super::intake::Sr3Intake;
use super::old_name::{self, OldNameFinder};
use super::translate::Sr3Update;

/// Acknowledges the deliveries only after all that they bring about is committed.
pub(crate) async fn handle_deliveries(
    intake: Sr3Intake<'_>,
    settings: &Sr3FeedConfig,
    deliveries: Vec<Delivery>,
) -> Result<()> {
    let mut notices = Vec::new();
    let mut rejected = Vec::new();
    let mut acks = Vec::new();
    for Delivery { frame, ack } in deliveries {
        acks.push(ack);
        // The queue keeps the bindings of earlier configs, so the topics are checked again here.
        if !settings
            .topics
            .iter()
            .any(|pattern| topic::matches(pattern, &frame.routing_key))
        {
            continue;
        }
        match sr3::decode(&frame.body) {
            Ok(notice) => notices.push(notice),
            Err(reason) => rejected.push(RejectedItem {
                seq: 0,
                path: frame.routing_key,
                reason,
            }),
        }
    }
    let feed = intake.pipeline.feed.clone();
    feed.malformed
        .park_items(&feed.settings.share, &intake.offset.epoch, &rejected)
        .await?;

    let epoch = intake.offset.epoch.clone();
    let mut batch = Sr3Batch {
        intake,
        base_dir: settings.base_dir.as_deref(),
        is_mirror: feed.settings.mode() == SubscriptionMode::Mirror,
        finder: OldNameFinder {
            records: &feed.state.records,
            router: &feed.router,
            malformed: &feed.malformed,
            share: &feed.settings.share,
            epoch: &epoch,
        },
        files: Vec::new(),
        new_folders: Vec::new(),
    };
    for notice in notices {
        batch.add(notice).await?;
    }
    batch.flush().await?;
    crash::point("committed");
    acks.into_iter().for_each(Ack::done);
    Ok(())
}

/// Collects notices, and commits them early whenever the next one depends on their records.
struct Sr3Batch<'a> {
    intake: Sr3Intake<'a>,
    /// The part of an old path that lies outside the feed, if the config says so.
    base_dir: Option<&'a str>,
    is_mirror: bool,
    finder: OldNameFinder<'a>,
    files: Vec<Sr3Notice>,
    new_folders: Vec<(RelPath, Sr3Time)>,
}

impl Sr3Batch<'_> {
    async fn add(&mut self, mut notice: Sr3Notice) -> Result<()> {
        let time = Sr3Time::at(notice.published);
        let must_find_old_name =
            self.is_mirror && notice.renamed_from.is_some() && self.base_dir.is_none();
        match &notice.event {
            Sr3Event::RemoveFolder => self.vacate_folder(notice.path, time, None).await?,
            Sr3Event::MakeFolder { url } => match self.old_folder_name(&notice, url).await? {
                Some(old) => {
                    let target = RenameTarget {
                        url: url.clone(),
                        path: notice.path,
                    };
                    self.vacate_folder(old, time, Some(target)).await?;
                }
                None => self.new_folders.push((notice.path, time)),
            },
            Sr3Event::File(file) if must_find_old_name => {
                let candidates = old_name::candidates(&notice);
                if self
                    .files
                    .iter()
                    .any(|earlier| candidates.contains(&earlier.path))
                {
                    self.flush_files().await?;
                }
                if let Some(old) = self.finder.find_file(&notice, &file.url).await? {
                    notice.renamed_from = Some(old.as_path().to_string_lossy().into_owned());
                }
                self.files.push(notice);
            }
            _ => self.files.push(notice),
        }
        Ok(())
    }

    /// The name that a folder had in this feed. `None` if it is new here.
    async fn old_folder_name(&mut self, notice: &Sr3Notice, url: &str) -> Result<Option<RelPath>> {
        // The files that the folder had may be among the notices that came with this one.
        if notice.renamed_from.is_some() {
            self.flush_files().await?;
        }
        let old = match self.base_dir {
            Some(_) => self.old_name(notice),
            None => self.finder.find_folder(notice, url).await?,
        };
        Ok(old.filter(|old| !notice.path.is_within(old)))
    }

    async fn vacate_folder(
        &mut self,
        folder: RelPath,
        time: Sr3Time,
        target: Option<RenameTarget>,
    ) -> Result<()> {
        // A folder's change goes by the records, so those must have all that came before it.
        self.flush().await?;
        folders::vacate(&mut self.intake, folder, time, target).await
    }

    fn old_name(&self, notice: &Sr3Notice) -> Option<RelPath> {
        notice.previous_path(self.base_dir.unwrap_or("/"))
    }

    async fn flush(&mut self) -> Result<()> {
        self.flush_files().await?;
        let root = self.intake.pipeline.feed.folder.clone();
        folders::make(&root, take(&mut self.new_folders)).await
    }

    async fn flush_files(&mut self) -> Result<()> {
        let feed = self.intake.pipeline.feed.clone();
        let selects = |path: &RelPath| feed.settings.into.selector.selects(path);
        let mut notices = take(&mut self.files);
        notices.retain(|notice| {
            selects(&notice.path) || self.old_name(notice).as_ref().is_some_and(selects)
        });
        if notices.is_empty() {
            return Ok(());
        }
        let mut paths = Vec::new();
        for notice in &notices {
            paths.push(notice.path.clone());
            paths.extend(self.old_name(notice));
        }
        let mut history = Sr3History::load(&feed.state, &paths).await?;
        let mut updates = Vec::new();
        for notice in notices {
            let old_name = self.old_name(&notice);
            updates.extend(resolve(notice, old_name, self.is_mirror, &mut history).await?);
        }
        let paths = Vec::from_iter(updates.iter().flat_map(Sr3Update::paths));
        let mut translator = self.intake.translator(&paths).await?;
        for update in updates {
            translator.update(update);
        }
        let translation = translator.finish();
        self.intake.commit(translation, history).await
    }
}

/// What is left to do of a file's notice, given the later notices that have overtaken it.
async fn resolve(
    notice: Sr3Notice,
    old_name: Option<RelPath>,
    is_mirror: bool,
    history: &mut Sr3History<'_>,
) -> Result<Vec<Sr3Update>> {
    let time = Sr3Time::at(notice.published);
    let mut file = match notice.event {
        Sr3Event::File(file) => file,
        Sr3Event::Remove => {
            let update =
                match resolve_removal(notice.path.clone(), time, is_mirror, history).await? {
                    Some(path) => Sr3Update::Remove(path),
                    None => Sr3Update::Outdated(notice.path, Change::Remove),
                };
            return Ok(vec![update]);
        }
        _ => {
            tracing::debug!("{} is a symlink, and those do not travel", notice.path);
            return Ok(Vec::new());
        }
    };
    let resolved = history.resolve(notice.path.clone(), time).await?;
    let old_name = match old_name {
        Some(path) => resolve_removal(path, time, is_mirror, history).await?,
        None => None,
    };
    let Some(resolved) = resolved else {
        let mut updates = vec![Sr3Update::Outdated(
            notice.path,
            Change::Put(file.version.into()),
        )];
        updates.extend(old_name.map(Sr3Update::Remove));
        return Ok(updates);
    };
    history.note_file(&resolved.path, resolved.time);
    if let Some(target) = &resolved.renamed {
        file.url = target.url_for(file.url);
    }
    let old_name = old_name.filter(|old| *old != resolved.path);
    Ok(vec![Sr3Update::File {
        path: resolved.path,
        file,
        old_name,
    }])
}

/// Where the removal of a path applies. `None` if a later change has overtaken it.
async fn resolve_removal(
    path: RelPath,
    time: Sr3Time,
    is_mirror: bool,
    history: &mut Sr3History<'_>,
) -> Result<Option<RelPath>> {
    let Some(resolved) = history.resolve(path, time).await? else {
        return Ok(None);
    };
    // A collector does not note the removal: it still wants a file whose notice comes later.
    if is_mirror {
        history.note_file(&resolved.path, resolved.time);
    }
    Ok(Some(resolved.path))
}
