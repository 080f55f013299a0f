//! Hashes one version of a file, and copies it if it must outlive the file.
//!
//! A writer may change the file at any moment. So the file is checked before and after it is read,
//! and a result that might mix two versions is discarded.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use towpath_fs::{FilePrefix, RunningHash, hash_file};
use towpath_platform::file::link_count;
use towpath_platform::{FileKind, FileStat};
use towpath_runtime::time::Instant;
use towpath_wire::Hash;

use super::appends::AppendTracker;
use super::context::DetectorContext;
use super::observation::{HashedVersion, PathObservation};
use super::read_plan::{LARGE_FILE_BYTES, ReadPlan};
use crate::files::hold::spool::UncommittedCopy;
use crate::files::recent_versions::VersionFile;

/// Carries out read plans. All its methods block, and several threads may call them at once.
pub(super) struct VersionHasher {
    context: Arc<DetectorContext>,
    pub(super) appends: AppendTracker,
}

/// The copy that was made of a version, if any.
#[derive(Default)]
struct VersionCopy {
    file: Option<File>,
    /// Set if the copy is in the spool.
    held: Option<UncommittedCopy>,
    /// Subscribers have recently missed versions of this path, so the copy is kept for them.
    is_contended: bool,
}

/// The hash of a version.
struct ContentHash {
    hash: Hash,
    /// The state from which hashing can resume, if the file was hashed in order.
    running: Option<RunningHash>,
    /// The content begins with the journalled version.
    is_appended: bool,
}

impl VersionHasher {
    pub(super) fn new(context: Arc<DetectorContext>) -> Self {
        Self {
            context,
            appends: AppendTracker::default(),
        }
    }

    pub(super) fn hash(&self, plan: &ReadPlan, file: &File) -> PathObservation {
        let started = Instant::now();
        self.context.hashed_files.fetch_add(1, Relaxed);
        match self.try_hash(plan, file) {
            Ok(Some(version)) => PathObservation::Hashed(version),
            Ok(None) => PathObservation::ChangedWhileRead(started.elapsed()),
            Err(error) => PathObservation::from_error(error, FileKind::File),
        }
    }

    /// Returns `None` if the file is not the planned version, or does not stay so.
    fn try_hash(&self, plan: &ReadPlan, file: &File) -> io::Result<Option<HashedVersion>> {
        let stamp = plan.stat.stamp;
        let prefix = if plan.may_be_append {
            FilePrefix::of(file, stamp)?
        } else {
            None
        };
        let opened = FileStat::of(file)?;
        let is_unwritten = opened.stamp.unwritten_since(&stamp);
        let is_as_planned = is_unwritten || (plan.is_growing && prefix.is_some());
        if opened.stamp.inode != stamp.inode || !is_as_planned {
            return Ok(None);
        }

        // Appends during the read are tolerated for a growing or a large file. A small finished
        // file is read in a moment, so it is better to wait for its next version.
        let survives_writes =
            prefix.is_some() && (plan.is_growing || stamp.size > LARGE_FILE_BYTES);
        let is_intact = || match prefix {
            Some(prefix) if survives_writes => prefix.is_start_of(file),
            _ => Ok(FileStat::of(file)?.stamp.unwritten_since(&stamp)),
        };

        // Once a version is copied, nothing that happens to the file can corrupt it. So with a copy
        // the file is checked before the hashing, and without one after it.
        let copy = self.copy_version(plan, file, survives_writes);
        if copy.file.is_some() && !is_intact()? {
            return Ok(None);
        }
        let source = copy.file.as_ref().unwrap_or(file);
        let content = if plan.may_be_append {
            hash_in_order(plan, source)?
        } else if copy.file.is_some() {
            hash_whole(source, &FileStat::of(source)?)?
        } else {
            hash_whole(source, &opened)?
        };
        let Some(content) = content else {
            return Ok(None);
        };
        if copy.file.is_none() && !is_intact()? {
            return Ok(None);
        }
        if copy.held.is_some() && stamp.size > LARGE_FILE_BYTES {
            // A large copy is flushed here in the background, and not by the detector's loop.
            source.sync_all()?;
        }

        let ContentHash {
            hash, is_appended, ..
        } = content;
        self.track_appends(plan, file, prefix, content)?;
        if copy.is_contended
            && let Some(copied) = copy.file
        {
            let copied = VersionFile {
                file: Arc::new(copied),
                size: stamp.size,
            };
            self.context.recent.insert_copy(hash, copied);
        }
        // If a pinned file has no name left, whatever is written at its path is another file.
        let is_unlinked = plan.pinned.is_some() && link_count(file)? == 0;
        Ok(Some(HashedVersion {
            stat: if is_unwritten { opened } else { plan.stat },
            hash,
            copy: copy.held,
            is_growing: plan.is_growing,
            arrived_growing: false,
            is_appended,
            survives_writes: survives_writes || is_unlinked,
            is_unlinked,
        }))
    }

