//! Records what is said of files.

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_wire::{FileSummary, Outcome, Receipt, RelPath};

use super::{
    items::ItemChange,
    receipts::{ReceiptContext, outcome_of, reason_of},
    recorder::TransferRecorder,
};
use crate::ledger::totals::TransferAmount;

fn change<'a>(share: &'a str, seq: u64, path: &RelPath, size: Option<u64>) -> ItemChange<'a> {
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

/// A removal counts as nothing.
fn amount(size: Option<u64>) -> TransferAmount {
    size.map(|bytes| TransferAmount {
        files: 1,
        bytes,
        ..TransferAmount::default()
    })
    .unwrap_or_default()
}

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
        ..change(share, file.seq, &file.path, file.size)
    };
    let Some(item) = recorder.items.announce(&change, at).await? else {
        return Ok(());
    };
    recorder.totals.add(share, "", at, amount(file.size));
    if let Some(upstream) = &file.upstream {
        recorder
            .items
            .add_relay_link(item, &upstream.share, upstream.seq);
    }
    Ok(())
}

pub(super) async fn record_receipt(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    path: &RelPath,
    receipt: &Receipt,
) -> Result<()> {
    let blake3 = receipt.blake3.map(|hash| hash.to_string());
    let change = ItemChange {
        blake3,
        ..change(&feed.share, receipt.seq, path, receipt.size)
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
        total = amount(receipt.size.filter(|_| receipt.outcome == Outcome::Saved));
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
    } else if let Some(failed) = recorder
        .failures
        .open_exception(&subject_key)
        .map(|failure| failure.item)
    {
        // The file is still missing while one version gives way to the next, or an earlier one is saved.
        if receipt.outcome != Outcome::Superseded && failed <= Some(item) {
            let is_removed = receipt.size.is_none() && failed != Some(item);
            recorder.failures.set_handling(
                &subject_key,
                if is_removed { "superseded" } else { &outcome },
                Some(feed.at),
            );
        }
    }
    recorder.totals.add(&feed.share, feed.node, feed.at, total);
    Ok(())
}
