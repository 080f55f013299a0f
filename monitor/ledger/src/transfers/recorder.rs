//! Holds in memory all that a group of summaries and receipts changes, so that the group needs few
//! queries.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use towpath_access::RegistryFacts;
use towpath_wire::{Body, Message, Receipt, RowSource};

use super::deliveries::DeliveryTracker;
use super::items::ItemTracker;
use super::loads::LoadTracker;
use super::receipts::ReceiptContext;
use crate::db::{LedgerDb, Sql};
use crate::failures::FailureTracker;
use crate::totals::TotalsAccumulator;

/// The working state for one group of messages.
pub(super) struct TransferRecorder<'a> {
    pub(super) items: ItemTracker<'a>,
    pub(super) deliveries: DeliveryTracker<'a>,
    pub(super) failures: FailureTracker<'a>,
    pub(super) loads: LoadTracker<'a>,
    pub(super) totals: &'a mut TotalsAccumulator,
}

impl<'a> TransferRecorder<'a> {
    /// Reads the stored records that these messages may change, in a few queries for all of them.
    pub(super) async fn load(
        db: &'a LedgerDb,
        messages: &[Message],
        registry: &'a dyn RegistryFacts,
        totals: &'a mut TotalsAccumulator,
    ) -> Result<Self> {
        let mut recorder = Self {
            items: ItemTracker::open(db).await?,
            deliveries: DeliveryTracker::new(db, registry),
            failures: FailureTracker::new(db, registry),
            loads: LoadTracker::new(db),
            totals,
        };
        recorder.load_items(messages).await?;
        recorder.load_failures(messages).await?;
        Ok(recorder)
    }

    /// Returns the statements that write all changes back, apart from those of the totals.
    pub(super) fn into_statements(self) -> Vec<Sql> {
        let mut statements = self.items.statements();
        statements.extend(self.deliveries.statements());
        statements.extend(self.failures.statements());
        statements.extend(self.loads.statements());
        statements
    }

    /// Loads the items that the messages name, with their deliveries.
    async fn load_items(&mut self, messages: &[Message]) -> Result<()> {
        let mut seqs = BTreeMap::<String, BTreeSet<u64>>::new();
        for message in messages {
            if let Body::Summary(summary) = &message.body {
                let of_share = seqs
                    .entry(format!("{}.{}", message.source, summary.share))
                    .or_default();
                of_share.extend(summary.files.iter().map(|file| file.seq));
                of_share.extend(summary.batches.iter().map(|batch| batch.seq));
            } else if let Some((feed, receipts)) = ReceiptContext::of(message) {
                let has_item = |receipt: &&Receipt| {
                    receipt.path.is_some() || receipt.from == Some(RowSource::Batch)
                };
                seqs.entry(feed.share)
                    .or_default()
                    .extend(receipts.iter().filter(has_item).map(|receipt| receipt.seq));
            }
        }
        let mut ids = Vec::new();
        for (share, seqs) in seqs {
            ids.extend(self.items.load(&share, seqs).await?);
        }
        self.deliveries.load(ids).await
    }

    /// Loads the exceptions that the receipts could change: those of single rows, and all of a node
    /// that is failing.
    async fn load_failures(&mut self, messages: &[Message]) -> Result<()> {
        let feeds = Vec::from_iter(messages.iter().filter_map(ReceiptContext::of));
        let Some(since) = feeds.iter().map(|(feed, _)| feed.at).min() else {
            return Ok(());
        };
        let mut failing = self
            .failures
            .failing_nodes(feeds.iter().map(|(feed, _)| feed.node).collect(), since)
            .await?;
        let fails_now = feeds
            .iter()
            .filter(|(_, receipts)| receipts.iter().any(|receipt| receipt.outcome.is_failure()));
        failing.extend(fails_now.map(|(feed, _)| feed.node.to_owned()));
        let keys = feeds.iter().flat_map(|(feed, receipts)| {
            let is_failing = failing.contains(feed.node);
            receipts
                .iter()
                .filter(move |receipt| is_failing || receipt.row.is_some())
                .map(|receipt| feed.subject_key(receipt))
        });
        self.failures.load(keys.collect()).await
    }
}
