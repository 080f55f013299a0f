//! Keeps a node from writing into a folder whose disk is not there.
//!
//! An unmounted disk leaves its bare mount point behind. What is written there seems delivered, and is
//! hidden once the disk is back. So a [`MountGuard`] remembers which disks its folder is on. A folder that is
//! missing from the right disk has only been removed, and is made again.

mod memory;
mod mounts;

use std::{
    error::Error,
    fmt, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use towpath_wire::{RelPath, cause};

use crate::{Tree, is_absent};
use memory::{DiskRecords, FolderId, FolderLocation, MountRecord, MountedDisk};
pub use mounts::Freshness;
use mounts::Mounts;

type HasFiles = Box<dyn Fn(&RelPath) -> bool + Send + Sync>;

/// The way into one folder that the node writes in. All its calls block.
pub struct MountGuard {
    folder: PathBuf,
    state_dir: PathBuf,
    records: DiskRecords,
    has_files: HasFiles,
    /// While the mounts and the folder are still these, nothing else need be looked at.
    approved: Mutex<Option<(Arc<Mounts>, Option<FolderId>)>>,
}

/// What a folder is used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FolderAccess {
    Read,
    Write,
}

/// Why a folder must not be written in for now. It is the payload of an [`io::Error`].
#[derive(Debug)]
struct DiskAway {
    point: PathBuf,
    change: DiskChange,
}

#[derive(Debug)]
enum DiskChange {
    Unmounted,
    Swapped,
    Covered,
}

/// Whether the error is a [`MountGuard`]'s refusal. Its text says why, and what to do.
pub fn is_disk_away(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<DiskAway>())
}

