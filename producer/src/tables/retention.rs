//! Drops what a table share no longer needs: old batches, silent subscribers and unread results.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::{Instant, sleep};
use towpath_store::{Store, now};

use super::journal::RowJournal;
use super::serve::blobs::ResultBlobs;
use crate::state::retention_cutoff;
use crate::subscribers;

/// The rest after a trim lasts at least this long, and 20 times as long as the trim took.
const MIN_COOLDOWN: Duration = Duration::from_secs(2);
const FORGET_SUBSCRIBERS_INTERVAL: Duration = Duration::from_secs(86_400);

pub(super) struct JournalTrimmer {
    pub(super) store: Store,
    pub(super) config: Arc<towpath_config::TableShareConfig>,
    pub(super) journal: Arc<RowJournal>,
    pub(super) blobs: Arc<ResultBlobs>,
}

impl JournalTrimmer {
    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        let mut forget_subscribers_at = Instant::now();
        loop {
            let started = Instant::now();
            if forget_subscribers_at <= started {
                let forget = subscribers::forget_silent(&self.config.name, retention_cutoff());
                self.store.commit([forget]).await?;
                forget_subscribers_at = started + FORGET_SUBSCRIBERS_INTERVAL;
            }
            self.blobs.drop_idle();

            let cutoff = now() - self.config.keep_journal.as_millis() as i64;
            // Clients of the HTTP API do not report how far they have read.
            let knows_all_readers = self.config.tokens.read.is_none();
            self.journal
                .trim(cutoff, self.config.journal_quota, knows_all_readers)
                .await?;
            sleep(MIN_COOLDOWN.max(started.elapsed() * 20)).await;
        }
    }
}
