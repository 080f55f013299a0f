//! The spool: copies of a share's versions, in the state folder. They outlive the files from which
//! they were made.
//!
//! A copy is flushed before it enters the journal, and removed after it has left the journal. So a
//! crash can only leave copies that the journal does not know, and the next start removes those.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use towpath_config::ShareConfig;
use towpath_fs::blobs::{BlobDraft, BlobFolder, BlobQuota, BlobStore, DraftError};
use towpath_node::backup::SpooledFiles;
use towpath_platform::FileStat;
use towpath_runtime::time::Instant;
use towpath_runtime::{blocking, lock};
use towpath_wire::{Cause, Hash, Name, WORK_FILE_PREFIX, cause};

use crate::files::journal::FileJournal;
use crate::files::journal::held::HeldVersion;

const SPOOL_FOLDER: &str = "spool";
/// How long `status` shows a failed copy. The version may have been lost, so this is long enough
/// for an alert to open.
const FAILURE_REPORT_TIMEOUT: Duration = Duration::from_secs(600);

/// Describes the copies that `hold` keeps, so that a backup can include them.
pub const HELD_FILES: SpooledFiles = SpooledFiles {
    table: "held_files",
    files: "SELECT held_files.share || '.' || held_files.seq AS key,
            'spool/.towpath-' || name || '/' || copy AS path
        FROM held_files JOIN shares ON shares.id = held_files.share
        ORDER BY held_files.share, held_files.seq",
    forget: &["DELETE FROM held_files
         WHERE share || '.' || seq IN (SELECT value FROM jsonb_each(?))"],
};

/// The copies of one share.
pub(in crate::files) struct HoldSpool {
    blobs: BlobStore,
    /// The folder of all shares' spools, for messages.
    folder: PathBuf,
    share: Name,
    /// False for a share without `hold`, which only releases the copies that it has.
    is_holding: bool,
    /// A copy's name is this epoch and a number, so no name is used twice.
    epoch: String,
    next_number: AtomicU64,
    failures: Mutex<Option<CopyFailures>>,
}

/// A series of failed copies, each within [`FAILURE_REPORT_TIMEOUT`] of the one before.
struct CopyFailures {
    count: u64,
    last_reason: Cause,
    last_at: Instant,
}

/// A copy that is not in the journal yet. Dropping this removes the file.
pub(in crate::files) struct UncommittedCopy {
    pub(in crate::files) name: String,
    draft: BlobDraft,
}

impl HoldSpool {
    /// Opens the spool, and removes the copies that the journal does not know.
    pub(in crate::files) async fn open(
        state_dir: &Path,
        config: &ShareConfig,
        journal: &FileJournal,
    ) -> Result<Arc<Self>> {
        // Short hashes of the names need less memory than the names.
        let short_hash = |name: &str| Hash::of(name.as_bytes()).0.first_chunk::<8>().copied();
        let mut known = HashSet::new();
        let mut used_bytes = 0;
        let mut seq = 0;
        loop {
            let versions = journal.held.page_after(seq).await?;
            if versions.is_empty() {
                break;
            }
            for version in versions {
                known.insert(short_hash(&version.copy));
                used_bytes += version.size;
                seq = version.seq;
            }
        }

        let quota = config
            .hold
            .map(|hold| BlobQuota::new(hold.quota, used_bytes));
        let spool = Arc::new(Self {
            blobs: BlobStore::new(share_folder(state_dir, config.name.as_str()), quota),
            folder: state_dir.join(SPOOL_FOLDER),
            share: config.name.clone(),
            is_holding: config.hold.is_some(),
            epoch: journal.epoch.to_string(),
            next_number: AtomicU64::new(0),
            failures: Mutex::default(),
        });
        let swept = spool.clone();
        blocking(move || swept.blobs.sweep(|name| known.contains(&short_hash(name))))
            .await
            .with_context(|| cause!("cannot-tidy-spool", "cannot tidy the spool"))?;
        Ok(spool)
    }

    /// Copies a file into the spool, and returns the copy, opened. Returns `None` if the share has
    /// no `hold`, or if the copy fails; the version is then announced without being held. This call
    /// blocks.
    pub(in crate::files) fn copy(&self, file: &File, size: u64) -> Option<(UncommittedCopy, File)> {
        if !self.is_holding {
            return None;
        }
        match self.try_copy(file, size) {
            Ok(copy) => Some(copy),
            Err(why) => {
                self.record_failure(why);
                None
            }
        }
    }

    fn try_copy(&self, file: &File, size: u64) -> Result<(UncommittedCopy, File), Cause> {
        let failed = |why: io::Error| {
            cause!(
                "cannot-copy-into",
                "cannot copy into {path}: {why}",
                path = self.folder.display(),
                why
            )
        };
        let number = self.next_number.fetch_add(1, Relaxed);
        let name = format!("{}-{number}", self.epoch);
        let (draft, target) = self.blobs.draft(&name, size).map_err(|error| match error {
            DraftError::OverQuota { limit } => cause!(
                "hold-quota-used-up",
                "`hold_quota` of {quota} is used up; raise it, or see who is behind",
                quota = ByteSize(limit)
            ),
            DraftError::Disk(why) => failed(why),
        })?;
        towpath_fs::copy_contents(file, &target, size).map_err(failed)?;
        Ok((UncommittedCopy { name, draft }, target))
    }

    /// Counts a failed copy. Only the first of a series is logged.
    fn record_failure(&self, why: Cause) {
        let mut failures = lock(&self.failures);
        let earlier = failures.take().filter(CopyFailures::is_recent);
        if earlier.is_none() {
            tracing::warn!(
                "share {}: versions are announced without being held: {why}",
                self.share
            );
        }
        *failures = Some(CopyFailures {
            count: earlier.map_or(0, |earlier| earlier.count) + 1,
            last_reason: why,
            last_at: Instant::now(),
        });
    }

    /// Flushes copies that are about to enter the journal. After that, they are no longer removed
    /// on drop.
    pub(in crate::files) async fn commit(
        self: &Arc<Self>,
        copies: Vec<UncommittedCopy>,
    ) -> Result<()> {
        if copies.is_empty() {
            return Ok(());
        }
        let spool = self.clone();
        let drafts = copies.into_iter().map(|copy| copy.draft).collect();
        blocking(move || spool.blobs.commit(drafts))
            .await
            .with_context(|| cause!("cannot-flush-spool", "cannot flush the spool"))
    }

    /// Opens a copy for reading. This call blocks.
    pub(in crate::files) fn open_copy(&self, name: &str) -> io::Result<(File, FileStat)> {
        self.blobs.open(name)
    }

    /// Removes the copies of versions that have left the journal.
    pub(super) async fn remove(self: &Arc<Self>, versions: Vec<HeldVersion>) {
        let spool = self.clone();
        blocking(move || {
            for version in versions {
                spool.blobs.remove(&version.copy, version.size);
            }
        })
        .await;
    }

    /// Describes the recent failed copies, for `status`.
    pub(in crate::files) fn problem(&self) -> Option<Cause> {
        let failures = lock(&self.failures);
        let recent = failures.as_ref().filter(|failures| failures.is_recent())?;
        Some(cause!(
            "announced-unheld",
            "{count} announced without being held: {why}",
            count = recent.count,
            why = recent.last_reason
        ))
    }
}

impl CopyFailures {
    fn is_recent(&self) -> bool {
        self.last_at.elapsed() < FAILURE_REPORT_TIMEOUT
    }
}

/// Removes all copies of a share that no longer runs. This call blocks.
pub(crate) fn remove_spool(state_dir: &Path, share: &str) -> io::Result<()> {
    BlobStore::new(share_folder(state_dir, share), None).sweep(|_| false)
}

/// The folder of one share's copies. The query in [`HELD_FILES`] builds the same path.
fn share_folder(state_dir: &Path, share: &str) -> BlobFolder {
    let name = format!("{WORK_FILE_PREFIX}-{share}");
    BlobFolder::removed_when_empty(state_dir.join(SPOOL_FOLDER), name)
}
