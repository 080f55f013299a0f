//! Checks that the disks mounted inside a share's folder are those that its journal describes.
//!
//! When a disk is unmounted, or another is mounted over it, its files are out of sight. They are
//! not deleted. Such a folder is *hidden*: nothing in it is removed or shared until the disk
//! returns or a person runs `towpath accept`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use towpath_fs::{FolderAccess, Tree, mount_points_below};
use towpath_platform::mounts::Freshness;
use towpath_platform::{LocalPath, paths};
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, RelPath, cause};

use super::journal::entry::JournalEntry;
use super::root::ShareRoot;

/// Tracks the disks inside one share's folder, for the detector.
pub(super) struct DiskTracker {
    root: Arc<ShareRoot>,
    mounted: MountedDisks,
    /// The folders that do not show the journal's files, and since when.
    hidden: BTreeMap<RelPath, Instant>,
    /// Every disk that this machine is set up to mount inside the folder has been seen once. From
    /// then on, the journal knows them all.
    has_seen_all: bool,
}

/// What is mounted inside the folder at one moment.
#[derive(Default, PartialEq)]
struct MountedDisks {
    /// The identity of the disk at each mount point. `None` if the disk cannot be opened.
    identities: BTreeMap<RelPath, Option<String>>,
    /// The kind of network filesystem that the folder, or a disk inside it, is on.
    remote_filesystem: Option<&'static str>,
}

impl DiskTracker {
    pub(super) fn new(root: Arc<ShareRoot>) -> Self {
        Self {
            root,
            mounted: MountedDisks::default(),
            hidden: BTreeMap::new(),
            has_seen_all: false,
        }
    }

    /// Compares what is mounted with the journal. A changed mount that loses no file is saved in
    /// the journal, and any other hides its folder. Returns whether anything has changed since the
    /// last call.
    pub(super) async fn refresh(&mut self, freshness: Freshness) -> Result<bool> {
        let root = &self.root;
        let mounted = read_mounted(root, freshness).await?;
        let known = root.journal.folder.disks();
        let mut adopted = known.clone();
        let mut hidden = BTreeMap::new();
        for folder in BTreeSet::from_iter(mounted.identities.keys().chain(known.keys())) {
            let current = match mounted.identities.get(folder) {
                // The disk's files are reported as unreadable, so they do not count as removed.
                Some(None) => continue,
                current => current.and_then(Option::as_ref),
            };
            let previous = known.get(folder);
            if current == previous {
                continue;
            }
            let has_moved = current.is_none()
                && mounted.identities.iter().any(|(other, identity)| {
                    identity.as_ref() == previous && !known.contains_key(other)
                });
            if !has_moved && root.rules.enters(folder) && !root.has_every_file(folder).await? {
                hidden.insert(folder.clone(), self.hidden_since(folder));
            } else if let Some(identity) = current {
                adopted.insert(folder.clone(), identity.clone());
            } else {
                adopted.remove(folder);
            }
        }

        let missing = if self.has_seen_all {
            Vec::new()
        } else {
            missing_mounts(root).await?
        };
        for folder in &missing {
            hidden.insert(folder.clone(), self.hidden_since(folder));
        }
        if adopted != known {
            root.journal.folder.set_disks(adopted).await?;
        }

        let has_changed = mounted != self.mounted || hidden != self.hidden;
        self.mounted = mounted;
        self.hidden = hidden;
        self.has_seen_all = missing.is_empty();
        Ok(has_changed)
    }

    fn hidden_since(&self, folder: &RelPath) -> Instant {
        self.hidden
            .get(folder)
            .copied()
            .unwrap_or_else(Instant::now)
    }

    /// Returns whether a path is inside a hidden folder.
    pub(super) fn hides(&self, path: &RelPath) -> bool {
        self.hidden.keys().any(|folder| path.is_within(folder))
    }

    pub(super) fn is_mount_point(&self, path: &RelPath) -> bool {
        self.mounted.identities.contains_key(path)
    }

    pub(super) fn hidden(&self) -> impl Iterator<Item = (&RelPath, &Instant)> {
        self.hidden.iter()
    }

