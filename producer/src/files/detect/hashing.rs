//! Hashes large files aside, a few at a time and the smallest first.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::{JoinError, JoinSet};
use towpath_disk::{Kind, Pending, Stat};
use towpath_wire::RelPath;

use super::{
    look::{PathExaminer, PathObservation},
    read::ReadPlan,
};

/// Two files of any size are read at once, and two more if they are smaller than this.
const HUGE_FILE_BYTES: u64 = 256 << 20;
/// How many files are kept open while they wait. Each takes a descriptor.
const MAX_PINNED: usize = 1024;

/// A file's size, then its number in the order of arrival.
type ReadOrder = (u64, u64);

pub(super) struct LargeFileQueue {
    looker: Arc<PathExaminer>,
    /// Those that wait and those being read.
    files: HashMap<RelPath, QueuedFile>,
    inodes: HashMap<u64, ReadOrder>,
    waiting: BTreeMap<ReadOrder, Box<ReadPlan>>,
    reading: JoinSet<(RelPath, PathObservation)>,
    arrivals: u64,
    pinned: usize,
}

struct QueuedFile {
    order: ReadOrder,
    stat: Stat,
    added_at: Instant,
    pending: Pending,
    is_pinned: bool,
}

impl LargeFileQueue {
    pub(super) fn new(looker: &Arc<PathExaminer>) -> Self {
        Self {
            looker: looker.clone(),
            files: HashMap::new(),
            inodes: HashMap::new(),
            waiting: BTreeMap::new(),
            reading: JoinSet::new(),
            arrivals: 0,
            pinned: 0,
        }
    }

    /// The path must not be wanted already.
    pub(super) fn add(&mut self, mut reading: Box<ReadPlan>, pending: Pending) {
        reading.pinned.take_if(|_| self.pinned >= MAX_PINNED);
        let is_pinned = reading.pinned.is_some();
        self.pinned += usize::from(is_pinned);
        self.arrivals += 1;
        let stat = reading.stat;
        let turn = (stat.stamp.size, self.arrivals);
        self.inodes.insert(stat.stamp.inode, turn);
        self.files.insert(
            reading.path.clone(),
            QueuedFile {
                order: turn,
                stat,
                added_at: Instant::now(),
                pending,
                is_pinned,
            },
        );
        self.waiting.insert(turn, reading);
    }

    /// Such a file is read to its end, or one that changes often would never be. One that is pinned
    /// keeps its turn whatever happens to its name.
    pub(super) fn is_reading(&self, path: &RelPath) -> bool {
        self.files
            .get(path)
            .is_some_and(|wanted| wanted.is_pinned || !self.waiting.contains_key(&wanted.order))
    }

    /// Takes out a file that waits, or has been read.
    pub(super) fn remove(&mut self, path: &RelPath) -> Option<Pending> {
        let QueuedFile {
            order: turn,
            stat,
            pending,
            is_pinned,
            ..
        } = self.files.remove(path)?;
        self.pinned -= usize::from(is_pinned);
        self.waiting.remove(&turn);
        if self.inodes.get(&stat.stamp.inode) == Some(&turn) {
            self.inodes.remove(&stat.stamp.inode);
        }
        Some(pending)
    }

    /// Nothing is lost if the wait is given up.
    pub(super) async fn next(&mut self) -> Result<(RelPath, Pending, PathObservation), JoinError> {
        loop {
            self.start();
            let Some(read) = self.reading.join_next().await else {
                return std::future::pending().await;
            };
            let (path, seen) = read?;
            if let Some(pending) = self.remove(&path) {
                return Ok((path, pending, seen));
            }
        }
    }

    fn start(&mut self) {
        while let Some(first) = self.waiting.first_entry()
            && self.reading.len()
                < if first.key().0 < HUGE_FILE_BYTES {
                    4
                } else {
                    2
                }
        {
            let reading = first.remove();
            let looker = self.looker.clone();
            self.reading.spawn(async move {
                let path = reading.path.clone();
                let share = looker.share.clone();
                let seen = share.with_tree(move |_, tree| {
                    let open = || {
                        tree.open_file(&reading.path)
                            .map(|(file, _)| Arc::new(file))
                    };
                    match reading.pinned.clone().map_or_else(open, Ok) {
                        Ok(file) => reading.read(&looker, &file),
                        Err(error) => PathObservation::from_error(error, Kind::File),
                    }
                });
                (
                    path,
                    seen.await
                        .unwrap_or(PathObservation::Unsettled(Duration::ZERO)),
                )
            });
        }
    }

    pub(super) fn count(&self) -> usize {
        self.files.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&RelPath, &Pending)> {
        self.files
            .iter()
            .map(|(path, wanted)| (path, &wanted.pending))
    }

    pub(super) fn has(&self, path: &RelPath, stat: &Stat) -> bool {
        self.files
            .get(path)
            .is_some_and(|wanted| wanted.stat == *stat)
    }

    pub(super) fn has_inode(&self, inode: u64) -> bool {
        self.inodes.contains_key(&inode)
    }

    pub(super) fn has_any_before(&self, time: Instant) -> bool {
        self.files.values().any(|wanted| wanted.added_at <= time)
    }
}
