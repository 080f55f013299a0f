//! What a node remembers of the disks that it writes on.
//!
//! Each fact is a small file in the state folder, so that `check` and `accept` need no running node. A
//! backup leaves them out, since they describe one machine.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use towpath_wire::{Hash, cause};

use crate::{Tree, is_absent};

/// Magic numbers of statfs(2).
const EXT: u32 = 0xef53;
const TMPFS: u32 = 0x0102_1994;

/// Tells a folder from every other, and stays the same when its disk is mounted again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FolderId {
    filesystem: u32,
    /// Only where it outlasts a new mount. Elsewhere it is made from a device number, which may change.
    disk: Option<u64>,
    inode: u64,
    born: Option<u64>,
    /// For a disk in memory: the start of the machine since which it exists.
    boot: Option<String>,
}

/// A disk, known by the folder that is its top.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct MountedDisk {
    pub(super) point: OsString,
    pub(super) top: FolderId,
}

/// Where a guarded folder was last seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FolderLocation {
    /// As the config has it.
    pub(super) path: OsString,
    /// `None` while the folder has yet to be made.
    pub(super) id: Option<FolderId>,
    pub(super) disk: MountedDisk,
    /// The node's state folder is on that disk too.
    pub(super) with_state: bool,
    /// The disks that are mounted further down.
    pub(super) below: Vec<MountedDisk>,
}

/// What is known of a mount point. It guards the folders on that disk that are new to the node.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum MountRecord {
    Had(FolderId),
    /// An operator has said that no disk need be mounted here.
    Waived,
}

pub(super) struct DiskRecords {
    folder: PathBuf,
}

impl FolderId {
    pub(super) fn of(tree: &Tree) -> io::Result<Self> {
        let folder = tree.root.metadata()?;
        let filesystem = rustix::fs::fstatfs(&tree.root)?.f_type as u32;
        let born = folder
            .created()
            .ok()
            .and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        let disk = match filesystem {
            EXT | TMPFS => Some(rustix::fs::fstatvfs(&tree.root)?.f_fsid),
            _ => None,
        };
        Ok(Self {
            filesystem,
            disk,
            inode: folder.ino(),
            born: born.map(|born| born.as_nanos() as u64),
            boot: (filesystem == TMPFS).then(boot_id),
        })
    }

    /// `None` if no folder is there.
    pub(super) fn at(path: &Path) -> io::Result<Option<Self>> {
        match Tree::open(path) {
            Err(error) if is_absent(&error) => Ok(None),
            tree => Self::of(&tree?).map(Some),
        }
    }

    /// Whether this is what `earlier` was. A disk in memory does not survive the machine's restart, so
    /// the one that is made in its place counts as the same.
    pub(super) fn succeeds(&self, earlier: &Self) -> bool {
        self == earlier
            || (self.boot.is_some() && earlier.boot.is_some() && self.boot != earlier.boot)
    }
}

fn boot_id() -> String {
    static ID: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.clone()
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
            if file.file_name().as_bytes().starts_with(b"folder-") {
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
            Hash::of(plain.as_os_str().as_bytes()).short()
        ))
    }

    /// Leaves a file alone that says the same already.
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
            let owner = fs::metadata(self.folder.join(".."))?;
            for made in [&self.folder, draft.path()] {
                let _ = std::os::unix::fs::chown(made, Some(owner.uid()), Some(owner.gid()));
            }
            draft.as_file().sync_all()?;
            draft.persist(file)?;
            folder.root.sync_all()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_restart_of_the_machine_excuses_a_new_disk_in_memory() {
        let id = |disk, boot: Option<&str>| FolderId {
            filesystem: TMPFS,
            disk: Some(disk),
            inode: 1,
            born: None,
            boot: boot.map(str::to_owned),
        };
        let earlier = id(1, Some("first"));
        assert!(id(2, Some("second")).succeeds(&earlier));
        assert!(!id(2, Some("first")).succeeds(&earlier));
        assert!(!id(2, None).succeeds(&earlier));
    }
}
