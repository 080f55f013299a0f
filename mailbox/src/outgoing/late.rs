//! Notices a writer that goes on with a letter after that was sent.
//!
//! Where nothing tells whether a file is open, as on a network folder, a long pause looks like the end of the
//! letter. What the writer adds then lands in the file in BAK. The letter cannot be taken back, but `status` says so.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use bytesize::ByteSize;
use tokio::{sync::Notify, time::sleep};
use towpath_disk::{Stamp, Tree};
use towpath_node::{blocking, lock};
use towpath_wire::{Cause, RelPath, cause};

use crate::{mailbox::Mailbox, tray::FilePlacement};

/// The latest files are watched, up to this many and for this long.
const MAX_FILES: usize = 1000;
const WATCHED_FOR: Duration = Duration::from_secs(3600);
const PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct LateWrites {
    /// Oldest first.
    watched: Mutex<VecDeque<WatchedArchiveFile>>,
    has_files: Notify,
    problems: Mutex<Vec<Cause>>,
}

/// A file in BAK that may still have been open when it left OUT.
#[derive(Clone)]
struct WatchedArchiveFile {
    place: FilePlacement,
    stamp: Stamp,
    at: Instant,
}

impl LateWrites {
    pub(super) fn watch(&self, place: FilePlacement, stamp: Stamp) {
        let mut watched = lock(&self.watched);
        if watched.len() == MAX_FILES {
            watched.pop_front();
        }
        watched.push_back(WatchedArchiveFile {
            place,
            stamp,
            at: Instant::now(),
        });
        self.has_files.notify_one();
    }

    pub(super) fn problems(&self) -> Vec<Cause> {
        lock(&self.problems).clone()
    }
}

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    let late = &mailbox.out.late_writes;
    // These are told of until they leave BAK.
    let mut grown = Vec::new();
    loop {
        if grown.is_empty() && lock(&late.watched).is_empty() {
            late.has_files.notified().await;
        }
        sleep(PAUSE).await;
        let files = Vec::from_iter(grown.iter().chain(&*lock(&late.watched)).cloned());
        let bak = mailbox.bak.folder.clone();
        let found = blocking(move || io::Result::Ok(find_grown(&mut bak.open()?, files))).await;
        // A BAK that cannot be opened has its own line in `status`.
        let Ok(found) = found else { continue };
        let is_found =
            |filed: &WatchedArchiveFile| found.iter().any(|(other, _)| other.stamp == filed.stamp);
        lock(&late.watched).retain(|filed| filed.at.elapsed() < WATCHED_FOR && !is_found(filed));
        let problems = Vec::from_iter(found.iter().take(8).map(|(filed, path)| {
            cause!("letter-written-late", "BAK/{path} was written to after it was sent, and its recipients have only its first {size}. Move it \
                back to OUT to send it whole, and have its writer rename finished files in", path, size = ByteSize(filed.stamp.size))
        }));
        let before = std::mem::replace(&mut *lock(&late.problems), problems.clone());
        for problem in problems.iter().filter(|problem| !before.contains(problem)) {
            tracing::warn!("mailbox {}: {problem}", mailbox.address());
        }
        grown = found.into_iter().map(|(filed, _)| filed).collect();
    }
}

/// It blocks.
fn find_grown(
    bak: &mut Tree,
    files: Vec<WatchedArchiveFile>,
) -> Vec<(WatchedArchiveFile, RelPath)> {
    let with_path = |filed: WatchedArchiveFile| {
        let has_grown = |now: Stamp| now.inode == filed.stamp.inode && now.size > filed.stamp.size;
        let is_it = |path: &RelPath| {
            bak.stat(path)
                .ok()
                .flatten()
                .is_some_and(|now| has_grown(now.stamp))
        };
        let path = filed.place.paths().find(is_it)?;
        Some((filed, path))
    };
    files.into_iter().filter_map(with_path).collect()
}
