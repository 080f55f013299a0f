//! Drops what a table share no longer needs: old batches, silent subscribers and unread results.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_config::TableShareConfig;
use towpath_runtime::Periodic;
use towpath_store::{Store, now};

use super::journal::RowJournal;
use super::serve::blobs::ResultBlobs;
use crate::state::retention_cutoff;
use crate::subscribers;

const TRIMS: Periodic = Periodic::every(Duration::from_secs(2)).with_cooldown(20);

pub(super) struct JournalTrimmer {
    pub(super) store: Store,
    pub(super) config: Arc<TableShareConfig>,
    pub(super) journal: Arc<RowJournal>,
    pub(super) blobs: Arc<ResultBlobs>,
}

impl JournalTrimmer {
    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        let trimmer = self.clone();
        let forgetting = Periodic::DAILY.run(move || trimmer.clone().forget_silent_subscribers());
        let trimming = TRIMS.run(move || self.clone().trim());
        tokio::try_join!(forgetting, trimming)?;
        Ok(())
    }

    async fn forget_silent_subscribers(self: Arc<Self>) -> Result<()> {
        let forget = subscribers::forget_silent(&self.config.name, retention_cutoff());
        self.store.commit([forget]).await?;
        Ok(())
    }

    async fn trim(self: Arc<Self>) -> Result<()> {
        self.blobs.drop_idle();

        let cutoff = now() - self.config.keep_journal.as_millis() as i64;
        // Clients of the HTTP API do not report how far they have read.
        let knows_all_readers = self.config.tokens.read.is_none();
        self.journal
            .trim(cutoff, self.config.journal_quota, knows_all_readers)
            .await
    }
}
