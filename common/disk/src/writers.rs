//! Which files are open for writing, as far as the system lets this process see.
//!
//! Events tell that for a watched folder, but not for a file that was opened before its folder was
//! watched. Linux shows a user the descriptors of their own processes, and root those of all.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::Stat;

/// A file is asked about only after it has been quiet for longer than this.
const FRESH: Duration = Duration::from_millis(500);

/// The links of descriptors, by the name of their file.
type Links = HashMap<Vec<u8>, Vec<PathBuf>>;

#[derive(Default)]
pub struct Writers(Mutex<Option<(Instant, Links)>>);

impl Writers {
    /// Whether some process is seen to have the file with this name and stat open for writing.
    pub fn hold(&self, name: &[u8], file: &Stat) -> bool {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|(at, _)| at.elapsed() > FRESH);
        let (_, links) = known.get_or_insert_with(|| {
            let links = open_for_writing();
            (Instant::now(), links)
        });
        // Only these are followed, since one that leads to a dead network mount would hang.
        let mut namesakes = links.get(name).into_iter().flatten().filter_map(|link| fs::metadata(link).ok());
        namesakes.any(|open| open.ino() == file.stamp.inode)
    }
}

fn open_for_writing() -> Links {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut links = Links::new();
    for link in entries("/proc".into()).flat_map(|process| entries(process.path().join("fd"))) {
        // The permission bits of a descriptor's link say how it was opened.
        if link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && let Some(name) = fs::read_link(link.path())
                .ok()
                .filter(|file| file.is_absolute())
                .as_deref()
                .and_then(Path::file_name)
        {
            links.entry(name.as_encoded_bytes().to_vec()).or_default().push(link.path());
        }
    }
    links
}
