//! Removes the work files and records that a feed no longer needs.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use towpath_config::Mode;
use towpath_disk::{Staging, Stat};
use towpath_node::{every, lock};
use towpath_store::{Backlog, now};

use super::{
    FileFeed, FileTask,
    place::{download, spare},
};

/// How long a removed file waits for the notice of its new name.
const SPARE_MS: i64 = 4000;
/// A download that uses a remnant holds it open, so this need only span the wait for a slot.
const REMNANT_MS: i64 = 3_600_000;
/// It spans the pause between two versions of a growing file.
const STANDBY_MS: i64 = 45_000;
/// How long the record of a removal guards against late notices.
const REMOVAL_MS: i64 = 7 * 86_400_000;

impl FileFeed {
    /// Returns whether work files remain. `idle` says that no download is running.
    pub(super) async fn tidy(self: &Arc<Self>, backlog: Backlog, idle: bool) -> bool {
        let feed = self.clone();
        let done = idle && backlog.jobs == 0 && lock(&self.view).linked_at.is_none();
        // A spare is of use to the jobs that were made before it, or just after.
        let spares_since = backlog.oldest_untried.unwrap_or_else(now) - SPARE_MS;
        let remnants_since = now() - REMNANT_MS;
        let keep = move |name: &str, stat: &Stat| match name.split('-').next() {
            Some("spare") => stat.stamp.ctime / 1_000_000 > spares_since,
            Some("standby") => stat.stamp.ctime / 1_000_000 > now() - STANDBY_MS,
            Some("remnant") => !done && stat.stamp.ctime / 1_000_000 > remnants_since,
            _ => !done,
        };
        let tidied = self
            .common
            .scope
            .writing(move || Staging::tidy(&feed.folder, &feed.label, done, keep));
        tidied.await.unwrap_or(true)
    }

    /// Clears away the parts of downloads that were given up. Where another version takes one's
    /// place, the longest so far is kept as a base, or a growing file might never arrive.
    pub(super) async fn abandon(self: &Arc<Self>, downloads: Vec<(FileTask, bool)>) {
        if downloads.is_empty() {
            return;
        }
        let feed = self.clone();
        let clear = move || {
            let staging = feed.staging()?;
            let size = |name: &str| staging.read(name).map_or(0, |(_, stat)| stat.stamp.size);
            downloads.iter().try_for_each(|(task, replaced)| {
                let hash = task
                    .item
                    .version()
                    .map(|version| version.hash)
                    .unwrap_or_default();
                let name = download(&hash);
                match size(&name) {
                    _ if feed.slots.turns.is_wanted_besides(&hash, &task.item.path) => {}
                    size_so_far if *replaced && size_so_far > size(&task.remnant()) => {
                        staging.rename(&name, &task.remnant())?
                    }
                    size_so_far if size_so_far > size(&spare(&hash)) => {
                        staging.rename(&name, &spare(&hash))?
                    }
                    _ => staging.discard(&name)?,
                }
                staging.discard(&task.part())
            })
        };
        // What this fails to remove goes when the feed is next idle.
        let _: std::io::Result<()> = self.common.scope.writing(clear).await;
    }

    pub(super) async fn trim_daily(self: Arc<Self>) -> Result<()> {
        let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH).enumerate();
        while let Some((day, ())) = days.next().await {
            let keep_saved =
                self.common.settings.mode == Mode::Mirror || self.into.keep_for.is_some();
            self.store()
                .commit([self.records.trim(
                    now() - REMOVAL_MS,
                    keep_saved,
                    self.common.settings.sr3.is_some(),
                )])
                .await?;
            // It would slow the catch-up of a start.
            if day > 0 {
                self.records.index_contents().await?;
            }
        }
        Ok(())
    }
}
