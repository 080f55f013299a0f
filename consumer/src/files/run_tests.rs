//! The run loop of files, with a source in memory, a real store and a real folder.

use std::convert::Infallible;
use std::mem::take;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use towpath_wire::{Epoch, Item, JournalOffset};

use super::input::FileFeedInput;
use super::pipeline::FilePipeline;
use super::run::run;
use crate::fixture::{MirrorFixture, item_of};
use crate::notices::capabilities_of;
use crate::notices::source::NoticeSource;
use crate::plan::ItemOrigin;
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_task::FileTask;

/// Commits each list of items as one round, and fails when its channel is closed.
struct MemorySource {
    offset: JournalOffset,
    rounds: mpsc::Receiver<Vec<Item>>,
    arrived: Option<Vec<Item>>,
}

#[async_trait]
impl NoticeSource for MemorySource {
    async fn resume(&mut self) -> Result<()> {
        Ok(())
    }

    fn checkpoint(&self) -> FileCheckpoint {
        FileCheckpoint {
            offset: Some(self.offset.clone()),
            first_listing_done: true,
            ..FileCheckpoint::default()
        }
    }

    async fn ready(&mut self) {
        self.arrived = self.rounds.recv().await;
    }

    async fn step(&mut self, pipeline: &mut FilePipeline) -> Result<()> {
        let items = take(&mut self.arrived).context("the source has failed")?;
        let before = self.checkpoint();
        self.offset.seq += items.len() as u64;
        let to_task = |item| FileTask::new(self.offset.epoch.clone(), None, item);
        let tasks = items.into_iter().map(to_task).collect();
        let acceptor = pipeline.feed.acceptor();
        let round = acceptor.accept(&before, tasks, ItemOrigin::Notice).await?;
        pipeline.commit(round).await
    }
}

struct RunningLoop {
    mirror: MirrorFixture,
    epoch: Epoch,
    rounds: mpsc::Sender<Vec<Item>>,
    task: JoinHandle<Result<Infallible>>,
}

impl RunningLoop {
    async fn start() -> Self {
        let (mirror, mut receivers) = MirrorFixture::open("from = 'n.s'", capabilities_of).await;
        let epoch = Epoch::random();
        let (rounds, receiver) = mpsc::channel(1);
        let source = Box::new(MemorySource {
            offset: JournalOffset {
                epoch: epoch.clone(),
                seq: 0,
                listing_start_seq: 0,
            },
            rounds: receiver,
            arrived: None,
        });
        let feed = mirror.feed.clone();
        let task = tokio::spawn(async move { run(feed, source, &mut receivers).await });
        Self {
            mirror,
            epoch,
            rounds,
            task,
        }
    }

    async fn repair(&self, epoch: Epoch, item: Item) {
        let (accepted, is_accepted) = oneshot::channel();
        let input = FileFeedInput::Repair {
            epoch,
            items: vec![item],
            accepted,
        };
        self.mirror.feed.inbox.send(input).await;
        is_accepted.await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_is_measured_between_rounds_and_covers_only_saved_files() {
    let running = RunningLoop::start().await;
    let items = vec![item_of(1, "a", Some("1")), item_of(2, "b", Some("2"))];
    running.rounds.send(items).await.unwrap();
    // The channel has room again once the loop has taken the items.
    drop(running.rounds.reserve().await.unwrap());

    let feed = &running.mirror.feed;
    let progress = feed.inbox.request_progress().await.unwrap();
    assert_eq!(progress.checkpoint.unwrap().seq, 2);
    assert_eq!(progress.backlog, 0);
    assert_eq!(running.mirror.read("b").as_deref(), Some("2"));
    assert_eq!(feed.view.lock().checkpoint.seq(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repair_applies_only_in_the_epoch_of_the_source() {
    let running = RunningLoop::start().await;
    let item = item_of(1, "a", Some("1"));
    running.repair(Epoch::random(), item.clone()).await;
    assert_eq!(running.mirror.read("a"), None);
    running.repair(running.epoch.clone(), item).await;
    assert_eq!(running.mirror.read("a").as_deref(), Some("1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_loop_ends_with_the_failure_of_its_source() {
    let running = RunningLoop::start().await;
    drop(running.rounds);
    let Err(error) = running.task.await.unwrap();
    assert_eq!(error.to_string(), "the source has failed");
}
