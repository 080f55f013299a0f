//! Forgets old letters, and clears old days out of BAK.

use std::{io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDate, Utc};
use futures_util::StreamExt;
use towpath_node::{every, lock};
use towpath_store::{json_rows, now};
use towpath_wire::cause;

use crate::{MailService, Mailboxes, incoming, mailbox::Mailbox, outgoing};

/// How long past its deadline a recipient knows a letter. A sender knows it a day longer, so that it
/// makes no letter anew that the recipient would take for a duplicate.
pub(crate) const RECIPIENT_RETENTION: i64 = 7 * DAY;
pub(crate) const SENDER_RETENTION: i64 = 8 * DAY;
/// The records of a mailbox that has left the config stay this much longer, in case it comes back.
const REMOVED_MAILBOX_RETENTION: i64 = 30 * DAY;
const DAY: i64 = 86_400_000;

impl Mailbox {
    pub(crate) async fn trim(self: Arc<Self>) -> Result<()> {
        let mut hours = every(Duration::from_secs(3600), DateTime::UNIX_EPOCH);
        while hours.next().await.is_some() {
            self.out.letters.forget_addresses(now()).await?;
            incoming::forget_old(&self, now()).await?;
            if let Some(age) = self.config.keep_for {
                let first_kept = (Utc::now() - age)
                    .with_timezone(&*lock(&self.service.zone))
                    .date_naive();
                let bak = self.bak.folder.path.clone();
                let removed = self
                    .scope
                    .writing(move || remove_days_before(&bak, first_kept))
                    .await;
                removed.with_context(|| {
                    cause!(
                        "cannot-clear-bak",
                        "cannot clear old days out of {path}",
                        path = self.bak.folder.path.display()
                    )
                })?;
            }
        }
        Ok(())
    }
}

/// What no single mailbox sees to, since it may have left the config. Letters that have not ended always stay.
pub(crate) async fn trim_all((office, mailboxes): (Arc<MailService>, Mailboxes)) -> Result<()> {
    let (mut hours, store) = (
        every(Duration::from_secs(3600), DateTime::UNIX_EPOCH),
        &office.node.store,
    );
    while hours.next().await.is_some() {
        outgoing::forget_ended(store, now()).await?;
        let deletes = [
            "DELETE FROM mail_in WHERE forget_at < ? AND mailbox NOT IN (SELECT value FROM jsonb_each(?))",
            "DELETE FROM mail_parts WHERE forget_at < ? AND mailbox NOT IN (SELECT value FROM jsonb_each(?))",
            "DELETE FROM mail_addresses WHERE seen_at < ? AND mailbox NOT IN (SELECT value FROM jsonb_each(?))
                AND mailbox NOT IN (SELECT mailbox FROM mail_copies WHERE stage IN ('waiting', 'posted'))",
        ];
        let (horizon, running) = (
            now() - REMOVED_MAILBOX_RETENTION,
            json_rows(mailboxes.names()),
        );
        store
            .commit(deletes.map(|sql| sqlx::query(sql).bind(horizon).bind(running.clone())))
            .await?;
    }
    Ok(())
}

fn remove_days_before(bak: &Path, first_kept: NaiveDate) -> io::Result<()> {
    for entry in std::fs::read_dir(bak).into_iter().flatten() {
        let entry = entry?;
        let day = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<NaiveDate>().ok());
        if day.is_some_and(|day| day < first_kept) && entry.file_type()?.is_dir() {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
