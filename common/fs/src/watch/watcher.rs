//! [`FolderWatcher`] turns a folder's events and scans into a stream of finished files.

use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::{Instant, sleep_until};
use towpath_wire::RelPath;

use super::client::{ScanReason, WatchClient, WatchedFolder};
use super::examine::{ExaminedFile, PathFinding, examine_path};
use super::scans::ScanQueue;
use super::settings::WatchSettings;
use crate::hints::{Hint, HintSource};
use crate::settle::{PendingFile, SettleQueue, SettleRules};
use crate::tree::Tree;

/// The least time between two restarts of a watch, so that a folder whose events keep being lost is
/// not scanned without a pause.
const RESTART_COOLDOWN: Duration = Duration::from_secs(1);

/// Watches one folder, and yields its files as their writers finish them.
///
/// The watcher has no task of its own. Its owner repeats three calls:
///
/// 1. [`Self::collect`] queues the paths that events and scans name.
/// 2. [`Self::examine_due`] examines the paths that are due, and returns the finished files. An
///    owner that does more with a file while it is open, such as hashing it, calls
///    [`Self::take_due`] and [`Self::examine_with`] instead.
/// 3. [`Self::wait`] sleeps until one of the two has work.
///
/// # Contract
///
/// - **No file is missed.** The whole folder is scanned at the start, after lost events, and on a
///   schedule, and each new subfolder is scanned. A scan begins only when the folders that events
///   have named are watched, so a file is either listed or announced.
/// - **Events are only hints.** A file is finished when an examination of the disk says so, by the
///   folder's [`SettleRules`]. One that is open for writing never is.
/// - **At least once.** The watcher forgets a file that it has yielded. Each later event or scan
///   yields it again, unless the [`WatchClient`] drops it.
/// - **Order.** Paths are examined in the order in which they fall due. That is not the order of
///   their arrival, since files take different times to settle.
/// - **Removals.** An event queues a removed path, but a scan names only what is there. An owner
///   that must learn of every removal compares the folder with its own records.
/// - **Bounded memory.** With too many paths pending, scans pause and events stay in their channel.
///   If that overflows, the events count as lost.
/// - **Errors and cancelling.** Cancelling [`Self::wait`] loses nothing. After any other call has
///   failed or been cancelled, the owner must start a new watcher, whose first scan makes up for
///   it.
pub struct FolderWatcher<C: WatchClient> {
    folder: C::Folder,
    settings: WatchSettings,
    hints: HintSource,
    queue: SettleQueue,
    scans: ScanQueue<C>,
    /// The owner knows that some folder lacks its watch.
    is_restart_requested: bool,
    earliest_restart: Instant,
}

impl<C: WatchClient> FolderWatcher<C> {
    /// Starts to watch the folder, and requests its first scan.
    pub async fn start(folder: C::Folder, settings: WatchSettings) -> Result<Self> {
        let mut watcher = Self {
            hints: folder.open_hints().await?,
            folder,
            settings,
            queue: SettleQueue::new(settings.rules),
            scans: ScanQueue::new(),
            is_restart_requested: false,
            earliest_restart: Instant::now(),
        };
        watcher.update_rules();
        Ok(watcher)
    }

    /// Queues the events that have arrived, recovers from lost ones, and takes one step of a scan.
    /// Returns how many paths that step has named.
    pub async fn collect(&mut self, client: &mut C) -> Result<usize> {
        self.take_hints(client);
        self.update_rules();
        if self.may_rescan(client) {
            self.request_whole_scan_if_due().await?;
        }
        if !self.can_scan(client) {
            return Ok(0);
        }
        self.scan_step(client).await
    }

