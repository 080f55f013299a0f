//! The receipts for parked files and rows that an operator retries or drops.

use anyhow::Result;
use towpath_store::{Batch, ParkedJob, Store};
use towpath_wire::{Epoch, Outcome, Receipt, ShareId};

use crate::{RunningSubscribers, feed, files, receipts::ReceiptHeader, tables};

pub(crate) async fn add_receipts(
    store: &Store,
    subscribers: &RunningSubscribers,
    jobs: &[ParkedJob],
    outcome: Outcome,
    batch: &mut Batch,
) -> Result<()> {
    let feeds = sqlx::query_as("SELECT subscription, share, created_at FROM feeds");
    let feeds: Vec<(String, String, i64)> = feeds.fetch_all(store.reader()).await?;
    for (subscription, share, created_at) in feeds {
        let share: ShareId = share.parse()?;
        let owners = feed::job_owners(&subscription, &share);
        let own = jobs.iter().filter(|job| owners.contains(&job.owner));
        let receipts: Vec<(Option<Epoch>, Receipt)> = own
            .filter_map(|job| {
                files::receipt_for_job(&job.payload, outcome)
                    .or_else(|| tables::receipt_for_job(&job.payload, created_at, outcome))
            })
            .collect();
        let heading = match subscribers.get(&subscription) {
            Some(subscriber) => ReceiptHeader::new(&share, &subscriber.settings),
            None => ReceiptHeader {
                share: &share,
                subscription,
                group: None,
            },
        };
        heading.add(batch, receipts);
    }
    Ok(())
}
