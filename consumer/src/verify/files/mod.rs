//! Verifies a feed of files, and reports the result.
//!
//! [`compare`] compares the destination with the producer's journal. On request, two more steps
//! come first: the producer compares that journal with its disk ([`source`]), and a mirror looks
//! for files that it has no record of ([`unrecorded`]). Between verifications, [`drift`] watches a
//! mirror for local changes.

mod compare;
pub(crate) mod drift;
mod source;
mod unrecorded;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::{SubsecRound, Utc};
use tokio::sync::Mutex;
use towpath_config::SubscriptionMode;
use towpath_node::commands::ReplySender;
use towpath_runtime::time::sleep;
use towpath_wire::command::{
    Difference, DifferenceKind, DifferenceSubject, Verification, VerificationScope,
};
use towpath_wire::{Cause, InspectionResult, RelPath, ShareKind, cause};

use self::compare::{FileComparison, FileTally};
use self::source::SourceReader;
use self::unrecorded::UnrecordedFiles;
use super::differences::MAX_NAMED;
use crate::feed::session::ProducerSession;
use crate::files::input::FileInbox;
use crate::files::settings::FileFeedSettings;
use crate::files::view::SharedFileView;
use crate::sink::file_sink::FileSink;
use crate::sink::folder::root::FolderRoot;
use crate::state::file_state::FileState;

/// The wait after a verification that was needed, and could not be made.
const RETRY_DELAY: Duration = Duration::from_secs(10);

pub(crate) struct FileVerifier {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) sink: Arc<dyn FileSink>,
    pub(crate) folder: Arc<FolderRoot>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) inbox: FileInbox,
    /// Held during a verification, so that only one runs at a time.
    pub(crate) running: Mutex<()>,
}

/// What the steps of one verification have found.
#[derive(Default)]
struct FileFindings {
    at_source: InspectionResult,
    unrecorded: Option<UnrecordedFiles>,
    tally: FileTally,
}

impl FileVerifier {
    /// Reads every file, at the source and here.
    pub(crate) async fn verify_on_request(
        &self,
        repair: bool,
        replies: &ReplySender,
    ) -> Result<Verification> {
        let no_suspects = HashSet::new();
        let comparison = FileComparison {
            reads_all: true,
            repair,
            ..self.comparison(&no_suspects, Some(replies))
        };
        self.verify(comparison).await
    }

    /// The task that verifies a mirror whenever another task suspects that it differs.
    pub(crate) async fn run_when_needed(self: Arc<Self>) -> Result<()> {
        if !self.settings.is_verifiable_mirror() {
            return Ok(());
        }
        loop {
            self.view.verification_needed.notified().await;
            while self.verify_as_configured().await?.error.is_some() {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Verifies without reading every file, and repairs if the subscription has `repair`.
    pub(crate) async fn verify_as_configured(&self) -> Result<Verification> {
        // Damage that only reading the content has found must not pass for repaired. So the files
        // that differed last time are read again, or all files if not all of those were named.
        let last = self
            .state
            .feed
            .verification()
            .await?
            .filter(|last| last.remaining > 0);
        let mut suspects = HashSet::new();
        for difference in last.iter().flat_map(|last| &last.differences) {
            if let DifferenceSubject::File(path) = &difference.subject {
                suspects.insert(path.clone());
            }
        }
        let comparison = FileComparison {
            reads_all: last.is_some_and(|last| last.remaining > MAX_NAMED as u64),
            ..self.comparison(&suspects, None)
        };
        self.verify(comparison).await
    }

    fn comparison<'a>(
        &'a self,
        suspects: &'a HashSet<RelPath>,
        replies: Option<&'a ReplySender>,
    ) -> FileComparison<'a> {
        FileComparison {
            settings: &self.settings,
            state: &self.state,
            sink: &*self.sink,
            view: &self.view,
            source: SourceReader {
                settings: &self.settings,
                session: &self.session,
                inbox: &self.inbox,
                replies,
            },
            reads_all: false,
            suspects,
            repair: self.settings.subscription.repair,
        }
    }

    async fn verify(&self, comparison: FileComparison<'_>) -> Result<Verification> {
        let _running = self.running.lock().await;
        let (findings, error) = match self.find_differences(comparison).await {
            Ok(findings) => (findings, None),
            Err(error) => (FileFindings::default(), Some(error.into())),
        };
        let mut verification = self.summarize(findings.tally, error);
        if verification.found > 0 {
            tracing::warn!(
                "{}: verification found {} different, and left {}",
                self.settings.name,
                verification.found,
                verification.remaining
            );
        }
        // A comparison that could not be made must not hide what the last real one found.
        if verification.error.is_none() && !self.settings.is_in_group() {
            self.state.feed.save_verification(&verification).await?;
        }
        // What the source holds back shows as lag for as long as that lasts, so it is not stored.
        self.add_unannounced(&mut verification, findings.at_source)
            .await?;
        verification
            .notes
            .extend(findings.unrecorded.and_then(|files| files.note()));
        Ok(verification)
    }

    async fn find_differences(&self, comparison: FileComparison<'_>) -> Result<FileFindings> {
        let mut findings = FileFindings::default();
        if comparison.is_on_request() {
            findings.at_source = comparison.source.inspect().await?;
            if self.settings.mode() == SubscriptionMode::Mirror {
                findings.unrecorded =
                    unrecorded::record_own_files(&self.folder, &self.state, &self.view).await?;
            }
        }
        findings.tally = comparison.run().await?;
        Ok(findings)
    }

    fn summarize(&self, tally: FileTally, error: Option<Cause>) -> Verification {
        let scope = match self.settings.mode() {
            _ if self.settings.is_in_group() => VerificationScope::Group,
            SubscriptionMode::Collect => VerificationScope::Deliveries,
            SubscriptionMode::Mirror => VerificationScope::Contents,
        };
        Verification {
            subscription: self.settings.subscription.id(),
            share: self.settings.share.clone(),
            at: Utc::now().trunc_subsecs(3),
            kind: ShareKind::Files,
            compared: tally.files,
            found: tally.found,
            remaining: tally.remaining,
            uncaptured: 0,
            extra: Some(tally.differences.extra),
            differences: tally.differences.named,
            scope,
            notes: Vec::new(),
            error,
        }
    }

    /// Adds the files that the producer has on its disk and has not announced, and its notes.
    async fn add_unannounced(
        &self,
        verification: &mut Verification,
        inspection: InspectionResult,
    ) -> Result<()> {
        let InspectionResult {
            unannounced,
            mut paths,
            mut notes,
            omitted_notes,
            ..
        } = inspection;
        let room = MAX_NAMED - verification.differences.len();
        paths.truncate(room.min(unannounced as usize));
        let records = self.state.records.get(&paths).await?;
        verification.found = verification.found.saturating_add(unannounced);
        verification.remaining = verification.remaining.saturating_add(unannounced);
        for path in paths {
            let is_saved = records
                .get(&path)
                .is_some_and(|record| record.saved.is_some());
            let kind = if is_saved {
                DifferenceKind::Different
            } else {
                DifferenceKind::Missing
            };
            verification.differences.push(Difference {
                subject: DifferenceSubject::File(path),
                kind,
            });
        }
        if omitted_notes > 0 {
            notes.push(cause!(
                "more-not-named",
                "{count} more are not named",
                count = omitted_notes
            ));
        }
        for note in notes {
            verification.notes.push(cause!(
                "at-node",
                "at {node}, {what}",
                node = self.settings.share.source,
                what = note.on_one_line()
            ));
        }
        Ok(())
    }
}
