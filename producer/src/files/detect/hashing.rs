//! Hashes large files aside, a few at a time and the smallest first.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::{JoinError, JoinSet};
use towpath_disk::{Stamp, Stat};
use towpath_wire::RelPath;

use super::look::{Seen, read};
use crate::files::FolderShare;

/// Two files of any size are read at once, and two more if they are smaller than this.
const HUGE: u64 = 256 << 20;

/// A file's size, then its number in the order of arrival.
type Turn = (u64, u64);

pub(super) struct Hashing {
    share: Arc<FolderShare>,
    /// Those that wait and those being read.
    wanted: HashMap<RelPath, (Turn, Stat, Instant)>,
    inodes: HashMap<u64, Turn>,
    waiting: BTreeMap<Turn, RelPath>,
    reading: JoinSet<(Turn, RelPath, Seen)>,
    arrivals: u64,
}

impl Hashing {
    pub(super) fn new(share: &Arc<FolderShare>) -> Self {
        let (wanted, inodes, waiting, reading) = Default::default();
        Self { share: share.clone(), wanted, inodes, waiting, reading, arrivals: 0 }
    }

    pub(super) fn add(&mut self, path: RelPath, stat: Stat) {
        self.arrivals += 1;
        let turn = (stat.stamp.size, self.arrivals);
        self.inodes.insert(stat.stamp.inode, turn);
        self.wanted.insert(path.clone(), (turn, stat, Instant::now()));
        self.waiting.insert(turn, path);
    }

    /// If it is being read, the result is thrown away.
    pub(super) fn cancel(&mut self, path: &RelPath) {
        if let Some((turn, stat, _)) = self.wanted.remove(path) {
            self.waiting.remove(&turn);
            if self.inodes.get(&stat.stamp.inode) == Some(&turn) {
                self.inodes.remove(&stat.stamp.inode);
            }
        }
    }

    /// Nothing is lost if the wait is given up.
    pub(super) async fn next(&mut self) -> Result<(RelPath, Seen), JoinError> {
        loop {
            self.start();
            let Some(read) = self.reading.join_next().await else { return std::future::pending().await };
            let (turn, path, seen) = read?;
            if self.wanted.get(&path).is_some_and(|(wanted, ..)| *wanted == turn) {
                self.cancel(&path);
                return Ok((path, seen));
            }
        }
    }

    fn start(&mut self) {
        while let Some(first) = self.waiting.first_entry()
            && self.reading.len() < if first.key().0 < HUGE { 4 } else { 2 }
        {
            let (turn, path) = first.remove_entry();
            let (share, (_, stat, _), file) = (self.share.clone(), self.wanted[&path], path.clone());
            self.reading.spawn(async move {
                let seen = share.in_tree(move |share, tree| read(share, tree, &file, stat)).await;
                (turn, path, seen.unwrap_or(Seen::Unsettled(Stamp::default(), Duration::ZERO)))
            });
        }
    }

    pub(super) fn count(&self) -> usize {
        self.wanted.len()
    }

    pub(super) fn has(&self, path: &RelPath, stat: &Stat) -> bool {
        self.wanted.get(path).is_some_and(|(_, wanted, _)| wanted == stat)
    }

    pub(super) fn has_inode(&self, inode: u64) -> bool {
        self.inodes.contains_key(&inode)
    }

    pub(super) fn has_any_before(&self, time: Instant) -> bool {
        self.wanted.values().any(|&(.., added)| added <= time)
    }
}
