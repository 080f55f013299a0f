//! Lets the paths that want the same content fetch it one after another.
//!
//! The first path downloads it and the others find it in the destination, so it travels only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;
use towpath_runtime::lock;
use towpath_wire::{Hash, RelPath};

/// One lock for each content that some download of a feed wants.
#[derive(Default)]
pub(crate) struct ContentLocks(Mutex<HashMap<Hash, ContentWaiters>>);

#[derive(Default)]
struct ContentWaiters {
    /// The path that holds the lock, and those that wait for it.
    paths: Vec<RelPath>,
    mutex: Arc<tokio::sync::Mutex<()>>,
}

/// The right to fetch one content. Dropping it lets the next path go on.
pub(crate) struct ContentLock<'a> {
    locks: &'a ContentLocks,
    hash: Hash,
    path: RelPath,
    guard: Option<OwnedMutexGuard<()>>,
}

impl ContentLocks {
    pub(crate) async fn acquire(&self, hash: Hash, path: &RelPath) -> ContentLock<'_> {
        let mutex = {
            let mut contents = lock(&self.0);
            let waiters = contents.entry(hash).or_default();
            waiters.paths.push(path.clone());
            waiters.mutex.clone()
        };
        // The value exists before the wait, so its drop removes the path if the wait is cancelled.
        let mut content_lock = ContentLock {
            locks: self,
            hash,
            path: path.clone(),
            guard: None,
        };
        content_lock.guard = Some(mutex.lock_owned().await);
        content_lock
    }

    /// Whether this path holds or awaits the lock of this content.
    pub(crate) fn is_fetching(&self, hash: &Hash, path: &RelPath) -> bool {
        lock(&self.0)
            .get(hash)
            .is_some_and(|waiters| waiters.paths.contains(path))
    }

    /// Whether any path but this one holds or awaits the lock of this content.
    pub(crate) fn is_wanted_besides(&self, hash: &Hash, path: &RelPath) -> bool {
        lock(&self.0)
            .get(hash)
            .is_some_and(|waiters| waiters.paths.iter().any(|other| other != path))
    }
}

impl Drop for ContentLock<'_> {
    fn drop(&mut self) {
        let mut contents = lock(&self.locks.0);
        if let Some(waiters) = contents.get_mut(&self.hash) {
            waiters.paths.retain(|path| *path != self.path);
        }
        contents.retain(|_, waiters| !waiters.paths.is_empty());
    }
}
