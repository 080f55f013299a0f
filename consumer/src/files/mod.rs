//! The feed of a shared folder.
//!
//! Items come by notice or by `catch_up`. `plan` decides about each, `fetch` gets the bytes that did
//! not come along, and `commit` puts them in place and records that. One task, in `run` or `sr3`, does all
//! deciding and committing, so no two steps can cross.

mod accept;
mod catch_up;
mod commit;
mod drift;
mod expire;
mod fetch;
mod hooks;
mod lag;
mod occupant;
mod orphans;
mod place;
mod plan;
mod records;
mod renames;
mod report;
mod run;
mod sr3;
mod standing;
mod strays;
mod survey;
mod tidy;
mod verify;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex, atomic::AtomicU64},
};

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, oneshot};
use towpath_bus::Ack;
use towpath_config::{IntoFolder, real_path};
use towpath_disk::Guard;
use towpath_node::{blocking, commands::Replies, lock};
use towpath_store::{Fault, Jobs, Store};
use towpath_wire::{
    Body, Cause, Epoch, Hash, Head, Item, Name, Notice, Outcome, Position, Receipt, RelPath,
    ShareId, cause, command::Verification, status::SubscriptionStatus,
};

use crate::{
    feed::{self, FeedRecord, RunningFeed},
    line::ProducerSession,
    subscription::SubscriptionContext,
};
use fetch::DownloadSlots;
pub(crate) use occupant::FolderWriters;
use records::FileRecords;
use report::FileFeedView;

pub(crate) struct FileFeed {
    common: SubscriptionContext,
    into: Arc<IntoFolder>,
    share: ShareId,
    session: Arc<ProducerSession>,
    folder: PathBuf,
    /// The same with symlinks resolved, for comparing it with other feeds' folders.
    real_folder: PathBuf,
    /// The only way into the folder for what writes.
    guard: Guard,
    /// What its files are noted as written by: `<source>.<share>@<node>`.
    writer: String,
    /// Tells its work folder from those of other feeds and nodes in the same place.
    label: String,
    records: FileRecords,
    /// Downloads, and whatever else failed at its first try.
    downloads: Jobs<FileTask>,
    hook_calls: Jobs<FileTask>,
    slots: DownloadSlots,
    inbox: mpsc::Sender<FileFeedInput>,
    view: Mutex<FileFeedView>,
    verifying: tokio::sync::Mutex<()>,
    saved: AtomicU64,
    /// Wakes the task that separates links.
    has_linked: Notify,
    /// Wakes the task that verifies a mirror out of turn.
    verification_needed: Notify,
}

enum FileFeedInput {
    Notice(Notice, Ack),
    Head(Head),
    /// Asks the producer for all that it has, and tells the position when that is taken on.
    CatchUp(Option<oneshot::Sender<Position>>),
    /// Takes these on even if the records say that they are done.
    Repair(Epoch, Vec<Item>, oneshot::Sender<()>),
    /// Removes those of these files that were saved before that time.
    Expire(Vec<RelPath>, i64, oneshot::Sender<io::Result<()>>),
    /// Stops expecting the share, until it is heard of again.
    Retire,
}

/// An item with what is needed to get it. It is the payload of a feed's jobs.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct FileTask {
    epoch: Epoch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pin: Option<String>,
    item: Item,
    /// With this, the hash in the item is not that of the content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    foreign: Option<Box<sr3::Sr3Content>>,
    /// An earlier version was on its way when it came. Once begun, its download is not given up for a later one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    overtakes: bool,
}

impl FileTask {
    fn receipt(&self, outcome: Outcome, reason: Option<Cause>) -> (Option<Epoch>, Receipt) {
        let mut receipt = Receipt {
            reason,
            ..Receipt::new(&self.item, outcome)
        };
        receipt.blake3.take_if(|_| self.foreign.is_some());
        (Some(self.epoch.clone()), receipt)
    }
}

/// The receipt for the job with this payload, if that is a task.
pub(crate) fn receipt_for_job(payload: &str, outcome: Outcome) -> Option<(Option<Epoch>, Receipt)> {
    serde_json::from_str::<FileTask>(payload)
        .ok()
        .map(|task| task.receipt(outcome, None))
}

/// Where a task has its `seq`, as JSON.
const SEQ_JSON_PATH: &str = "$.item.seq";

