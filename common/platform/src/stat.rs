//! What a filesystem says about a file without reading it.

use std::fs::File;
use std::str::FromStr;
use std::{fmt, io};

use chrono::{DateTime, Utc};
use rustix::fs::FileType;
use towpath_wire::{Hash, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
    Symlink,
    /// A socket, pipe or device.
    Special,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileStat {
    pub kind: FileKind,
    pub stamp: FileStamp,
}

/// The metadata by which a change of a file is noticed: while the stamp stays the same, so does the
/// content. Times are nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FileStamp {
    pub size: u64,
    pub mtime: i64,
    /// The time of the last change of any kind. Unlike the mtime, no program can set it back.
    pub ctime: i64,
    pub inode: u64,
    /// Permission bits.
    pub mode: u32,
}

impl FileStat {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(rustix::fs::fstat(file)?.into())
    }

    /// The version that the file is, given the hash of its content.
    pub fn version(&self, hash: Hash) -> Version {
        Version {
            hash,
            size: self.stamp.size,
            mtime: self.stamp.modified(),
            mode: self.stamp.mode,
        }
    }
}

impl FileStamp {
    pub fn modified(&self) -> DateTime<Utc> {
        DateTime::from_timestamp_nanos(self.mtime)
    }

    /// Whether the content seems to be as it was at `earlier`. A rename, a new link, a chmod or a
    /// restore from a backup changes the stamp, but not this.
    pub fn unwritten_since(&self, earlier: &Self) -> bool {
        self.size == earlier.size && self.mtime == earlier.mtime
    }
}

impl From<rustix::fs::Stat> for FileStat {
    // The fields' types differ between systems.
    #[allow(clippy::unnecessary_cast)]
    fn from(stat: rustix::fs::Stat) -> Self {
        let time = |seconds: i64, nanoseconds: i64| {
            seconds
                .saturating_mul(1_000_000_000)
                .saturating_add(nanoseconds)
        };
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => FileKind::File,
            FileType::Directory => FileKind::Folder,
            FileType::Symlink => FileKind::Symlink,
            _ => FileKind::Special,
        };
        let stamp = FileStamp {
            size: stat.st_size as u64,
            mtime: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            ctime: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            inode: stat.st_ino as u64,
            mode: stat.st_mode as u32 & 0o777,
        };
        Self { kind, stamp }
    }
}

/// The form in which the state stores a stamp.
impl fmt::Display for FileStamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {} {} {}",
            self.size, self.mtime, self.ctime, self.inode, self.mode
        )
    }
}

impl FromStr for FileStamp {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut words = text.split(' ');
        let mut word = || words.next().unwrap_or_default();
        Ok(Self {
            size: word().parse()?,
            mtime: word().parse()?,
            ctime: word().parse()?,
            inode: word().parse()?,
            mode: word().parse()?,
        })
    }
}
