//! Whether a file is open for writing, as far as the system lets this process see.
//!
//! Events cannot tell that alone. They come late, say nothing of a file that was opened before its
//! folder was watched, and tell of one writer's close while another goes on.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::{FileStat, tree::remote_filesystem};

/// For how long one reading of `/proc` is used.
const FRESH: Duration = Duration::from_millis(500);
/// The same on every architecture of Linux but PA-RISC, and missing from the `libc` crate.
const F_SETSIG: libc::c_int = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OpenState {
    /// Some process has it open, or mapped, for writing.
    Open,
    Closed,
    /// No writer is in sight, but one of another user or machine would not be.
    Unknown,
}

/// The links of descriptors, by the name of their file.
type Links = HashMap<Vec<u8>, Vec<PathBuf>>;

impl OpenState {
    /// `file` is open for reading only.
    pub fn of(file: &File, name: &[u8], stat: &FileStat) -> Self {
        // A lease knows nothing of the writers on other machines.
        match remote_filesystem(file)
            .is_none()
            .then(|| try_lease(file, libc::F_RDLCK))
        {
            Some(Ok(())) => Self::Closed,
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => Self::Open,
            _ if is_in_proc(name, stat) => Self::Open,
            _ => Self::Unknown,
        }
    }
}

/// Whether the file is known to be open nowhere else.
pub fn is_only_reader(file: &File) -> bool {
    try_lease(file, libc::F_WRLCK).is_ok()
}

/// Linux grants a read lease only on a file that nobody has open for writing, and a write lease only on one
/// that nobody else has open at all. It grants them to the file's owner, and to a process with `CAP_LEASE`.
/// The lease is given back at once, since it holds up whoever opens the file.
fn try_lease(file: &File, kind: libc::c_int) -> io::Result<()> {
    // A writer that comes meanwhile raises a signal. The usual one would end this process, and SIGURG is ignored.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    fcntl(file, libc::F_SETLEASE, kind)?;
    // It fails only if the lease has ended already.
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

/// `/proc` shows a user the descriptors of their own processes, and root those of all.
fn is_in_proc(name: &[u8], file: &FileStat) -> bool {
    static KNOWN: Mutex<Option<(Instant, Links)>> = Mutex::new(None);
    let namesakes = {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|(at, _)| at.elapsed() > FRESH);
        let (_, links) = known.get_or_insert_with(|| {
            let links = open_for_writing();
            (Instant::now(), links)
        });
        links.get(name).cloned().unwrap_or_default()
    };
    // Only these are followed, since one that leads to a dead network mount would hang.
    let leads_to_file =
        |link: &PathBuf| fs::metadata(link).is_ok_and(|open| open.ino() == file.stamp.inode);
    namesakes
        .iter()
        .any(|link| is_for_writing(link) && leads_to_file(link))
}

/// The permission bits of a descriptor's link say how it was opened.
fn is_for_writing(link: &Path) -> bool {
    link.symlink_metadata()
        .is_ok_and(|link| link.mode() & 0o200 != 0)
}

fn open_for_writing() -> Links {
    let entries = |folder: PathBuf| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|one| one.path())
    };
    let mut links = Links::new();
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
