//! Hashes large files in the background, a few at a time and the smallest first.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use towpath_fs::PendingFile;
use towpath_platform::{FileKind, FileStat};
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::hash::VersionHasher;
use super::observation::PathObservation;
use super::read_plan::ReadPlan;
use crate::files::root::ShareRoot;

/// How many files are hashed at once.
const MAX_RUNNING: usize = 4;
/// A huge file starts only while fewer than this many are hashed. That leaves room for smaller
/// ones.
const MAX_RUNNING_FOR_HUGE: usize = 2;
const HUGE_FILE_BYTES: u64 = 256 << 20;
/// How many files are kept open while they wait. Each uses a file descriptor.
const MAX_PINNED: usize = 1024;

pub(super) struct LargeFileQueue {
    root: Arc<ShareRoot>,
    hasher: Arc<VersionHasher>,
    /// All files in the queue, both waiting and running.
    files: HashMap<RelPath, QueuedFile>,
    inodes: HashMap<u64, ReadOrder>,
    waiting: BTreeMap<ReadOrder, Box<ReadPlan>>,
    running: JoinSet<(RelPath, PathObservation)>,
    last_arrival: u64,
    pinned_count: usize,
}

/// Sorts files by size, and equal sizes by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ReadOrder {
    size: u64,
    arrival: u64,
}

struct QueuedFile {
    order: ReadOrder,
    stat: FileStat,
    queued_at: Instant,
    pending: PendingFile,
    is_pinned: bool,
}

/// A file that has left the queue, with the result of hashing it.
pub(super) struct LargeFileResult {
    pub(super) path: RelPath,
    pub(super) pending: PendingFile,
    pub(super) observation: PathObservation,
}

impl LargeFileQueue {
    pub(super) fn new(root: Arc<ShareRoot>, hasher: Arc<VersionHasher>) -> Self {
        Self {
            root,
            hasher,
            files: HashMap::new(),
            inodes: HashMap::new(),
            waiting: BTreeMap::new(),
            running: JoinSet::new(),
            last_arrival: 0,
            pinned_count: 0,
        }
    }

    /// Queues a file. Its path must not be in the queue already.
    pub(super) fn add(&mut self, mut plan: Box<ReadPlan>, pending: PendingFile) {
        if self.pinned_count >= MAX_PINNED {
            plan.pinned = None;
        }
        let is_pinned = plan.pinned.is_some();
        self.pinned_count += usize::from(is_pinned);
        self.last_arrival += 1;
        let stat = plan.stat;
        let order = ReadOrder {
            size: stat.stamp.size,
            arrival: self.last_arrival,
        };
        let file = QueuedFile {
            order,
            stat,
            queued_at: Instant::now(),
            pending,
            is_pinned,
        };
        self.inodes.insert(stat.stamp.inode, order);
        self.files.insert(plan.path.clone(), file);
        self.waiting.insert(order, plan);
    }

    /// Returns whether this file will be hashed whatever happens at its path.
    ///
    /// A running file is hashed to its end, or a file that changes often would never be. A pinned
    /// file keeps its place even if it loses its name.
    pub(super) fn is_committed(&self, path: &RelPath) -> bool {
        self.files
            .get(path)
            .is_some_and(|file| file.is_pinned || !self.waiting.contains_key(&file.order))
    }

    /// Takes out a file that is waiting or has been hashed.
    pub(super) fn remove(&mut self, path: &RelPath) -> Option<PendingFile> {
        let file = self.files.remove(path)?;
        self.pinned_count -= usize::from(file.is_pinned);
        self.waiting.remove(&file.order);
        let inode = file.stat.stamp.inode;
        if self.inodes.get(&inode) == Some(&file.order) {
            self.inodes.remove(&inode);
        }
        Some(file.pending)
    }

    /// Starts waiting files, and returns the next result. Cancelling this future loses nothing. It
    /// never completes while the queue is empty.
    pub(super) async fn next(&mut self) -> Result<LargeFileResult, JoinError> {
        loop {
            self.start_waiting_files();
            let Some(joined) = self.running.join_next().await else {
                return std::future::pending().await;
            };
            let (path, observation) = joined?;
            if let Some(pending) = self.remove(&path) {
                return Ok(LargeFileResult {
                    path,
                    pending,
                    observation,
                });
            }
        }
    }

    fn start_waiting_files(&mut self) {
        while let Some(first) = self.waiting.first_entry() {
            let limit = if first.key().size < HUGE_FILE_BYTES {
                MAX_RUNNING
            } else {
                MAX_RUNNING_FOR_HUGE
            };
            if self.running.len() >= limit {
                break;
            }
            let task = hash_in_background(self.root.clone(), self.hasher.clone(), first.remove());
            self.running.spawn(task);
        }
    }

    pub(super) fn count(&self) -> usize {
        self.files.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&RelPath, &PendingFile)> {
        self.files.iter().map(|(path, file)| (path, &file.pending))
    }

    /// Returns whether the file is queued with exactly this stat.
    pub(super) fn has(&self, path: &RelPath, stat: &FileStat) -> bool {
        self.files.get(path).is_some_and(|file| file.stat == *stat)
    }

    pub(super) fn has_inode(&self, inode: u64) -> bool {
        self.inodes.contains_key(&inode)
    }

    pub(super) fn has_any_queued_by(&self, time: Instant) -> bool {
        self.files.values().any(|file| file.queued_at <= time)
    }
}

async fn hash_in_background(
    root: Arc<ShareRoot>,
    hasher: Arc<VersionHasher>,
    plan: Box<ReadPlan>,
) -> (RelPath, PathObservation) {
    let path = plan.path.clone();
    let hashing = root.with_tree(move |_, tree| match &plan.pinned {
        Some(file) => hasher.hash(&plan, file),
        None => match tree.open_file(&plan.path) {
            Ok((file, _)) => hasher.hash(&plan, &file),
            Err(error) => PathObservation::from_error(error, FileKind::File),
        },
    });
    // If the share is halted, the path goes back to the detector, which finds that out itself.
    let observation = hashing
        .await
        .unwrap_or(PathObservation::Unsettled(Duration::ZERO));
    (path, observation)
}
