//! Detects that a mirror's files were removed or changed in its folder, long before a scheduled
//! verification would. It only compares stamps, and starts a verification when they differ.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use towpath_runtime::time::{Instant, sleep};
use towpath_runtime::{Backoff, Periodic};

use super::unrecorded::record_own_files;
use crate::files::settings::FileFeedSettings;
use crate::files::view::SharedFileView;
use crate::sink::folder::inspect::{DriftedFile, find_drifted};
use crate::sink::folder::root::FolderRoot;
use crate::state::file_records::FileRecord;
use crate::state::file_state::FileState;

const SCAN_INTERVAL: Duration = Duration::from_secs(15);
const SCANS: Periodic = Periodic::every(SCAN_INTERVAL).delayed();
/// Within a scan, the pages of files take a hundredth of the time.
const PAGES: Periodic = Periodic::every(Duration::ZERO)
    .with_cooldown(100)
    .at_most(SCAN_INTERVAL);
/// A difference must last this long, because a file differs for a moment while it is being saved.
const CONFIRM_DELAY: Duration = Duration::from_secs(30);
/// The ages at which the differences that a verification has left are verified again.
const RECHECK_AGES: Backoff = Backoff::new(CONFIRM_DELAY, Duration::MAX);

pub(crate) struct DriftWatcher {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) folder: Arc<FolderRoot>,
}

/// What one scan leaves for the next.
#[derive(Default)]
struct DriftMemory {
    reported: Vec<DriftedFile>,
    /// The folder has been searched for the feed's own files that have no record.
    has_walked: bool,
    recheck: Option<RecheckTimer>,
}

/// When to verify again, while the last verification has left differences.
#[derive(Clone, Copy)]
struct RecheckTimer {
    first_seen: Instant,
    /// How many of the [`RECHECK_AGES`] have passed.
    passed: u32,
}

impl DriftWatcher {
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        if !self.settings.is_verifiable_mirror() {
            return Ok(());
        }
        let memory = Arc::default();
        SCANS
            .run(move || self.clone().watch_once(Arc::clone(&memory)))
            .await
    }

    async fn watch_once(self: Arc<Self>, memory: Arc<Mutex<DriftMemory>>) -> Result<()> {
        let mut memory = memory.lock().await;
        if !memory.has_walked
            && let Some(unrecorded) =
                record_own_files(&self.folder, &self.state, &self.view).await?
        {
            memory.has_walked = true;
            if unrecorded.own > 0 {
                self.view.verification_needed.notify_one();
            }
        }
        memory.reported = self.scan(&memory.reported).await?;
        memory.recheck = self.recheck_differences(memory.recheck).await?;
        Ok(())
    }

    /// Looks at every file once, and returns one drifted file from each page that has any.
    ///
    /// A file that the last scan has `reported` starts no further verification. If it has not been
    /// repaired, `towpath status` says so.
    async fn scan(&self, reported: &[DriftedFile]) -> Result<Vec<DriftedFile>> {
        let mut after = None;
        let mut suspects = Vec::new();
        loop {
            let began = Instant::now();
            let records = self.state.records.page(after.as_ref()).await?;
            let Some(last) = records.last() else { break };
            after = Some(last.path.clone());
            suspects.extend(self.drifted(records).await.into_iter().next());
            sleep(PAGES.pause_after(began.elapsed())).await;
        }
        if suspects.iter().all(|suspect| reported.contains(suspect)) {
            return Ok(suspects);
        }
        sleep(CONFIRM_DELAY).await;
        let records = self
            .state
            .records
            .get(suspects.iter().map(|suspect| &suspect.path))
            .await?;
        let mut confirmed = self.drifted(records.into_values().collect()).await;
        confirmed.retain(|file| suspects.contains(file));
        if confirmed.iter().any(|file| !reported.contains(file)) {
            self.view.verification_needed.notify_one();
        }
        Ok(confirmed)
    }

    async fn drifted(&self, records: Vec<FileRecord>) -> Vec<DriftedFile> {
        self.folder
            .blocking(|root| find_drifted(root, records))
            .await
    }

    /// Differences that a verification has left may go away by themselves, and then the status must
    /// stop showing them. So the verification is repeated each time that their age has doubled.
    async fn recheck_differences(
        &self,
        timer: Option<RecheckTimer>,
    ) -> Result<Option<RecheckTimer>> {
        let last = self.state.feed.verification().await?;
        if last.is_none_or(|last| last.remaining == 0) {
            return Ok(None);
        }
        let mut timer = timer.unwrap_or(RecheckTimer {
            first_seen: Instant::now(),
            passed: 0,
        });
        let age = timer.first_seen.elapsed();
        let passed_before = timer.passed;
        while RECHECK_AGES.delay_after(timer.passed) <= age {
            timer.passed += 1;
        }
        if timer.passed > passed_before {
            self.view.verification_needed.notify_one();
        }
        Ok(Some(timer))
    }
}
