//! Remembers the hashes of large files that are appended to, so that only their new bytes are read.
//!
//! Only samples show that the old bytes are unchanged. So such a file is read whole again now and then,
//! and only that makes a finished version of it.

use std::{
    collections::HashMap,
    fs::File,
    io,
    sync::Mutex,
    time::{Duration, Instant},
};

use towpath_disk::{Prefix, RunningHash};
use towpath_node::lock;
use towpath_wire::RelPath;

use super::read::{LARGE_FILE_BYTES, ReadPlan};

/// Beyond this many, the file that was read longest ago is forgotten.
const MAX_FILES: usize = 1024;
/// A file that stays open is read whole after a second for each megabyte, and at least this often.
const MAX_OPEN_REREAD_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct AppendTracker(Mutex<HashMap<RelPath, AppendedFile>>);

#[derive(Clone)]
struct AppendedFile {
    prefix: Prefix,
    hash: RunningHash,
    was_closed: bool,
    read_at: Instant,
    read_whole_at: Instant,
    /// About the longest of the recent pauses between appends.
    append_interval: Duration,
}

pub(super) enum AppendShortcut {
    /// The whole file must be read.
    None,
    /// It has no new bytes, and is not yet due to be read whole.
    Wait,
    /// Only what follows this hash need be read.
    From(RunningHash),
}

impl AppendTracker {
    /// It blocks.
    pub(super) fn shortcut(
        &self,
        reading: &ReadPlan,
        file: &File,
        settle: Duration,
        now: Instant,
    ) -> io::Result<AppendShortcut> {
        let Some(last) = lock(&self.0).get(&reading.path).cloned() else {
            return Ok(AppendShortcut::None);
        };
        let Some(known) = reading
            .known
            .as_ref()
            .filter(|known| known.hash == last.hash.hash())
        else {
            return Ok(AppendShortcut::None);
        };
        let size = reading.stat.stamp.size;
        let has_grown = size > last.hash.length();
        let is_due = match reading.is_closed {
            true => {
                let has_ended =
                    !has_grown && now - last.read_at >= settle.max(last.append_interval * 3);
                !last.was_closed || has_ended || now - last.read_whole_at >= reread_interval(size)
            }
            false => {
                now - last.read_whole_at
                    >= MAX_OPEN_REREAD_INTERVAL.min(Duration::from_secs(size / 1_000_000))
            }
        };
        Ok(if is_due || !last.prefix.begins(file)? {
            AppendShortcut::None
        } else if has_grown {
            AppendShortcut::From(last.hash)
        } else if known.growing {
            AppendShortcut::Wait
        } else {
            AppendShortcut::None
        })
    }

    pub(super) fn record_read(
        &self,
        reading: &ReadPlan,
        prefix: Prefix,
        hash: RunningHash,
        is_whole: bool,
        now: Instant,
    ) {
        let mut files = lock(&self.0);
        let last = files.remove(&reading.path);
        if hash.length() <= LARGE_FILE_BYTES {
            return;
        }
        if files.len() >= MAX_FILES
            && let Some(oldest) = files
                .iter()
                .min_by_key(|(_, file)| file.read_at)
                .map(|(path, _)| path.clone())
        {
            files.remove(&oldest);
        }
        let appended = AppendedFile {
            prefix,
            hash,
            was_closed: reading.is_closed,
            read_at: now,
            read_whole_at: last
                .as_ref()
                .filter(|_| !is_whole)
                .map_or(now, |last| last.read_whole_at),
            append_interval: last.map_or(Duration::ZERO, |last| {
                (now - last.read_at).max(last.append_interval * 9 / 10)
            }),
        };
        files.insert(reading.path.clone(), appended);
    }

    pub(super) fn forget(&self, path: &RelPath) {
        lock(&self.0).remove(path);
    }
}

/// Between the finished versions of a file that is closed after each append: a second for each megabyte.
/// It stays within four minutes, unless that would mean reading over 100 MB a second.
fn reread_interval(size: u64) -> Duration {
    let megabytes = size / 1_000_000;
    Duration::from_secs(megabytes.min((megabytes / 100).max(240)))
}
