//! Parks messages and items that break the wire format, so that they do not block the queue.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_config::SubscriptionConfig;
use towpath_runtime::{Failure, Scope};
use towpath_store::{Batch, JobLane, JobScheduler, JobTable, NewJob, Store};
use towpath_wire::cause::beside;
use towpath_wire::{
    Cause, Epoch, Frame, InvalidValue, Receipt, ReceiptOutcome, RejectedItem, ShareId, cause,
};

use super::receipts::ReceiptHeader;

const LANE: &str = "malformed";
/// Beyond this number, the oldest are dropped to make room.
const MAX_PARKED: usize = 1000;

/// The malformed messages and items of one subscription, as parked jobs.
pub(crate) struct MalformedParking {
    store: Store,
    subscription: Arc<SubscriptionConfig>,
    jobs: JobTable<MalformedPayload>,
}

/// A job's payload, which is only the reason why it was parked.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum MalformedPayload {
    Coded {
        #[serde(flatten, with = "beside::Reason")]
        reason: Cause,
    },
    /// The form that releases stored before causes had codes.
    Text(Cause),
}

impl MalformedParking {
    pub(crate) fn start(
        store: &Store,
        subscription: Arc<SubscriptionConfig>,
        scope: &Scope,
    ) -> Arc<Self> {
        let parking = Arc::new(Self {
            store: store.clone(),
            jobs: JobTable::new(store, format!("{} (queue)", subscription.id())),
            subscription,
        });
        let task_name = cause!(
            "task-parking",
            "parking for {subscription}",
            subscription = parking.subscription.id()
        );
        scope.supervise(task_name, &parking, Self::park_retried_again);
        parking
    }

    /// Parks a message that cannot be decoded. It gets a receipt if its routing key names a share.
    pub(crate) async fn park_message(&self, frame: &Frame, why: &InvalidValue) -> Result<()> {
        let mut batch = Batch::default();
        self.park(
            &mut batch,
            frame.routing_key.escape_debug().to_string(),
            why,
        );
        let source_and_share: Vec<_> = frame.routing_key.splitn(3, '.').take(2).collect();
        if let Ok(share) = source_and_share.join(".").parse() {
            let receipt = parked_receipt(0, why.0.clone());
            ReceiptHeader::new(&share, &self.subscription).add(&mut batch, vec![(None, receipt)]);
        }
        self.store.commit(batch).await?;
        Ok(())
    }

    /// Parks the invalid items of an otherwise valid message, each with a receipt.
    pub(crate) async fn park_items(
        &self,
        share: &ShareId,
        epoch: &Epoch,
        items: &[RejectedItem],
    ) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        let mut batch = Batch::default();
        let mut receipts = Vec::new();
        for item in items.iter().take(MAX_PARKED) {
            let quoted_path = format!("{:?}", item.path);
            let label = format!("{quoted_path:.300}");
            self.park(&mut batch, label.clone(), &item.reason);
            let receipt = parked_receipt(item.seq, item.reason.0.with_subject(label));
            receipts.push((Some(epoch.clone()), receipt));
        }
        ReceiptHeader::new(share, &self.subscription).add(&mut batch, receipts);
        self.store.commit(batch).await?;
        Ok(())
    }

    fn park(&self, batch: &mut Batch, label: String, why: &InvalidValue) {
        // The reason may quote the sender's bytes, so its control characters are escaped.
        let reason = why
            .0
            .map_texts(|text| text.escape_debug().to_string().replace("\\\"", "\""));
        tracing::warn!("{}: {label} is parked: {reason}", self.subscription.id());
        let job = NewJob {
            lane: LANE,
            key: label.clone(),
            label,
            head_start: Default::default(),
            bytes: 0,
            payload: MalformedPayload::Coded {
                reason: reason.clone(),
            },
        };
        self.jobs.add_parked(batch, job, &reason, MAX_PARKED as u32);
    }

    /// Parks again whatever `towpath parked retry` releases, since no retry can fix the format.
    async fn park_retried_again(self: Arc<Self>) -> Result<()> {
        let mut scheduler =
            JobScheduler::new(self.jobs.clone(), vec![JobLane::new(LANE, 32)], |job| {
                let (MalformedPayload::Coded { reason } | MalformedPayload::Text(reason)) =
                    &job.payload;
                std::future::ready(Err::<(), _>(Failure::Permanent(reason.clone())))
            });
        loop {
            scheduler.start_due().await?;
            let mut batch = Batch::default();
            for (job, result) in scheduler.finished().await {
                if let Err(failure) = result {
                    self.jobs.fail(&mut batch, &job, &failure, Duration::ZERO);
                }
            }
            self.store.commit(batch).await?;
        }
    }

    /// How many are parked, and the line that `towpath status` shows about them.
    pub(crate) async fn problem(&self) -> Result<Option<(u64, Cause)>> {
        let Some((item, why)) = self.jobs.last_failure(true).await? else {
            return Ok(None);
        };
        let count = self.jobs.backlog().await?.parked;
        let problem = cause!(
            "malformed-parked",
            "{count} parked as malformed, such as {item}: {why}; see `towpath parked list`",
            count,
            item,
            why
        );
        Ok(Some((count, problem)))
    }
}

fn parked_receipt(seq: u64, reason: Cause) -> Receipt {
    Receipt::without_subject(seq, ReceiptOutcome::Parked, Some(reason))
}
