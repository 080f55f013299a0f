//! Makes sure that the disks inside a share's folder are those that its journal describes.
//!
//! The files of a disk that is unmounted, or that another is mounted over, are out of sight and not deleted.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result};
use towpath_disk::{Access, Kind, Reading, Tree, mount_points_below};
use towpath_wire::{Cause, RelPath, cause};

use super::{FolderShare, detect::PathRules, journal::JournalEntry};

/// What is mounted inside the folder at one moment.
#[derive(Default, PartialEq)]
pub(super) struct MountedDisks {
    /// Each disk's identity. `None` for one that cannot be opened.
    identities: BTreeMap<RelPath, Option<String>>,
    /// The kind of network filesystem that the folder, or a disk inside it, is on.
    pub(super) remote: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct DiskTracker {
    pub(super) mounted: MountedDisks,
    /// The folders that do not show the journal's files, and since when.
    hidden: BTreeMap<RelPath, Instant>,
    /// Each disk that this machine is set up to have inside the folder has been seen, so the journal knows it.
    has_seen_all: bool,
}

impl DiskTracker {
    /// Compares what is mounted with the journal. Returns whether anything has changed since the last call.
    pub(super) async fn refresh(
        &mut self,
        share: &Arc<FolderShare>,
        reading: Reading,
    ) -> Result<bool> {
        let mounted = share.mounted(reading).await?;
        let known = share.journal.disks();
        let mut taken_on = known.clone();
        let mut hidden = BTreeMap::new();
        for folder in BTreeSet::from_iter(mounted.identities.keys().chain(known.keys())) {
            let now = match mounted.identities.get(folder) {
                // Its files are shown as unreadable, and so are not taken for removed.
                Some(None) => continue,
                now => now.and_then(Option::as_ref),
            };
            let before = known.get(folder);
            let is_elsewhere = |(other, identity): (&RelPath, &Option<String>)| {
                identity.as_ref() == before && !known.contains_key(other)
            };
            let has_moved = now.is_none() && mounted.identities.iter().any(is_elsewhere);
            if now == before {
                continue;
            } else if !has_moved
                && !share.is_left_out(folder)
                && !share.has_every_file(folder).await?
            {
                hidden.insert(
                    folder.clone(),
                    self.hidden
                        .get(folder)
                        .copied()
                        .unwrap_or_else(Instant::now),
                );
            } else if let Some(identity) = now {
                taken_on.insert(folder.clone(), identity.clone());
            } else {
                taken_on.remove(folder);
            }
        }
        let awaited = if self.has_seen_all {
            Vec::new()
        } else {
            share.unmounted().await?
        };
        let has_seen_all = awaited.is_empty();
        for folder in awaited {
            let since = self
                .hidden
                .get(&folder)
                .copied()
                .unwrap_or_else(Instant::now);
            hidden.insert(folder, since);
        }
        if taken_on != known {
            share.journal.set_disks(taken_on).await?;
        }
        let has_changed = mounted != self.mounted || hidden != self.hidden;
        *self = Self {
            mounted,
            hidden,
            has_seen_all,
        };
        Ok(has_changed)
    }

    pub(super) fn hides(&self, path: &RelPath) -> bool {
        self.hidden.keys().any(|folder| path.is_within(folder))
    }

    pub(super) fn is_mount_point(&self, path: &RelPath) -> bool {
        self.mounted.identities.contains_key(path)
    }

    pub(super) fn hidden(&self) -> impl Iterator<Item = (&RelPath, &Instant)> {
        self.hidden.iter()
    }

