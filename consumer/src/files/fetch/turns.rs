//! Has the paths that want one content fetch it in turn, so that it travels once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OwnedMutexGuard;
use towpath_node::lock;
use towpath_wire::{Hash, RelPath};

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<Hash, Line>>);

#[derive(Default)]
struct Line {
    paths: Vec<RelPath>,
    front: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct Turn<'a> {
    turns: &'a Turns,
    hash: Hash,
    path: RelPath,
    front: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub(super) async fn take(&self, hash: Hash, path: &RelPath) -> Turn<'_> {
        let front = {
            let mut lines = lock(&self.0);
            let line = lines.entry(hash).or_default();
            line.paths.push(path.clone());
            line.front.clone()
        };
        // Made before the wait, it leaves the line even if the wait is given up.
        let mut turn = Turn {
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

impl Turn<'_> {
    pub(super) fn has_followers(&self) -> bool {
        self.turns.is_wanted_besides(&self.hash, &self.path)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = lock(&self.turns.0);
        lines
            .entry(self.hash)
            .and_modify(|line| line.paths.retain(|path| *path != self.path));
        lines.retain(|_, line| !line.paths.is_empty());
    }
}
