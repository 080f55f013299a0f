//! Records the summaries and receipts of rows: batches, first loads, comparisons, and single rows
//! that the target refused.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::{BatchSummary, Epoch, Receipt, ReceiptOutcome, RowSource};

use super::items::ItemChange;
use super::receipts::{ReceiptContext, outcome_of, reason_of};
use super::recorder::TransferRecorder;
use crate::columns::truncated;
use crate::totals::TransferAmount;

/// Records that a producer has announced a batch. It counts only the first time.
pub(super) async fn announce(
    recorder: &mut TransferRecorder<'_>,
    share: &str,
    epoch: Option<&Epoch>,
    batch: &BatchSummary,
    at: DateTime<Utc>,
) -> Result<()> {
    let change = ItemChange::of_rows(
        share,
        batch.seq,
        &batch.table,
        epoch.map(ToString::to_string),
        batch.rows,
    );
    let Some(item) = recorder.items.announce(&change, at).await? else {
        return Ok(());
    };
    recorder.totals.add(
        share,
        "",
        at,
        TransferAmount::of_rows(batch.rows.saturating_sub(batch.deleted)),
    );
    for upstream in &batch.relayed_through {
        recorder.items.add_relay_link(item, upstream, 0);
    }
    Ok(())
}

/// Applies a receipt for rows to its delivery, to the exception of a single row, and to the totals.
pub(super) async fn record_receipt(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    receipt: &Receipt,
) -> Result<()> {
    let item = item_of(recorder, feed, receipt).await?;
    if receipt.outcome.is_failure() {
        return record_refused_row(recorder, feed, item, receipt).await;
    }
    let rows = receipt.rows.unwrap_or(0);
    let outcome = outcome_of(receipt);
    if let Some(item) = item {
        let has_more_pages = receipt.from == Some(RowSource::Page);
        let outcome = if has_more_pages { "loading" } else { &outcome };
        let delivery = recorder.deliveries.get(feed, item);
        delivery.count_rows(outcome, rows, feed.at);
    } else if receipt.row.is_some() {
        let subject_key = feed.subject_key(receipt);
        let Some(open) = recorder.failures.open_exception(&subject_key) else {
            return Ok(());
        };
        let failed_item = open.item;
        recorder
            .failures
            .set_handling(&subject_key, &outcome, Some(feed.at));
        // A row that was refused during a repair is in no batch, and so in no total.
        let Some(failed_item) = failed_item else {
            return Ok(());
        };
        resolve_refused_row(recorder, feed, failed_item, receipt, &outcome).await?;
    }
    if receipt.outcome == ReceiptOutcome::Saved {
        let amount = TransferAmount::of_rows(rows);
        recorder.totals.add(&feed.share, feed.node, feed.at, amount);
    }
    Ok(())
}

/// Finds or adds the batch, load or comparison that a receipt is part of. The receipt for the retry
/// of a single row is part of none.
async fn item_of(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    receipt: &Receipt,
) -> Result<Option<i64>> {
    let Some(table) = &receipt.table else {
        return Ok(None);
    };
    let rows = receipt.rows.unwrap_or(0);
    let change = |epoch| ItemChange::of_rows(&feed.share, receipt.seq, table, epoch, rows);
    let TransferRecorder {
        items,
        deliveries,
        loads,
        totals,
        ..
    } = recorder;
    let item = match receipt.from {
        Some(RowSource::Batch) => {
            let batch = change(feed.epoch.clone());
            items.find_or_add(&batch, feed.at).await?
        }
        Some(RowSource::Page | RowSource::LastPage) => {
            loads
                .add_page(items, deliveries, totals, feed, table, receipt)
                .await?
        }
        Some(RowSource::Comparison) => {
            let comparison = ItemChange {
                op: "compare",
                ..change(None)
            };
            items.add(&comparison, feed.at, true).await?
        }
        _ => return Ok(None),
    };
    Ok(Some(item))
}

/// Records a row that the target refused. `item` is the batch or load that brought the row. A row
/// that fails in a retry comes with none.
async fn record_refused_row(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    item: Option<i64>,
    receipt: &Receipt,
) -> Result<()> {
    let subject_key = feed.subject_key(receipt);
    let earlier = recorder
        .failures
        .open_exception(&subject_key)
        .and_then(|failure| failure.item);
    let is_new_version = item.is_some() && item != earlier;
    if is_new_version && let Some(earlier) = earlier {
        resolve_refused_row(recorder, feed, earlier, receipt, "superseded").await?;
    }
    let outcome = outcome_of(receipt);
    if let Some(item) = item.or(earlier) {
        recorder.deliveries.load(vec![item]).await?;
        recorder.deliveries.get(feed, item).refuse_row(
            &outcome,
            reason_of(receipt),
            is_new_version,
            feed.at,
        );
    }
    let subject = receipt
        .row
        .as_ref()
        .map(|row| truncated(&row.label, 300))
        .unwrap_or_default();
    let cause = reason_of(receipt).unwrap_or_default();
    let origin = feed.origin(item);
    let is_new_failure =
        recorder
            .failures
            .record_failure(&subject_key, &origin, &subject, &cause, &outcome);
    if is_new_failure {
        let amount = TransferAmount::one_failure();
        recorder.totals.add(&feed.share, feed.node, feed.at, amount);
    }
    Ok(())
}

/// Updates the delivery of the `item` in which a row was refused, now that the row has an outcome.
async fn resolve_refused_row(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    item: i64,
    receipt: &Receipt,
    outcome: &str,
) -> Result<()> {
    let table = receipt.table.as_deref().unwrap_or_default();
    let is_loading = recorder.loads.is_open(&feed.share, table, item).await?;
    recorder.deliveries.load(vec![item]).await?;
    let delivery = recorder.deliveries.get(feed, item);
    // A delivery without an outcome was not found: its item is past `keep_for`, and has been
    // deleted.
    if !delivery.outcome.is_empty() {
        delivery.resolve_row(outcome, is_loading, feed.at);
    }
    Ok(())
}
