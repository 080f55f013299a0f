//! Remembers the hash state of large files that are appended to, so that only their new bytes must
//! be read.
//!
//! Only samples show that the old bytes are unchanged. So such a file is hashed whole again from
//! time to time, and only that makes a finished version of it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use towpath_fs::{FilePrefix, RunningHash};
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::read_plan::{LARGE_FILE_BYTES, ReadPlan};

/// Beyond this number, the file that was read longest ago is forgotten.
const MAX_FILES: usize = 1024;
const MAX_OPEN_REREAD_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct AppendTracker(Mutex<HashMap<RelPath, AppendedFile>>);

/// The state of a file when it was last hashed.
#[derive(Clone)]
struct AppendedFile {
    prefix: FilePrefix,
    hash: RunningHash,
    was_closed: bool,
    read_at: Instant,
    read_whole_at: Instant,
    /// About the longest of the recent times between two appends.
    append_interval: Duration,
}

/// How much of a file must be read.
pub(super) enum AppendShortcut {
    ReadWhole,
    /// The file has no new bytes, and is not yet due to be read whole.
    Wait,
    /// Only the bytes that follow this hash state must be read.
    Resume(RunningHash),
}

impl AppendTracker {
    /// Decides how much of the file must be read. This call blocks.
    pub(super) fn shortcut(
        &self,
        plan: &ReadPlan,
        file: &File,
        settle: Duration,
        now: Instant,
    ) -> io::Result<AppendShortcut> {
        let Some(last) = lock(&self.0).get(&plan.path).cloned() else {
            return Ok(AppendShortcut::ReadWhole);
        };
        let journalled = match &plan.journalled {
            Some(entry) if entry.hash == last.hash.hash() => entry,
            _ => return Ok(AppendShortcut::ReadWhole),
        };
        if last.is_whole_read_due(plan, settle, now) || !last.prefix.is_start_of(file)? {
            return Ok(AppendShortcut::ReadWhole);
        }
        Ok(if last.has_grown(plan) {
            AppendShortcut::Resume(last.hash)
        } else if journalled.growing {
            AppendShortcut::Wait
        } else {
            AppendShortcut::ReadWhole
        })
    }

    /// Remembers the result of a plan that was carried out. Small files are not tracked.
    pub(super) fn record_read(
        &self,
        plan: &ReadPlan,
        prefix: FilePrefix,
        hash: RunningHash,
        now: Instant,
    ) {
        let mut files = lock(&self.0);
        let last = files.remove(&plan.path);
        if hash.length() <= LARGE_FILE_BYTES {
            return;
        }
        if files.len() >= MAX_FILES
            && let Some((oldest, _)) = files.iter().min_by_key(|(_, file)| file.read_at)
        {
            let oldest = oldest.clone();
            files.remove(&oldest);
        }
        let read_whole_at = match &last {
            Some(last) if plan.resumed_hash.is_some() => last.read_whole_at,
            _ => now,
        };
        // A long interval decays by a tenth with each append.
        let append_interval = last.map_or(Duration::ZERO, |last| {
            (now - last.read_at).max(last.append_interval * 9 / 10)
        });
        let file = AppendedFile {
            prefix,
            hash,
            was_closed: plan.is_closed,
            read_at: now,
            read_whole_at,
            append_interval,
        };
        files.insert(plan.path.clone(), file);
    }

    pub(super) fn forget(&self, path: &RelPath) {
        lock(&self.0).remove(path);
    }
}

impl AppendedFile {
    fn has_grown(&self, plan: &ReadPlan) -> bool {
        plan.stat.stamp.size > self.hash.length()
    }

    fn is_whole_read_due(&self, plan: &ReadPlan, settle: Duration, now: Instant) -> bool {
        let megabytes = plan.stat.stamp.size / 1_000_000;
        let since_whole_read = now - self.read_whole_at;
        if !plan.is_closed {
            return since_whole_read >= open_reread_interval(megabytes);
        }
        let has_just_closed = !self.was_closed;
        let have_appends_ended =
            !self.has_grown(plan) && now - self.read_at >= settle.max(self.append_interval * 3);
        has_just_closed
            || have_appends_ended
            || since_whole_read >= closed_reread_interval(megabytes)
    }
}

/// The time between whole reads of a file that stays open: one second for each megabyte, up to a
/// limit.
fn open_reread_interval(megabytes: u64) -> Duration {
    Duration::from_secs(megabytes).min(MAX_OPEN_REREAD_INTERVAL)
}

/// The time between whole reads of a file that is closed after each append: one second for each
/// megabyte. It stays within four minutes, unless that would mean reading over 100 MB a second.
fn closed_reread_interval(megabytes: u64) -> Duration {
    let max_seconds = (megabytes / 100).max(240);
    Duration::from_secs(megabytes.min(max_seconds))
}
