//! Finds the finished files in OUT, in the order in which they came.

use std::{
    collections::HashMap,
    io,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::time::sleep_until;
use towpath_disk::{
    Found, Hint, Kind, Openness, Pending, Settler, Settling, Sighting, Stat, Tree, Verdict, Walk,
    is_temporary,
};
use towpath_node::{Hints, blocking};
use towpath_wire::{Cause, RelPath, cause};

use super::unsent::{UnsentFiles, is_housekeeping, overdue};
use crate::folder::GuardedFolder;

/// Beyond this many files at once, scans pause, and later files may be taken before earlier ones.
const MOST_WAITING: usize = 100_000;
const STEP: usize = 2000;
const TICK: Duration = Duration::from_secs(1);
/// Between scans: with events, and without.
const SCAN_PAUSES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(1)];

pub(super) struct OutWatcher {
    out: GuardedFolder,
    unsent: UnsentFiles,
    watch: towpath_config::Watch,
    hints: Hints,
    settler: Settler,
    scans: Vec<OutScan>,
    next_scan: Instant,
    /// With each, its place among the events. It is 0 for what a scan has found.
    finished: HashMap<RelPath, (Stat, u64)>,
    events: u64,
    /// What a scan has found is older than what events tell of meanwhile, which must wait until it has settled.
    hold_until: Instant,
    /// Only the files below this folder wait for that.
    held_below: RelPath,
    /// The inodes of finished files that a rename seems to have replaced.
    displaced: HashMap<RelPath, u64>,
}

struct OutScan {
    folder: RelPath,
    walk: Walk,
    /// It may find files of which no event has told.
    is_news: bool,
}

impl OutScan {
    fn of(folder: RelPath, is_news: bool) -> Self {
        Self {
            walk: Walk::below(folder.clone()),
            folder,
            is_news,
        }
    }
}

enum OutFileState {
    Nothing,
    Folder,
    Unsettled(Duration),
    Finished(Stat),
}

/// A letter cannot be taken back, so this guesses more widely than a share does.
fn is_unfinished(path: &RelPath) -> bool {
    let is_suspect = |name: &[u8]| {
        let name = name.to_ascii_lowercase();
        name.starts_with(b".")
            || is_housekeeping(&name)
            || [".tmp", ".temp", ".swp", ".bak"]
                .iter()
                .any(|ending| name.ends_with(ending.as_bytes()))
    };
    is_temporary(path) || path.names().any(is_suspect)
}

impl OutWatcher {
    pub(super) async fn start(
        mailbox: &towpath_config::Mailbox,
        out: GuardedFolder,
    ) -> Result<Self> {
        let now = Instant::now();
        let hints = watch(out.clone(), mailbox.watch).await?;
        let rules = Settling {
            settle: mailbox.settle.unwrap_or(Settling::DEFAULT_SETTLE),
            unseen_settle: mailbox.settle.unwrap_or(Settling::DEFAULT_UNSEEN_SETTLE),
            after_close: true,
            after_rename: false,
            is_polled: hints.polling().is_some(),
            is_remote: hints.is_remote(),
            follows_busy_files: false,
        };
        Ok(Self {
            hints,
            out,
            unsent: UnsentFiles::default(),
            watch: mailbox.watch,
            settler: Settler::new(rules),
            scans: vec![OutScan::of(RelPath::root(), true)],
            next_scan: now + SCAN_PAUSES[1],
            finished: HashMap::new(),
            events: 0,
            hold_until: now,
            held_below: RelPath::root(),
            displaced: HashMap::new(),
        })
    }

    pub(super) fn count(&self) -> usize {
        self.settler.count() + self.finished.len()
    }

    fn has_room(&self) -> bool {
        self.count() < MOST_WAITING
    }

    /// Has a file looked at anew.
    pub(super) fn doubt(&mut self, path: RelPath) {
        self.settler.hint(path, Hint::Touched, Instant::now());
    }

    /// Looks at all that is due, and returns the files that may be taken now, oldest first.
    pub(super) async fn gather(&mut self) -> Result<Vec<(RelPath, Stat)>> {
        self.plan_scan().await?;
        loop {
            self.take_hints();
            self.scan().await?;
            let now = Instant::now();
            self.look_at_what_is_due(now).await?;
            if self.scans.is_empty() || !self.has_room() {
                let is_free =
                    |path: &RelPath| self.hold_until <= now || !path.is_within(&self.held_below);
                let mut all = Vec::from_iter(self.finished.extract_if(|path, _| is_free(path)));
                // A rename sets the ctime too. The clock behind it is coarse, so there are ties.
                all.sort_by_cached_key(|(path, (Stat { stamp, .. }, event))| {
                    (
                        stamp.ctime,
                        *event,
                        stamp.mtime,
                        path.as_bytes().len(),
                        path.clone(),
                    )
                });
                return Ok(all
                    .into_iter()
                    .map(|(path, (stat, _))| (path, stat))
                    .collect());
            }
        }
    }

