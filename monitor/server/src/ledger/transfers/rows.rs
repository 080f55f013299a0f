//! Records what is said of rows: batches, first loads, comparisons, and single rows that are refused.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::{BatchSummary, Epoch, Outcome, Receipt, RowSource};

use super::{
    items::ItemChange,
    receipts::{ReceiptContext, outcome_of, reason_of},
    recorder::TransferRecorder,
};
use crate::ledger::{columns::truncated, totals::TransferAmount};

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
        TransferAmount::of_rows(batch.rows.saturating_sub(batch.gone)),
    );
    batch
        .passed
        .iter()
        .for_each(|upstream| recorder.items.add_relay_link(item, upstream, 0));
    Ok(())
}

pub(super) async fn record_receipt(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    receipt: &Receipt,
) -> Result<()> {
    let rows = receipt.rows.unwrap_or(0);
    let item = match (&receipt.table, receipt.from) {
        (Some(table), Some(RowSource::Batch)) => {
            let change =
                ItemChange::of_rows(&feed.share, receipt.seq, table, feed.epoch.clone(), rows);
            Some(recorder.items.find_or_add(&change, feed.at).await?)
        }
        (Some(table), Some(RowSource::Page | RowSource::LastPage)) => {
            let TransferRecorder {
                items,
                deliveries,
                loads,
                totals,
                ..
            } = recorder;
            Some(
                loads
                    .add_page(items, deliveries, totals, feed, table, receipt)
                    .await?,
            )
        }
        (Some(table), Some(RowSource::Comparison)) => {
            let change = ItemChange {
                op: "compare",
                ..ItemChange::of_rows(&feed.share, receipt.seq, table, None, rows)
            };
            Some(recorder.items.add(&change, feed.at, true).await?)
        }
        _ => None,
    };
    if receipt.outcome.is_failure() {
        return record_refused_row(recorder, feed, item, receipt).await;
    }
    let outcome = outcome_of(receipt);
    if let Some(item) = item {
        let outcome = if receipt.from == Some(RowSource::Page) {
            "loading"
        } else {
            &outcome
        };
        recorder
            .deliveries
            .get(feed, item)
            .count_rows(outcome, rows, feed.at);
    } else if receipt.row.is_some() {
        let subject_key = feed.subject_key(receipt);
        let Some(failed) = recorder
            .failures
            .open_exception(&subject_key)
            .map(|failure| failure.item)
        else {
            return Ok(());
        };
        recorder
            .failures
            .set_handling(&subject_key, &outcome, Some(feed.at));
        // A row that a repair was refused is in no batch, and so in no total.
        let Some(failed) = failed else { return Ok(()) };
        resolve_refused_row(recorder, feed, failed, receipt, &outcome).await?;
    }
    if receipt.outcome == Outcome::Saved {
        recorder.totals.add(
            &feed.share,
            feed.node,
            feed.at,
            TransferAmount::of_rows(rows),
        );
    }
    Ok(())
}

/// `item` is the batch or load that has brought the row. A row that fails in a retry comes with none.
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
    if let Some(earlier) = earlier.filter(|_| is_new_version) {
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
    if recorder.failures.record_failure(
        &subject_key,
        &feed.origin(item),
        &subject,
        &cause,
        &outcome,
    ) {
        recorder.totals.add(
            &feed.share,
            feed.node,
            feed.at,
            TransferAmount {
                failures: 1,
                ..TransferAmount::default()
            },
        );
    }
    Ok(())
}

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
    // The item may be past `keep_for`.
    if !delivery.outcome.is_empty() {
        delivery.resolve_row(outcome, is_loading, feed.at);
    }
    Ok(())
}
