//! Copies of a share's versions, which outlive the files that they were made from.

use std::{
    collections::HashSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use towpath_config::Share;
use towpath_disk::{Staging, Stat};
use towpath_node::{backup::Spooled, blocking, lock};
use towpath_wire::{Cause, Hash, Name, cause};

use super::journal::{FileJournal, HeldVersion};

const FOLDER: &str = "spool";
/// A version that was not held may have been lost. So `status` tells of it for long enough that an alert opens.
const FAILURE_REPORT_TIMEOUT: Duration = Duration::from_secs(600);

/// For a backup: the versions that `hold` keeps.
pub const HELD_FILES: Spooled = Spooled {
    table: "held_files",
    files: "SELECT held_files.share || '.' || held_files.seq AS key, 'spool/.towpath-' || name || '/' || copy AS path
        FROM held_files JOIN shares ON shares.id = held_files.share ORDER BY held_files.share, held_files.seq",
    forget: &["DELETE FROM held_files WHERE share || '.' || seq IN (SELECT value FROM jsonb_each(?))"],
};

pub(super) struct HoldSpool {
    folder: PathBuf,
    share: Name,
    /// `None` for a share without `hold`.
    quota: Option<u64>,
    used: AtomicU64,
    /// Names are this and a number.
    epoch: String,
    made: AtomicU64,
    failure: Mutex<Option<CopyFailures>>,
}

/// Versions that were not copied, each soon after the one before.
struct CopyFailures {
    count: u64,
    /// Why the last one was not, and when that was.
    why: Cause,
    at: Instant,
}

/// A copy that the journal does not know yet. Dropping it removes it.
pub(super) struct UncommittedCopy {
    pub(super) name: String,
    size: u64,
    spool: Option<Arc<HoldSpool>>,
}

impl HoldSpool {
    /// Removes the copies that a crash kept from entering, or from leaving, the journal.
    pub(super) async fn open(
        state_dir: &Path,
        share: &Share,
        journal: &FileJournal,
    ) -> Result<Arc<Self>> {
        let (mut known, mut used, mut seq) = (HashSet::new(), 0, 0);
        let key = |name: &str| Hash::of(name.as_bytes()).0.first_chunk::<8>().copied();
        while let held @ [.., last] = &journal.held_after(seq).await?[..] {
            known.extend(held.iter().map(|held| key(&held.copy)));
            (used, seq) = (
                used + held.iter().map(|held| held.size).sum::<u64>(),
                last.seq,
            );
        }
        let spool = Arc::new(Self {
            folder: state_dir.join(FOLDER),
            share: share.name.clone(),
            quota: share.hold.map(|hold| hold.quota),
            used: AtomicU64::new(used),
            epoch: journal.epoch.to_string(),
            made: AtomicU64::new(0),
            failure: Mutex::default(),
        });
        let tidying = spool.clone();
        let tidy = move || {
            Staging::tidy(&tidying.folder, tidying.share.as_str(), true, |name, _| {
                known.contains(&key(name))
            })
        };
        blocking(tidy)
            .await
            .with_context(|| cause!("cannot-tidy-spool", "cannot tidy the spool"))?;
        Ok(spool)
    }

    fn staging(&self) -> io::Result<Staging> {
        Staging::open(&self.folder, self.share.as_str())
    }

    /// `None` if the share holds nothing, or cannot hold this. It blocks.
    pub(super) fn copy(
        self: &Arc<Self>,
        file: &File,
        size: u64,
    ) -> Option<(UncommittedCopy, File)> {
        let quota = self.quota?;
        let fits = self.used.fetch_update(Relaxed, Relaxed, |used| {
            used.checked_add(size).filter(|&used| used <= quota)
        });
        let copied = fits.map_err(|_| {
            cause!(
                "hold-quota-used-up",
                "`hold_quota` of {quota} is used up; raise it, or see who is behind",
                quota = ByteSize(quota)
            )
        });
        let copied = copied.and_then(|_| {
            let name = format!("{}-{}", self.epoch, self.made.fetch_add(1, Relaxed));
            let copy = UncommittedCopy {
                name,
                size,
                spool: Some(self.clone()),
            };
            let made = self.staging().and_then(|staging| staging.file(&copy.name));
            let made =
                made.and_then(|made| towpath_disk::copy(file, &made, size).map(|()| (copy, made)));
            made.map_err(|error| {
                cause!(
                    "cannot-copy-into",
                    "cannot copy into {path}: {why}",
                    path = self.folder.display(),
                    why = error
                )
            })
        });
        if let Err(why) = &copied {
            let mut failure = lock(&self.failure);
            let earlier = failure
                .take()
                .filter(|earlier| earlier.at.elapsed() < FAILURE_REPORT_TIMEOUT);
            if earlier.is_none() {
                tracing::warn!(
                    "share {}: versions are announced without being held: {why}",
                    self.share
                );
            }
            let count = earlier.map_or(0, |earlier| earlier.count) + 1;
            *failure = Some(CopyFailures {
                count,
                why: why.clone(),
                at: Instant::now(),
            });
        }
        copied.ok()
    }

    /// Flushes copies that are about to enter the journal. From then on it answers for them.
    pub(super) async fn keep(self: &Arc<Self>, mut copies: Vec<UncommittedCopy>) -> Result<()> {
        if copies.is_empty() {
            return Ok(());
        }
        let spool = self.clone();
        let flush = move || {
            let mut staging = spool.staging()?;
            for copy in &copies {
                staging.flush_later(staging.read(&copy.name)?.0)?;
            }
            staging.flush_files()?;
            staging.flush_work_folder()?;
            copies.iter_mut().for_each(|copy| copy.spool = None);
            io::Result::Ok(())
        };
        blocking(flush)
            .await
            .with_context(|| cause!("cannot-flush-spool", "cannot flush the spool"))
    }

    /// It blocks.
    pub(super) fn read(&self, name: &str) -> io::Result<(File, Stat)> {
        self.staging()?.read(name)
    }

    /// Removes copies that have left the journal.
    pub(super) async fn remove(self: &Arc<Self>, held: Vec<HeldVersion>) {
        let spool = self.clone();
        blocking(move || {
            held.iter()
                .for_each(|held| spool.discard(&held.copy, held.size))
        })
        .await;
    }

    fn discard(&self, name: &str, size: u64) {
        // What stays behind goes at the next start.
        let _ = self.staging().and_then(|staging| staging.discard(name));
        self.used.fetch_sub(size, Relaxed);
    }

    pub(super) fn problem(&self) -> Option<Cause> {
        lock(&self.failure)
            .as_ref()
            .filter(|failure| failure.at.elapsed() < FAILURE_REPORT_TIMEOUT)
            .map(|CopyFailures { count, why, .. }| {
                cause!(
                    "announced-unheld",
                    "{count} announced without being held: {why}",
                    count,
                    why
                )
            })
    }
}

/// Removes all copies of a share that no longer runs. It blocks.
pub(crate) fn remove_spool(state_dir: &Path, share: &str) -> io::Result<()> {
    Staging::tidy(&state_dir.join(FOLDER), share, true, |_, _| false).map(drop)
}

impl Drop for UncommittedCopy {
    fn drop(&mut self) {
        if let Some(spool) = &self.spool {
            spool.discard(&self.name, self.size);
        }
    }
}
