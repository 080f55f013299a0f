//! Sends a monitor the messages that it has missed.
//!
//! They go to its ledger's queue, and not into the answer. Any node can ask, but only a monitor may bind that queue's keys.

use anyhow::{Result, ensure};
use towpath_store::{Batch, datetime_from_millis};
use towpath_wire::{
    Body, Name, cause,
    outbox::{OutboxGap, ResendRequest, ResendResponse},
};

use super::{Row, note_loss, note_reader};
use crate::Node;

/// A page ends with the message that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

pub(crate) async fn resend(
    node: &Node,
    monitor: &Name,
    ResendRequest { last_offsets: has }: &ResendRequest,
) -> Result<Body> {
    let (outbox, own_monitor) = (&node.outbox, node.trust.monitor());
    ensure!(
        own_monitor.is_none_or(|own| own == monitor),
        cause!("joined-another-monitor", "it has joined another monitor")
    );
    let last_seq = outbox.last_seq().await?;
    let common = outbox.0.epochs.common(has, last_seq);
    let mut batch = Batch::from([note_reader(monitor.as_str(), common.seq)]);
    if common.has_diverged && common.seq == 0 && !outbox.0.is_idle {
        batch.push(note_loss());
    }
    node.store.commit(batch).await?;

    let mut rows = outbox.after(common.seq, PAGE_BYTES).await?;
    let gap = rows
        .first()
        .filter(|_| !outbox.0.is_idle)
        .and_then(|first| {
            let dropped = first.seq - common.seq - 1;
            let gap = OutboxGap {
                dropped: (!common.has_diverged).then_some(dropped),
                until: datetime_from_millis(first.committed_at),
            };
            (common.has_diverged || dropped > 0).then_some(gap)
        });
    // A node that has not joined cannot seal. What only a sealed message may tell waits until it has, and so does all after it.
    let must_wait = |row: &Row| {
        own_monitor.is_none()
            && outbox
                .message(row)
                .is_ok_and(|message| node.trust.must_seal(&message))
    };
    let upto = match rows.iter().find(|row| must_wait(row)) {
        Some(waiting) => waiting.seq - 1,
        None => rows.last().map_or(common.seq, |last| last.seq),
    };
    rows.retain(|row| row.seq <= upto);
    let messages = rows.iter().filter_map(|row| outbox.message(row).ok());
    let messages: Vec<_> = messages
        .map(serde_json::to_value)
        .collect::<Result<_, _>>()?;
    let resent = ResendResponse {
        after: has.first().cloned(),
        gap,
        unreadable: (rows.len() - messages.len()) as u64,
        messages,
        end_offset: outbox.0.epochs.mark(upto),
        has_more: upto < last_seq,
    };
    node.messenger
        .send(Some(monitor.clone()), Body::ResendResponse(resent))
        .await?;
    Ok(Body::OutboxHead(outbox.0.epochs.mark(last_seq)))
}
