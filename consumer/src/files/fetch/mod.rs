//! Gets a file's content into its part, from the nearest place that has it.
//!
//! `local` looks in the destination. What is still missing comes from a `source`: whole, or by
//! `delta` where an earlier version is here. `append` is the short way for a file that only grows.

mod append;
mod delta;
mod foreign;
mod http;
mod local;
mod part;
mod source;
mod turns;

use std::{
    collections::HashMap,
    ffi::OsStr,
    sync::{Arc, Mutex},
};

use tokio::sync::Semaphore;
use towpath_config::{Claim, Mode};
use towpath_store::{Fault, Lane, NewJob, Scheduler};
use towpath_wire::Hash;

use super::{FileFeed, FileTask, hooks, place::SinkOperation};
pub(super) use foreign::is_served;
use local::LocalContent;
pub(super) use source::BrokerFallback;
use turns::ContentLocks;

/// Larger files have a lane of their own, so that they hold up no small one.
const LARGE_FILE: u64 = 8 << 20;

/// What one feed may have on its way at once.
pub(super) struct DownloadSlots {
    small: Semaphore,
    pub(super) turns: ContentLocks,
    pub(super) appended: append::AppendCache,
    /// Contents that have turned out to need more than this many bytes on disk.
    too_large: Mutex<HashMap<Hash, u64>>,
}

impl DownloadSlots {
    pub(super) fn new(parallel: usize) -> Self {
        Self {
            small: Semaphore::new(parallel),
            turns: ContentLocks::default(),
            appended: Default::default(),
            too_large: Mutex::default(),
        }
    }
}

pub(super) fn scheduler(feed: &Arc<FileFeed>) -> Scheduler<FileTask, SinkOperation> {
    // More small jobs start than have a slot, so that many can end in one flush.
    let lanes = vec![
        Lane::new("small", 64),
        Lane::new("large", feed.into.parallel),
    ];
    let fetcher = feed.clone();
    Scheduler::new(feed.downloads.clone(), lanes, move |job| {
        fetch(fetcher.clone(), job.payload.clone())
    })
}

impl FileTask {
    pub(super) fn size(&self) -> u64 {
        self.item.version().map_or(0, |version| version.size)
    }

    pub(super) fn into_download(self, feed: &FileFeed) -> NewJob<Self> {
        let (path, bytes) = (&self.item.path, self.size());
        let lane = if bytes > LARGE_FILE { "large" } else { "small" };
        let claim = Claim {
            stated: self.item.put().map(|put| put.priority).unwrap_or_default(),
            kind: path.as_path().extension().and_then(OsStr::to_str),
            senders: &[feed.share.source.as_str()],
            ..Claim::default()
        };
        let head_start = feed.common.settings.weights.head_start(&claim);
        NewJob {
            lane,
            key: path.key(),
            label: path.to_string(),
            head_start,
            bytes,
            payload: self,
        }
    }
}

async fn fetch(feed: Arc<FileFeed>, task: FileTask) -> Result<SinkOperation, Fault> {
    let (Some(put), settings) = (task.item.put(), &feed.common.settings) else {
        return Ok(SinkOperation::Remove);
    };
    if settings.mode == Mode::Collect && feed.into.on_saved.is_some() {
        hooks::await_calls(&feed, &task).await?;
    }
    if put.content.is_some() {
        return Ok(SinkOperation::Write);
    }
    let turn = feed
        .slots
        .turns
        .take(put.version.hash, &task.item.path)
        .await;
    let is_large = task.size() > LARGE_FILE;
    let _slot = if is_large {
        None
    } else {
        Some(feed.slots.small.acquire().await)
    };
    let _of_all = feed.common.link.downloads.acquire().await;
    if let Some(foreign) = &task.foreign {
        return foreign::fetch(&feed, &task, put, foreign).await;
    }
    if put.appended
        && let Some(part) = append::fetch(&feed, &task, put).await?
    {
        return part
            .finish(task.part(), is_large, turn.has_followers())
            .await
            .map(SinkOperation::Place);
    }
    let (mut part, bases) = match local::start(&feed, &task, put.version).await? {
        LocalContent::InPlace(file) => return Ok(SinkOperation::Adopt(file)),
        LocalContent::Part(part, bases) => (*part, bases),
    };
    if !part.is_full() {
        let flow = source::open(&feed, &task, put, part.held(), bases).await?;
        part = part.fill(flow).await?;
    }
    part.finish(task.part(), is_large, turn.has_followers())
        .await
        .map(SinkOperation::Place)
}
