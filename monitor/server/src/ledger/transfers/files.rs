//! Records what is said of files.

use anyhow::Result;
use towpath_wire::{FileSummary, Outcome, Receipt, RelPath};

use super::{Feed, Recorder, items::Change, outcome, reason};
use crate::ledger::{Amount, Time};

fn change<'a>(share: &'a str, seq: u64, path: &RelPath, size: Option<u64>) -> Change<'a> {
    Change {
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
fn amount(size: Option<u64>) -> Amount {
    size.map(|bytes| Amount {
        files: 1,
        bytes,
        ..Amount::default()
    })
    .unwrap_or_default()
}

pub(super) async fn announce(
    recorder: &mut Recorder<'_>,
    share: &str,
    file: &FileSummary,
    at: Time,
) -> Result<()> {
    let blake3 = file.blake3.map(|hash| hash.to_string());
    let change = Change {
        mtime: file.mtime,
        blake3,
        ..change(share, file.seq, &file.path, file.size)
    };
    let Some(item) = recorder.items.announce(&change, at).await? else {
        return Ok(());
    };
    recorder.totals.add(share, "", at, amount(file.size));
    if let Some(upstream) = &file.upstream {
        recorder.items.relay(item, &upstream.share, upstream.seq);
    }
    Ok(())
}

pub(super) async fn receive(
    recorder: &mut Recorder<'_>,
    feed: &Feed<'_>,
    path: &RelPath,
    receipt: &Receipt,
) -> Result<()> {
    let blake3 = receipt.blake3.map(|hash| hash.to_string());
    let change = Change {
        blake3,
        ..change(&feed.share, receipt.seq, path, receipt.size)
    };
    let item = recorder.items.receipted(&change, feed.at).await?;
    let outcome = outcome(receipt);
    let delivery = recorder.deliveries.get(feed, item);
    if !delivery.is_news(&outcome, feed.at, feed.is_numbered) {
        return Ok(());
    }
    let mut total = Amount::default();
    if !delivery.outlasts(&outcome) {
        delivery.set(&outcome, reason(receipt), feed.at);
        total = amount(receipt.size.filter(|_| receipt.outcome == Outcome::Saved));
    }

    let subject_key = feed.subject_key(receipt);
    if receipt.outcome.is_failure() {
        let cause = reason(receipt).unwrap_or_default();
        let is_new = recorder.failures.fail(
            &subject_key,
            &feed.fault(Some(item)),
            &change.path,
            &cause,
            &outcome,
        );
        total.failures = is_new.into();
    } else if let Some(failed) = recorder
        .failures
        .open(&subject_key)
        .map(|failure| failure.item)
    {
        // The file is still missing while one version gives way to the next, or an earlier one is saved.
        if receipt.outcome != Outcome::Superseded && failed <= Some(item) {
            let is_removed = receipt.size.is_none() && failed != Some(item);
            recorder.failures.handle(
                &subject_key,
                if is_removed { "superseded" } else { &outcome },
                Some(feed.at),
            );
        }
    }
    recorder.totals.add(&feed.share, feed.node, feed.at, total);
    Ok(())
}
