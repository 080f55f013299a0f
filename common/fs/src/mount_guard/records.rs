//! Stores which disks the folders that a node writes in were last seen on.
//!
//! Each fact is a small file in the state folder, so that `check` and `accept` need no running
//! node. A backup leaves them out, since they describe one machine.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towpath_platform::filesystem::FolderId;
use towpath_platform::{paths, private};
use towpath_wire::{Hash, cause};

use crate::tree::Tree;

/// A disk, known by the folder that is its top.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct MountedDisk {
    pub(super) point: OsString,
    pub(super) top: FolderId,
}

/// Where a guarded folder was last seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FolderLocation {
    /// The folder's path as the config has it.
    pub(super) path: OsString,
    /// This is `None` while the folder has yet to be made.
    pub(super) id: Option<FolderId>,
    pub(super) disk: MountedDisk,
    /// The node's state folder is on that disk too.
    pub(super) with_state: bool,
    /// The disks that are mounted further down.
    pub(super) below: Vec<MountedDisk>,
}

/// What is known of a mount point. This protects folders on that disk that are new to the node.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum MountRecord {
    /// The disk with this top folder was mounted here.
    Had(FolderId),
    /// An operator has said that no disk need be mounted here.
    Waived,
}

pub(super) struct DiskRecords {
    folder: PathBuf,
}

impl DiskRecords {
    pub(super) fn within(state_dir: &Path) -> Self {
        Self {
            folder: state_dir.join("disks"),
        }
    }

    pub(super) fn location(&self, path: &Path) -> io::Result<Option<FolderLocation>> {
        read(&self.file("folder", path))
    }

    pub(super) fn locations(&self) -> io::Result<Vec<FolderLocation>> {
        let mut locations = Vec::new();
        for file in fs::read_dir(&self.folder).into_iter().flatten() {
            let file = file?;
            if paths::to_bytes(&file.file_name()).starts_with(b"folder-") {
                locations.extend(read::<FolderLocation>(&file.path())?);
            }
        }
        Ok(locations)
    }

    pub(super) fn set_location(&self, location: &FolderLocation) -> io::Result<()> {
        self.write(&self.file("folder", location.path.as_ref()), location)
    }

    pub(super) fn forget_location(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(self.file("folder", path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| File::open(&self.folder)?.sync_all()),
        }
    }

    pub(super) fn mount_point(&self, point: &Path) -> io::Result<Option<MountRecord>> {
        read(&self.file("mount", point))
    }

    pub(super) fn set_mount_point(&self, point: &Path, known: &MountRecord) -> io::Result<()> {
        self.write(&self.file("mount", point), known)
    }

    fn file(&self, kind: &str, path: &Path) -> PathBuf {
        let plain = PathBuf::from_iter(path.components());
        self.folder.join(format!(
            "{kind}-{}",
            Hash::of(paths::to_bytes(&plain)).short()
        ))
    }

    /// Replaces a record durably, unless it says the same already.
    fn write(&self, file: &Path, fact: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_vec(fact)?;
        if fs::read(file).is_ok_and(|stored| stored == text) {
            return Ok(());
        }
        let write = || {
            let folder = Tree::create(&self.folder)?;
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            fs::write(&draft, &text)?;
            // Root may run `accept` for a node of another user.
            let state_dir = self.folder.join("..");
            for made in [&self.folder, draft.path()] {
                let _ = private::copy_owner(&state_dir, made);
            }
            draft.as_file().sync_all()?;
            draft.persist(file)?;
            folder.root().flush()
        };
        write().map_err(|error| {
            io::Error::other(cause!(
                "cannot-write-because",
                "cannot write {path}: {why}",
                path = file.display(),
                why = error
            ))
        })
    }
}

fn read<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    let fact = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.and_then(|text| Ok(serde_json::from_slice(&text)?)),
    };
    fact.map_err(|error| {
        io::Error::other(cause!(
            "cannot-read-because",
            "cannot read {path}: {why}",
            path = file.display(),
            why = error
        ))
    })
}
