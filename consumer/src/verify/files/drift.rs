//! Detects that a mirror's files were removed or changed in its folder, long before a scheduled
//! verification would. It only compares stamps, and starts a verification when they differ.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::{Instant, sleep};

use super::unrecorded::record_own_files;
use crate::files::settings::FileFeedSettings;
use crate::files::view::SharedFileView;
use crate::sink::folder::inspect::{DriftedFile, find_drifted};
use crate::sink::folder::root::FolderRoot;
use crate::state::file_records::FileRecord;
use crate::state::file_state::FileState;

/// The pause between two scans of all files.
const SCAN_INTERVAL: Duration = Duration::from_secs(15);
/// Within a scan, each page of files is followed by a pause of this many times its duration.
const IDLE_FACTOR: u32 = 100;
/// A difference must last this long, because a file differs for a moment while it is being saved.
const CONFIRM_DELAY: Duration = Duration::from_secs(30);

pub(crate) struct DriftWatcher {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) folder: Arc<FolderRoot>,
}

/// When to verify again, while the last verification has left differences.
#[derive(Clone, Copy)]
struct RecheckTimer {
    first_seen: Instant,
    due_after: Duration,
}

impl DriftWatcher {
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        if !self.settings.is_native_mirror() {
            return Ok(());
        }
        let mut reported = Vec::new();
        let mut has_walked = false;
        let mut recheck = None;
        loop {
            sleep(SCAN_INTERVAL).await;
            if !has_walked
                && let Some(unrecorded) =
                    record_own_files(&self.folder, &self.state, &self.view).await?
            {
                has_walked = true;
                if unrecorded.own > 0 {
                    self.view.verification_needed.notify_one();
                }
            }
            reported = self.scan(&reported).await?;
            recheck = self.recheck_differences(recheck).await?;
        }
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
            sleep((began.elapsed() * IDLE_FACTOR).min(SCAN_INTERVAL)).await;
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
            due_after: CONFIRM_DELAY,
        });
        if timer.first_seen.elapsed() >= timer.due_after {
            self.view.verification_needed.notify_one();
            timer.due_after = timer.first_seen.elapsed() * 2;
        }
        Ok(Some(timer))
    }
}
