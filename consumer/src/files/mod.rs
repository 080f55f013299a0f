//! A feed: one subscription's work on one shared folder.
//!
//! Items come by notice or by `catch_up`. `plan` decides about each, `fetch` gets the bytes that did
//! not come along, and `commit` puts them in place and records that. One task, in `run`, does all
//! deciding and committing, so no two steps can cross.

mod accept;
mod catch_up;
mod commit;
mod expire;
mod fetch;
mod hooks;
mod place;
mod plan;
mod records;
mod report;
mod run;
mod standing;
mod tidy;
mod verify;

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use towpath_bus::Ack;
use towpath_store::{Batch, Fault, Jobs, Store};
use towpath_wire::{Epoch, Hash, Head, Item, Notice, Position, RelPath, ShareId};

use crate::subscription::Common;
use fetch::Slots;
use records::Records;
use report::View;

pub(crate) struct Feed {
    common: Common,
    share: ShareId,
    folder: PathBuf,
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
    received_bytes: AtomicU64,
}

pub(crate) enum Input {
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
}

/// Where a task has its `seq`, as JSON.
const SEQ: &str = "$.item.seq";

impl Feed {
    pub(crate) async fn start(common: Common, share: ShareId) -> Result<Arc<Self>> {
        let (store, subscription) = (&common.node.store, common.settings.id());
        let (folder, owners) = (common.settings.folder(&share), owners(store, &subscription, &share));
        let (inbox, inputs) = mpsc::channel(64);
        let feed = Arc::new(Self {
            label: Hash::of(format!("{} {subscription} {share}", common.node.name).as_bytes()).short()[..12]
                .to_owned(),
            records: Records::open(store, &subscription, &share, &folder, &owners).await?,
            slots: Slots::new(&common.settings, common.node.packet_size),
            jobs: owners[0].clone(),
            hooks: owners[1].clone(),
            common,
            share,
            folder,
            inbox,
            view: Mutex::default(),
            verifying: Default::default(),
            saved: AtomicU64::new(0),
            received_bytes: AtomicU64::new(0),
        });
        let (scope, inputs) = (&feed.common.scope, Arc::new(tokio::sync::Mutex::new(inputs)));
        scope.supervise(format!("saving {}", feed.name()), &feed, move |feed| run::run(feed, inputs.clone()));
        scope.supervise(format!("running on_saved for {}", feed.name()), &feed, hooks::run);
        scope.supervise(format!("applying keep_for to {}", feed.name()), &feed, expire::run);
        scope.supervise(format!("verifying {}", feed.name()), &feed, Self::verify_on_schedule);
        scope.supervise(format!("trimming the records of {}", feed.name()), &feed, Self::trim_daily);
        Ok(feed)
    }

    pub(crate) async fn send(&self, input: Input) {
        // It fails only while the subscription is being stopped.
        let _ = self.inbox.send(input).await;
    }

    /// Counts content that has just come, and waits as long as `bandwidth` asks for it.
    pub(crate) async fn pay_for(&self, bytes: usize) {
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
        self.common.link.pay_for(bytes).await;
    }

    fn name(&self) -> String {
        name(&self.common.settings.id(), &self.share)
    }

    fn store(&self) -> &Store {
        &self.common.node.store
    }
}

/// What logs and `parked list` call a feed.
fn name(subscription: &str, share: &ShareId) -> String {
    match share.to_string() {
        share if share == subscription => share,
        share => format!("{subscription}/{share}"),
    }
}

/// The owners of its downloads and of its calls of `on_saved`.
fn owners(store: &Store, subscription: &str, share: &ShareId) -> [Jobs<Task>; 2] {
    ["", " (on_saved)"].map(|kind| Jobs::new(store, name(subscription, share) + kind))
}

/// Gives a feed that is not running to another subscription.
pub(crate) async fn rename(store: &Store, id: i64, from: &str, to: &str, share: &ShareId) -> Result<()> {
    let mut batch = Batch::from([sqlx::query("UPDATE feeds SET subscription = ? WHERE id = ?")
        .bind(to.to_owned())
        .bind(id)]);
    for (former, heir) in owners(store, from, share).iter().zip(&owners(store, to, share)) {
        former.hand_over(&mut batch, heir);
    }
    store.commit(batch).await.map(drop)
}

/// Removes all state of a feed that no longer runs. Its folder stays as it is.
pub(crate) async fn forget(store: &Store, id: i64, subscription: &str, share: &ShareId) -> Result<()> {
    store.commit(Records::forget(id, &owners(store, subscription, share))).await.map(drop)
}

/// The state could not be read.
fn unread(error: anyhow::Error) -> Fault {
    Fault::Retry(format!("{error:#}"))
}
