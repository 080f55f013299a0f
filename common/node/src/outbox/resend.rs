//! Sends a monitor the messages that it has missed.
//!
//! They go to its ledger's queue, and not into the answer. Any node can ask, but only a monitor may bind that queue's keys.

use anyhow::{Result, ensure};
use towpath_store::time;
use towpath_wire::{
    Body, Name, cause,
    outbox::{Gap, Resend, Resent},
};

use super::note_reader;
use crate::Node;

/// A page ends with the message that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

pub(crate) async fn resend(node: &Node, monitor: &Name, Resend { has }: &Resend) -> Result<Body> {
    let (outbox, own_monitor) = (&node.outbox, node.trust.monitor());
    ensure!(
        own_monitor.is_none_or(|own| own == monitor),
        cause!("joined-another-monitor", "it has joined another monitor")
    );
    let last_seq = outbox.last_seq().await?;
    let common = outbox.0.epochs.common(has, last_seq);
    node.store.commit([note_reader(monitor.as_str(), common.seq)]).await?;

    let rows = outbox.after(common.seq, PAGE_BYTES).await?;
    let gap = rows.first().filter(|_| !outbox.0.is_idle).and_then(|first| {
        let dropped = first.seq - common.seq - 1;
        let gap = Gap { dropped: (!common.has_diverged).then_some(dropped), until: time(first.committed_at) };
        (common.has_diverged || dropped > 0).then_some(gap)
    });
    let upto = rows.last().map_or(common.seq, |last| last.seq);
    // A node that has not joined cannot seal, so it must leave out what only a sealed message may tell.
    let messages = rows
        .iter()
        .filter_map(|row| outbox.message(row).ok())
        .filter(|message| own_monitor.is_some() || node.post.frame(message).is_ok());
    let messages: Vec<_> = messages.map(serde_json::to_value).collect::<Result<_, _>>()?;
    let resent = Resent {
        after: has.first().cloned(),
        gap,
        left_out: (rows.len() - messages.len()) as u64,
        messages,
        upto: outbox.0.epochs.mark(upto),
        more: upto < last_seq,
    };
    node.post.send(Some(monitor.clone()), Body::Resent(resent)).await?;
    Ok(Body::OutboxHead(outbox.0.epochs.mark(last_seq)))
}
