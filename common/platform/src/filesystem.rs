//! Facts about the filesystem that holds an open file or folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

// Magic numbers of statfs(2).
const EXT: u32 = 0xef53;
const TMPFS: u32 = 0x0102_1994;

/// Changes at each start of the machine.
static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

/// Tells a folder from every other, and stays the same when its disk is mounted again. The state
/// folder stores it as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FolderId {
    filesystem: u32,
    /// The filesystem's id, where that survives a new mount. On other filesystems it is made from a
    /// device number, which may change.
    disk: Option<u64>,
    inode: u64,
    /// When the folder was made, in nanoseconds since 1970.
    born: Option<u64>,
    /// For a filesystem in memory: the boot of the machine since which it exists.
    boot: Option<String>,
}

impl FolderId {
    pub fn of(folder: &File) -> io::Result<Self> {
        let metadata = folder.metadata()?;
        let filesystem = magic_number(folder)?;
        let disk = match filesystem {
            EXT | TMPFS => Some(rustix::fs::fstatvfs(folder)?.f_fsid),
            _ => None,
        };
        Ok(Self {
            filesystem,
            disk,
            inode: metadata.ino(),
            born: birth_time(&metadata).map(|born| born.as_nanos() as u64),
            boot: (filesystem == TMPFS).then(|| BOOT_ID.clone()),
        })
    }

    /// Whether this is the folder that `earlier` was. A filesystem in memory does not survive a
    /// reboot, so the one that is made in its place counts as the same.
    pub fn succeeds(&self, earlier: &Self) -> bool {
        let was_remade_at_boot =
            self.boot.is_some() && earlier.boot.is_some() && self.boot != earlier.boot;
        self == earlier || was_remade_at_boot
    }
}

/// A text that changes when another folder, or another disk, takes this folder's place. Journals
/// store it. A device number can change at a new mount, so it is used only without a birth time.
pub fn folder_identity(folder: &File) -> io::Result<String> {
    let metadata = folder.metadata()?;
    Ok(match birth_time(&metadata).filter(|born| !born.is_zero()) {
        Some(born) => format!("{} born {}", metadata.ino(), born.as_nanos()),
        None => format!("{} on {}", metadata.ino(), metadata.dev()),
    })
}

/// The bytes that this process can still write on the filesystem.
pub fn free_bytes(file: &File) -> io::Result<u64> {
    let disk = rustix::fs::fstatvfs(file)?;
    // A filesystem that reports no size at all may have any amount of room.
    if disk.f_blocks == 0 {
        return Ok(u64::MAX);
    }
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// The kind of filesystem, if other machines or programs change it without local events.
pub fn remote_kind(file: &File) -> Option<&'static str> {
    remote_kind_by_magic(magic_number(file).ok()?)
}

fn remote_kind_by_magic(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x6573_5546 => "FUSE",
        0x0102_1997 => "9P",
        0x00c3_6400 => "Ceph",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x0116_1970 => "GFS2",
        0x7461_636f => "OCFS2",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x786f_4256 => "a VirtualBox shared folder",
        _ => return None,
    })
}

fn magic_number(file: &File) -> io::Result<u32> {
    Ok(rustix::fs::fstatfs(file)?.f_type as u32)
}

fn birth_time(metadata: &fs::Metadata) -> Option<Duration> {
    metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reboot_explains_a_new_filesystem_in_memory() {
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

    #[test]
    fn network_filesystems_are_told_from_local_ones() {
        let kinds = [0x6969, 0xfe53_4d42, EXT].map(remote_kind_by_magic);
        assert_eq!(kinds, [Some("NFS"), Some("SMB"), None]);
    }
}
