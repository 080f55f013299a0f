//! Keeps the journal equal to the folder.
//!
//! Events and scans only name paths. Each such path waits in the settler, gets one `look`, and
//! what that finds is the only thing that ever changes the journal.

mod hashing;
mod look;
mod rules;
mod scan;
mod skips;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::{sleep, sleep_until};
use towpath_disk::{Hint, Settler, Stamp, Writers};
use towpath_node::{Arrivals, Hints, crash, lock};
use towpath_wire::RelPath;

use super::{
    Condition, FolderShare,
    journal::{Changes, Entry, Found},
    root::Halted,
    spool::Copy,
};
use hashing::Hashing;
use look::{Looker, Seen};
pub(super) use rules::Rules;
use scan::Scans;
use skips::Skips;

/// Paths looked at, and journalled, in one go.
const ROUND: usize = 500;
/// With this many paths waiting, scans pause and hints back up until they are lost.
const MOST_WAITING: usize = 50_000;
/// Scans pause with this many too, while some of them are due.
const MOST_AHEAD: usize = 2000;
const TICK: Duration = Duration::from_secs(1);

pub(super) async fn run(share: Arc<FolderShare>) -> Result<()> {
    loop {
        let watching = async {
            share.recognise_root().await?;
            Detector::start(&share).await?.watch().await
        };
        let Err(error) = watching.await;
        let Halted(why) = error.downcast()?;
        let halted = Condition { halted: Some(why.clone()), ..Condition::default() };
        if std::mem::replace(&mut *lock(&share.condition), halted).halted.as_ref() != Some(&why) {
            tracing::warn!("share {} is halted: {why}", share.id);
        }
        sleep(TICK).await;
    }
}

async fn hints(share: &Arc<FolderShare>) -> Result<Hints, Halted> {
    let started = share.in_tree(|share, tree| {
        Hints::start(&share.settings.path, tree, share.settings.watch, share.settings.recursive)
    });
    started.await?.map_err(|why| Halted(why.to_string()))
}

struct Detector {
    share: Arc<FolderShare>,
    looker: Arc<Looker>,
    source: Hints,
    settler: Settler,
    scans: Scans,
    hashing: Hashing,
    skips: Skips,
    next_tick: Instant,
    scanned: bool,
}

impl Detector {
    async fn start(share: &Arc<FolderShare>) -> Result<Self> {
        let rules = Arc::new(Rules::new(&share.settings));
        let source = hints(share).await?;
        tracing::info!("sharing {} as {}", share.settings.path.display(), share.id);
        Ok(Self {
            share: share.clone(),
            scans: Scans::new(share, &rules),
            looker: Arc::new(Looker { rules, writers: Writers::default() }),
            source,
            settler: Settler::new(share.settings.settle),
            hashing: Hashing::new(share),
            skips: Skips::default(),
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
                self.scans.step(&mut self.source, &mut self.settler, &mut self.skips, &self.hashing).await?;
            }
            self.look_at_what_is_due().await?;
            self.show_condition().await?;
            self.wait().await?;
        }
    }

    async fn tick(&mut self) -> Result<()> {
        let now = Instant::now();
        self.next_tick = now + TICK;
        self.share.in_tree(|_, _| ()).await?;
        for path in self.skips.due_for_retry(now) {
            self.settler.hint(path, Hint::Touched, now);
        }
        if self.scans.is_idle() && self.source.has_lost_hints() {
            tracing::info!("share {}: events were lost, so the whole folder is scanned", self.share.id);
            // Folders that were made meanwhile may not be watched either.
            self.source = hints(&self.share).await?;
            self.settler.doubt_open_files(now);
            self.scans.walk(RelPath::root());
        }
        Ok(())
    }

    fn room(&self) -> usize {
        MOST_WAITING.saturating_sub(self.settler.count() + self.hashing.count())
    }

    fn may_scan(&mut self) -> bool {
        self.scans.plan_periodic(self.source.polling().is_some());
        let is_ahead = self.settler.count() > MOST_AHEAD && self.is_overdue();
        !self.scans.is_idle() && self.room() > MOST_WAITING / 2 && !is_ahead
    }

    fn is_overdue(&self) -> bool {
        self.settler.next_due().is_some_and(|due| due <= Instant::now())
    }

