//! Gives access to a share's folder, but only while it is the folder that the journal describes.
//!
//! An unmounted disk leaves an empty folder behind. Announcing that would empty every mirror. So
//! the journal stores the folder's identity, and each access compares it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use towpath_config::{ShareConfig, real_path};
use towpath_fs::{FolderAccess, MountGuard, Tree};
use towpath_node::Node;
use towpath_runtime::{blocking, lock};
use towpath_wire::{Cause, RelPath, ShareId, cause};

use super::journal::FileJournal;
use super::rules::PathRules;

/// How many journal entries are checked against the disk in one blocking call.
const FILES_PER_STEP: u32 = 1000;

/// A share's folder, together with its settings and the journal that describes it.
pub(crate) struct ShareRoot {
    pub(crate) node: Arc<Node>,
    pub(crate) id: ShareId,
    pub(crate) config: ShareConfig,
    pub(crate) journal: FileJournal,
    pub(super) rules: PathRules,
}

/// The error for a folder that cannot be shared at present. It holds the reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct ShareHalted(pub(super) Cause);

impl ShareRoot {
    /// Opens the journal. The folder itself is not touched, and need not exist yet.
    pub(super) async fn open(node: &Arc<Node>, config: ShareConfig) -> Result<Self> {
        Ok(Self {
            node: node.clone(),
            id: ShareId {
                source: node.name.clone(),
                share: config.name.clone(),
            },
            journal: FileJournal::open(&node.store, &config.name).await?,
            rules: PathRules::new(&config),
            config,
        })
    }

    /// Runs `work` in the folder, on a thread that may block. Fails if the folder is missing or is
    /// another one.
    pub(super) async fn with_tree<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Tree) -> T + Send + 'static,
    ) -> Result<T, ShareHalted> {
        let root = self.clone();
        blocking(move || {
            let (mut tree, identity) = root.open_unchecked()?;
            if identity != root.journal.folder.identity() {
                return Err(root.swapped_error());
            }
            Ok(work(&root, &mut tree))
        })
        .await
    }

    /// Checks that the folder is the journal's, or fails with [`ShareHalted`].
    ///
    /// Another folder is adopted if it has every file of the journal, as after a move to a new
    /// disk. A folder with fewer files could be a restore that is still running.
    pub(super) async fn verify_identity(self: &Arc<Self>) -> Result<()> {
        let root = self.clone();
        let (_, identity) = blocking(move || {
            if root.journal.folder.identity().is_empty() {
                root.prepare_first_use()?;
            }
            root.open_unchecked()
        })
        .await?;
        if identity == self.journal.folder.identity() {
            Ok(())
        } else if self.has_every_file(&RelPath::root()).await? {
            self.journal.folder.set_identity(identity).await
        } else {
            Err(self.swapped_error().into())
        }
    }

    /// Returns whether the folder that is at the share's path now has all files that the journal
    /// has below `folder`.
    pub(super) async fn has_every_file(self: &Arc<Self>, folder: &RelPath) -> Result<bool> {
        let mut after = None;
        loop {
            let entries = self
                .journal
                .files_below(folder, after.as_ref(), FILES_PER_STEP)
                .await?;
            let Some(last) = entries.last() else {
                return Ok(true);
            };
            after = Some(last.path.clone());
            let root = self.clone();
            let has_all = blocking(move || {
                let (mut tree, _) = root.open_unchecked()?;
                let has_all = entries
                    .iter()
                    .all(|entry| matches!(tree.stat(&entry.path), Ok(Some(_))));
                Ok::<_, ShareHalted>(has_all)
            });
            if !has_all.await? {
                return Ok(false);
            }
        }
    }

    /// Adopts whatever folder is at the path, and stops waiting for unmounted disks. Returns
    /// whether that changed anything.
    pub(super) async fn accept(self: &Arc<Self>) -> Result<bool> {
        let root = self.clone();
        let (identity, had_unmounted) = blocking(move || {
            let (_, identity) = root.open_unchecked()?;
            let had_unmounted = root
                .mount_guard()
                .waive_missing_mounts(FolderAccess::Read)?;
            anyhow::Ok((identity, had_unmounted))
        })
        .await?;
        let has_changed = had_unmounted || identity != self.journal.folder.identity();
        self.journal.folder.set_identity(identity).await?;
        Ok(has_changed)
    }

    /// On a relay with a new journal: the subscriptions that have not caught up yet, each with the
    /// folder that it fills.
    ///
    /// Until they catch up, the files there may be stale copies. In a ring of relays, announcing
    /// those would overwrite their originals.
    pub(super) fn awaited_subscriptions(&self) -> impl Iterator<Item = &(String, PathBuf)> {
        let is_new = self.journal.is_in_first_scan();
        self.config
            .filled_by
            .iter()
            .filter(move |(subscription, _)| {
                is_new && !lock(&self.node.caught_up_subscriptions).contains(subscription)
            })
    }

    /// Returns the guard that knows which disks this machine is set up to mount.
    pub(super) fn mount_guard(&self) -> MountGuard {
        MountGuard::new(&self.node.state_dir, &self.config.path)
    }

    /// Runs before a folder is adopted for the first time. This call blocks.
    fn prepare_first_use(&self) -> Result<(), ShareHalted> {
        // A bare mount point would be mistaken for an empty share.
        let unmounted = self
            .mount_guard()
            .missing_mount_points(FolderAccess::Read)
            .map_err(|error| ShareHalted(error.into()))?;
        let folder = real_path(&self.config.path);
        if let Some(point) = unmounted.iter().find(|point| folder.starts_with(point)) {
            return Err(ShareHalted(cause!(
                "share-disk-away",
                "no disk is mounted at {path}; mount it, or run `towpath accept {share}` \
                 to share what is there now",
                path = point.display(),
                share = self.id.share
            )));
        }
        if self.config.is_relay {
            // The relay's subscription may not have created the folder yet. If this fails, opening
            // the folder reports the reason.
            let _ = Tree::create(&self.config.path);
        }
        Ok(())
    }

    /// Opens whatever folder is at the path, and returns it with its identity. This call blocks.
    fn open_unchecked(&self) -> Result<(Tree, String), ShareHalted> {
        let path = &self.config.path;
        let halted = |why| {
            ShareHalted(cause!(
                "share-folder-away",
                "cannot open {path}: {why}; nothing is removed, and all resumes when it \
                 is there",
                path = path.display(),
                why
            ))
        };
        let tree = Tree::open(path).map_err(halted)?;
        let identity = tree.identity().map_err(halted)?;
        Ok((tree, identity))
    }

    fn swapped_error(&self) -> ShareHalted {
        ShareHalted(cause!(
            "share-folder-swapped",
            "{path} is not the folder that was shared, and lacks files of it; is a \
             disk unmounted? Nothing is removed. Put the folder back, or run `towpath \
             accept {share}` to share it as it is now",
            path = self.config.path.display(),
            share = self.id.share
        ))
    }
}
