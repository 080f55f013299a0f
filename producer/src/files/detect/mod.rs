//! The detector: the task that keeps the journal equal to the folder.
//!
//! Events and scans are only hints, which name paths. Each such path waits in a
//! [`towpath_fs::FolderWatcher`] until it is due, and is then examined on disk. Only the result of
//! that examination changes the journal.
//!
//! | Step | Module | Job |
//! | --- | --- | --- |
//! | 1 | `backlog` | collects hints, and yields the paths that are due |
//! | | `watch` | plugs the share into the watcher, and compares its scans with the journal |
//! | | `sweep` | finds the removals that events have missed |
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
mod skips;
mod sweep;
mod watch;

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
use towpath_runtime::Periodic;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::{Cause, RelPath};

use super::delays::{DELAY_THRESHOLD, DelayedChanges};
use super::health::FolderHealth;
use super::root::ShareHalted;

/// When the detector checks the disks, and updates what the status says about delays.
const TICKS: Periodic = Periodic::every(Duration::from_secs(1));
/// The delay before a halted share is tried again.
const HALTED_RETRY_DELAY: Duration = Duration::from_secs(1);
/// The files of the first scan get this long beyond `settle` to enter the journal.
const FIRST_SCAN_GRACE_TIME: Duration = Duration::from_secs(1);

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
        sleep(HALTED_RETRY_DELAY).await;
    }
}

async fn detect_until_error(context: &Arc<DetectorContext>) -> Result<Infallible> {
    context.root.verify_identity().await?;
    let mut detector = ChangeDetector::start(context).await?;
    loop {
        if detector.next_tick <= Instant::now() {
            detector.tick().await?;
        }
        detector.backlog.collect().await?;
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
            backlog.watcher.requeue(path.clone(), pending, now);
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
        self.next_tick = TICKS.next_run(now);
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
        self.skip_notes = Arc::new(self.backlog.client.skipped.notes().collect());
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
        let watcher = &self.backlog.watcher;
        let examining = watcher.examine_with(due, move |tree, path, pending, rules| {
            let journalled = entries.remove(&path);
            let mut due = DuePath::new(path, pending, journalled);
            let observation = examiner.examine(tree, &mut due, rules);
            (due, observation)
        });
        let results = examining.await?;

        // If a path was a folder and no longer is one, the files below it may be gone.
        let not_folders = results
            .iter()
            .filter(|(_, observation)| !observation.may_be_folder())
            .map(|(due, _)| &due.path);
        for former_folder in root.journal.folders_among(not_folders).await? {
            self.backlog.client.sweeps.request(former_folder);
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
            polling: backlog.watcher.polling_reason(),
            pending: backlog.count() as u64,
            skipped: backlog.client.skipped.counts(),
            is_hashing: backlog.client.large_files.count() > 0,
            unreadable: backlog.client.skipped.problem(),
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
        let Some(scan_ended) = backlog.client.first_scan_ended else {
            return false;
        };
        if backlog.count() == 0 {
            return true;
        }
        if self.context.root.awaited_subscriptions().next().is_some() {
            return false;
        }
        // A file that is written without end must not keep the share from counting as scanned.
        let deadline = scan_ended + backlog.watcher.queue().rules.settle + FIRST_SCAN_GRACE_TIME;
        let now = Instant::now();
        deadline < now
            && !backlog.watcher.has_due_paths(now)
            && !backlog.client.large_files.has_any_queued_by(deadline)
    }

    /// Waits for a hint, for a large file's hash, or until something is due.
    async fn wait_for_work(&mut self) -> Result<()> {
        let backlog = &mut self.backlog;
        let deadline = if backlog.can_sweep() {
            Instant::now()
        } else {
            self.next_tick
        };
        let watching = backlog.watcher.wait(&backlog.client, deadline);
        let requested = async { self.context.requested_hints.lock().await.recv().await };
        tokio::select! {
            biased;
            Some((path, hint)) = requested => backlog.watcher.hint(path, hint),
            hashed = backlog.client.large_files.next() => {
                let hashed = hashed?;
                let journalled = self.context.root.journal.live_entry(&hashed.path).await?;
                let due = DuePath::new(hashed.path, hashed.pending, journalled);
                self.record(vec![(due, hashed.observation)]).await?;
            }
            () = watching => {}
        }
        Ok(())
    }
}
