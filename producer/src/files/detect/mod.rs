//! Keeps the journal equal to the folder.
//!
//! Events and scans only name paths. Each such path waits in the settler, gets one `look`, and
//! what that finds is the only thing that ever changes the journal.

mod appends;
mod hashing;
mod look;
mod pins;
mod read;
mod record;
mod rules;
mod scan;
mod skips;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::{sleep, sleep_until};
use towpath_disk::{Hint, Pending, Reading, Settler, Settling};
use towpath_node::{Hints, lock};
use towpath_wire::{Cause, RelPath, cause};

use super::{
    FolderHealth, FolderShare,
    delays::{DELAY_THRESHOLD, DelayedChange, DelayedChanges},
    disks::DiskTracker,
    root::ShareHalted,
};
use hashing::LargeFileQueue;
use look::{DuePath, PathExaminer, PathObservation};
pub(super) use rules::PathRules;
use scan::Scanner;
use skips::SkippedPaths;

/// Paths looked at, and journalled, in one go.
const ROUND: usize = 500;
/// With this many paths waiting, scans pause and hints back up until they are lost.
const MAX_WAITING: usize = 50_000;
/// Scans pause with this many too, while some of them are due.
const MAX_SCAN_AHEAD: usize = 2000;
const TICK_INTERVAL: Duration = Duration::from_secs(1);
/// Between checks on whether a large file has been read, while news of it waits.
const WHILE_READING: Duration = Duration::from_millis(50);

pub(super) async fn run(share: Arc<FolderShare>) -> Result<()> {
    loop {
        let watching = async {
            share.verify_identity().await?;
            Detector::start(&share).await?.watch().await
        };
        let Err(error) = watching.await;
        let ShareHalted(why) = error.downcast()?;
        let halted = FolderHealth {
            halted: Some(why.clone()),
            ..FolderHealth::default()
        };
        if std::mem::replace(&mut *lock(&share.condition), halted)
            .halted
            .as_ref()
            != Some(&why)
        {
            tracing::warn!("share {} is halted: {why}", share.id);
        }
        sleep(TICK_INTERVAL).await;
    }
}

async fn hints(share: &Arc<FolderShare>, disks: &DiskTracker) -> Result<Hints, ShareHalted> {
    let remote = disks.mounted.remote;
    let started = share.with_tree(move |share, _| {
        Hints::start(
            &share.settings.path,
            remote,
            share.settings.watch,
            share.settings.recursive,
        )
    });
    started
        .await?
        .map_err(|why| ShareHalted(Cause::shown(&why)))
}

fn settling(share: &FolderShare, source: &Hints) -> Settling {
    let by_hand = share.settings.settle;
    Settling {
        settle: by_hand.unwrap_or(Settling::DEFAULT_SETTLE),
        unseen_settle: by_hand.unwrap_or(Settling::DEFAULT_UNSEEN_SETTLE),
        after_close: by_hand.is_some(),
        after_rename: by_hand.is_some(),
        is_polled: source.polling().is_some(),
        is_remote: source.is_remote(),
        follows_busy_files: true,
    }
}

struct Detector {
    share: Arc<FolderShare>,
    looker: Arc<PathExaminer>,
    source: Hints,
    disks: DiskTracker,
    settler: Settler,
    scans: Scanner,
    hashing: LargeFileQueue,
    skips: SkippedPaths,
    delays: Arc<DelayedChanges>,
    /// As the journal has it.
    unfinished: BTreeMap<RelPath, Instant>,
    notes: Arc<Vec<Cause>>,
    started_at: Instant,
    next_tick: Instant,
    scanned: bool,
}

impl Detector {
    async fn start(share: &Arc<FolderShare>) -> Result<Self> {
        let rules = Arc::new(PathRules::new(&share.settings));
        let mut disks = DiskTracker::default();
        disks.refresh(share, Reading::Cached).await?;
        let source = hints(share, &disks).await?;
        tracing::info!("sharing {} as {}", share.settings.path.display(), share.id);
        let looker = Arc::new(PathExaminer {
            share: share.clone(),
            rules: rules.clone(),
            appends: Default::default(),
            pins: Default::default(),
        });
        // A restart must not make a file that is never finished look fresh.
        let mut settler = Settler::new(settling(share, &source));
        let now = Instant::now();
        let mut unfinished = BTreeMap::new();
        for (path, waited) in share.journal.unfinished().await? {
            let since = now.checked_sub(waited).unwrap_or(now);
            settler.again(path.clone(), Pending::new(Hint::Touched, since), now);
            unfinished.insert(path, since);
        }
        Ok(Self {
            unfinished,
            share: share.clone(),
            scans: Scanner::new(share, &rules),
            settler,
            hashing: LargeFileQueue::new(&looker),
            looker,
            source,
            disks,
            skips: SkippedPaths::default(),
            delays: Arc::default(),
            notes: Arc::default(),
            started_at: Instant::now(),
            next_tick: Instant::now(),
            scanned: false,
        })
    }

