//! Records the summaries and receipts of files.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::{FileSummary, Receipt, ReceiptOutcome, RelPath};

use super::items::ItemChange;
use super::receipts::{ReceiptContext, outcome_of, reason_of};
use super::recorder::TransferRecorder;
use crate::totals::TransferAmount;

/// Records that a producer has announced a file. It counts only the first time.
pub(super) async fn announce(
    recorder: &mut TransferRecorder<'_>,
    share: &str,
    file: &FileSummary,
    at: DateTime<Utc>,
) -> Result<()> {
    let blake3 = file.blake3.map(|hash| hash.to_string());
    let change = ItemChange {
        mtime: file.mtime,
        blake3,
        ..file_change(share, file.seq, &file.path, file.size)
    };
    let Some(item) = recorder.items.announce(&change, at).await? else {
        return Ok(());
    };
    recorder.totals.add(share, "", at, file_amount(file.size));
    if let Some(upstream) = &file.upstream {
        recorder
            .items
            .add_relay_link(item, &upstream.share, upstream.seq);
    }
    Ok(())
}

/// Applies a receipt to the file's delivery, its exception and the totals.
pub(super) async fn record_receipt(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    path: &RelPath,
    receipt: &Receipt,
) -> Result<()> {
    let blake3 = receipt.blake3.map(|hash| hash.to_string());
    let change = ItemChange {
        blake3,
        ..file_change(&feed.share, receipt.seq, path, receipt.size)
    };
    let item = recorder.items.find_or_add(&change, feed.at).await?;
    let outcome = outcome_of(receipt);
    let delivery = recorder.deliveries.get(feed, item);
    if !delivery.is_new_information(&outcome, feed.at, feed.is_numbered) {
        return Ok(());
    }
    let mut total = TransferAmount::default();
    if !delivery.is_final_against(&outcome) {
        delivery.set(&outcome, reason_of(receipt), feed.at);
        if receipt.outcome == ReceiptOutcome::Saved {
            total = file_amount(receipt.size);
        }
    }

    let subject_key = feed.subject_key(receipt);
    if receipt.outcome.is_failure() {
        let cause = reason_of(receipt).unwrap_or_default();
        let is_new = recorder.failures.record_failure(
            &subject_key,
            &feed.origin(Some(item)),
            &change.path,
            &cause,
            &outcome,
        );
        total.failures = is_new.into();
    } else if let Some(open) = recorder.failures.open_exception(&subject_key) {
        // The file is still missing while one version gives way to the next, or an earlier version
        // is saved.
        let failed_item = open.item;
        if receipt.outcome != ReceiptOutcome::Superseded && failed_item <= Some(item) {
            let is_removed = receipt.size.is_none() && failed_item != Some(item);
            let handling = if is_removed { "superseded" } else { &outcome };
            recorder
                .failures
                .set_handling(&subject_key, handling, Some(feed.at));
        }
    }
    recorder.totals.add(&feed.share, feed.node, feed.at, total);
    Ok(())
}

/// Describes a version of a file, or its removal if it has no size.
fn file_change<'a>(share: &'a str, seq: u64, path: &RelPath, size: Option<u64>) -> ItemChange<'a> {
    ItemChange {
        share,
        seq,
        path: path.to_string(),
        op: if size.is_some() { "put" } else { "remove" },
        size: size.unwrap_or(0),
        mtime: None,
        blake3: None,
        epoch: None,
    }
}

/// Returns what a file adds to the totals. A removal adds nothing.
fn file_amount(size: Option<u64>) -> TransferAmount {
    size.map(|bytes| TransferAmount {
        files: 1,
        bytes,
        ..TransferAmount::default()
    })
    .unwrap_or_default()
}
