//! Forgets old letters, and clears old days out of BAK.

use std::{io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDate, Utc};
use futures_util::StreamExt;
use towpath_node::{every, lock};
use towpath_store::now;

use crate::{incoming, mailbox::Mailbox};

/// How long past its deadline a recipient knows a letter. A sender knows it a day longer, so that it
/// makes no letter anew that the recipient would take for a duplicate.
pub(crate) const RECIPIENTS_MEMORY: i64 = 7 * DAY;
pub(crate) const SENDERS_MEMORY: i64 = 8 * DAY;
const DAY: i64 = 86_400_000;

impl Mailbox {
    pub(crate) async fn trim(self: Arc<Self>) -> Result<()> {
        let mut hours = every(Duration::from_secs(3600), DateTime::UNIX_EPOCH);
        while hours.next().await.is_some() {
            self.out.letters.forget_ended(now()).await?;
            incoming::forget_old(&self, now()).await?;
            if let Some(age) = self.settings.keep_for {
                let first_kept = (Utc::now() - age).with_timezone(&*lock(&self.office.zone)).date_naive();
                let bak = self.bak.path.clone();
                let removed = self.scope.writing(move || remove_days_before(&bak, first_kept)).await;
                removed
                    .with_context(|| format!("cannot clear old days out of {}", self.bak.path.display()))?;
            }
        }
        Ok(())
    }
}

fn remove_days_before(bak: &Path, first_kept: NaiveDate) -> io::Result<()> {
    for entry in std::fs::read_dir(bak).into_iter().flatten() {
        let entry = entry?;
        let day = entry.file_name().to_str().and_then(|name| name.parse::<NaiveDate>().ok());
        if day.is_some_and(|day| day < first_kept) && entry.file_type()?.is_dir() {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