    async fn watch(mut self) -> Result<std::convert::Infallible> {
        loop {
            if self.next_tick <= Instant::now() {
                self.tick().await?;
            }
            self.take_hints();
            if self.may_scan() {
                self.scan().await?;
            }
            self.look_at_what_is_due().await?;
            self.show_condition().await?;
            self.wait().await?;
        }
    }

    async fn scan(&mut self) -> Result<()> {
        let named = self
            .scans
            .step(
                &mut self.source,
                &mut self.settler,
                &mut self.skips,
                &self.hashing,
            )
            .await?;
        // A disk must be known before its files are journalled, or they would pass for deleted when it goes.
        if named > 0 {
            self.survey_disks(Reading::Fresh).await?;
        }
        Ok(())
    }

    async fn tick(&mut self) -> Result<()> {
        let now = Instant::now();
        self.next_tick = now + TICK_INTERVAL;
        self.survey_disks(Reading::Cached).await?;
        for path in self.skips.due_for_retry(now) {
            self.settler.hint(path, Hint::Touched, now);
        }
        if self.scans.is_idle() && self.source.has_lost_hints() {
            tracing::info!(
                "share {}: events were lost, so the whole folder is scanned",
                self.share.id
            );
            // Folders that were made meanwhile may not be watched either.
            self.source = hints(&self.share, &self.disks).await?;
            self.settler.doubt_open_files();
            self.scans.walk(RelPath::root());
        }
        self.settler.rules = settling(&self.share, &self.source);
        self.delays = Arc::new(self.find_delays(now));
        // Until each of them has had a few looks, what holds it up is not known.
        let is_known = now - self.started_at > DELAY_THRESHOLD;
        let unfinished = self.delays.unfinished();
        if is_known && unfinished != self.unfinished {
            self.share.journal.set_unfinished(&unfinished).await?;
            self.unfinished = unfinished;
        }
        self.notes = Arc::new(self.skips.notes().collect());
        let share = self.share.clone();
        tokio::task::spawn_blocking(move || share.formers.expire());
        Ok(())
    }

    /// Returns whether the disks inside the folder have changed. A new one has yet to be watched and scanned.
    async fn survey_disks(&mut self, reading: Reading) -> Result<bool> {
        let has_changed = self.disks.refresh(&self.share, reading).await?;
        if has_changed {
            self.disks
                .problem(&self.share)
                .inspect(|why| tracing::warn!("share {}: {why}", self.share.id));
            self.source.doubt(true);
            self.scans.walk(RelPath::root());
        }
        Ok(has_changed)
    }

    fn find_delays(&self, now: Instant) -> DelayedChanges {
        let is_late = |since: Instant| {
            now.saturating_duration_since(since) >= self.settler.rules.settle + DELAY_THRESHOLD
        };
        let delay = |path: &RelPath, pending: &Pending, obstacle: Option<Cause>| DelayedChange {
            path: path.clone(),
            is_folder: false,
            is_blocked_by_writer: obstacle.is_some(),
            why: obstacle.unwrap_or_else(|| cause!("file-being-read", "is being read")),
            since: pending.since(),
            unfollowed_since: pending.unfollowed_since(),
        };
        let waiting = self
            .settler
            .iter()
            .filter(|(_, pending)| is_late(pending.since()));
        let waiting = waiting.map(|(path, pending)| delay(path, pending, pending.obstacle()));
        let large = self
            .hashing
            .iter()
            .filter(|(_, pending)| is_late(pending.since()));
        let large = large.map(|(path, pending)| delay(path, pending, None));
        let unreadable = self.skips.unreadable();
        let unreadable = unreadable.map(|(path, one)| {
            DelayedChange::for_all_subscribers(
                path,
                one.is_folder,
                cause!("file-unreadable", "cannot be read"),
                one.since,
            )
        });
        let hidden = self.disks.hidden().map(|(path, since)| {
            DelayedChange::for_all_subscribers(
                path,
                true,
                cause!("folder-lacks-disk", "lacks its disk"),
                *since,
            )
        });
        let unscanned = self.scans.first_ended().is_none();
        let unscanned = unscanned.then(|| {
            DelayedChange::for_all_subscribers(
                &RelPath::root(),
                true,
                cause!("folder-being-scanned", "is being scanned"),
                self.started_at,
            )
        });
        let all = waiting
            .chain(large)
            .chain(unreadable)
            .chain(hidden)
            .chain(unscanned);
        DelayedChanges::new(all.filter(|delay| is_late(delay.since)).collect())
    }

    fn room(&self) -> usize {
        MAX_WAITING.saturating_sub(self.settler.count() + self.hashing.count())
    }