    /// What `status` is to say of the files that are not sent. `None` if that was found out a moment ago.
    pub(super) async fn review(&mut self) -> Result<Option<Vec<Cause>>> {
        if !self.unsent.begin_review() {
            return Ok(None);
        }
        let mut problems = overdue(&self.settler, Instant::now());
        if !self.unsent.is_empty() {
            let mut unsent = std::mem::take(&mut self.unsent);
            let (found, unsent) = self.in_out(move |out| (unsent.review(out), unsent)).await?;
            self.unsent = unsent;
            problems.extend(found);
        }
        Ok(Some(problems))
    }

    /// Until there may be more to gather. Nothing is lost if the wait is given up.
    pub(super) async fn wait(&mut self) {
        let now = Instant::now();
        let scanning = (!self.scans.is_empty() && self.has_room()).then_some(now);
        let held = (!self.finished.is_empty()).then_some(self.hold_until);
        let until = [self.settler.next_due(), scanning, held]
            .into_iter()
            .flatten()
            .fold(now + TICK, Instant::min);
        tokio::select! {
            (path, hint) = self.hints.next(), if self.count() < MOST_WAITING => self.hint(path, hint),
            () = sleep_until(until.into()) => {}
        }
    }

    fn hint(&mut self, path: RelPath, hint: Hint) {
        if !is_unfinished(&path) {
            self.note_replacement(&path, hint);
            // Neither a change of its permissions nor a close without a write undoes that a file is finished.
            let hint = if self.finished.remove(&path).is_some()
                && matches!(hint, Hint::Touched | Hint::Closed)
            {
                Hint::Renamed
            } else {
                hint
            };
            self.settler.hint(path, hint, Instant::now());
        } else if hint == Hint::Gone {
            self.unsent.note_gone(&path);
        } else {
            self.unsent.note_left_out(path);
        }
    }

    /// Notes a file that is renamed over a letter which has not been taken yet.
    fn note_replacement(&mut self, path: &RelPath, hint: Hint) {
        if hint == Hint::Gone {
            self.displaced.remove(path);
        } else if hint == Hint::Renamed {
            // A scan may have met this very file before the event of its rename.
            if let Some((stat, _)) = self.finished.get(path) {
                self.displaced.insert(path.clone(), stat.stamp.inode);
            } else if self.settler.get(path).is_some_and(Pending::is_renamed) {
                self.unsent.note_replaced(path);
            }
        }
    }

    /// Keeps the finished files below `folder` from being taken before then.
    fn hold(&mut self, folder: &RelPath, until: Instant) {
        if self.hold_until <= Instant::now() {
            self.held_below = folder.clone();
        }
        while !folder.is_within(&self.held_below) {
            self.held_below = self.held_below.folder();
        }
        self.hold_until = self.hold_until.max(until);
    }

    fn take_hints(&mut self) {
        while let Some((path, hint)) = self.has_room().then(|| self.hints.try_next()).flatten() {
            self.hint(path, hint);
        }
    }

    async fn plan_scan(&mut self) -> Result<()> {
        let (now, is_polled) = (Instant::now(), self.hints.polling().is_some());
        if !self.scans.is_empty() || self.hold_until > now {
            return Ok(());
        }
        if self.hints.has_lost_hints() {
            self.hints = watch(self.out.clone(), self.watch).await?;
            self.settler.doubt_open_files();
            self.scans.push(OutScan::of(RelPath::root(), true));
        } else if self.next_scan <= now {
            self.scans.push(OutScan::of(RelPath::root(), is_polled));
        }
        Ok(())
    }

