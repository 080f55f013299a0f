//! Keeps a node from writing into a folder whose disk is not there.
//!
//! An unmounted disk leaves its bare mount point behind. What is written there seems delivered, and
//! is hidden once the disk is back. So a [`MountGuard`] records which disks its folder is on. A
//! folder that is missing from the right disk has only been removed, and is made again.

mod mount_points;
mod records;
mod refusal;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use mount_points::{FolderAccess, check_state_disk, mount_points_below};
use mount_points::{existing_folder_id, find_disk, folder_id, planned_and_missing, resolve};
use records::{DiskRecords, FolderLocation, MountRecord, MountedDisk};
pub use refusal::is_disk_away;
use refusal::{DiskChange, away};
use towpath_platform::filesystem::FolderId;
use towpath_platform::mounts::Mounts;
use towpath_platform::paths;
use towpath_runtime::lock;
use towpath_wire::RelPath;

use crate::tree::{Tree, is_absent};

/// Tells whether the node has put files at or below a path of the folder.
type HasFiles = Box<dyn Fn(&RelPath) -> bool + Send + Sync>;

/// The only way to open a folder that the node writes in. All its calls block.
pub struct MountGuard {
    folder: PathBuf,
    state_dir: PathBuf,
    records: DiskRecords,
    has_files: HasFiles,
    /// The mounts and the folder at the last successful check. While both are the same, no new
    /// check is needed.
    approved: Mutex<Option<(Arc<Mounts>, Option<FolderId>)>>,
}

impl MountGuard {
    /// Both paths must be absolute. This touches no disk yet.
    pub fn new(state_dir: &Path, folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            state_dir: state_dir.to_owned(),
            records: DiskRecords::within(state_dir),
            has_files: Box::new(RelPath::is_root),
            approved: Mutex::default(),
        }
    }

    /// Sets how the guard learns where the node has put files. A disk that is mounted over such
    /// files is refused, and any other is accepted. By default, only the root counts as having
    /// files.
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

    /// Opens the folder if its disks are there. Returns `None` if they are, and the folder is not.
    pub fn open_existing(&self) -> io::Result<Option<Tree>> {
        loop {
            let mounts = Mounts::now()?;
            let tree = match Tree::open(&self.folder) {
                Err(error) if is_absent(&error) => None,
                tree => Some(tree?),
            };
            let id = tree
                .as_ref()
                .map(|tree| FolderId::of(tree.root().as_file()))
                .transpose()?;
            let mut approved = lock(&self.approved);
            let is_as_approved = |(then, was): &(Arc<Mounts>, Option<FolderId>)| {
                Arc::ptr_eq(then, &mounts) && id.is_some() && *was == id
            };
            if approved.as_ref().is_some_and(is_as_approved) {
                return Ok(tree);
            }
            let location = if approved.is_some() && !self.state_dir.exists() {
                // The records have gone, together with the state folder's disk.
                Err(away(&self.state_dir, DiskChange::Unmounted))
            } else {
                self.locate(&mounts, id.clone())
            };
            // The result holds only if nothing was mounted or unmounted during the check.
            if Arc::ptr_eq(&mounts, &Mounts::now()?) {
                self.remember(&location?)?;
                *approved = Some((mounts, id));
                return Ok(tree);
            }
        }
    }

    /// Fails if [`Self::open`] would fail because of a disk. This changes nothing.
    pub fn check(&self) -> io::Result<()> {
        let id = existing_folder_id(&self.folder)?;
        self.locate(&*Mounts::now()?, id).map(drop)
    }

    /// Finds which disks the folder is on now, and fails if it must not be written in there.
    fn locate(&self, mounts: &Mounts, id: Option<FolderId>) -> io::Result<FolderLocation> {
        let real = resolve(&self.folder);
        let point = mounts.point_of(&real);
        let mut now = FolderLocation {
            path: self.folder.clone().into(),
            id,
            disk: MountedDisk {
                point: point.into(),
                top: folder_id(point)?,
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
            now.below.push(find_disk(mounts, disk)?);
        }
        for entry in mounts.below(&real).filter(|entry| !entry.has_option("ro")) {
            let is_new = now.below.iter().all(|disk| disk.point != entry.point);
            if is_new && let Ok(Some(top)) = existing_folder_id(&entry.point) {
                let part = entry.point.strip_prefix(&real).map_err(io::Error::other)?;
                let part = RelPath::new(paths::to_bytes(part));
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

    /// Fails if the folder's own disk is not the one on record.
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
            find_disk(mounts, &known.disk)?;
        }
        if now.disk.point == known.disk.point || !(self.has_files)(&RelPath::root()) {
            Ok(())
        } else if now.disk.point == "/" {
            Err(away(&self.folder, DiskChange::Swapped))
        } else {
            Err(away(now.disk.point.as_ref(), DiskChange::Covered))
        }
    }

    /// Whether another disk than the one with this `top` folder is on record for the mount point.
    fn has_had_another(&self, point: &Path, top: &FolderId) -> io::Result<bool> {
        Ok(
            matches!(self.records.mount_point(point)?, Some(MountRecord::Had(former)) if !top.succeeds(&former)),
        )
    }

    /// Records the disk that now holds `folder` as the right one. Returns whether it was not
    /// before.
    fn accept_disk_of(&self, folder: &Path) -> io::Result<bool> {
        let folder = resolve(folder);
        let point = Mounts::now()?.point_of(&folder);
        let top = folder_id(point)?;
        let is_new = self.has_had_another(point, &top)?;
        if is_new {
            self.records
                .set_mount_point(point, &MountRecord::Had(top))?;
        }
        Ok(is_new)
    }

    /// The mount points above and below `folder` that have had a disk, or are meant to, and have
    /// none.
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
                && existing_folder_id(point)? != Some(top)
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

    /// Carries out `towpath accept`: the guards of the folders at, above and below this one accept
    /// their disks as they are now, in this process or any other. Returns whether any was refusing.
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

    /// The mount points at, above and below the folder that should have a disk and have none. Their
    /// paths have no symlinks.
    pub fn missing_mount_points(&self, access: FolderAccess) -> io::Result<Vec<PathBuf>> {
        self.missing_mounts(&*Mounts::now()?, &resolve(&self.folder), access)
    }

    /// Records the [missing mount points](Self::missing_mount_points) as plain folders. Returns
    /// whether there were any.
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
        known.is_some() && known == existing_folder_id(&self.folder).ok().flatten()
    }

    /// Removes the record of a folder that the node no longer writes in.
    pub fn forget(&self) -> io::Result<()> {
        self.records.forget_location(&self.folder)
    }
}
