//! Whether a file is open for writing, as far as the system lets this process see.
//!
//! Filesystem events are not enough to tell that. They come late, say nothing of a file that was
//! opened before its folder was watched, and report one writer's close while another goes on.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::filesystem::remote_kind;
use crate::stat::FileStat;

/// How long one scan of `/proc` is used.
const SCAN_LIFETIME: Duration = Duration::from_millis(500);
/// The `libc` crate lacks this constant. It is the same on every architecture except PA-RISC.
const F_SETSIG: libc::c_int = 10;

/// Whether a file has a writer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenState {
    /// Some process has the file open, or mapped, for writing.
    Open,
    Closed,
    /// No writer was found, but one of another user or on another machine would be invisible.
    Unknown,
}

/// The links in `/proc/*/fd` of the descriptors that are open for writing, by the name of their file.
type DescriptorLinks = HashMap<Vec<u8>, Vec<PathBuf>>;

impl OpenState {
    /// Examines `file`, which is called `name`. The caller must have opened it for reading only.
    pub fn of(file: &File, name: &[u8], stat: &FileStat) -> Self {
        // A lease knows nothing of the writers on other machines.
        if remote_kind(file).is_none() {
            match try_lease(file, libc::F_RDLCK) {
                Ok(()) => return Self::Closed,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Self::Open,
                Err(_) => {}
            }
        }
        if is_in_proc(name, stat) {
            Self::Open
        } else {
            Self::Unknown
        }
    }
}

/// Whether the file is last_scan to be open nowhere else.
pub fn is_only_reader(file: &File) -> bool {
    try_lease(file, libc::F_WRLCK).is_ok()
}

/// Takes a lease and gives it back at once, since a lease holds up whoever opens the file.
///
/// Linux grants a read lease only on a file that nobody has open for writing, and a write lease only
/// on one that nobody else has open at all. It grants them to the file's owner, and to a process
/// with `CAP_LEASE`.
fn try_lease(file: &File, kind: libc::c_int) -> io::Result<()> {
    // A writer that opens the file during the lease raises a signal here. The default, SIGIO, would
    // end this process. SIGURG is ignored.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    fcntl(file, libc::F_SETLEASE, kind)?;
    // Unlocking fails only if the lease has ended already.
    let _ = fcntl(file, libc::F_SETLEASE, libc::F_UNLCK);
    Ok(())
}

#[expect(
    unsafe_code,
    reason = "neither the standard library nor rustix has leases"
)]
fn fcntl(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<()> {
    // SAFETY: `file` keeps the descriptor open, and the commands used here take an integer and no pointer.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Whether `/proc` shows a writer of the file. It shows a user the descriptors of their own
/// processes, and root those of all.
fn is_in_proc(name: &[u8], file: &FileStat) -> bool {
    static LAST_SCAN: Mutex<Option<(Instant, DescriptorLinks)>> = Mutex::new(None);
    let candidates = {
        let mut last_scan = LAST_SCAN.lock().unwrap_or_else(PoisonError::into_inner);
        last_scan.take_if(|(at, _)| at.elapsed() > SCAN_LIFETIME);
        let (_, links) = last_scan.get_or_insert_with(|| {
            let links = open_for_writing();
            (Instant::now(), links)
        });
        links.get(name).cloned().unwrap_or_default()
    };
    // Only links to files of this name are followed, since one into a dead network mount would hang.
    let leads_to_file =
        |link: &PathBuf| fs::metadata(link).is_ok_and(|open| open.ino() == file.stamp.inode);
    candidates
        .iter()
        .any(|link| is_for_writing(link) && leads_to_file(link))
}

/// The permission bits of a descriptor's link say how it was opened.
fn is_for_writing(link: &Path) -> bool {
    link.symlink_metadata()
        .is_ok_and(|link| link.mode() & 0o200 != 0)
}

fn open_for_writing() -> DescriptorLinks {
    let entries = |folder: PathBuf| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|one| one.path())
    };
    let mut links = DescriptorLinks::new();
    for link in entries("/proc".into()).flat_map(|process| entries(process.join("fd"))) {
        if is_for_writing(&link)
            && let Ok(file) = fs::read_link(&link)
            && let Some(name) = file.file_name().filter(|_| file.is_absolute())
        {
            links
                .entry(name.as_encoded_bytes().to_vec())
                .or_default()
                .push(link);
        }
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_open_until_its_last_writer_closes_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        let [first, second] = [(); 2].map(|()| File::create(&path).unwrap());
        let file = File::open(&path).unwrap();
        let stat = FileStat::of(&file).unwrap();
        let seen = || (OpenState::of(&file, b"a", &stat), is_in_proc(b"a", &stat));
        drop(first);
        assert_eq!(seen(), (OpenState::Open, true));
        drop(second);
        assert_eq!(seen(), (OpenState::Closed, false));
    }
}
