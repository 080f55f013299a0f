//! Records letters, from the trails that their senders report and from their recipients' receipts.
//!
//! - `trails` stores each letter and its steps, and `terms` defines what it can be found by.
//! - `totals` counts each letter once as sent, and once for each mailbox that got it.
//! - `failures` keeps the exceptions of letters that went to ERR.

mod failures;
pub(super) mod terms;
pub(super) mod totals;
mod trails;

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_access::RegistryFacts;
use towpath_messaging::DirectoryView;
use towpath_wire::{Body, Message};

use super::db::LedgerDb;
use super::writes::LedgerWrites;

/// Adds to `writes` all that these messages say of letters. Records from before `horizon` may have
/// been deleted.
pub(super) async fn record(
    db: &LedgerDb,
    messages: &[Message],
    directory: &DirectoryView,
    registry: &dyn RegistryFacts,
    horizon: DateTime<Utc>,
    writes: &mut LedgerWrites,
) -> Result<()> {
    totals::count_letters(db, messages, horizon, writes).await?;
    failures::record_failures(db, messages, registry, writes).await?;
    for message in messages {
        if let Body::Health(health) = &message.body {
            let cleared = failures::clear_removed_from_err(
                &message.source,
                &health.mailboxes,
                message.sent_at,
            );
            writes.statements.extend(cleared);
        }
    }
    let trails = trails::trail_statements(db, messages, directory).await?;
    writes.statements.extend(trails);
    Ok(())
}