    fn take_hints(&mut self) {
        let now = Instant::now();
        for _ in 0..MOST_WAITING {
            let Some((path, hint)) = (self.room() > 0).then(|| self.source.try_next()).flatten() else {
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
        let until = if self.may_scan() { None } else { times.into_iter().flatten().min() };
        let (has_room, busy) = (self.room() > 0, until.is_none_or(|until| until <= Instant::now()));
        let handed = async { self.share.hinted.lock().await.recv().await };
        tokio::select! {
            biased;
            Some((path, hint)) = handed => self.settler.hint(path, hint, Instant::now()),
            read = self.hashing.next() => {
                let (path, seen) = read?;
                let known = self.share.journal.live([&path].into_iter()).await?.remove(&path);
                self.record(vec![(path, known, seen)]).await?;
            }
            () = std::future::ready(()), if busy => {}
            (path, hint) = self.source.next(), if has_room => self.settler.hint(path, hint, Instant::now()),
            () = sleep_until(until.unwrap_or(self.next_tick).into()) => {}
        }
        Ok(())
    }

    async fn look_at_what_is_due(&mut self) -> Result<()> {
        let due = self.settler.take_due(Instant::now(), ROUND);
        if due.is_empty() {
            return Ok(());
        }
        let mut known = self.share.journal.live(due.iter().map(|(path, _)| path)).await?;
        let looker = self.looker.clone();
        let looked = self.share.in_tree(move |share, tree| {
            let look = |(path, waited): (RelPath, _)| {
                let known = known.remove(&path);
                let seen = looker.look(share, tree, &path, waited, known.as_ref());
                (path, known, seen)
            };
            due.into_iter().map(look).collect::<Vec<_>>()
        });
        let looked = looked.await?;
        looked.iter().for_each(|(path, ..)| self.hashing.cancel(path));

        let not_folders =
            looked.iter().filter(|(.., seen)| !matches!(seen, Seen::Folder | Seen::Unreadable(_)));
        for former_folder in self.share.journal.folders(not_folders.map(|(path, ..)| path)).await? {
            self.scans.sweep(former_folder);
        }
        self.record(looked).await
    }

    async fn record(&mut self, looked: Vec<(RelPath, Option<Entry>, Seen)>) -> Result<()> {
        // A file that was opened again while it was read may have been read in the middle of a write.
        self.take_hints();
        let (mut changes, mut gone, mut copies, now) =
            (Changes::default(), Vec::new(), Vec::new(), Instant::now());
        for (path, known, seen) in looked {
            let was_unreadable = self.skips.is_unreadable(&path);
            self.skips.note(&path, seen.skip());
            match seen {
                Seen::Same | Seen::Unreadable(_) => {}
                Seen::Absent | Seen::Skipped(_) => gone.extend(known),
                Seen::Folder => {
                    // While it was unreadable, it could not be watched either.
                    self.source.doubt(was_unreadable);
                    self.scans.walk(path);
                    gone.extend(known);
                }
                Seen::Unsettled(stamp, wait) => self.settler.again(path, stamp, now + wait),
                Seen::Large(stat) => self.hashing.add(path, stat),
                Seen::Read(..) if self.settler.is_rewritten(&path) => {}
                Seen::Read(stat, hash, copy) => match known {
                    Some(known) if known.stat == stat && known.hash == hash => {}
                    Some(known) if known.version() == stat.version(hash) => {
                        changes.restamped.push((path, stat.stamp))
                    }
                    _ => {
                        let name = copy.as_ref().map(|copy| copy.name.clone());
                        changes.put.push(Found { path, stat, hash, trail: Vec::new(), copy: name });
                        copies.extend(copy);
                    }
                },
            }
        }
        self.forget_arrivals(&gone).await?;
        for Entry { path, stat, .. } in gone {
            // It was renamed, and subscribers need the old name until they hear of the new one.
            if self.hashing.has_inode(stat.stamp.inode) {
                self.settler.again(path, Stamp::default(), now + Duration::from_millis(250));
            } else if !self.settler.is_rewritten(&path) {
                changes.removed.push(path);
            }
        }
        self.commit(changes, copies).await
    }

    /// If such a file comes back by hand, it is this node's own.
    async fn forget_arrivals(&self, gone: &[Entry]) -> Result<()> {
        if self.share.settings.is_relay && !gone.is_empty() {
            let arrivals = Arrivals::within(&self.share.settings.path).await;
            self.share
                .node
                .store
                .commit([arrivals.forget(gone.iter().map(|entry| (&entry.path, entry.version())))])
                .await?;
        }
        Ok(())
    }

    async fn commit(&self, mut changes: Changes, copies: Vec<Copy>) -> Result<()> {
        let (share, announced) = (&self.share, !changes.put.is_empty() || !changes.removed.is_empty());
        if share.settings.is_relay && !changes.put.is_empty() {
            let files = changes.put.iter().map(|found| (&found.path, found.stat.version(found.hash)));
            let trails =
                Arrivals::within(&share.settings.path).await.trails(&share.node.store, files).await?;
            changes.put.iter_mut().zip(trails).for_each(|(found, trail)| found.trail = trail);
        }
        share.spool.keep(copies).await?;
        if announced {
            crash::point("hashed");
        }
        share.journal.record(changes).await?;
        if announced {
            crash::point("journalled");
        }
        Ok(())
    }

    async fn show_condition(&mut self) -> Result<()> {
        let pending = self.settler.count() + self.hashing.count();
        // A file that is written without end must not keep the share from ever counting as scanned.
        let settled = |ended: Instant| {
            let deadline = ended + self.settler.settle() + TICK;
            pending == 0
                || (deadline < Instant::now() && !self.is_overdue() && !self.hashing.has_any_before(deadline))
        };
        let is_held_back = pending > 0 && self.share.unfilled().next().is_some();
        if !self.scanned && !is_held_back && self.scans.first_ended().is_some_and(settled) {
            self.share.journal.end_first_scan().await?;
            tracing::info!("share {} is scanned", self.share.id);
            self.scanned = true;
        }
        *lock(&self.share.condition) = Condition {
            halted: None,
            scanned: self.scanned,
            polling: self.source.polling(),
            pending: pending as u64,
            skipped: self.skips.counts(),
            unreadable: self.skips.problem(),
        };
        Ok(())
    }
}