    fn may_scan(&mut self) -> bool {
        self.scans.plan_periodic(self.source.polling().is_some());
        let is_ahead = self.settler.count() > MAX_SCAN_AHEAD && self.is_overdue();
        !self.scans.is_idle() && self.room() > MAX_WAITING / 2 && !is_ahead
    }

    fn is_overdue(&self) -> bool {
        self.settler
            .next_due()
            .is_some_and(|due| due <= Instant::now())
    }

    fn take_hints(&mut self) {
        let now = Instant::now();
        for _ in 0..MAX_WAITING {
            let Some((path, hint)) = (self.room() > 0).then(|| self.source.try_next()).flatten()
            else {
                break;
            };
            self.settler.hint(path, hint, now);
        }
    }

    async fn wait(&mut self) -> Result<()> {
        let times = [
            Some(self.next_tick),
            self.settler.next_due(),
            self.scans.next_periodic(self.source.polling().is_some()),
        ];
        let until = if self.may_scan() {
            None
        } else {
            times.into_iter().flatten().min()
        };
        let (has_room, busy) = (
            self.room() > 0,
            until.is_none_or(|until| until <= Instant::now()),
        );
        let handed = async { self.share.hinted.lock().await.recv().await };
        tokio::select! {
            biased;
            Some((path, hint)) = handed => self.settler.hint(path, hint, Instant::now()),
            read = self.hashing.next() => {
                let (path, pending, seen) = read?;
                let known = self.share.journal.live_entries([&path].into_iter()).await?.remove(&path);
                self.record(vec![(DuePath { path, pending, known, needs_events: false }, seen)]).await?;
            }
            () = std::future::ready(()), if busy => {}
            (path, hint) = self.source.next(), if has_room => self.settler.hint(path, hint, Instant::now()),
            () = sleep_until(until.unwrap_or(self.next_tick).into()) => {}
        }
        Ok(())
    }

    /// Those that are due, but for the large files that are being read and what is out of sight.
    fn take_due(&mut self) -> Vec<(RelPath, Pending)> {
        let now = Instant::now();
        let mut due = Vec::new();
        for (path, pending) in self.settler.take_due(now, ROUND) {
            if self.hashing.is_reading(&path) {
                self.settler.again(path, pending, now + WHILE_READING);
            } else if let Some(earlier) = self.hashing.remove(&path) {
                due.push((path, earlier.followed_by(pending)));
            } else if !self.disks.hides(&path) {
                due.push((path, pending));
            }
        }
        due
    }

    async fn look_at_what_is_due(&mut self) -> Result<()> {
        let due = self.take_due();
        if due.is_empty() {
            return Ok(());
        }
        let mut known = self
            .share
            .journal
            .live_entries(due.iter().map(|(path, _)| path))
            .await?;
        let looker = self.looker.clone();
        let settling = self.settler.rules;
        let looked = self.share.with_tree(move |_, tree| {
            let look = |(path, pending): (RelPath, _)| {
                let mut candidate = DuePath {
                    known: known.remove(&path),
                    path,
                    pending,
                    needs_events: false,
                };
                let seen = looker.examine(tree, &mut candidate, &settling);
                (candidate, seen)
            };
            Vec::from_iter(due.into_iter().map(look))
        });
        let looked = looked.await?;

        let not_folders = looked.iter().filter(|(_, seen)| {
            !matches!(
                seen,
                PathObservation::Folder | PathObservation::Unreadable { .. }
            )
        });
        for former_folder in self
            .share
            .journal
            .folders_among(not_folders.map(|(one, _)| &one.path))
            .await?
        {
            self.scans.sweep(former_folder);
        }
        self.record(looked).await
    }

    async fn show_condition(&mut self) -> Result<()> {
        let pending = self.settler.count() + self.hashing.count();
        // A file that is written without end must not keep the share from ever counting as scanned.
        let settled = |ended: Instant| {
            let deadline = ended + self.settler.rules.settle + TICK_INTERVAL;
            pending == 0
                || (deadline < Instant::now()
                    && !self.is_overdue()
                    && !self.hashing.has_any_before(deadline))
        };
        let is_held_back = pending > 0 && self.share.unfilled().next().is_some();
        if !self.scanned && !is_held_back && self.scans.first_ended().is_some_and(settled) {
            self.share.journal.end_first_scan().await?;
            tracing::info!("share {} is scanned", self.share.id);
            self.scanned = true;
        }
        *lock(&self.share.condition) = FolderHealth {
            halted: None,
            scanned: self.scanned,
            polling: self.source.polling(),
            pending: pending as u64,
            skipped: self.skips.counts(),
            is_reading: self.hashing.count() > 0,
            unreadable: self.skips.problem(),
            hidden: self.disks.problem(&self.share),
            delays: self.delays.clone(),
            left_out: self.notes.clone(),
            updated_at: Instant::now(),
        };
        Ok(())
    }
}
