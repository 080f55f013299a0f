//! The detector: the task that keeps the journal equal to the folder.
//!
//! Events and scans are only hints, which name paths. Each such path waits in the settler until it
//! is due, and is then examined on disk. Only the result of that examination changes the journal.
//!
//! | Step | Module | Job |
//! | --- | --- | --- |
//! | 1 | `backlog` | collects hints, and yields the paths that are due |
//! | | `scan` | finds what events have missed |
//! | 2 | `examine` | decides whether a path's file is finished, growing or still unsettled |
//! | | `observation` | the possible results of that |
//! | 3 | `read_plan`, `hash` | hash one version, and copy it if it must outlive the file |
//! | | `large_files` | does so in the background for large files |
//! | | `appends`, `pins` | hash only the new bytes of a file; keep files open for `hold` |
//! | 4 | `record` | writes the results to the journal |
//! | | `skips` | counts the paths that are not shared |
//!
//! `context` has what the detector shares with the rest of the share.

mod appends;
mod backlog;
pub(super) mod context;
mod examine;
mod hash;
mod large_files;
mod observation;
mod pins;
mod read_plan;
mod record;
mod scan;
mod skips;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backlog::PathBacklog;
use context::DetectorContext;
use examine::PathExaminer;
use hash::VersionHasher;
use observation::{DuePath, PathObservation};
use record::ChangeRecorder;
use towpath_fs::{Hint, PendingFile};
use towpath_runtime::time::{Instant, sleep, sleep_until};
use towpath_wire::{Cause, RelPath};

use super::delays::{DELAY_THRESHOLD, DelayedChanges};
use super::health::FolderHealth;
use super::root::ShareHalted;

/// How often the detector does its periodic work, and how often a halted share is tried again.
const TICK_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the detector. While the folder is missing or is another one, the share is halted, and a new
/// detector starts when the folder returns.
pub(super) async fn run(context: Arc<DetectorContext>) -> Result<()> {
    loop {
        let Err(error) = detect_until_error(&context).await;
        let ShareHalted(why) = error.downcast()?;
        let previous = context.health.replace(FolderHealth {
            halted: Some(why.clone()),
            ..FolderHealth::default()
        });
        if previous.halted.as_ref() != Some(&why) {
            tracing::warn!("share {} is halted: {why}", context.root.id);
        }
        sleep(TICK_INTERVAL).await;
    }
}

async fn detect_until_error(context: &Arc<DetectorContext>) -> Result<Infallible> {
    context.root.verify_identity().await?;
    let mut detector = ChangeDetector::start(context).await?;
    loop {
        if detector.next_tick <= Instant::now() {
            detector.tick().await?;
        }
        detector.backlog.take_events();
        if detector.backlog.may_scan() {
            detector.backlog.scan_step().await?;
        }
        detector.examine_due_paths().await?;
        detector.update_health().await?;
        detector.wait_for_work().await?;
    }
}

struct ChangeDetector {
    context: Arc<DetectorContext>,
    backlog: PathBacklog,
    examiner: Arc<PathExaminer>,
    /// The delayed changes and the notes on skipped files, as of the last tick.
    delays: Arc<DelayedChanges>,
    skip_notes: Arc<Vec<Cause>>,
    /// The files that their writers block, as the journal has stored them.
    saved_unfinished: BTreeMap<RelPath, Instant>,
    started_at: Instant,
    next_tick: Instant,
    is_scanned: bool,
}

impl ChangeDetector {
    async fn start(context: &Arc<DetectorContext>) -> Result<Self> {
        let root = &context.root;
        let hasher = Arc::new(VersionHasher::new(context.clone()));
        let mut backlog = PathBacklog::start(root, hasher.clone()).await?;
        tracing::info!("sharing {} as {}", root.config.path.display(), root.id);

        // A restart must not make a file that is never finished look fresh.
        let now = Instant::now();
        let mut saved_unfinished = BTreeMap::new();
        for (path, waited) in root.journal.folder.unfinished().await? {
            let since = now.checked_sub(waited).unwrap_or(now);
            let pending = PendingFile::new(Hint::Touched, since);
            backlog.settler.requeue(path.clone(), pending, now);
            saved_unfinished.insert(path, since);
        }
        Ok(Self {
            context: context.clone(),
            backlog,
            examiner: Arc::new(PathExaminer::new(root.clone(), hasher)),
            delays: Arc::default(),
            skip_notes: Arc::default(),
            saved_unfinished,
            started_at: Instant::now(),
            next_tick: Instant::now(),
            is_scanned: false,
        })
    }

