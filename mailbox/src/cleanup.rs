//! The hourly tasks that delete old records of letters, and old days in BAK.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{NaiveDate, Utc};
use towpath_runtime::Periodic;
use towpath_store::{Store, json_rows, now};
use towpath_wire::cause;

use crate::context::MailboxContext;
use crate::inbox;
use crate::incoming::reassembly;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::letter_table;
use crate::retention::REMOVED_MAILBOX_RETENTION;

pub(crate) const SCHEDULE: Periodic = Periodic::HOURLY;

/// Cleans up after one running mailbox.
pub(crate) async fn clean_up_mailbox(sender: Arc<MailSender>) -> Result<()> {
    let mailbox = &sender.mailbox;
    let now = now();
    sender.deliveries.forget_unused_addresses(now).await?;
    inbox::forget_old(mailbox, now).await?;
    reassembly::forget_old(mailbox, now).await?;
    if let Some(keep_for) = mailbox.config.keep_for {
        clear_bak(mailbox, keep_for).await?;
    }
    Ok(())
}

/// Deletes the records that no mailbox's own task can, because the mailbox may have left the
/// config. Letters that have not ended always stay. `running` lists the running mailboxes.
pub(crate) async fn clean_up_node(store: Store, running: impl Fn() -> Vec<String>) -> Result<()> {
    letter_table::forget_ended(&store, now()).await?;
    forget_removed_mailboxes(&store, running()).await
}

async fn forget_removed_mailboxes(store: &Store, running: Vec<String>) -> Result<()> {
    let deletes = [
        "DELETE FROM mail_in
            WHERE forget_at < ? AND mailbox NOT IN (SELECT value FROM jsonb_each(?))",
        "DELETE FROM mail_parts
            WHERE forget_at < ? AND mailbox NOT IN (SELECT value FROM jsonb_each(?))",
        "DELETE FROM mail_addresses
            WHERE seen_at < ? AND mailbox NOT IN (SELECT value FROM jsonb_each(?))
            AND mailbox NOT IN
                (SELECT mailbox FROM mail_copies WHERE stage IN ('waiting', 'posted'))",
    ];
    let cutoff = now() - REMOVED_MAILBOX_RETENTION;
    let running = json_rows(running);
    let queries = deletes.map(|sql| sqlx::query(sql).bind(cutoff).bind(running.clone()));
    store.commit(queries).await?;
    Ok(())
}

async fn clear_bak(mailbox: &MailboxContext, keep_for: Duration) -> Result<()> {
    let first_kept = mailbox.service.local_date(Utc::now() - keep_for);
    let bak = mailbox.bak.folder.path.clone();
    let removed = mailbox
        .scope
        .blocking_write(move || remove_days_before(&bak, first_kept))
        .await;
    removed.with_context(|| {
        cause!(
            "cannot-clear-bak",
            "cannot clear old days out of {path}",
            path = mailbox.bak.folder.path.display()
        )
    })
}

/// Removes only folders whose names are dates, so whatever else a user keeps in BAK stays.
fn remove_days_before(bak: &Path, first_kept: NaiveDate) -> io::Result<()> {
    for entry in std::fs::read_dir(bak).into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        let day = name
            .to_str()
            .and_then(|name| name.parse::<NaiveDate>().ok());
        if day.is_some_and(|day| day < first_kept) && entry.file_type()?.is_dir() {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
