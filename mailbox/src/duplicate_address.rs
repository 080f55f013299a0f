//! Detects a second node on the same broker that has a mailbox with the same address.
//!
//! Two such mailboxes would read one queue, and each would take some of the other's letters. The
//! broker's count of the queue's readers is the evidence.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use towpath_runtime::Periodic;
use towpath_runtime::time::sleep;
use towpath_wire::{Cause, cause};

use crate::context::MailboxContext;

const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(15);
const CHECK_SCHEDULE: Periodic = Periodic::every(MIN_CHECK_INTERVAL);
/// The first check comes this long after the start, when both mailboxes would be reading.
const FIRST_CHECK_DELAY: Duration = Duration::from_secs(1);
/// With many mailboxes the interval grows, so that a node asks the broker no more than ten times a
/// second.
const CHECK_INTERVAL_PER_ADDRESS: Duration = Duration::from_millis(100);
/// This node's own previous reader may take a moment to go, so a reader counts as another node's
/// only if it is still there after this many looks.
const READER_LOOKS: u32 = 10;
const READER_LOOK_DELAY: Duration = Duration::from_millis(200);

/// Fails while another node reads this address's queue, so that the node which came first gets all
/// the letters. Call it before reading the queue.
pub(crate) async fn require_no_other_reader(mailbox: &MailboxContext) -> Result<()> {
    for _ in 0..READER_LOOKS {
        if reader_count(mailbox).await == 0 {
            return Ok(());
        }
        sleep(READER_LOOK_DELAY).await;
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
    sleep(FIRST_CHECK_DELAY).await;
    CHECK_SCHEDULE.run(move || check(mailbox.clone())).await
}

async fn check(mailbox: Arc<MailboxContext>) -> Result<()> {
    ensure!(reader_count(&mailbox).await < 2, duplicate_address());
    // A reload can change the number of mailboxes, so the schedule lacks this part of the pause.
    let interval = mailbox.service.local_address_count() as u32 * CHECK_INTERVAL_PER_ADDRESS;
    sleep(interval.saturating_sub(MIN_CHECK_INTERVAL)).await;
    Ok(())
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