    pub(super) fn remote_filesystem(&self) -> Option<&'static str> {
        self.mounted.remote_filesystem
    }

    /// Returns those of the files that exist after all, because their disk was away only briefly.
    pub(super) async fn find_returned(&self, gone: &[JournalEntry]) -> Result<BTreeSet<RelPath>> {
        let mount_points = &self.mounted.identities;
        let mut paths: BTreeSet<RelPath> = gone
            .iter()
            .map(|entry| &entry.path)
            .filter(|path| mount_points.keys().any(|folder| path.is_within(folder)))
            .cloned()
            .collect();
        if paths.is_empty() {
            return Ok(paths);
        }
        let returned = self.root.with_tree(move |root, tree| {
            paths.retain(|path| !root.rules.is_gone(tree, path));
            paths
        });
        Ok(returned.await?)
    }

    /// Describes the first hidden folder, and what a person can do about it.
    pub(super) fn problem(&self) -> Option<Cause> {
        let folder = self.hidden.keys().next()?;
        let what;
        let remedy;
        if self.is_mount_point(folder) {
            what = cause!(
                "has-another-disk",
                "another disk, which lacks files that were shared there"
            );
            remedy = cause!("put-disk-back", "Put back what was there");
        } else {
            what = cause!("has-no-disk", "no disk mounted, and should have one");
            remedy = cause!("mount-disk", "Mount it");
        }
        Some(cause!(
            "inner-disk-changed",
            "{path} has {what}. Nothing in it is removed or shared. {remedy}, or run \
             `towpath accept {share}` to share it as it is now",
            path = self.root.config.path.join(folder.as_path()).display(),
            what,
            remedy,
            share = self.root.id.share
        ))
    }
}

/// Saves whatever is mounted now as the share's disks. Returns whether that changed anything.
pub(super) async fn accept_mounted(root: &Arc<ShareRoot>) -> Result<bool> {
    let mounted = read_mounted(root, Freshness::Fresh).await?;
    let disks: BTreeMap<_, _> = mounted
        .identities
        .into_iter()
        .filter_map(|(folder, identity)| Some((folder, identity?)))
        .collect();
    let has_changed = disks != root.journal.folder.disks();
    root.journal.folder.set_disks(disks).await?;
    Ok(has_changed)
}

/// Lists the mount points inside the folder that are meant to have a disk, and have none.
async fn missing_mounts(root: &Arc<ShareRoot>) -> Result<Vec<RelPath>> {
    let missing = root.with_tree(|root, _| {
        let base = root.config.path.canonicalize()?;
        let mut missing = Vec::new();
        for point in root
            .mount_guard()
            .missing_mount_points(FolderAccess::Read)?
        {
            if let Ok(relative) = point.strip_prefix(&base)
                && let Ok(folder) = RelPath::new(paths::to_bytes(relative))
                && !folder.is_root()
                && root.rules.enters(&folder)
            {
                missing.push(folder);
            }
        }
        io::Result::Ok(missing)
    });
    missing.await?.with_context(|| {
        cause!(
            "cannot-tell-expected-disks",
            "cannot tell which disks are meant to be mounted in its folder"
        )
    })
}

async fn read_mounted(root: &Arc<ShareRoot>, freshness: Freshness) -> Result<MountedDisks> {
    let mounted = root.with_tree(move |root, tree| {
        let base = root.config.path.canonicalize()?;
        let mut mounted = MountedDisks {
            identities: BTreeMap::new(),
            remote_filesystem: tree.remote_filesystem(),
        };
        for point in mount_points_below(&base, freshness)? {
            let relative = point.strip_prefix(&base).map_err(io::Error::other)?;
            let Ok(folder) = RelPath::new(paths::to_bytes(relative)) else {
                continue;
            };
            if !root.rules.enters(&folder) || point.is_file() {
                continue;
            }
            let disk = Tree::open(&point).ok();
            let remote = disk.as_ref().and_then(Tree::remote_filesystem);
            mounted.remote_filesystem = mounted.remote_filesystem.or(remote);
            let identity = disk.and_then(|disk| disk.identity().ok());
            mounted.identities.insert(folder, identity);
        }
        io::Result::Ok(mounted)
    });
    mounted.await?.with_context(|| {
        cause!(
            "cannot-tell-disks",
            "cannot tell which disks are mounted in its folder"
        )
    })
}