    /// Those of the files that are there after all, since their disk was away only for a moment.
    pub(super) async fn found_again(
        &self,
        share: &Arc<FolderShare>,
        gone: &[JournalEntry],
    ) -> Result<BTreeSet<RelPath>> {
        let is_on_a_disk = |path: &&RelPath| {
            self.mounted
                .identities
                .keys()
                .any(|folder| path.is_within(folder))
        };
        let mut paths = BTreeSet::from_iter(
            gone.iter()
                .map(|entry| &entry.path)
                .filter(is_on_a_disk)
                .cloned(),
        );
        if paths.is_empty() {
            return Ok(paths);
        }
        let found = share.with_tree(move |share, tree| {
            let rules = PathRules::new(&share.settings);
            paths.retain(|path| !rules.is_gone(tree, path));
            paths
        });
        Ok(found.await?)
    }

    pub(super) fn problem(&self, share: &FolderShare) -> Option<Cause> {
        let folder = self.hidden.keys().next()?;
        let (what, remedy) = match self.is_mount_point(folder) {
            true => (
                cause!(
                    "has-another-disk",
                    "another disk, which lacks files that were shared there"
                ),
                cause!("put-disk-back", "Put back what was there"),
            ),
            false => (
                cause!("has-no-disk", "no disk mounted, and should have one"),
                cause!("mount-disk", "Mount it"),
            ),
        };
        Some(cause!(
            "inner-disk-changed",
            "{path} has {what}. Nothing in it is removed or shared. {remedy}, or run `towpath accept {share}` to share it \
            as it is now",
            path = share.settings.path.join(folder.as_path()).display(),
            what,
            remedy,
            share = share.id.share
        ))
    }
}

impl FolderShare {
    /// Takes on whatever is mounted now. Returns whether that changed anything.
    pub(super) async fn accept_disks(self: &Arc<Self>) -> Result<bool> {
        let identities = self.mounted(Reading::Fresh).await?.identities.into_iter();
        let disks = BTreeMap::from_iter(
            identities.filter_map(|(folder, identity)| Some((folder, identity?))),
        );
        let differs = disks != self.journal.disks();
        self.journal.set_disks(disks).await?;
        Ok(differs)
    }

    /// The mount points inside the folder that are meant to have a disk, and have none.
    async fn unmounted(self: &Arc<Self>) -> Result<Vec<RelPath>> {
        let found = self.with_tree(|share, _| {
            let root = share.settings.path.canonicalize()?;
            let inside = |point: PathBuf| {
                RelPath::new(point.strip_prefix(&root).ok()?.as_os_str().as_bytes()).ok()
            };
            let folders = share
                .guard()
                .unmounted(Access::Read)?
                .into_iter()
                .filter_map(inside);
            io::Result::Ok(
                folders
                    .filter(|folder| !folder.is_root() && !share.is_left_out(folder))
                    .collect(),
            )
        });
        found.await?.with_context(|| {
            cause!(
                "cannot-tell-expected-disks",
                "cannot tell which disks are meant to be mounted in its folder"
            )
        })
    }

    async fn mounted(self: &Arc<Self>, reading: Reading) -> Result<MountedDisks> {
        let found = self.with_tree(move |share, tree| {
            let root = share.settings.path.canonicalize()?;
            let mut mounted = MountedDisks {
                remote: tree.remote_filesystem(),
                ..MountedDisks::default()
            };
            for point in mount_points_below(&root, reading)? {
                let below = point.strip_prefix(&root).map_err(io::Error::other)?;
                let Ok(folder) = RelPath::new(below.as_os_str().as_bytes()) else {
                    continue;
                };
                if share.is_left_out(&folder) || point.is_file() {
                    continue;
                }
                let disk = Tree::open(&point).ok();
                mounted.remote = mounted
                    .remote
                    .or(disk.as_ref().and_then(Tree::remote_filesystem));
                mounted
                    .identities
                    .insert(folder, disk.and_then(|disk| disk.identity().ok()));
            }
            io::Result::Ok(mounted)
        });
        found.await?.with_context(|| {
            cause!(
                "cannot-tell-disks",
                "cannot tell which disks are mounted in its folder"
            )
        })
    }

    fn is_left_out(&self, folder: &RelPath) -> bool {
        PathRules::new(&self.settings)
            .skip_reason(folder, Kind::Folder)
            .is_some()
    }
}