    /// Copies a finished version for `hold`, or else for a contended path that needs a copy.
    fn copy_version(&self, plan: &ReadPlan, file: &File, survives_writes: bool) -> VersionCopy {
        if plan.is_growing {
            return VersionCopy::default();
        }
        let size = plan.stat.stamp.size;
        let (held, mut copied) = self.context.spool.copy(file, size).unzip();
        let is_contended = self.context.recent.is_contended(&plan.path);
        if copied.is_none() && is_contended && !survives_writes {
            copied = self.context.recent.copy(file, size);
        }
        VersionCopy {
            file: copied,
            held,
            is_contended,
        }
    }

    /// Remembers a file that is appended to. This version and the one before can then be served
    /// from the file while it keeps growing, and the next hashing can resume here.
    fn track_appends(
        &self,
        plan: &ReadPlan,
        file: &File,
        prefix: Option<FilePrefix>,
        content: ContentHash,
    ) -> io::Result<()> {
        let Some((prefix, running)) = prefix.zip(content.running) else {
            self.appends.forget(&plan.path);
            return Ok(());
        };
        let recent = &self.context.recent;
        if content.is_appended
            && let Some(previous) = &plan.journalled
            && let Some(previous_prefix) = FilePrefix::of(file, previous.stat.stamp)?
        {
            recent.insert_prefix(previous.hash, &plan.path, previous_prefix);
        }
        if content.is_appended
            || plan.is_growing
            || !FileStat::of(file)?.stamp.unwritten_since(&prefix.stamp)
        {
            recent.insert_prefix(content.hash, &plan.path, prefix);
        }
        self.appends
            .record_read(plan, prefix, running, Instant::now());
        Ok(())
    }
}

/// Returns `None` if the file does not keep this stat.
fn hash_whole(source: &File, stat: &FileStat) -> io::Result<Option<ContentHash>> {
    Ok(hash_file(source, stat)?.map(|hash| ContentHash {
        hash,
        running: None,
        is_appended: false,
    }))
}

/// Hashes from the front, and so learns on the way whether the content begins with the journalled
/// version. Returns `None` if the file is too short, or must extend that version and does not.
fn hash_in_order(plan: &ReadPlan, source: &File) -> io::Result<Option<ContentHash>> {
    let size = plan.stat.stamp.size;
    let mut running = plan.resumed_hash.clone().unwrap_or_default();
    let mut is_appended = false;
    if let Some(previous) = &plan.journalled
        && previous.stat.stamp.size <= size
    {
        is_appended =
            running.read_to(source, previous.stat.stamp.size)? && running.hash() == previous.hash;
    }
    if (plan.must_extend && !is_appended) || !running.read_to(source, size)? {
        return Ok(None);
    }
    Ok(Some(ContentHash {
        hash: running.hash(),
        running: Some(running),
        is_appended,
    }))
}
