//! The producer's side of `towpath verify`.
//!
//! A subscriber compares digests of the journal with its own. It may also start an *inspection*,
//! which compares the journal with the disk. That takes long, so it runs in the background and the
//! subscriber polls it by a ticket.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use tokio::sync::mpsc;
use towpath_fs::Hint;
use towpath_runtime::{Scope, lock};
use towpath_wire::{
    Cause, DigestBuckets, DigestRequest, DigestResponse, InspectionRequest, InspectionResult,
    RelPath, Selector, cause,
};

use super::inspection::{FolderInspector, InspectionProgress};
use crate::files::health::FolderHealthCell;
use crate::files::root::ShareRoot;

const MAX_INSPECTIONS: usize = 64;
const ENTRIES_PER_QUERY: u32 = 2000;

/// Responds to the `digest` requests of one share.
pub(crate) struct FolderVerifier {
    root: Arc<ShareRoot>,
    health: Arc<FolderHealthCell>,
    detector_hints: mpsc::Sender<(RelPath, Hint)>,
    scope: Scope,
    /// The inspections whose result has not been fetched, by ticket.
    inspections: Mutex<HashMap<String, Arc<Mutex<InspectionProgress>>>>,
}

impl FolderVerifier {
    pub(in crate::files) fn new(
        root: Arc<ShareRoot>,
        health: Arc<FolderHealthCell>,
        detector_hints: mpsc::Sender<(RelPath, Hint)>,
        scope: Scope,
    ) -> Self {
        Self {
            root,
            health,
            detector_hints,
            scope,
            inspections: Mutex::default(),
        }
    }

    /// Returns the digests of the selected files, or the progress of an inspection. Fails while the
    /// share is halted.
    pub(crate) async fn digests(&self, request: &DigestRequest) -> Result<DigestResponse> {
        if let Some(why) = self.health.get().halted {
            bail!(cause!(
                "share-halted-because",
                "the share is halted: {why}",
                why
            ));
        }
        let selector = Selector::new(request.filter.clone())?;
        let mut digests = DigestResponse {
            share: request.share.clone(),
            files: 0,
            buckets: DigestBuckets::default(),
            inspection: None,
        };
        match &request.inspect {
            Some(inspection) => {
                digests.inspection = Some(self.poll_inspection(inspection, selector)?)
            }
            None => self.add_files(&mut digests, &selector).await?,
        }
        Ok(digests)
    }

    async fn add_files(&self, digests: &mut DigestResponse, selector: &Selector) -> Result<()> {
        let journal = &self.root.journal;
        let mut after = None;
        loop {
            let entries = journal
                .files_below(&RelPath::root(), after.as_ref(), ENTRIES_PER_QUERY)
                .await?;
            let Some(last) = entries.last() else {
                return Ok(());
            };
            after = Some(last.path.clone());
            for entry in entries.iter().filter(|entry| selector.selects(&entry.path)) {
                digests.files += 1;
                digests.buckets.add(&entry.path, &entry.hash);
            }
        }
    }

    /// Returns how far the inspection with this ticket has come, and starts it if the ticket is
    /// new. A final result is returned only once.
    fn poll_inspection(
        &self,
        request: &InspectionRequest,
        selector: Selector,
    ) -> Result<InspectionResult> {
        let mut inspections = lock(&self.inspections);
        inspections.retain(|_, progress| !lock(progress).is_abandoned());
        if !inspections.contains_key(&request.ticket) {
            ensure!(
                inspections.len() < MAX_INSPECTIONS,
                cause!(
                    "too-many-verifications",
                    "too many verifications are reading the share; try again"
                )
            );
            let progress = self.start_inspection(selector, request.growing);
            inspections.insert(request.ticket.clone(), progress);
        }
        let result = lock(&inspections[&request.ticket]).poll();
        let is_running = matches!(result, Ok(InspectionResult { done: false, .. }));
        if !is_running {
            inspections.remove(&request.ticket);
        }
        result.map_err(anyhow::Error::msg)
    }

    fn start_inspection(
        &self,
        selector: Selector,
        follows_growing: bool,
    ) -> Arc<Mutex<InspectionProgress>> {
        let progress = Arc::new(Mutex::new(InspectionProgress::new()));
        let inspector = FolderInspector {
            root: self.root.clone(),
            health: self.health.clone(),
            detector_hints: self.detector_hints.clone(),
            selector,
            follows_growing,
            progress: progress.clone(),
            report: InspectionResult::default(),
            suspects: Vec::new(),
        };
        let outcome = progress.clone();
        self.scope.spawn(async move {
            let result = inspector.run().await;
            lock(&outcome).result = result.map_err(Cause::from);
        });
        progress
    }
}
