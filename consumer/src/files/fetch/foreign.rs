//! Gets a file that Sarracenia has announced, and learns its hash on the way.

use std::{io, sync::Arc};

use towpath_node::blocking;
use towpath_store::Fault;
use towpath_wire::{Change, Epoch, Item, Put, RelPath, Version};

use super::{
    LARGE_FILE,
    http::HttpFetcher,
    part::{ContentCheck, PartialDownload},
};
use crate::files::{
    FileFeed, FileTask,
    place::{SinkOperation, download, spare},
    sr3::Sr3Content,
};

pub(super) async fn fetch(
    feed: &Arc<FileFeed>,
    task: &FileTask,
    put: &Put,
    foreign: &Sr3Content,
) -> Result<SinkOperation, Fault> {
    let http = HttpFetcher::new(feed, task, put.url.as_deref().unwrap_or_default())?;
    let size = if foreign.is_sized {
        put.version.size
    } else {
        http.size().await?
    };
    let mut part = open(
        feed,
        task,
        Version {
            size,
            ..put.version
        },
        foreign.clone(),
    )
    .await?;
    if !part.is_full() {
        let flow = http.range(part.held()..size, size).await?;
        part = part.fill(flow).await?;
    }
    let version = Version {
        hash: part.hash(),
        size,
        ..put.version
    };
    let file = part
        .finish(
            task.clone().with_version(version).part(),
            size > LARGE_FILE,
            false,
        )
        .await?;
    Ok(SinkOperation::PlaceHashed(version, file))
}

/// Whether the file server has a file at this URL now. `None` if it does not tell.
pub(in crate::files) async fn is_served(
    feed: &Arc<FileFeed>,
    epoch: &Epoch,
    path: RelPath,
    url: &str,
) -> Option<bool> {
    let item = Item {
        seq: 0,
        path,
        change: Change::Remove,
    };
    let task = FileTask {
        epoch: epoch.clone(),
        pin: None,
        item,
        foreign: None,
        overtakes: false,
    };
    HttpFetcher::new(feed, &task, url).ok()?.exists().await
}

async fn open(
    feed: &Arc<FileFeed>,
    task: &FileTask,
    version: Version,
    foreign: Sr3Content,
) -> Result<PartialDownload, Fault> {
    let (feed, path, name) = (
        feed.clone(),
        task.item.path.clone(),
        download(&version.hash),
    );
    blocking(move || {
        let look = || {
            let mut staging = feed.staging()?;
            let Some(identity) = foreign.identity else {
                // Nothing would show that an earlier try had the start of another version.
                staging.discard(&name)?;
                return PartialDownload::open(
                    &feed,
                    staging,
                    name,
                    (version, ContentCheck::Size),
                    None,
                );
            };
            let mut near = Vec::new();
            if let Some((former, hash)) = foreign.former {
                near.extend([staging.tree.open_file(&former), staging.read(&spare(&hash))]);
            }
            near.push(staging.tree.open_file(&path));
            let source = near
                .into_iter()
                .flatten()
                .find(|(_, stat)| stat.stamp.size == version.size);
            PartialDownload::open(
                &feed,
                staging,
                name,
                (version, ContentCheck::Identity(identity)),
                source.map(|(file, _)| file),
            )
        };
        look().map_err(|error: io::Error| feed.cannot_write(&error))
    })
    .await
}