    /// Examines one round of the paths that were due at `now`. It requests a scan of each folder
    /// among them, and queues the unsettled files again.
    pub async fn examine_due(&mut self, now: Instant) -> Result<Vec<ExaminedFile>> {
        let due = self.take_due(now);
        let examining = self.examine_with(due, |tree, path, mut pending, rules| {
            let finding = examine_path(tree, &path, &mut pending, rules);
            ((path, pending), finding)
        });
        let findings = examining.await?;

        let examined_at = Instant::now();
        let mut files = Vec::new();
        for ((path, pending), finding) in findings {
            match finding {
                PathFinding::Absent => {}
                PathFinding::Folder => self.request_scan(path),
                PathFinding::Unsettled(delay) => {
                    let due = examined_at + delay;
                    self.requeue(path.clone(), pending, due);
                    files.push(ExaminedFile::Unsettled { path, due });
                }
                PathFinding::Finished(stat) => files.push(ExaminedFile::Finished {
                    path,
                    stat,
                    pending,
                }),
            }
        }
        Ok(files)
    }

    /// Waits until an event arrives or something is due, but not beyond `deadline`. The future does
    /// not borrow `client`, so the client's own work can run beside it.
    pub fn wait<'a>(
        &'a mut self,
        client: &C,
        deadline: Instant,
    ) -> impl Future<Output = ()> + use<'a, C> {
        let restart = Some(self.earliest_restart).filter(|_| self.is_restart_requested);
        let rescan = restart.into_iter().chain(self.next_whole_scan()).min();
        let rescan = rescan.filter(|_| self.may_rescan(client));
        let due_times = self.queue.next_due().into_iter().chain(rescan);
        let wake_at = due_times.fold(deadline, Instant::min);
        // A timer that is due already would still cost a tick of the clock.
        let is_busy = self.can_scan(client) || wake_at <= Instant::now();
        let has_room = self.has_room(client);
        async move {
            if is_busy {
                return;
            }
            tokio::select! {
                biased;
                () = self.hints.ready(), if has_room => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// Takes one round of the paths that were due at `now` out of the queue. The caller must
    /// [requeue](Self::requeue) those that are not finished, and [scan](Self::request_scan) the
    /// folders.
    pub fn take_due(&mut self, now: Instant) -> Vec<(RelPath, PendingFile)> {
        self.queue.take_due(now, self.settings.paths_per_round)
    }

    /// Calls `examine` for each path, all in one blocking call.
    pub async fn examine_with<T: Send + 'static>(
        &self,
        due: Vec<(RelPath, PendingFile)>,
        mut examine: impl FnMut(&mut Tree, RelPath, PendingFile, &SettleRules) -> T + Send + 'static,
    ) -> Result<Vec<T>> {
        if due.is_empty() {
            return Ok(Vec::new());
        }
        let rules = self.queue.rules;
        let examining = self.folder.with_tree(move |tree| {
            due.into_iter()
                .map(|(path, pending)| examine(tree, path, pending, &rules))
                .collect()
        });
        examining.await
    }

    /// Puts back a path that is not finished. Hints that came meanwhile still count.
    pub fn requeue(&mut self, path: RelPath, pending: PendingFile, due: Instant) {
        self.queue.requeue(path, pending, due);
    }

    /// Queues a path as an event would, but without the client's filter.
    pub fn hint(&mut self, path: RelPath, hint: Hint) {
        self.queue.hint(path, hint, Instant::now());
    }

    /// Queues the events that have arrived, as far as there is room.
    pub fn take_hints(&mut self, client: &mut C) {
        let now = Instant::now();
        // The events of one busy file never fill the queue, so their number needs a limit too.
        for _ in 0..self.settings.max_pending {
            if !self.has_room(client) {
                break;
            }
            let Some((path, hint)) = self.hints.try_next() else {
                break;
            };
            if let Some(hint) = client.filter_hint(&path, hint, &self.queue) {
                self.queue.hint(path, hint, now);
            }
        }
    }

    /// Waits until the events of all that has happened so far have arrived.
    pub async fn catch_up(&self) {
        self.hints.catch_up().await;
    }

    /// Requests a scan of a folder and of all below it.
    pub fn request_scan(&mut self, folder: RelPath) {
        self.scans.request(folder, ScanReason::Unseen);
    }

    /// Has the watch started anew and the whole folder scanned, as after lost events. Call this
    /// when some subfolder may lack its watch. It does nothing for a folder without events.
    pub fn request_restart(&mut self) {
        self.is_restart_requested |= self.hints.has_events();
    }

    /// The way to the folder. A change that concerns its hints takes effect at the next restart.
    pub fn folder_mut(&mut self) -> &mut C::Folder {
        &mut self.folder
    }

    /// The paths that wait to be examined, and the rules by which they are judged.
    pub fn queue(&self) -> &SettleQueue {
        &self.queue
    }

    /// How many paths are queued here, or held by the client.
    pub fn pending_count(&self, client: &C) -> usize {
        self.queue.count() + client.held_count()
    }

    pub fn has_due_paths(&self, now: Instant) -> bool {
        self.queue.next_due().is_some_and(|due| due <= now)
    }

    /// Why scans must do the work of events, if they must.
    pub fn polling_reason(&self) -> Option<String> {
        self.hints.polling_reason()
    }

    /// Whether any scan waits or runs.
    pub fn is_scanning(&self) -> bool {
        !self.scans.is_idle()
    }

    /// Whether the queue has room for the paths of one more step of a scan.
    pub fn has_room_to_scan(&self, client: &C) -> bool {
        let limits = &self.settings.scans;
        let is_too_far_ahead =
            self.queue.count() > limits.max_ahead && self.has_due_paths(Instant::now());
        self.pending_count(client) < limits.max_pending && !is_too_far_ahead
    }

    /// Whether the next [`Self::collect`] has a step of a scan to take.
    pub fn can_scan(&self, client: &C) -> bool {
        self.is_scanning() && self.has_room_to_scan(client)
    }

    fn has_room(&self, client: &C) -> bool {
        self.pending_count(client) < self.settings.max_pending
    }

    fn may_rescan(&self, client: &C) -> bool {
        self.scans.is_idle() && client.may_rescan()
    }

    /// A folder can become polled at any time, when the system runs out of watches.
    fn update_rules(&mut self) {
        self.queue.rules.is_polled = self.hints.is_polled();
        self.queue.rules.is_remote = self.hints.is_remote();
    }

    fn next_whole_scan(&self) -> Option<Instant> {
        let is_polled = self.queue.rules.is_polled;
        self.scans.next_whole_scan(&self.settings.scans, is_polled)
    }

    async fn request_whole_scan_if_due(&mut self) -> Result<()> {
        let now = Instant::now();
        self.is_restart_requested |= self.hints.has_lost_hints();
        if self.is_restart_requested && self.earliest_restart <= now {
            self.restart().await?;
        } else if self.next_whole_scan().is_some_and(|due| due <= now) {
            self.scans.request(RelPath::root(), ScanReason::Scheduled);
        }
        Ok(())
    }

    /// Folders that were made while events were lost may have no watch, so a scan is not enough.
    async fn restart(&mut self) -> Result<()> {
        self.earliest_restart = Instant::now() + RESTART_COOLDOWN;
        self.hints = self.folder.open_hints().await?;
        self.is_restart_requested = false;
        self.update_rules();
        self.queue.distrust_open_events();
        self.scans.request(RelPath::root(), ScanReason::LostHints);
        Ok(())
    }

    /// Takes one step of one scan, and returns how many paths it has named.
    async fn scan_step(&mut self, client: &mut C) -> Result<usize> {
        if self.scans.is_about_to_begin() || self.settings.scans.catches_up_at_each_step {
            self.hints.catch_up().await;
        }
        let Some(mut scan) = self.scans.take_next(client).await? else {
            return Ok(0);
        };
        let began = Instant::now();
        let mut changed = Vec::new();
        let entries = scan.list(&self.folder, client, &mut changed).await?;
        // The client can then tell which of the listed files an event has announced.
        self.take_hints(client);
        scan.select(entries, client, &self.queue, &mut changed)
            .await?;
        self.scans.put_back(scan, began.elapsed(), client);

        let count = changed.len();
        let now = Instant::now();
        for path in changed {
            self.queue.hint(path, Hint::Touched, now);
        }
        Ok(count)
    }
}
