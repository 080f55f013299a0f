//! A feed: one subscription's work on one shared folder.
//!
//! Items come by notice or by `catch_up`. `plan` decides about each, `fetch` gets the bytes that did
//! not come along, and `commit` puts them in place and records that. One task, in `run`, does all
//! deciding and committing, so no two steps can cross.

mod accept;
mod catch_up;
mod commit;
mod fetch;
mod place;
mod plan;
mod records;
mod report;
mod run;
mod standing;
mod tidy;
mod verify;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, atomic::AtomicU64},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use towpath_bus::Ack;
use towpath_store::{Jobs, Store};
use towpath_wire::{Epoch, Hash, Head, Item, Notice, Position, ShareId};

use crate::subscription::Common;
pub(crate) use fetch::Slots;
use records::Records;
use report::View;

pub(crate) struct Feed {
    common: Common,
    share: ShareId,
    folder: PathBuf,
    /// Tells its work folder from those of other feeds and nodes in the same place.
    label: String,
    records: Records,
    jobs: Jobs<Task>,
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
}

/// An item with what is needed to get it. It is the payload of a feed's jobs.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Task {
    epoch: Epoch,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pin: Option<String>,
    item: Item,
}

impl Feed {
    pub(crate) async fn start(common: Common, share: ShareId) -> Result<Arc<Self>> {
        let (store, subscription) = (&common.node.store, common.settings.id());
        let (folder, jobs) = (common.settings.folder(&share), jobs(store, &subscription, &share));
        let (inbox, inputs) = mpsc::channel(64);
        let feed = Arc::new(Self {
            label: Hash::of(format!("{} {subscription} {share}", common.node.name).as_bytes()).short()[..12]
                .to_owned(),
            records: Records::open(store, &subscription, &share, &folder, &jobs).await?,
            common,
            share,
            folder,
            jobs,
            inbox,
            view: Mutex::default(),
            verifying: Default::default(),
            saved: AtomicU64::new(0),
            received_bytes: AtomicU64::new(0),
        });
        let (scope, inputs) = (&feed.common.scope, Arc::new(tokio::sync::Mutex::new(inputs)));
        scope.supervise(format!("saving {}", feed.name()), &feed, move |feed| run::run(feed, inputs.clone()));
        scope.supervise(format!("verifying {}", feed.name()), &feed, Self::verify_on_schedule);
        scope.supervise(format!("trimming the records of {}", feed.name()), &feed, Self::trim_daily);
        Ok(feed)
    }

    pub(crate) async fn send(&self, input: Input) {
        // It fails only while the subscription is being stopped.
        let _ = self.inbox.send(input).await;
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

fn jobs(store: &Store, subscription: &str, share: &ShareId) -> Jobs<Task> {
    Jobs::new(store, name(subscription, share))
}

/// Removes all state of a feed that no longer runs. Its folder stays as it is.
pub(crate) async fn forget(store: &Store, id: i64, subscription: &str, share: &ShareId) -> Result<()> {
    store.commit(Records::forget(id, &jobs(store, subscription, share))).await.map(drop)
}
