//! Sends the receipts for parked files and rows that an operator retries or drops.

use anyhow::Result;
use towpath_store::{Batch, ParkedJob, Store};
use towpath_wire::{ReceiptOutcome, ShareId};

use super::subscriber::RunningSubscribers;
use crate::feed::receipts::ReceiptHeader;
use crate::state::feed_record::{StoredFeed, job_owners};
use crate::state::file_task;
use crate::tables;

/// Adds a receipt with `outcome` for each of the jobs that belongs to a feed, running or not.
pub(crate) async fn add_receipts(
    store: &Store,
    subscribers: &RunningSubscribers,
    jobs: &[ParkedJob],
    outcome: ReceiptOutcome,
    batch: &mut Batch,
) -> Result<()> {
    for feed in StoredFeed::all(store).await? {
        let share: ShareId = feed.share.parse()?;
        let owners = job_owners(&feed.subscription, &share);
        let receipt_for = |job: &ParkedJob| {
            file_task::receipt_for_job(&job.payload, outcome).or_else(|| {
                tables::receipts::receipt_for_job(&job.payload, feed.created_at, outcome)
            })
        };
        let receipts = jobs
            .iter()
            .filter(|job| owners.contains(&job.owner))
            .filter_map(receipt_for)
            .collect();
        let header = match subscribers.get(&feed.subscription) {
            Some(subscriber) => ReceiptHeader::new(&share, &subscriber.settings),
            None => ReceiptHeader {
                share: &share,
                subscription: feed.subscription,
                group: None,
            },
        };
        header.add(batch, receipts);
    }
    Ok(())
}
