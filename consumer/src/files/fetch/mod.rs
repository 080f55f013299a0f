//! Gets a file's content into its part, from the nearest place that has it.

mod http;
mod local;
mod part;

use std::sync::Arc;

use tokio::sync::Semaphore;
use towpath_config::Subscription;
use towpath_store::{Fault, Lane, NewJob, Scheduler};

use super::{Feed, Task, place::Act};
use local::Start;

/// Larger files have a lane of their own, so that they hold up no small one.
const LARGE: u64 = 8 << 20;

/// How many downloads of each lane a subscription may have running, over all its feeds.
pub(crate) struct Slots {
    small: Semaphore,
    large: Semaphore,
}

impl Slots {
    pub(crate) fn new(settings: &Subscription) -> Self {
        Self { small: Semaphore::new(settings.parallel), large: Semaphore::new(settings.parallel) }
    }
}

pub(super) fn scheduler(feed: &Arc<Feed>) -> Scheduler<Task, Act> {
    // More small jobs start than have a slot, so that many can end in one flush.
    let lanes = vec![Lane::new("small", 64), Lane::new("large", feed.common.settings.parallel)];
    let fetcher = feed.clone();
    Scheduler::new(feed.jobs.clone(), lanes, move |job| fetch(fetcher.clone(), job.payload.clone()))
}

impl Task {
    fn size(&self) -> u64 {
        self.item.version().map_or(0, |version| version.size)
    }

    pub(super) fn into_job(self) -> NewJob<Self> {
        let (path, bytes) = (&self.item.path, self.size());
        let lane = if bytes > LARGE { "large" } else { "small" };
        NewJob { lane, key: path.key(), label: path.to_string(), priority: 0, bytes, payload: self }
    }
}

async fn fetch(feed: Arc<Feed>, task: Task) -> Result<Act, Fault> {
    let Some(put) = task.item.put() else { return Ok(Act::Remove) };
    if put.content.is_some() {
        return Ok(Act::Write);
    }
    let slots = &feed.common.slots;
    let _slot = if task.size() > LARGE { &slots.large } else { &slots.small }.acquire().await;
    let mut part = match local::start(&feed, &task, put.version).await? {
        Start::InPlace(file) => return Ok(Act::Adopt { file, ours: false }),
        Start::Part(part) => *part,
    };
    if !part.is_full() {
        part = http::download(&feed, &task, put, part).await?;
    }
    part.finish(task.size() > LARGE).await.map(Act::Place)
}
