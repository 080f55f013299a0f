//! Detects a second node on the same broker that has a mailbox with the same address.
//!
//! Two such mailboxes would read one queue, and each would take some of the other's letters. The
//! broker's count of the queue's readers is the evidence.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use towpath_runtime::time::sleep;
use towpath_wire::{Cause, cause};

use crate::context::MailboxContext;

const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(14);
/// With many mailboxes the interval grows, so that a node asks the broker no more than ten times a
/// second.
const CHECK_INTERVAL_PER_ADDRESS: Duration = Duration::from_millis(100);

/// Fails while another node reads this address's queue, so that the node which came first gets all
/// the letters. Call it before reading the queue.
pub(crate) async fn require_no_other_reader(mailbox: &MailboxContext) -> Result<()> {
    // This node's own previous reader may take a moment to go.
    for _ in 0..10 {
        if reader_count(mailbox).await == 0 {
            return Ok(());
        }
        sleep(Duration::from_millis(200)).await;
    }
    bail!(cause!(
        "mailbox-idles",
        "{why}. This one takes no letters meanwhile",
        why = duplicate_address()
    ))
}

/// The task that fails whenever the queue has two readers. That happens when two mailboxes connect
/// at the same moment, so that both pass [`require_no_other_reader`].
pub(crate) async fn watch(mailbox: Arc<MailboxContext>) -> Result<()> {
    loop {
        sleep(Duration::from_secs(1)).await;
        ensure!(reader_count(&mailbox).await < 2, duplicate_address());
        let addresses = mailbox.service.local_address_count() as u32;
        sleep(MIN_CHECK_INTERVAL.max(addresses * CHECK_INTERVAL_PER_ADDRESS)).await;
    }
}

/// Counts the readers of the mailbox's normal queue. Returns 0 if the broker cannot tell.
async fn reader_count(mailbox: &MailboxContext) -> u32 {
    let queue = mailbox.queue(false);
    mailbox
        .node()
        .messenger
        .bus()
        .reader_count(&queue.name)
        .await
        .unwrap_or(0)
}

fn duplicate_address() -> Cause {
    cause!(
        "mailbox-namesake",
        "another node on this broker has this mailbox too; give each its own `address`"
    )
}
