//! Records summaries as items, and receipts as their deliveries, with the exceptions and totals that follow.

mod deliveries;
mod files;
mod items;
mod loads;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use towpath_wire::{Body, Cause, Message, Outcome, Receipt, Receipts, RowSource};

use super::{
    LedgerWrites, Time, db::LedgerDb, exceptions::ExceptionOrigin, failures::FailureTracker,
    totals::TotalsAccumulator, truncated,
};
use crate::directory::Register;
use deliveries::DeliveryTracker;
use items::ItemTracker;
use loads::LoadTracker;

struct TransferRecorder<'a> {
    items: ItemTracker<'a>,
    deliveries: DeliveryTracker<'a>,
    failures: FailureTracker<'a>,
    loads: LoadTracker<'a>,
    totals: &'a mut TotalsAccumulator,
}

/// What all receipts of one message have in common.
struct ReceiptContext<'a> {
    share: String,
    node: &'a str,
    subscription: String,
    epoch: Option<String>,
    at: Time,
    /// The message is from its node's outbox, so it comes once and in order.
    is_numbered: bool,
}

impl<'a> ReceiptContext<'a> {
    fn of(message: &'a Message) -> Option<(Self, &'a [Receipt])> {
        let Body::Receipts(Receipts {
            share,
            subscription,
            epoch,
            items,
            ..
        }) = &message.body
        else {
            return None;
        };
        let feed = Self {
            share: format!("{}.{share}", message.to.as_ref()?),
            node: message.source.as_str(),
            subscription: truncated(subscription, 121),
            epoch: epoch.as_ref().map(ToString::to_string),
            at: message.sent_at,
            is_numbered: message.outbox.is_some(),
        };
        Some((feed, items))
    }

    fn origin(&self, item: Option<i64>) -> ExceptionOrigin<'_> {
        let Self {
            share,
            node,
            subscription,
            at,
            ..
        } = self;
        ExceptionOrigin {
            kind: "transfer",
            node,
            share,
            subscription,
            item,
            at: *at,
        }
    }

    /// Names the file or row that a receipt is about, in all its versions. A malformed item has only its cause.
    fn subject_key(&self, receipt: &Receipt) -> String {
        let subject = match (&receipt.path, &receipt.row) {
            (Some(path), _) => format!("file {}", path.key()),
            (_, Some(row)) => format!("row {}", row.id),
            _ => format!("cause {} {:?}", receipt.seq, receipt.reason),
        };
        super::row_id(&[&self.node, &self.share, &self.subscription, &subject])
    }
}

/// A receipt's outcome in the ledger's words.
fn outcome(receipt: &Receipt) -> String {
    if receipt.left_out && receipt.outcome == Outcome::Unchanged {
        "skipped".into()
    } else {
        receipt.outcome.to_string()
    }
}

fn reason(receipt: &Receipt) -> Option<Cause> {
    receipt.reason.as_ref().map(|reason| reason.shortened(2000))
}

pub(super) async fn record(
    db: &LedgerDb,
    messages: &[Message],
    register: &Register,
    writes: &mut LedgerWrites,
) -> Result<()> {
    if !messages
        .iter()
        .any(|message| matches!(message.body, Body::Summary(_) | Body::Receipts(_)))
    {
        return Ok(());
    }
    let mut recorder = TransferRecorder {
        items: ItemTracker::open(db).await?,
        deliveries: DeliveryTracker::new(db, register),
        failures: FailureTracker::new(db, register),
        loads: LoadTracker::new(db),
        totals: &mut writes.totals,
    };
    recorder.load_items(messages).await?;
    recorder.load_failures(messages).await?;
    for message in messages {
        recorder.record(message).await?;
    }
    let TransferRecorder {
        items,
        deliveries,
        failures,
        loads,
        ..
    } = recorder;
    let statements = [
        items.statements(),
        deliveries.statements(),
        failures.statements(),
        loads.statements(),
    ];
    writes.statements.extend(statements.into_iter().flatten());
    Ok(())
}

impl TransferRecorder<'_> {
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

    async fn record(&mut self, message: &Message) -> Result<()> {
        if let Body::Summary(summary) = &message.body {
            let share = format!("{}.{}", message.source, summary.share);
            for file in &summary.files {
                files::announce(self, &share, file, message.sent_at).await?;
            }
            for batch in &summary.batches {
                rows::announce(self, &share, summary.epoch.as_ref(), batch, message.sent_at)
                    .await?;
            }
        }
        let Some((feed, receipts)) = ReceiptContext::of(message) else {
            return Ok(());
        };
        for receipt in receipts
            .iter()
            .filter(|receipt| receipt.outcome != Outcome::Unknown && !receipt.declined)
        {
            match &receipt.path {
                Some(path) => files::record_receipt(self, &feed, path, receipt).await?,
                None => rows::record_receipt(self, &feed, receipt).await?,
            }
        }
        Ok(())
    }
}