impl MountGuard {
    /// Both paths are absolute. It touches no disk yet.
    pub fn new(state_dir: &Path, folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            state_dir: state_dir.to_owned(),
            records: DiskRecords::within(state_dir),
            has_files: Box::new(RelPath::is_root),
            approved: Mutex::default(),
        }
    }

    /// `has_files` tells whether the node has put files at or below a path of the folder. A disk that is
    /// mounted over such files is refused, and any other is taken on. By default that is so of the root alone.
    pub fn with_file_lookup(
        self,
        has_files: impl Fn(&RelPath) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            has_files: Box::new(has_files),
            ..self
        }
    }

    /// Opens the folder if its disks are there, and makes it first if need be.
    pub fn open(&self) -> io::Result<Tree> {
        loop {
            if let Some(tree) = self.open_existing()? {
                return Ok(tree);
            }
            Tree::create(&self.folder)?;
        }
    }

    /// Opens the folder if its disks are there. `None` if they are, and the folder is not.
    pub fn open_existing(&self) -> io::Result<Option<Tree>> {
        loop {
            let mounts = Mounts::now()?;
            let tree = match Tree::open(&self.folder) {
                Err(error) if is_absent(&error) => None,
                tree => Some(tree?),
            };
            let id = tree.as_ref().map(FolderId::of).transpose()?;
            let mut approved = self.approved.lock().unwrap_or_else(PoisonError::into_inner);
            let is_as_approved = |(then, was): &(Arc<Mounts>, Option<FolderId>)| {
                Arc::ptr_eq(then, &mounts) && id.is_some() && *was == id
            };
            if approved.as_ref().is_some_and(is_as_approved) {
                return Ok(tree);
            }
            let judged = match approved.is_some() && !self.state_dir.exists() {
                // The memory has gone with the state folder's disk.
                true => Err(away(&self.state_dir, DiskChange::Unmounted)),
                false => self.locate(&mounts, id.clone()),
            };
            // A verdict holds only if nothing was mounted or unmounted while it was reached.
            if Arc::ptr_eq(&mounts, &Mounts::now()?) {
                self.remember(&judged?)?;
                *approved = Some((mounts, id));
                return Ok(tree);
            }
        }
    }

    /// Fails as [`Self::open`] would for a disk, and changes nothing.
    pub fn check(&self) -> io::Result<()> {
        let id = FolderId::at(&self.folder)?;
        self.locate(&*Mounts::now()?, id).map(drop)
    }

    /// Where the folder is now, if it may be written in there.
    fn locate(&self, mounts: &Mounts, id: Option<FolderId>) -> io::Result<FolderLocation> {
        let real = resolve(&self.folder);
        let point = mounts.point_of(&real);
        let mut now = FolderLocation {
            path: self.folder.clone().into(),
            id,
            disk: MountedDisk {
                point: point.into(),
                top: FolderId::of(&Tree::open(point)?)?,
            },
            with_state: mounts.point_of(&resolve(&self.state_dir)) == point,
            below: Vec::new(),
        };
        let known = self.records.location(&self.folder)?;
        match &known {
            Some(known) => self.compare_disk(mounts, known, &now)?,
            None if !now.with_state && self.has_had_another(point, &now.disk.top)? => {
                return Err(away(point, DiskChange::Swapped));
            }
            None => {}
        }
        if let Some(point) = self
            .missing_mounts(mounts, &real, FolderAccess::Write)?
            .first()
        {
            return Err(away(point, DiskChange::Unmounted));
        }
        for disk in known.iter().flat_map(|known| &known.below) {
            now.below.push(find(mounts, disk)?);
        }
        for entry in mounts.below(&real).filter(|entry| !entry.has_option("ro")) {
            let is_new = now.below.iter().all(|disk| disk.point != entry.point);
            if is_new && let Ok(Some(top)) = FolderId::at(&entry.point) {
                let part = entry.point.strip_prefix(&real).map_err(io::Error::other)?;
                let part = RelPath::new(part.as_os_str().as_bytes());
                if known.is_some() && part.is_ok_and(|part| (self.has_files)(&part)) {
                    return Err(away(&entry.point, DiskChange::Covered));
                }
                now.below.push(MountedDisk {
                    point: entry.point.clone().into(),
                    top,
                });
            }
        }
        Ok(now)
    }

    fn compare_disk(
        &self,
        mounts: &Mounts,
        known: &FolderLocation,
        now: &FolderLocation,
    ) -> io::Result<()> {
        let is_same_folder = now.id.is_some() && now.id == known.id;
        // The node has been moved as a whole, or a container has been made anew around it.
        let has_moved_along = known.with_state && now.with_state;
        if is_same_folder || has_moved_along {
            return Ok(());
        }
        if known.disk.point != "/" {
            find(mounts, &known.disk)?;
        }
        match now.disk.point != known.disk.point && (self.has_files)(&RelPath::root()) {
            true if now.disk.point == "/" => Err(away(&self.folder, DiskChange::Swapped)),
            true => Err(away(now.disk.point.as_ref(), DiskChange::Covered)),
            false => Ok(()),
        }
    }

    fn has_had_another(&self, point: &Path, top: &FolderId) -> io::Result<bool> {
        Ok(
            matches!(self.records.mount_point(point)?, Some(MountRecord::Had(former)) if !top.succeeds(&former)),
        )
    }

    /// Has the disk that now holds `folder` count as the right one. Returns whether it did not before.
    fn accept_disk_of(&self, folder: &Path) -> io::Result<bool> {
        let folder = resolve(folder);
        let point = Mounts::now()?.point_of(&folder);
        let top = FolderId::of(&Tree::open(point)?)?;
        let is_new = self.has_had_another(point, &top)?;
        if is_new {
            self.records
                .set_mount_point(point, &MountRecord::Had(top))?;
        }
        Ok(is_new)
    }

    /// The mount points above and below `folder` that have had a disk, or are meant to, and have none.
    fn missing_mounts(
        &self,
        mounts: &Mounts,
        folder: &Path,
        access: FolderAccess,
    ) -> io::Result<Vec<PathBuf>> {
        let mut missing = planned_and_missing(mounts, folder, access);
        for point in folder.ancestors().filter(|point| !mounts.has(point)) {
            // A sandbox makes mount points of plain folders, which are still right outside it.
            if let Some(MountRecord::Had(top)) = self.records.mount_point(point)?
                && FolderId::at(point)? != Some(top)
            {
                missing.push(point.to_owned());
            }
        }
        let state_dir = resolve(&self.state_dir);
        missing.retain(|point| {
            let holds_state = self.state_dir.exists() && state_dir.starts_with(point);
            !holds_state
                && !matches!(
                    self.records.mount_point(point),
                    Ok(Some(MountRecord::Waived))
                )
        });
        Ok(missing)
    }

    fn remember(&self, location: &FolderLocation) -> io::Result<()> {
        for disk in location
            .below
            .iter()
            .chain([&location.disk])
            .filter(|disk| disk.point != "/")
        {
            self.records
                .set_mount_point(disk.point.as_ref(), &MountRecord::Had(disk.top.clone()))?;
        }
        self.records.set_location(location)
    }

    /// Has the guards of the folders at, above and below this one's take them on as they are now, in this
    /// process or any other. Returns whether any of them was waiting.
    pub fn accept(&self) -> io::Result<bool> {
        let real = resolve(&self.folder);
        let mut was_waiting = self.accept_disk_of(&real)?;
        for known in self.records.locations()? {
            let path = Path::new(&known.path);
            let is_concerned = resolve(path).starts_with(&real)
                || real.starts_with(resolve(path))
                || known.disk.point == real;
            let guard = Self::new(&self.state_dir, path).with_file_lookup(|_| true);
            if is_concerned && guard.check().is_err_and(|error| is_disk_away(&error)) {
                self.accept_disk_of(path)?;
                self.records.forget_location(path)?;
                was_waiting = true;
            }
        }
        Ok(self.waive_missing_mounts(FolderAccess::Write)? || was_waiting)
    }

    /// The mount points at, above and below the folder that should have a disk and have none. They have no symlink in them.
    pub fn missing_mount_points(&self, access: FolderAccess) -> io::Result<Vec<PathBuf>> {
        self.missing_mounts(&*Mounts::now()?, &resolve(&self.folder), access)
    }

    /// Has those mount points count as plain folders. Returns whether there were any.
    pub fn waive_missing_mounts(&self, access: FolderAccess) -> io::Result<bool> {
        let points = self.missing_mount_points(access)?;
        for point in &points {
            self.records.set_mount_point(point, &MountRecord::Waived)?;
        }
        Ok(!points.is_empty())
    }

    /// Whether the folder is the one that was last seen at `former`, and has been renamed since.
    pub fn was_renamed_from(&self, former: &Path) -> bool {
        let known = self
            .records
            .location(former)
            .ok()
            .flatten()
            .and_then(|known| known.id);
        known.is_some() && known == FolderId::at(&self.folder).ok().flatten()
    }

    /// Clears the memory of a folder that the node no longer writes in.
    pub fn forget(&self) -> io::Result<()> {
        self.records.forget_location(&self.folder)
    }
}

