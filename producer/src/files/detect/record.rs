//! Turns what looks have found into changes of the journal.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use towpath_disk::{Hint, Pending, Reading};
use towpath_node::{Arrival, Arrivals, crash};
use towpath_wire::{RelPath, Upstream};

use super::{
    Detector,
    look::{DuePath, PathObservation},
    read::HashedVersion,
};
use crate::files::{
    journal::{FileChanges, JournalEntry, NewVersion},
    spool::UncommittedCopy,
};

/// Between tries at a removal that must wait.
const REMOVAL_RETRY: Duration = Duration::from_millis(250);

/// What one round of looks has found.
#[derive(Default)]
struct JournalUpdate {
    changes: FileChanges,
    copies: Vec<UncommittedCopy>,
    gone: Vec<JournalEntry>,
}

impl Detector {
    pub(super) async fn record(
        &mut self,
        mut looked: Vec<(DuePath, PathObservation)>,
    ) -> Result<()> {
        // A file that was opened again just before it was looked at is half written, and only an event may tell.
        let was_taken = |seen: &PathObservation| {
            matches!(seen, PathObservation::Read(_) | PathObservation::Large(_))
        };
        if looked
            .iter()
            .any(|(candidate, seen)| candidate.needs_events && was_taken(seen))
        {
            self.source.catch_up().await;
        }
        self.take_hints();
        let arrivals = self.arrivals(&mut looked).await?;
        let mut round = JournalUpdate::default();
        for (candidate, seen) in looked {
            self.note(candidate, seen, &mut round);
        }
        for found in &mut round.changes.put {
            let Some(Arrival { trail, seq, .. }) = arrivals.get(&found.path) else {
                continue;
            };
            found.trail = trail.clone();
            found.upstream = trail
                .last()
                .cloned()
                .zip(*seq)
                .map(|(share, seq)| Upstream { share, seq });
        }
        round.changes.removed = self.removals(round.gone).await?;

        let is_news = !round.changes.put.is_empty() || !round.changes.removed.is_empty();
        self.share.spool.keep(round.copies).await?;
        if is_news {
            crash::point("hashed");
        }
        self.share.journal.record(round.changes).await?;
        if is_news {
            crash::point("journalled");
        }
        Ok(())
    }

    fn note(&mut self, candidate: DuePath, seen: PathObservation, round: &mut JournalUpdate) {
        let DuePath {
            path,
            mut pending,
            known,
            ..
        } = candidate;
        let now = Instant::now();
        let was_unreadable = self.skips.is_unreadable(&path);
        let is_rewritten = self.settler.get(&path).is_some_and(Pending::was_written);
        self.skips.record(&path, seen.skip());
        let stays_pinned = match &seen {
            PathObservation::Read(read) => read.is_growing,
            seen => matches!(
                seen,
                PathObservation::Unsettled(_)
                    | PathObservation::Changed(_)
                    | PathObservation::Large(_)
            ),
        };
        if !stays_pinned {
            self.looker.pins.unpin(&path);
        }
        match seen {
            PathObservation::Unchanged | PathObservation::Unreadable { .. } => {}
            PathObservation::Absent | PathObservation::Skipped(_) => {
                self.looker.appends.forget(&path);
                round.gone.extend(known);
            }
            PathObservation::Folder => {
                // While it was unreadable, it could not be watched. A disk that was away has lost its watches.
                self.source
                    .doubt(was_unreadable || self.disks.is_mount_point(&path));
                self.scans.walk(path);
                round.gone.extend(known);
            }
            PathObservation::Unsettled(wait) => self.settler.again(path, pending, now + wait),
            PathObservation::Changed(wasted) => {
                pending.rest_until(now + wasted * 4);
                self.settler
                    .again(path, pending, now + Duration::from_millis(100));
            }
            PathObservation::Large(reading) if is_rewritten && !reading.is_growing => {
                self.settler.again(path, pending, now)
            }
            PathObservation::Large(reading) => self.hashing.add(reading, pending),
            PathObservation::Read(read) if is_rewritten && !read.survives_writes => {
                self.settler.again(path, pending, now)
            }
            PathObservation::Read(read) => {
                if read.is_gone {
                    self.settler.again(path.clone(), pending, now);
                } else if read.is_growing && !read.arrived_growing {
                    pending.note_followed(read.stat.stamp);
                    self.settler
                        .again(path.clone(), pending, now + Duration::from_secs(1));
                }
                round.add(path, known, read);
            }
        }
    }

