//! Releases held versions when nobody needs them any more, or when their time is up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;
use towpath_store::now;
use towpath_wire::{CollectedChanges, JournalOffset, Selector};

use super::spool::HoldSpool;
use crate::files::groups::WorkGroups;
use crate::files::journal::held::HeldVersion;
use crate::files::root::ShareRoot;
use crate::subscribers;

/// After a start, collectors get this long to report before any version counts as unneeded. They
/// report every ten seconds.
const STARTUP_DELAY: Duration = Duration::from_secs(15);
/// The cooldown makes the passes over a large spool leave most of the time to other work.
const RELEASE_SCHEDULE: Periodic = Periodic::every(Duration::from_secs(1))
    .with_cooldown(10)
    .delayed();

/// The task that releases one share's held versions.
#[derive(Clone)]
pub(in crate::files) struct HoldReleaser {
    pub(in crate::files) root: Arc<ShareRoot>,
    pub(in crate::files) spool: Arc<HoldSpool>,
    pub(in crate::files) groups: Arc<WorkGroups>,
}

/// Which files one collector selects, and which versions it has.
struct CollectorProgress {
    selector: Selector,
    collected: CollectedChanges,
}

impl CollectorProgress {
    fn needs(&self, version: &HeldVersion) -> bool {
        !self.collected.contains(version.seq) && self.selector.selects(&version.path)
    }
}

impl HoldReleaser {
    /// For a share that no longer has `hold`, releases everything and returns.
    pub(in crate::files) async fn run(self) -> Result<()> {
        let Some(hold) = self.root.config.hold else {
            return self.release_where(|_| true).await;
        };
        self.root.node.until_answering().await;
        let started = Instant::now();
        RELEASE_SCHEDULE
            .run(move || self.clone().release_unneeded(hold.max_age, started))
            .await
    }

    /// Releases the versions that are older than `max_age`, and those that nobody needs. `started`
    /// is when collectors could first report.
    async fn release_unneeded(self, max_age: Duration, started: Instant) -> Result<()> {
        let journal = &self.root.journal;
        let cutoff = now() - max_age.as_millis() as i64;
        if journal.held.page_after(0).await?.is_empty() {
            return Ok(());
        }
        // This is read before the collectors. One that registers later is sent only later
        // versions, and those are kept.
        let published = journal.published();
        let collectors = self.collectors().await?;
        let is_needed = |version: &HeldVersion| {
            version.seq > published
                || started.elapsed() < STARTUP_DELAY
                || collectors.iter().any(|collector| collector.needs(version))
                || self.groups.need(version.seq, &version.path)
        };
        self.release_where(|version| version.held_at < cutoff || !is_needed(version))
            .await
    }

    /// Loads the share's collectors. One whose offset the journal does not know counts as having
    /// nothing.
    async fn collectors(&self) -> Result<Vec<CollectorProgress>> {
        let root = &self.root;
        let mut collectors = Vec::new();
        for record in subscribers::collectors(&root.node.store, &root.id.share).await? {
            let mut collected = CollectedChanges::default();
            if let Some(epoch) = record.epoch {
                let offset = JournalOffset {
                    epoch,
                    seq: record.collected.max_seq,
                    listing_start_seq: 0,
                };
                if root.journal.can_resume_from(&offset, 0).await? {
                    collected = record.collected;
                }
            }
            collectors.push(CollectorProgress {
                selector: Selector::new(record.filter)?,
                collected,
            });
        }
        Ok(collectors)
    }

    /// Deletes the matching versions from the journal first, and then their copies.
    async fn release_where(&self, may_release: impl Fn(&HeldVersion) -> bool) -> Result<()> {
        let held = &self.root.journal.held;
        let mut seq = 0;
        loop {
            let mut versions = held.page_after(seq).await?;
            let Some(last) = versions.last() else {
                return Ok(());
            };
            seq = last.seq;
            versions.retain(&may_release);
            if !versions.is_empty() {
                held.delete(&versions).await?;
                self.spool.remove(versions).await;
            }
        }
    }
}