/// Where disks are mounted inside a folder, whose path has no symlink in it.
pub fn mount_points_below(folder: &Path, reading: Freshness) -> io::Result<Vec<PathBuf>> {
    Ok(Mounts::read(reading)?
        .below(folder)
        .map(|entry| entry.point.clone())
        .collect())
}

/// Fails if a state folder has yet to be made, and would be made under a bare mount point.
pub fn check_state_disk(state_dir: &Path) -> io::Result<()> {
    if state_dir.exists() {
        return Ok(());
    }
    let real = resolve(state_dir);
    match planned_and_missing(&*Mounts::now()?, &real, FolderAccess::Write)
        .iter()
        .find(|point| real.starts_with(point))
    {
        Some(point) => Err(io::Error::other(cause!(
            "state-disk-away",
            "no disk is mounted at {path}; mount it, or make the state folder by hand if it belongs there without one",
            path = point.display()
        ))),
        None => Ok(()),
    }
}

/// A disk below the folder counts only if it is meant to be mounted at all times, and allows the `access`.
fn planned_and_missing(mounts: &Mounts, folder: &Path, access: FolderAccess) -> Vec<PathBuf> {
    let mut missing = Vec::new();
    for mut entry in mounts::planned() {
        // A look at a mount point enters its disk, which may be of no concern and may hang.
        if !mounts.has(&entry.point)
            && let Some((above, name)) = entry.point.parent().zip(entry.point.file_name())
        {
            let point = resolve(above).join(name);
            entry.point = if point.is_symlink() {
                resolve(&point)
            } else {
                point
            };
        }
        let is_usable = access == FolderAccess::Read || !entry.has_option("ro");
        let is_below = entry.point.starts_with(folder) && !entry.has_option("noauto") && is_usable;
        let is_of_concern =
            entry.point != Path::new("/") && (folder.starts_with(&entry.point) || is_below);
        // Opening it has an automounter mount it.
        if is_of_concern && (Tree::open(&entry.point).is_err() || !mounts.satisfies(&entry)) {
            missing.push(entry.point);
        }
    }
    missing
}

/// The disk as it is now, if it is still at its mount point.
fn find(mounts: &Mounts, disk: &MountedDisk) -> io::Result<MountedDisk> {
    let point = Path::new(&disk.point);
    match FolderId::at(point)? {
        Some(top) if top.succeeds(&disk.top) => Ok(MountedDisk {
            point: disk.point.clone(),
            top,
        }),
        _ if mounts.has(point) => Err(away(point, DiskChange::Swapped)),
        _ => Err(away(point, DiskChange::Unmounted)),
    }
}

/// The path with symlinks resolved as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let resolved = |above: &Path| {
        let mut real = above.canonicalize().ok()?;
        real.extend(path.strip_prefix(above).ok()?);
        Some(real)
    };
    path.ancestors()
        .find_map(resolved)
        .unwrap_or_else(|| path.to_owned())
}

fn away(point: &Path, change: DiskChange) -> io::Error {
    io::Error::other(DiskAway {
        point: point.to_owned(),
        change,
    })
}

impl fmt::Display for DiskAway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let point = self.point.display();
        let what = match self.change {
            DiskChange::Unmounted => cause!(
                "disk-away",
                "no disk is mounted at {path}, so nothing is written; mount it",
                path = point
            ),
            DiskChange::Swapped => cause!(
                "disk-swapped",
                "{path} is another disk than before, so nothing is written; put the right one back",
                path = point
            ),
            DiskChange::Covered => cause!(
                "disk-covers-files",
                "the disk at {path} hides the files that were written before it was there, so nothing is \
                written; take it away again",
                path = point
            ),
        };
        cause!(
            "advice-accept-folder",
            "{what}, or run `towpath accept --folder {path}` to go on with what is there now",
            what,
            path = point
        )
        .fmt(f)
    }
}

impl Error for DiskAway {}