    /// On a relay: where the files have come from. One that came unfinished is passed on as that.
    async fn arrivals(
        &self,
        looked: &mut [(DuePath, PathObservation)],
    ) -> Result<HashMap<RelPath, Arrival>> {
        if !self.share.settings.is_relay {
            return Ok(Default::default());
        }
        let mut reads = Vec::from_iter(looked.iter_mut().filter_map(
            |(candidate, seen)| match seen {
                PathObservation::Read(read) => Some((&candidate.path, read)),
                _ => None,
            },
        ));
        let versions = Vec::from_iter(
            reads
                .iter()
                .map(|(path, read)| (*path, read.stat.version(read.hash))),
        );
        let folder = Arrivals::within(&self.share.settings.path).await;
        let arrivals = folder.find(&self.share.node.store, &versions).await?;
        for ((_, read), _) in reads
            .iter_mut()
            .zip(&arrivals)
            .filter(|(_, arrival)| arrival.growing)
        {
            read.is_growing = true;
            read.arrived_growing = true;
            read.copy = None;
        }
        Ok(reads
            .into_iter()
            .map(|(path, _)| path.clone())
            .zip(arrivals)
            .collect())
    }

    /// Those of the files that may be announced as removed now. The others get another look.
    async fn removals(&mut self, mut gone: Vec<JournalEntry>) -> Result<Vec<RelPath>> {
        if gone.is_empty() {
            return Ok(Vec::new());
        }
        // A disk may have been away when they were looked for.
        let disks_changed = self.survey_disks(Reading::Fresh).await?;
        let back = self.disks.found_again(&self.share, &gone).await?;
        let now = Instant::now();
        gone.retain(|JournalEntry { path, stat, .. }| {
            let is_back = self
                .settler
                .get(path)
                .is_some_and(|later| later.was_written() || later.was_replaced());
            // If it was renamed, subscribers need the old name until they hear of the new one.
            let must_wait =
                disks_changed || back.contains(path) || self.hashing.has_inode(stat.stamp.inode);
            if must_wait {
                self.settler.again(
                    path.clone(),
                    Pending::new(Hint::Touched, now),
                    now + REMOVAL_RETRY,
                );
            }
            !must_wait && !is_back && !self.disks.hides(path)
        });
        // If such a file comes back by hand, it is this node's own.
        if self.share.settings.is_relay && !gone.is_empty() {
            let arrivals = Arrivals::within(&self.share.settings.path).await;
            let forget = arrivals.forget(gone.iter().map(|entry| (&entry.path, entry.version())));
            self.share.node.store.commit([forget]).await?;
        }
        Ok(gone.into_iter().map(|entry| entry.path).collect())
    }
}

impl JournalUpdate {
    fn add(&mut self, path: RelPath, known: Option<JournalEntry>, read: HashedVersion) {
        let HashedVersion {
            stat,
            hash,
            copy,
            is_growing,
            is_appended,
            ..
        } = read;
        // A finished version stays so, even if its file is opened again.
        let same = known.filter(|known| {
            known.version() == stat.version(hash) && (is_growing || !known.growing)
        });
        match same {
            Some(known) if known.stat == stat => {}
            Some(_) => self.changes.restamped.push((path, stat.stamp)),
            None => {
                self.changes.put.push(NewVersion {
                    path,
                    stat,
                    hash,
                    growing: is_growing,
                    appended: is_appended,
                    trail: Vec::new(),
                    upstream: None,
                    copy: copy.as_ref().map(|copy| copy.name.clone()),
                });
                self.copies.extend(copy);
            }
        }
    }
}
