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
    feed::{self, AnyFeed, FeedRecord},
    line::Line,
    subscription::Common,
};
use fetch::Slots;
pub(crate) use occupant::Neighbours;
use records::Records;
use report::View;

pub(crate) struct Feed {
    common: Common,
    into: Arc<IntoFolder>,
    share: ShareId,
    line: Arc<Line>,
    folder: PathBuf,
    /// The same with symlinks resolved, for comparing it with other feeds' folders.
    real_folder: PathBuf,
    /// The only way into the folder for what writes.
    guard: Guard,
    /// What its files are noted as written by: `<source>.<share>@<node>`.
    writer: String,
    /// Tells its work folder from those of other feeds and nodes in the same place.
    label: String,
    records: Records,
    /// Downloads, and whatever else failed at its first try.
    jobs: Jobs<Task>,
    hooks: Jobs<Task>,
    slots: Slots,
    inbox: mpsc::Sender<Input>,
    view: Mutex<View>,
    verifying: tokio::sync::Mutex<()>,
    saved: AtomicU64,
    /// Wakes the task that separates links.
    has_linked: Notify,
    /// Wakes the task that verifies a mirror out of turn.
    in_doubt: Notify,
}

enum Input {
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
struct Task {
    epoch: Epoch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pin: Option<String>,
    item: Item,
    /// With this, the hash in the item is not that of the content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    foreign: Option<Box<sr3::Foreign>>,
    /// An earlier version was on its way when it came. Once begun, its download is not given up for a later one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    overtakes: bool,
}

impl Task {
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
    serde_json::from_str::<Task>(payload)
        .ok()
        .map(|task| task.receipt(outcome, None))
}

/// Where a task has its `seq`, as JSON.
const SEQ: &str = "$.item.seq";

impl Feed {
    pub(crate) async fn start(
        common: Common,
        into: Arc<IntoFolder>,
        share: ShareId,
    ) -> Result<Arc<Self>> {
        let (store, subscription) = (&common.node.store, common.settings.id());
        let (folder, owners) = (
            into.folder(&share),
            feed::owners(store, &subscription, &share),
        );
        let (inbox, inputs) = mpsc::channel(64);
        let records = Records::of(store, FeedRecord::open(&common, &share).await?);
        let spelt = folder.clone();
        let feed = Arc::new(Self {
            real_folder: blocking(move || real_path(&spelt)).await,
            guard: Guard::new(&common.node.state_dir, &folder).knowing(records.has_files()),
            writer: format!("{share}@{}", common.node.name),
            label: work_label(&common.node.name, &subscription, &share),
            records,
            slots: Slots::new(into.parallel),
            line: Line::new(&common, &share),
            into,
            jobs: owners[0].clone(),
            hooks: owners[1].clone(),
            common,
            share,
            folder,
            inbox,
            view: Mutex::default(),
            verifying: Default::default(),
            saved: AtomicU64::new(0),
            has_linked: Notify::new(),
            in_doubt: Notify::new(),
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

    async fn send(&self, input: Input) {
        // It fails only while the subscription is being stopped.
        let _ = self.inbox.send(input).await;
    }

    fn name(&self) -> String {
        feed::name(&self.common.settings.id(), &self.share)
    }

    fn store(&self) -> &Store {
        &self.common.node.store
    }
}

#[async_trait]
impl AnyFeed for Feed {
    async fn hear(&self, body: Body, ack: Ack) {
        match body {
            Body::Files(notice) => {
                self.line.pay_for(notice.items.content_bytes()).await;
                self.send(Input::Notice(notice, ack)).await;
            }
            Body::Head(head) => {
                self.send(Input::Head(head)).await;
                ack.done();
            }
            _ => ack.done(),
        }
    }

    async fn catch_up(&self) {
        self.send(Input::CatchUp(None)).await;
    }

    async fn retire(&self) {
        self.send(Input::Retire).await;
    }

    fn is_retired(&self) -> bool {
        lock(&self.view).standing.retired
    }

    async fn offers(&self) -> Result<usize> {
        Ok(self.working().await?.len())
    }

    async fn verify_by_hand(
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
fn unread(error: anyhow::Error) -> Fault {
    Fault::Retry(error.into())
}

/// Tells a feed's work folder from those of others in the same destination.
pub(crate) fn work_label(node: &Name, subscription: &str, share: &ShareId) -> String {
    Hash::of(format!("{node} {subscription} {share}").as_bytes()).short()[..12].to_owned()
}
