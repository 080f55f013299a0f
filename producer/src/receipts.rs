//! Reads the receipts and progress reports that subscribers send to this node's status queue.

use anyhow::Result;
use towpath_messaging::{IncomingBatch, QueueEvent, QueueReader};
use towpath_store::{Batch, StoreQuery};
use towpath_wire::{Body, Message, Name, Queue, Receipts, SubscriberProgress, cause};

use crate::shares::RunningShares;
use crate::subscribers::{self, SubscriberKey};

/// How many deliveries share one commit, at most.
const MAX_DELIVERIES_PER_COMMIT: usize = 64;

/// Starts the tasks that keep the `subscribers` table up to date.
pub(crate) fn start(shares: &RunningShares) {
    let node = &shares.node;
    node.scope.supervise(
        cause!("task-reading-receipts", "reading receipts"),
        shares,
        read_queue,
    );
    node.scope.supervise(
        cause!(
            "task-forgetting-revoked",
            "letting go of revoked subscribers"
        ),
        node,
        subscribers::forget_revoked,
    );
}

async fn read_queue(shares: RunningShares) -> Result<()> {
    let node = &shares.node;
    let queue = Queue::status(&node.name);
    let mut reader = QueueReader::new(&node.messenger, queue, MAX_DELIVERIES_PER_COMMIT);
    loop {
        if let QueueEvent::Batch(deliveries) = reader.next().await? {
            handle_deliveries(&shares, deliveries).await?;
        }
    }
}

/// Applies each delivery, commits, and only then acknowledges it.
async fn handle_deliveries(shares: &RunningShares, deliveries: IncomingBatch) -> Result<()> {
    let updates = deliveries
        .valid_messages("a receipt")
        .filter_map(|message| apply_message(shares, message));
    let batch = Batch::from_iter(updates);
    shares.node.store.commit(batch).await?;
    // If a restart forgot a receipt, its file would be offered to a second member.
    for share in shares.folders.members() {
        share.groups.save().await?;
    }
    deliveries.acknowledge();
    Ok(())
}

/// Applies a message to its running share. Returns the statement that stores it, if one is needed.
fn apply_message(shares: &RunningShares, message: &Message) -> Option<StoreQuery> {
    let is_accepted =
        |share: &Name| shares.node.trust.admits_sender(share, message) && shares.contains(share);
    match &message.body {
        Body::Progress(progress) if is_accepted(&progress.share) => {
            Some(apply_progress(shares, &message.source, progress))
        }
        Body::Receipts(receipts) if is_accepted(&receipts.share) => {
            apply_receipts(shares, &message.source, receipts)
        }
        _ => None,
    }
}

fn apply_progress(
    shares: &RunningShares,
    sender: &Name,
    progress: &SubscriberProgress,
) -> StoreQuery {
    let subscriber = SubscriberKey {
        share: &progress.share,
        node: sender,
        subscription: &progress.subscription,
    };
    if !progress.ended {
        return subscriber.save_progress(progress);
    }
    // A collector may be put back into its config. It must then find what was held in between.
    let folder = shares.folders.get(progress.share.as_str());
    match folder.and_then(|share| share.max_hold_time()) {
        Some(hold_time) => subscriber.await_return(hold_time),
        None => subscriber.delete(),
    }
}

/// Passes receipts to their folder share. Returns a statement that stores the last failure, if any.
fn apply_receipts(
    shares: &RunningShares,
    sender: &Name,
    receipts: &Receipts,
) -> Option<StoreQuery> {
    if let Some(share) = shares.folders.get(receipts.share.as_str()) {
        share.apply_receipts(sender, receipts);
    }
    // The receipts of an open share arrive with their reasons, even from another organisation.
    let node = &shares.node;
    let receipts = if node.trust.view().is_foreign_to(sender, &node.name) {
        &receipts.with_reasons_withheld()
    } else {
        receipts
    };
    let failed = receipts
        .items
        .iter()
        .rfind(|item| item.outcome.is_failure() && item.reason.is_some())?;
    let reason = failed.reason.as_deref().unwrap_or_default();
    let failure = match &failed.path {
        Some(path) => format!("{path}: {reason:.500}"),
        None => format!("{reason:.500}"),
    };
    let subscriber = SubscriberKey {
        share: &receipts.share,
        node: sender,
        subscription: &receipts.subscription,
    };
    Some(subscriber.save_failure(failure))
}
