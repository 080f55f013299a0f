//! Makes sure that the folder at a share's path is the one that its journal describes.
//!
//! An unmounted disk leaves an empty folder behind. Announcing that would empty every mirror.

use std::sync::Arc;

use anyhow::Result;
use towpath_config::real_path;
use towpath_disk::{Access, Guard, Tree};
use towpath_node::blocking;
use towpath_wire::{Cause, RelPath, cause};

use super::FolderShare;

/// Why the share is not being watched.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct ShareHalted(pub(super) Cause);

impl FolderShare {
    /// Runs `work` on the share's folder, on a thread that may block.
    pub(super) async fn with_tree<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Tree) -> T + Send + 'static,
    ) -> Result<T, ShareHalted> {
        let share = self.clone();
        blocking(move || match share.open_any()? {
            (mut tree, identity) if identity == share.journal.root() => Ok(work(&share, &mut tree)),
            _ => Err(share.swapped()),
        })
        .await
    }

    /// Takes on another folder once it has every file of the journal, as after a move to a new
    /// disk. Any fewer could be a restore that is still running.
    pub(super) async fn verify_identity(self: &Arc<Self>) -> Result<()> {
        let share = self.clone();
        let (_, identity) = blocking(move || {
            let is_new = share.journal.root().is_empty();
            if is_new {
                share.require_mounted()?;
            }
            if is_new && share.settings.is_relay {
                // Its subscription may not have saved anything yet. If this fails, so does the next step.
                let _ = Tree::create(&share.settings.path);
            }
            share.open_any()
        })
        .await?;
        if identity == self.journal.root() {
            Ok(())
        } else if self.has_every_file(&RelPath::root()).await? {
            self.journal.set_root(identity).await
        } else {
            Err(self.swapped().into())
        }
    }

    /// Whether what is at the share's path now has all the files that the journal has below `folder`.
    pub(super) async fn has_every_file(self: &Arc<Self>, folder: &RelPath) -> Result<bool> {
        let mut after = None;
        loop {
            let entries = self
                .journal
                .files_below(folder, after.as_ref(), 1000)
                .await?;
            let Some(last) = entries.last() else {
                return Ok(true);
            };
            after = Some(last.path.clone());
            let share = self.clone();
            let has_all = blocking(move || {
                let (mut tree, _) = share.open_any()?;
                Ok::<_, ShareHalted>(
                    entries
                        .iter()
                        .all(|entry| matches!(tree.stat(&entry.path), Ok(Some(_)))),
                )
            });
            if !has_all.await? {
                return Ok(false);
            }
        }
    }

    /// Takes on whatever folder is there, with the disks inside it. Returns whether that changed anything.
    pub(crate) async fn accept(self: &Arc<Self>) -> Result<bool> {
        let share = self.clone();
        let (identity, had_unmounted) = blocking(move || {
            let (_, identity) = share.open_any()?;
            anyhow::Ok((identity, share.guard().waive_unmounted(Access::Read)?))
        })
        .await?;
        let differs = had_unmounted || identity != self.journal.root();
        self.journal.set_root(identity).await?;
        Ok(self.accept_disks().await? || differs)
    }

    pub(super) fn guard(&self) -> Guard {
        Guard::new(&self.node.state_dir, &self.settings.path)
    }

    /// A bare mount point would pass for an empty share. It blocks.
    fn require_mounted(&self) -> Result<(), ShareHalted> {
        let unmounted = self
            .guard()
            .unmounted(Access::Read)
            .map_err(|error| ShareHalted(error.into()))?;
        let folder = real_path(&self.settings.path);
        match unmounted.iter().find(|point| folder.starts_with(point)) {
            Some(point) => Err(ShareHalted(cause!(
                "share-disk-away",
                "no disk is mounted at {path}; mount it, or run `towpath accept {share}` to share what is there now",
                path = point.display(),
                share = self.id.share
            ))),
            None => Ok(()),
        }
    }

    fn open_any(&self) -> Result<(Tree, String), ShareHalted> {
        let path = &self.settings.path;
        let opened =
            Tree::open(path).and_then(|tree| tree.identity().map(|identity| (tree, identity)));
        opened.map_err(|error| {
            ShareHalted(cause!(
                "share-folder-away",
                "cannot open {path}: {why}; nothing is removed, and all resumes when it is there",
                path = path.display(),
                why = error
            ))
        })
    }

    fn swapped(&self) -> ShareHalted {
        ShareHalted(cause!(
            "share-folder-swapped",
            "{path} is not the folder that was shared, and lacks files of it; is a disk unmounted? Nothing is removed. \
            Put the folder back, or run `towpath accept {share}` to share it as it is now",
            path = self.settings.path.display(),
            share = self.id.share
        ))
    }
}
