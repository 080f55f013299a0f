//! Parks messages and items that break the format, so that the next one can be handled.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_config::Subscription;
use towpath_node::{Node, Scope};
use towpath_store::{Batch, Fault, Jobs, Lane, NewJob, Scheduler};
use towpath_wire::{
    Cause, Epoch, Frame, Invalid, Outcome, Receipt, Rejected, ShareId, cause, cause::beside,
};

use crate::receipts::ReceiptHeader;

const LANE: &str = "malformed";
/// Older ones make room for newer.
const MAX_PARKED: usize = 1000;

pub(crate) struct MalformedParking {
    node: Arc<Node>,
    subscription: Arc<Subscription>,
    jobs: Jobs<MalformedPayload>,
}

/// The reason why a job cannot be done.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum MalformedPayload {
    Coded {
        #[serde(flatten, with = "beside::Reason")]
        reason: Cause,
    },
    /// As a release without codes stored it.
    Text(Cause),
}

impl MalformedParking {
    pub(crate) fn start(
        node: &Arc<Node>,
        subscription: Arc<Subscription>,
        scope: &Scope,
    ) -> Arc<Self> {
        let malformed = Arc::new(Self {
            node: node.clone(),
            jobs: Jobs::new(&node.store, format!("{} (queue)", subscription.id())),
            subscription,
        });
        scope.supervise(
            cause!(
                "task-parking",
                "parking for {subscription}",
                subscription = malformed.subscription.id()
            ),
            &malformed,
            Self::park_again,
        );
        malformed
    }

    pub(crate) async fn park_message(&self, frame: &Frame, why: &Invalid) -> Result<()> {
        let mut batch = self.parking([(frame.key.escape_debug().to_string(), why)]);
        if let Ok(share) = frame
            .key
            .splitn(3, '.')
            .take(2)
            .collect::<Vec<_>>()
            .join(".")
            .parse()
        {
            ReceiptHeader::new(&share, &self.subscription)
                .add(&mut batch, vec![(None, parked(0, why.0.clone()))]);
        }
        self.node.store.commit(batch).await.map(drop)
    }

    pub(crate) async fn park_items(
        &self,
        share: &ShareId,
        epoch: &Epoch,
        items: &[Rejected],
    ) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        let items = &items[..items.len().min(MAX_PARKED)];
        let label = |item: &Rejected| format!("{:.300}", format!("{:?}", item.path));
        let mut batch = self.parking(items.iter().map(|item| (label(item), &item.reason)));
        let receipt = |item: &Rejected| {
            (
                Some(epoch.clone()),
                parked(item.seq, item.reason.0.about(label(item))),
            )
        };
        ReceiptHeader::new(share, &self.subscription)
            .add(&mut batch, items.iter().map(receipt).collect());
        self.node.store.commit(batch).await.map(drop)
    }

    fn parking<'a>(&self, things: impl IntoIterator<Item = (String, &'a Invalid)>) -> Batch {
        let mut batch = Batch::default();
        for (label, why) in things {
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
            self.jobs
                .add_parked(&mut batch, job, &reason, MAX_PARKED as u32);
        }
        batch
    }

    /// `parked retry` cannot mend these.
    async fn park_again(self: Arc<Self>) -> Result<()> {
        let mut scheduler = Scheduler::new(self.jobs.clone(), vec![Lane::new(LANE, 32)], |job| {
            let (MalformedPayload::Coded { reason } | MalformedPayload::Text(reason)) =
                &job.payload;
            std::future::ready(Err::<(), _>(Fault::Park(reason.clone())))
        });
        loop {
            scheduler.start_due().await?;
            let mut batch = Batch::default();
            for (job, fault) in scheduler
                .finished()
                .await
                .into_iter()
                .filter_map(|(job, ended)| Some((job, ended.err()?)))
            {
                self.jobs.fail(&mut batch, &job, &fault, Duration::ZERO);
            }
            self.node.store.commit(batch).await?;
        }
    }

    /// How many are parked, and what to tell about them.
    pub(crate) async fn problem(&self) -> Result<Option<(u64, Cause)>> {
        let Some((label, reason)) = self.jobs.last_failure(true).await? else {
            return Ok(None);
        };
        let count = self.jobs.backlog().await?.parked;
        Ok(Some((
            count,
            cause!(
                "malformed-parked",
                "{count} parked as malformed, such as {item}: {why}; see `towpath parked list`",
                count,
                item = label,
                why = reason
            ),
        )))
    }
}

fn parked(seq: u64, reason: Cause) -> Receipt {
    Receipt::bare(seq, Outcome::Parked, Some(reason))
}