impl FileFeed {
    pub(crate) async fn start(
        common: SubscriptionContext,
        into: Arc<IntoFolder>,
        share: ShareId,
    ) -> Result<Arc<Self>> {
        let (store, subscription) = (&common.node.store, common.settings.id());
        let (folder, owners) = (
            into.folder(&share),
            feed::owners(store, &subscription, &share),
        );
        let (inbox, inputs) = mpsc::channel(64);
        let records = FileRecords::of(store, FeedRecord::open(&common, &share).await?);
        let spelt = folder.clone();
        let feed = Arc::new(Self {
            real_folder: blocking(move || real_path(&spelt)).await,
            guard: Guard::new(&common.node.state_dir, &folder).knowing(records.has_files()),
            writer: format!("{share}@{}", common.node.name),
            label: work_label(&common.node.name, &subscription, &share),
            records,
            slots: DownloadSlots::new(into.parallel),
            session: ProducerSession::new(&common, &share),
            into,
            downloads: owners[0].clone(),
            hook_calls: owners[1].clone(),
            common,
            share,
            folder,
            inbox,
            view: Mutex::default(),
            verifying: Default::default(),
            saved: AtomicU64::new(0),
            has_linked: Notify::new(),
            verification_needed: Notify::new(),
        });
        feed.common.neighbours.add(&feed);
        let (scope, inputs) = (
            &feed.common.scope,
            Arc::new(tokio::sync::Mutex::new(inputs)),
        );
        scope.supervise(
            cause!("task-saving", "saving {feed}", feed = feed.name()),
            &feed,
            move |feed| {
                let inputs = inputs.clone();
                async move {
                    match feed.common.settings.sr3.clone() {
                        Some(settings) => sr3::run(feed, settings, inputs).await,
                        None => run::run(feed, inputs).await,
                    }
                }
            },
        );
        scope.supervise(
            cause!(
                "task-running-on-saved",
                "running on_saved for {feed}",
                feed = feed.name()
            ),
            &feed,
            hooks::run,
        );
        scope.supervise(
            cause!(
                "task-expiring",
                "applying keep_for to {feed}",
                feed = feed.name()
            ),
            &feed,
            expire::run,
        );
        scope.supervise(
            cause!("task-verifying", "verifying {feed}", feed = feed.name()),
            &feed,
            Self::verify_on_schedule,
        );
        scope.supervise(
            cause!(
                "task-checking-folder",
                "checking the folder of {feed}",
                feed = feed.name()
            ),
            &feed,
            Self::verify_when_in_doubt,
        );
        scope.supervise(
            cause!(
                "task-watching-folder",
                "watching the folder of {feed}",
                feed = feed.name()
            ),
            &feed,
            drift::run,
        );
        scope.supervise(
            cause!(
                "task-separating-links",
                "separating links of {feed}",
                feed = feed.name()
            ),
            &feed,
            renames::separate_links,
        );
        scope.supervise(
            cause!(
                "task-trimming-records",
                "trimming the records of {feed}",
                feed = feed.name()
            ),
            &feed,
            Self::trim_daily,
        );
        Ok(feed)
    }

    async fn send(&self, input: FileFeedInput) {
        // It fails only while the subscription is being stopped.
        let _ = self.inbox.send(input).await;
    }

    fn name(&self) -> String {
        feed::feed_name(&self.common.settings.id(), &self.share)
    }

    fn store(&self) -> &Store {
        &self.common.node.store
    }
}

#[async_trait]
impl RunningFeed for FileFeed {
    async fn deliver(&self, body: Body, ack: Ack) {
        match body {
            Body::Files(notice) => {
                self.session.throttle(notice.items.content_bytes()).await;
                self.send(FileFeedInput::Notice(notice, ack)).await;
            }
            Body::Head(head) => {
                self.send(FileFeedInput::Head(head)).await;
                ack.done();
            }
            _ => ack.done(),
        }
    }

    async fn catch_up(&self) {
        self.send(FileFeedInput::CatchUp(None)).await;
    }

    async fn retire(&self) {
        self.send(FileFeedInput::Retire).await;
    }

    fn is_retired(&self) -> bool {
        lock(&self.view).checkpoint.retired
    }

    async fn offers_in_progress(&self) -> Result<usize> {
        Ok(self.working().await?.len())
    }

    async fn verify_on_request(
        self: Arc<Self>,
        repair: bool,
        replies: &Replies,
    ) -> Result<Verification> {
        self.verify_all(repair, replies).await
    }

    async fn status(&self) -> Result<SubscriptionStatus> {
        self.report().await
    }
}

/// The state could not be read.
fn state_read_fault(error: anyhow::Error) -> Fault {
    Fault::Retry(error.into())
}

/// Tells a feed's work folder from those of others in the same destination.
pub(crate) fn work_label(node: &Name, subscription: &str, share: &ShareId) -> String {
    Hash::of(format!("{node} {subscription} {share}").as_bytes()).short()[..12].to_owned()
}
