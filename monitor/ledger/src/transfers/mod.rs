//! Records transfers of files and rows. A producer's summary makes an *item*, which is one change
//! of a share. A subscriber's receipt makes a *delivery*, which is what became of an item there.
//!
//! The outboxes of two nodes have no common order, so a receipt may come before its summary. Either
//! of them can make the item, but only the summary counts as an announcement.
//!
//! `files` and `rows` decide what a summary or a receipt means. They work on the `recorder`, which
//! holds the `items`, `deliveries` and `loads` of one group of messages in memory.

mod deliveries;
mod files;
mod items;
mod loads;
mod receipts;
mod recorder;
mod rows;

use anyhow::Result;
use chrono::{DateTime, Utc};
use receipts::ReceiptContext;
use recorder::TransferRecorder;
use towpath_access::RegistryFacts;
use towpath_wire::{Body, Message, Name, Receipt, ReceiptOutcome, Summary};

use super::db::LedgerDb;
use super::writes::LedgerWrites;

/// Adds to `writes` the items, deliveries, exceptions and totals that follow from these messages.
pub(super) async fn record(
    db: &LedgerDb,
    messages: &[Message],
    registry: &dyn RegistryFacts,
    writes: &mut LedgerWrites,
) -> Result<()> {
    let is_about_transfers =
        |message: &Message| matches!(message.body, Body::Summary(_) | Body::Receipts(_));
    if !messages.iter().any(is_about_transfers) {
        return Ok(());
    }
    let mut recorder = TransferRecorder::load(db, messages, registry, &mut writes.totals).await?;
    for message in messages {
        if let Body::Summary(summary) = &message.body {
            record_summary(&mut recorder, &message.source, summary, message.sent_at).await?;
        } else if let Some((feed, receipts)) = ReceiptContext::of(message) {
            record_receipts(&mut recorder, &feed, receipts).await?;
        }
    }
    writes.statements.extend(recorder.into_statements());
    Ok(())
}

async fn record_summary(
    recorder: &mut TransferRecorder<'_>,
    producer: &Name,
    summary: &Summary,
    at: DateTime<Utc>,
) -> Result<()> {
    let share = format!("{producer}.{}", summary.share);
    for file in &summary.files {
        files::announce(recorder, &share, file, at).await?;
    }
    for batch in &summary.batches {
        rows::announce(recorder, &share, summary.epoch.as_ref(), batch, at).await?;
    }
    Ok(())
}

async fn record_receipts(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    receipts: &[Receipt],
) -> Result<()> {
    for receipt in receipts {
        if receipt.outcome == ReceiptOutcome::Unknown || receipt.declined {
            continue;
        }
        match &receipt.path {
            Some(path) => files::record_receipt(recorder, feed, path, receipt).await?,
            None => rows::record_receipt(recorder, feed, receipt).await?,
        }
    }
    Ok(())
}