    async fn tick(&mut self) -> Result<()> {
        let now = Instant::now();
        self.next_tick = now + TICK_INTERVAL;
        self.backlog.tick(now).await?;
        self.delays = Arc::new(self.backlog.delayed_changes(self.started_at, now));

        // Until each file has been examined a few times, the cause of its delay is not known.
        let knows_causes = now - self.started_at > DELAY_THRESHOLD;
        let unfinished = self.delays.unfinished();
        if knows_causes && unfinished != self.saved_unfinished {
            let folder = &self.context.root.journal.folder;
            folder.set_unfinished(&unfinished).await?;
            self.saved_unfinished = unfinished;
        }
        self.skip_notes = Arc::new(self.backlog.skipped.notes().collect());
        let recent = self.context.recent.clone();
        tokio::task::spawn_blocking(move || recent.expire());
        Ok(())
    }

    /// Examines one round of due paths in a single blocking call, and records the results.
    async fn examine_due_paths(&mut self) -> Result<()> {
        let due = self.backlog.take_due();
        if due.is_empty() {
            return Ok(());
        }
        let root = &self.context.root;
        let paths = due.iter().map(|(path, _)| path);
        let mut entries = root.journal.live_entries(paths).await?;
        let examiner = self.examiner.clone();
        let settling = self.backlog.settler.rules;
        let examining = root.with_tree(move |_, tree| {
            let mut results = Vec::with_capacity(due.len());
            for (path, pending) in due {
                let journalled = entries.remove(&path);
                let mut due = DuePath::new(path, pending, journalled);
                let observation = examiner.examine(tree, &mut due, &settling);
                results.push((due, observation));
            }
            results
        });
        let results = examining.await?;

        // If a path was a folder and no longer is one, the files below it may be gone.
        let not_folders = results
            .iter()
            .filter(|(_, observation)| !observation.may_be_folder())
            .map(|(due, _)| &due.path);
        for former_folder in root.journal.folders_among(not_folders).await? {
            self.backlog.scanner.request_sweep(former_folder);
        }
        self.record(results).await
    }

    async fn record(&mut self, results: Vec<(DuePath, PathObservation)>) -> Result<()> {
        ChangeRecorder::new(&self.context, &self.examiner, &mut self.backlog)
            .record(results)
            .await
    }

    async fn update_health(&mut self) -> Result<()> {
        if !self.is_scanned && self.is_first_scan_done() {
            self.context.root.journal.end_first_scan().await?;
            tracing::info!("share {} is scanned", self.context.root.id);
            self.is_scanned = true;
        }
        let backlog = &self.backlog;
        self.context.health.replace(FolderHealth {
            halted: None,
            is_scanned: self.is_scanned,
            polling: backlog.events.polling_reason(),
            pending: backlog.count() as u64,
            skipped: backlog.skipped.counts(),
            is_hashing: backlog.large_files.count() > 0,
            unreadable: backlog.skipped.problem(),
            hidden: backlog.disks.problem(),
            delays: self.delays.clone(),
            skip_notes: self.skip_notes.clone(),
            updated_at: Instant::now(),
        });
        Ok(())
    }

    /// Returns whether every file that the first scan found has had its chance to enter the
    /// journal.
    fn is_first_scan_done(&self) -> bool {
        let backlog = &self.backlog;
        let Some(scan_ended) = backlog.scanner.first_scan_ended() else {
            return false;
        };
        if backlog.count() == 0 {
            return true;
        }
        if self.context.root.awaited_subscriptions().next().is_some() {
            return false;
        }
        // A file that is written without end must not keep the share from counting as scanned.
        let deadline = scan_ended + backlog.settler.rules.settle + TICK_INTERVAL;
        deadline < Instant::now()
            && !backlog.has_due_paths()
            && !backlog.large_files.has_any_queued_by(deadline)
    }

    /// Waits for a hint, for a large file's hash, or until something is due.
    async fn wait_for_work(&mut self) -> Result<()> {
        let backlog = &mut self.backlog;
        let wake_at = backlog
            .next_due()
            .map_or(self.next_tick, |due| due.min(self.next_tick));
        let is_busy = backlog.may_scan() || wake_at <= Instant::now();
        let has_room = backlog.room() > 0;
        let requested = async { self.context.requested_hints.lock().await.recv().await };
        tokio::select! {
            biased;
            Some((path, hint)) = requested => backlog.settler.hint(path, hint, Instant::now()),
            hashed = backlog.large_files.next() => {
                let hashed = hashed?;
                let journalled = self.context.root.journal.live_entry(&hashed.path).await?;
                let due = DuePath::new(hashed.path, hashed.pending, journalled);
                self.record(vec![(due, hashed.observation)]).await?;
            }
            () = std::future::ready(()), if is_busy => {}
            (path, hint) = backlog.events.next(), if has_room => {
                backlog.settler.hint(path, hint, Instant::now());
            }
            () = sleep_until(wake_at) => {}
        }
        Ok(())
    }
}
