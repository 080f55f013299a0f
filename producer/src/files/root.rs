//! Makes sure that the folder at a share's path is the one that its journal describes.
//!
//! An unmounted disk leaves an empty folder behind. Announcing that would empty every mirror.

use std::{fmt, sync::Arc};

use anyhow::Result;
use towpath_disk::Tree;
use towpath_node::blocking;
use towpath_wire::RelPath;

use super::FolderShare;

/// Why the share is not being watched.
#[derive(Debug)]
pub(super) struct Halted(pub(super) String);

impl fmt::Display for Halted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Halted {}

impl FolderShare {
    /// Runs `work` on the share's folder, on a thread that may block.
    pub(super) async fn in_tree<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Tree) -> T + Send + 'static,
    ) -> Result<T, Halted> {
        let share = self.clone();
        blocking(move || match share.open_any()? {
            (mut tree, identity) if identity == share.journal.root() => Ok(work(&share, &mut tree)),
            _ => Err(share.swapped()),
        })
        .await
    }

    /// Takes on another folder if most of the journal's files are in it, as after a move to a new disk.
    pub(super) async fn recognise_root(self: &Arc<Self>) -> Result<()> {
        let (share, sample) = (self.clone(), self.journal.below(&RelPath::root(), None, 100).await?);
        let adopted = blocking(move || {
            let (mut tree, identity) = share.open_any()?;
            if identity == share.journal.root() {
                return Ok(None);
            }
            let present = sample.iter().filter(|entry| matches!(tree.stat(&entry.path), Ok(Some(_)))).count();
            if sample.is_empty() || present * 2 > sample.len() {
                Ok(Some(identity))
            } else {
                Err(share.swapped())
            }
        });
        match adopted.await? {
            Some(identity) => self.journal.set_root(identity).await,
            None => Ok(()),
        }
    }

    /// Takes on whatever folder is there. Returns whether that changed anything.
    pub(crate) async fn accept(self: &Arc<Self>) -> Result<bool> {
        let share = self.clone();
        let identity = blocking(move || share.open_any().map(|(_, identity)| identity)).await?;
        let differs = identity != self.journal.root();
        self.journal.set_root(identity).await?;
        Ok(differs)
    }

    fn open_any(&self) -> Result<(Tree, String), Halted> {
        let path = &self.settings.path;
        let opened = Tree::open(path).and_then(|tree| tree.identity().map(|identity| (tree, identity)));
        opened.map_err(|error| {
            Halted(format!(
                "cannot open {}: {error}; nothing is removed, and all resumes when it is there",
                path.display()
            ))
        })
    }

    fn swapped(&self) -> Halted {
        Halted(format!(
            "{} is not the folder that was shared, and lacks its files; is a disk unmounted? Nothing is removed. \
            Put the folder back, or run `towpath accept {}` to share it as it is now",
            self.settings.path.display(),
            self.id.share
        ))
    }
}
