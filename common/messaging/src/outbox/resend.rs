//! Sends a monitor the messages of the outbox that it has missed.
//!
//! They go to the queue of that monitor's ledger, and not into the response. Any node can make the
//! request, but only a monitor's login may bind that queue's routing keys.

use anyhow::{Result, ensure};
use towpath_store::{Batch, StoreQuery, datetime_from_millis};
use towpath_wire::outbox::{OutboxGap, ResendRequest, ResendResponse};
use towpath_wire::{Body, Name, cause};

use super::epochs::CommonHistory;
use super::table::{Outbox, OutboxRow, record_reader};
use crate::messenger::Messenger;
use crate::trust::outbound;

/// A page ends with the message that takes it past this size.
const PAGE_BYTES: usize = 256 << 10;

/// Sends `monitor` one page of what follows the messages that it has. The response is the outbox's head.
pub async fn resend(
    outbox: &Outbox,
    messenger: &Messenger,
    monitor: &Name,
    request: &ResendRequest,
) -> Result<Body> {
    let trust = messenger.trust();
    ensure!(
        trust.monitor().is_none_or(|own| own == monitor),
        cause!("joined-another-monitor", "it has joined another monitor")
    );
    let last_seq = outbox.last_seq().await?;
    let common = outbox
        .epochs()
        .common_history(&request.last_offsets, last_seq);
    let mut batch = Batch::from([record_reader(monitor.as_str(), common.seq)]);
    if common.has_diverged && common.seq == 0 && !outbox.is_idle() {
        batch.push(record_lost_state());
    }
    outbox.store().commit(batch).await?;

    let mut rows = outbox.rows_after(common.seq, PAGE_BYTES).await?;
    let gap = rows
        .first()
        .filter(|_| !outbox.is_idle())
        .and_then(|first| gap_before(first, &common));
    // A node that has not joined cannot seal. A message that must be sealed waits until the node has
    // joined, and so do all messages after it.
    let must_wait = |row: &OutboxRow| {
        trust.monitor().is_none()
            && outbox
                .message(row)
                .is_ok_and(|message| outbound::must_seal(trust, &message))
    };
    let upto = match rows.iter().find(|row| must_wait(row)) {
        Some(waiting) => waiting.seq - 1,
        None => rows.last().map_or(common.seq, |last| last.seq),
    };
    rows.retain(|row| row.seq <= upto);

    let readable = rows.iter().filter_map(|row| outbox.message(row).ok());
    let messages: Vec<_> = readable
        .map(serde_json::to_value)
        .collect::<Result<_, _>>()?;
    let page = ResendResponse {
        after: request.last_offsets.first().cloned(),
        gap,
        unreadable: (rows.len() - messages.len()) as u64,
        messages,
        end_offset: outbox.epochs().offset(upto),
        has_more: upto < last_seq,
    };
    messenger
        .send(Some(monitor.clone()), Body::ResendResponse(page))
        .await?;
    Ok(Body::OutboxHead(outbox.epochs().offset(last_seq)))
}

/// What the monitor can never get: the messages that were trimmed, or an unknown number if the
/// node's state has been restored or lost.
fn gap_before(first: &OutboxRow, common: &CommonHistory) -> Option<OutboxGap> {
    let until = datetime_from_millis(first.committed_at);
    if common.has_diverged {
        return Some(OutboxGap {
            dropped: None,
            until,
        });
    }
    let trimmed = first.seq - common.seq - 1;
    (trimmed > 0).then_some(OutboxGap {
        dropped: Some(trimmed),
        until,
    })
}

/// Makes the outbox's first message say that an earlier state was lost, so that a later ledger shows
/// that gap too.
fn record_lost_state() -> StoreQuery {
    sqlx::query(
        "UPDATE outbox SET body = json_set(body, '$.follows_loss', json('true')) WHERE seq = 1",
    )
}
