//! Has the paths that want one content fetch it in turn, so that it travels once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OwnedMutexGuard;
use towpath_node::lock;
use towpath_wire::{Hash, RelPath};

#[derive(Default)]
pub(crate) struct ContentLocks(Mutex<HashMap<Hash, ContentWaiters>>);

#[derive(Default)]
struct ContentWaiters {
    paths: Vec<RelPath>,
    front: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct ContentLock<'a> {
    turns: &'a ContentLocks,
    hash: Hash,
    path: RelPath,
    front: Option<OwnedMutexGuard<()>>,
}

impl ContentLocks {
    pub(super) async fn take(&self, hash: Hash, path: &RelPath) -> ContentLock<'_> {
        let front = {
            let mut lines = lock(&self.0);
            let line = lines.entry(hash).or_default();
            line.paths.push(path.clone());
            line.front.clone()
        };
        // Made before the wait, it leaves the line even if the wait is given up.
        let mut turn = ContentLock {
            turns: self,
            hash,
            path: path.clone(),
            front: None,
        };
        turn.front = Some(front.lock_owned().await);
        turn
    }

    /// Whether that content is being fetched for that path.
    pub(crate) fn is_fetching(&self, hash: &Hash, path: &RelPath) -> bool {
        lock(&self.0)
            .get(hash)
            .is_some_and(|line| line.paths.contains(path))
    }

    pub(crate) fn is_wanted_besides(&self, hash: &Hash, path: &RelPath) -> bool {
        lock(&self.0)
            .get(hash)
            .is_some_and(|line| line.paths.iter().any(|other| other != path))
    }
}

impl ContentLock<'_> {
    pub(super) fn has_followers(&self) -> bool {
        self.turns.is_wanted_besides(&self.hash, &self.path)
    }
}

impl Drop for ContentLock<'_> {
    fn drop(&mut self) {
        let mut lines = lock(&self.turns.0);
        lines
            .entry(self.hash)
            .and_modify(|line| line.paths.retain(|path| *path != self.path));
        lines.retain(|_, line| !line.paths.is_empty());
    }
}
