//! What a filesystem says about a file without reading it.

use std::{fmt, fs::File, io, str::FromStr};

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

/// While a file's stamp stays the same, so does its content. Times are nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FileStamp {
    pub size: u64,
    pub mtime: i64,
    /// A program can put the mtime back, but not this.
    pub ctime: i64,
    pub inode: u64,
    /// Permission bits.
    pub mode: u32,
}

impl FileStat {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(rustix::fs::fstat(file)?.into())
    }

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

    /// Whether nothing suggests a write. A rename, link, chmod or restore from backup does not.
    pub fn unwritten_since(&self, earlier: &Self) -> bool {
        (self.size, self.mtime) == (earlier.size, earlier.mtime)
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

/// As the state keeps it.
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
