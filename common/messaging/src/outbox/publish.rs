//! Publishes the outbox in order, and announces now and then how far it has come.

use std::time::Duration;

use anyhow::Result;
use towpath_runtime::crash;
use towpath_runtime::time::{Instant, sleep, timeout_at};
use towpath_wire::{Body, Frame};

use super::table::{ADDED, Outbox, OutboxRow};
use crate::messenger::Messenger;
use crate::refusal_backoff::RefusalBackoff;
use crate::trust::outbound;

/// How often the head is sent. It lets a monitor see that the last messages have not reached it, and
/// tells it that no others wait to be published.
const HEAD_INTERVAL: Duration = Duration::from_secs(10);
/// This many bytes are published, and confirmed, together.
const BATCH_BYTES: usize = 1 << 20;

/// Publishes each message of the outbox as it is committed. This returns only with an error.
pub async fn publish(outbox: Outbox, messenger: Messenger) -> Result<()> {
    let mut added = outbox.store().listen(ADDED);
    let mut backoff = RefusalBackoff::default();
    let mut next_head_at = Instant::now();
    let mut saved = outbox.published();
    loop {
        // A head can make a monitor send a request, so none may go out before the node can answer.
        messenger.until_answering().await;
        added.mark_unchanged();
        let rows = outbox.rows_after(outbox.published(), BATCH_BYTES).await?;
        if let Some(last) = rows.last() {
            crash::point("outbox-committed");
            publish_rows(&outbox, &messenger, &rows, &mut backoff).await;
            outbox.set_published(last.seq);
            continue;
        }
        if next_head_at <= Instant::now() {
            next_head_at = Instant::now() + HEAD_INTERVAL;
            let head = outbox.epochs().offset(outbox.published());
            // The next head makes up for one that is lost.
            let _ = messenger.send(None, Body::OutboxHead(head)).await;
            if saved != outbox.published() {
                saved = outbox.published();
                outbox.save_published().await?;
            }
        }
        let _ = timeout_at(next_head_at, added.changed()).await;
    }
}

/// Retries for as long as the broker is away, but only briefly if it refuses. One queue that refuses
/// must not hold up the others, and a monitor requests what it lacks.
async fn publish_rows(
    outbox: &Outbox,
    messenger: &Messenger,
    rows: &[OutboxRow],
    backoff: &mut RefusalBackoff,
) {
    loop {
        messenger.bus().connected().await;
        let frames = Vec::from_iter(
            rows.iter()
                .flat_map(|row| frames_of(outbox, messenger, row)),
        );
        let Err(error) = messenger.bus().publish(&frames).await else {
            return;
        };
        if messenger.unless_disconnected(error.into()).await.is_ok() {
            continue;
        }
        match backoff.next_delay(Instant::now()) {
            Some(delay) => sleep(delay).await,
            None => return,
        }
    }
}

fn frames_of(outbox: &Outbox, messenger: &Messenger, row: &OutboxRow) -> Vec<Frame> {
    let frames = outbox
        .message(row)
        .and_then(|message| outbound::outbox_frames(messenger.trust(), &message));
    frames.unwrap_or_else(|why| {
        tracing::debug!("a message of the outbox is left out: {why:#}");
        Vec::new()
    })
}
