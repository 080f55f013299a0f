//! Notices a writer that goes on writing a file after the file was sent as a letter.
//!
//! On some filesystems, such as network folders, nothing tells whether a file is open. There a long
//! pause looks like the end of the letter, and what the writer adds later lands in the file in BAK.
//! The letter cannot be taken back, but the status reports it.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use tokio::sync::Notify;
use towpath_fs::Tree;
use towpath_platform::{FileStamp, FileStat};
use towpath_runtime::time::Instant;
use towpath_runtime::{Periodic, blocking, lock};
use towpath_wire::{Cause, RelPath, cause};

use crate::context::MailboxContext;
use crate::folders::placement::FilePlacement;

/// Only the latest files are watched, up to this many and for this long.
const MAX_WATCHED_FILES: usize = 1000;
const WATCH_TIMEOUT: Duration = Duration::from_secs(3600);

const MAX_REPORTED_FILES: usize = 8;
pub(crate) const SCHEDULE: Periodic = Periodic::every(Duration::from_secs(10));

#[derive(Default)]
pub(crate) struct LateWrites {
    /// Oldest first.
    watched: Mutex<VecDeque<WatchedBakFile>>,
    /// The files that had grown at the last check. Each is reported until it leaves BAK.
    grown: Mutex<Vec<WatchedBakFile>>,
    file_added: Notify,
    problems: Mutex<Vec<Cause>>,
}

/// A file in BAK that may still have been open when it left OUT.
#[derive(Clone)]
struct WatchedBakFile {
    placement: FilePlacement,
    /// The file's stamp when it left OUT.
    stamp: FileStamp,
    watched_since: Instant,
}

impl LateWrites {
    /// Checks the watched files. If none is left then, this waits for the next, so that an idle
    /// mailbox leaves its disk alone.
    pub(crate) async fn check(&self, mailbox: &MailboxContext) -> Result<()> {
        if !self.is_idle() {
            self.look_at_files(mailbox).await;
        }
        if self.is_idle() {
            self.file_added.notified().await;
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        lock(&self.grown).is_empty() && lock(&self.watched).is_empty()
    }

    async fn look_at_files(&self, mailbox: &MailboxContext) {
        let mut files = lock(&self.grown).clone();
        files.extend(lock(&self.watched).iter().cloned());
        let bak = mailbox.bak.folder.clone();
        let result = blocking(move || io::Result::Ok(find_grown(&mut bak.open()?, files))).await;
        // If BAK cannot be opened, another task reports that.
        let Ok(grown) = result else { return };
        lock(&self.watched).retain(|file| {
            let has_grown = grown.iter().any(|(other, _)| other.stamp == file.stamp);
            file.watched_since.elapsed() < WATCH_TIMEOUT && !has_grown
        });
        self.report(mailbox, &grown);
        *lock(&self.grown) = grown.into_iter().map(|(file, _)| file).collect();
    }

    pub(super) fn watch(&self, placement: FilePlacement, stamp: FileStamp) {
        let mut watched = lock(&self.watched);
        if watched.len() == MAX_WATCHED_FILES {
            watched.pop_front();
        }
        watched.push_back(WatchedBakFile {
            placement,
            stamp,
            watched_since: Instant::now(),
        });
        self.file_added.notify_one();
    }

    pub(crate) fn problems(&self) -> Vec<Cause> {
        lock(&self.problems).clone()
    }

    /// Replaces the problems in the status, and logs those that are new.
    fn report(&self, mailbox: &MailboxContext, grown: &[(WatchedBakFile, RelPath)]) {
        let first_files = grown.iter().take(MAX_REPORTED_FILES);
        let problems = Vec::from_iter(first_files.map(|(file, path)| describe(file, path)));
        let previous = std::mem::replace(&mut *lock(&self.problems), problems.clone());
        for problem in &problems {
            if !previous.contains(problem) {
                tracing::warn!("mailbox {}: {problem}", mailbox.address());
            }
        }
    }
}

fn describe(file: &WatchedBakFile, path: &RelPath) -> Cause {
    cause!(
        "letter-written-late",
        "BAK/{path} was written to after it was sent, and its recipients have only its first \
         {size}. Move it back to OUT to send it whole, and have its writer rename finished files in",
        path,
        size = ByteSize(file.stamp.size)
    )
}

/// Returns the files that have grown, each with its path in BAK. This call blocks.
fn find_grown(bak: &mut Tree, files: Vec<WatchedBakFile>) -> Vec<(WatchedBakFile, RelPath)> {
    let mut grown = Vec::new();
    for file in files {
        let has_grown_at = |path: &RelPath| match bak.stat(path) {
            Ok(Some(FileStat { stamp, .. })) => {
                stamp.inode == file.stamp.inode && stamp.size > file.stamp.size
            }
            _ => false,
        };
        let path = file.placement.candidate_paths().find(has_grown_at);
        if let Some(path) = path {
            grown.push((file, path));
        }
    }
    grown
}
