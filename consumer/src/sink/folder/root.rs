//! The folder that a feed writes in, with the settings and caches that work on it needs.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use towpath_config::{FolderDestinationConfig, SubscriptionMode, real_path};
use towpath_fs::{MountGuard, Staging, is_absent, is_disk_away};
use towpath_runtime::{Failure, Scope, blocking};
use towpath_wire::{Hash, Name, ShareId, cause};

use super::append_cache::AppendCache;
use super::neighbours::{FolderNeighbours, FolderWriter, FolderWriters};
use crate::fetch::content_locks::ContentLocks;
use crate::state::feed_record::feed_name;
use crate::state::file_state::FileState;

pub(crate) struct FolderRoot {
    pub(crate) path: PathBuf,
    /// The only way into the folder for code that writes. It refuses while a disk is not mounted.
    pub(crate) guard: MountGuard,
    pub(crate) settings: Arc<FolderDestinationConfig>,
    pub(crate) mode: SubscriptionMode,
    /// What logs call the feed.
    pub(crate) feed_name: String,
    /// The name in the extended attribute of each saved file: `<source>.<share>@<node>`.
    pub(crate) writer: String,
    pub(crate) node: Name,
    /// The result of [`work_label`].
    pub(crate) label: String,
    /// A sink only reads this, to find content that it has already.
    pub(crate) state: Arc<FileState>,
    pub(crate) neighbours: FolderNeighbours,
    pub(crate) content_locks: Arc<ContentLocks>,
    pub(crate) appended: AppendCache,
    /// Contents that did not fit, each with a number of bytes that was too few for it.
    pub(crate) too_large: Mutex<HashMap<Hash, u64>>,
    scope: Scope,
}

/// The arguments of [`FolderRoot::open`].
pub(crate) struct FolderSetup<'a> {
    pub(crate) settings: Arc<FolderDestinationConfig>,
    pub(crate) mode: SubscriptionMode,
    pub(crate) node: &'a Name,
    pub(crate) subscription: &'a str,
    pub(crate) share: &'a ShareId,
    /// Where the node remembers which disks its folders are on.
    pub(crate) state_dir: &'a Path,
    pub(crate) state: Arc<FileState>,
    pub(crate) writers: &'a Arc<FolderWriters>,
    pub(crate) content_locks: Arc<ContentLocks>,
    pub(crate) scope: Scope,
}

impl FolderRoot {
    /// Registers the feed as a writer in its folder. The folder is made when it is first written.
    pub(crate) async fn open(setup: FolderSetup<'_>) -> Arc<Self> {
        let path = setup.settings.folder(setup.share);
        let to_resolve = path.clone();
        let writer = format!("{}@{}", setup.share, setup.node);
        let own_entry = FolderWriter {
            name: writer.clone(),
            real_folder: blocking(move || real_path(&to_resolve)).await,
            mode: setup.mode,
            state: setup.state.clone(),
        };
        Arc::new(Self {
            guard: MountGuard::new(setup.state_dir, &path)
                .with_file_lookup(setup.state.records.has_files()),
            path,
            settings: setup.settings,
            mode: setup.mode,
            feed_name: feed_name(setup.subscription, setup.share),
            writer,
            node: setup.node.clone(),
            label: work_label(setup.node, setup.subscription, setup.share),
            state: setup.state,
            neighbours: FolderNeighbours::join(setup.writers, own_entry),
            content_locks: setup.content_locks,
            appended: AppendCache::default(),
            too_large: Mutex::default(),
            scope: setup.scope,
        })
    }

    /// Runs blocking work on another thread.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let root = self.clone();
        blocking(move || work(&root)).await
    }

    /// Runs blocking work on another thread. A subscription that stops waits for this work, so it
    /// cannot overlap with the work of the subscription's successor.
    pub(crate) async fn writing<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let root = self.clone();
        self.scope.blocking_write(move || work(&root)).await
    }

    /// Fails while the folder's disks are not mounted.
    pub(crate) async fn check_disks(self: &Arc<Self>) -> io::Result<()> {
        self.writing(|root| root.guard.open_existing().map(drop))
            .await
    }

    /// Opens the folder and the feed's work folder in it, and makes them if need be.
    pub(crate) fn staging(&self) -> io::Result<Staging> {
        Staging::inside(self.guard.open()?, &self.label)
    }

    /// Classifies an error of the folder, and adds advice.
    pub(crate) fn write_failure(&self, error: &io::Error) -> Failure {
        if is_disk_away(error) || error.kind() == io::ErrorKind::WouldBlock {
            return Failure::Blocked(error.into());
        }
        let reason = cause!(
            "cannot-write-in-because",
            "cannot write in {path}: {why}",
            path = self.path.display(),
            why = error
        );
        match error.kind() {
            io::ErrorKind::InvalidFilename => Failure::Permanent(cause!(
                "name-not-taken",
                "{reason}; this filesystem does not take that name",
                reason
            )),
            io::ErrorKind::PermissionDenied => Failure::Transient(cause!(
                "needs-write-permission",
                "{reason}; let the node's user write there",
                reason
            )),
            _ if is_absent(error) => Failure::Transient(cause!(
                "something-in-the-way",
                "{reason}; move what is in the way",
                reason
            )),
            _ => Failure::Transient(reason),
        }
    }
}

/// Distinguishes a feed's work folder from those of other feeds and nodes in the same destination.
pub(crate) fn work_label(node: &Name, subscription: &str, share: &ShareId) -> String {
    Hash::of(format!("{node} {subscription} {share}").as_bytes()).short()[..12].to_owned()
}