    async fn scan(&mut self) -> Result<()> {
        while let Some(OutScan {
            folder,
            mut walk,
            is_news,
        }) = self.has_room().then(|| self.scans.pop()).flatten()
        {
            self.hints.catch_up().await;
            let began = Instant::now();
            let step = move |tree: &mut Tree| {
                (
                    walk.advance(tree, STEP, |folder| !is_unfinished(folder)),
                    walk,
                )
            };
            let (found, walk) = self.in_out(step).await?;
            self.scans.extend((!walk.is_done()).then(|| OutScan {
                folder: folder.clone(),
                walk,
                is_news,
            }));
            self.take_hints();
            let now = Instant::now();
            let pause = SCAN_PAUSES[usize::from(self.hints.polling().is_some())];
            self.next_scan = self.next_scan.max(now + pause) + (now - began) * 20;
            for found in found {
                let (path, stat) = match found {
                    Found::Entry(path, stat) => (path, stat),
                    Found::Unreadable(path, error) => {
                        tracing::warn!(
                            "cannot read {}: {error}",
                            self.out.path.join(path.as_path()).display()
                        );
                        self.unsent.note_unreadable(path, error.into());
                        continue;
                    }
                };
                if is_unfinished(&path) {
                    self.unsent.note_left_out(path);
                } else if self.settler.get(&path).is_none() && !self.finished.contains_key(&path) {
                    let rules = &self.settler.rules;
                    let age = Sighting::new(stat.stamp, Openness::Unknown, rules)
                        .age
                        .unwrap_or_default();
                    if let Some(left) = rules.settle.checked_sub(age).filter(|_| is_news) {
                        self.hold(&folder, now + left + Duration::from_millis(20));
                    }
                    self.settler.hint(path, Hint::Touched, now);
                }
            }
        }
        Ok(())
    }

    async fn look_at_what_is_due(&mut self, now: Instant) -> Result<()> {
        let rules = self.settler.rules;
        loop {
            let due = self.settler.take_due(now, STEP);
            if due.is_empty() {
                return Ok(());
            }
            let looked = self.in_out(move |tree| {
                let look =
                    |(path, mut pending)| (look(tree, &path, &mut pending, &rules), path, pending);
                Vec::from_iter(due.into_iter().map(look))
            });
            let looked = looked.await?;
            let looked_at = Instant::now();
            for (seen, path, pending) in looked {
                match seen {
                    OutFileState::Nothing => {}
                    OutFileState::Folder => self.scans.push(OutScan::of(path, true)),
                    OutFileState::Unsettled(wait) => {
                        // One that is closed a moment after its rename keeps its place among the others.
                        let waited = looked_at - pending.since();
                        let is_closing = pending.is_renamed() && waited < TICK;
                        // So does one that a scan has found with them, and that settles a moment later than they do.
                        let is_settling = self.hold_until + TICK > now
                            && !pending.was_written()
                            && pending.obstacle().is_none()
                            && waited < rules.settle * 2 + TICK;
                        if is_closing || is_settling {
                            let folder = if is_closing {
                                RelPath::root()
                            } else {
                                self.held_below.clone()
                            };
                            self.hold(&folder, looked_at + wait);
                        }
                        self.settler.again(path, pending, looked_at + wait)
                    }
                    OutFileState::Finished(stat) => {
                        if self
                            .displaced
                            .remove(&path)
                            .is_some_and(|inode| inode != stat.stamp.inode)
                        {
                            self.unsent.note_replaced(&path);
                        }
                        self.events += 1;
                        let had_event = pending.was_written() || pending.was_replaced();
                        self.finished
                            .insert(path, (stat, if had_event { self.events } else { 0 }));
                    }
                }
            }
        }
    }

    async fn in_out<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> Result<T> {
        let out = self.out.clone();
        let done = blocking(move || io::Result::Ok(work(&mut out.open()?))).await;
        done.with_context(|| {
            cause!(
                "cannot-read",
                "cannot read {path}",
                path = self.out.path.display()
            )
        })
    }
}

async fn watch(out: GuardedFolder, watch: towpath_config::Watch) -> Result<Hints> {
    blocking(move || {
        let tree = out.open().with_context(|| {
            cause!(
                "cannot-open",
                "cannot open {path}",
                path = out.path.display()
            )
        })?;
        Hints::start(&out.path, tree.remote_filesystem(), watch, true)
    })
    .await
}

fn look(tree: &mut Tree, path: &RelPath, pending: &mut Pending, rules: &Settling) -> OutFileState {
    let Ok(Some(stat)) = tree.stat(path) else {
        return OutFileState::Nothing;
    };
    if stat.kind == Kind::Folder {
        return OutFileState::Folder;
    }
    // Why a file cannot be opened is told when it is taken.
    let opened = tree.open_file(path).ok();
    let (stat, openness) = match &opened {
        Some((file, stat)) => (*stat, Openness::of(file, path.name(), stat)),
        None => (stat, Openness::Unknown),
    };
    match pending.judge(
        Sighting::new(stat.stamp, openness, rules),
        rules,
        Instant::now(),
    ) {
        Verdict::Finished => OutFileState::Finished(stat),
        Verdict::Wait(wait) => OutFileState::Unsettled(wait),
        Verdict::Growing { .. } => OutFileState::Unsettled(TICK),
    }
}
