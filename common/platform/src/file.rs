//! Operations on an open file that the standard library lacks, or has only for one system.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{self, SeekFrom, XattrFlags};
use rustix::io::Errno;

/// Reads and writes at an offset. Several threads may do so on one file at once.
pub trait PositionedIo {
    /// Reads up to `buffer.len()` bytes, and returns their number.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl PositionedIo for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }
}

/// How many names the file has. A file that was deleted while open has none.
pub fn link_count(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.nlink())
}

/// The room that the file takes on its disk. For a file with holes, that is less than its size.
pub fn allocated_bytes(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.blocks().saturating_mul(512))
}

/// The number that tells a file from the others on its disk.
pub fn inode(metadata: &Metadata) -> u64 {
    metadata.ino()
}

/// Sets the permission bits.
pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

/// Whether `path` is a file that this process may run.
pub fn is_executable(path: &Path) -> bool {
    path.is_file() && fs::access(path, fs::Access::EXEC_OK).is_ok()
}

/// Makes the empty file `target` share the blocks of `source`. Few filesystems can do that.
pub fn share_blocks(source: &File, target: &File) -> io::Result<()> {
    Ok(fs::ioctl_ficlone(target, source)?)
}

/// The first offset from `offset` on that is not in a hole. This moves the file's cursor.
pub fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// The start of the next hole, or the end of the file. This moves the file's cursor.
pub fn next_hole(file: &File, offset: u64) -> io::Result<u64> {
    Ok(fs::seek(file, SeekFrom::Hole(offset))?)
}

/// Starts writing a range to the disk without waiting, so that a later flush has little to do.
pub fn start_writeback(file: &File, range: Range<u64>) {
    // On this advice, Linux starts to write the dirty pages, and keeps them in the cache.
    let length = NonZero::new(range.end - range.start);
    let _ = fs::fadvise(file, range.start, length, fs::Advice::DontNeed);
}

pub fn set_extended_attribute(file: &File, name: &str, value: &[u8]) -> io::Result<()> {
    Ok(fs::fsetxattr(file, name, value, XattrFlags::empty())?)
}

/// Reads an extended attribute into `buffer`, and returns the part that it fills. A filesystem
/// without such attributes gives `Unsupported`.
pub fn extended_attribute<'a>(
    file: &File,
    name: &str,
    buffer: &'a mut [u8],
) -> io::Result<&'a [u8]> {
    match fs::fgetxattr(file, name, &mut *buffer) {
        Err(Errno::NOTSUP) => Err(ErrorKind::Unsupported.into()),
        length => Ok(&buffer[..length?]),
    }
}
