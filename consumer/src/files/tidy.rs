//! Removes the work files and records that a feed no longer needs.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use towpath_config::Mode;
use towpath_disk::{Staging, Stat};
use towpath_node::every;
use towpath_store::{Backlog, now};

use super::Feed;

/// How long a removed file waits for the notice of its new name.
const SPARE_MS: i64 = 4000;
/// How long the record of a removal guards against late notices.
const REMOVAL_MS: i64 = 7 * 86_400_000;

impl Feed {
    /// Returns whether work files remain. `idle` says that no download is running.
    pub(super) async fn tidy(self: &Arc<Self>, backlog: Backlog, idle: bool) -> bool {
        let (feed, done) = (self.clone(), idle && backlog.jobs == 0);
        // A spare is of use to the jobs that were made before it, or just after.
        let spares_since = backlog.oldest_untried.unwrap_or_else(now) - SPARE_MS;
        let keep = move |name: &str, stat: &Stat| match name.starts_with("spare-") {
            true => stat.stamp.ctime / 1_000_000 > spares_since,
            false => !done,
        };
        let tidied = self.common.scope.writing(move || Staging::tidy(&feed.folder, &feed.label, done, keep));
        tidied.await.unwrap_or(true)
    }

    /// What this fails to remove goes when the feed is next idle.
    pub(super) async fn discard(self: &Arc<Self>, parts: Vec<String>) {
        if !parts.is_empty() {
            let feed = self.clone();
            let discard = move || {
                feed.staging().and_then(|staging| parts.iter().try_for_each(|part| staging.discard(part)))
            };
            let _ = self.common.scope.writing(discard).await;
        }
    }

    pub(super) async fn trim_daily(self: Arc<Self>) -> Result<()> {
        let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
        while days.next().await.is_some() {
            let keep_saved = self.common.settings.mode == Mode::Mirror;
            self.store().commit([self.records.trim(now() - REMOVAL_MS, keep_saved)]).await?;
        }
        Ok(())
    }
}
