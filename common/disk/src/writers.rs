//! Which files are open for writing, as far as the system lets this process see.
//!
//! Events tell that for a watched folder, but not for a file that was opened before its folder was
//! watched. Linux shows a user the descriptors of their own processes, and root those of all.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::{Stat, Tree};

/// A file is asked about only after it has been quiet for longer than this.
const FRESH: Duration = Duration::from_millis(500);

type Files = HashSet<(u64, u64)>;

#[derive(Default)]
pub struct Writers(Mutex<Option<(Instant, Files)>>);

impl Writers {
    /// Whether some process is seen to have this file of the tree open for writing.
    pub fn hold(&self, tree: &Tree, file: &Stat) -> bool {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|(at, _)| at.elapsed() > FRESH);
        let (_, open) = known.get_or_insert_with(|| {
            let open = open_for_writing();
            (Instant::now(), open)
        });
        tree.root.metadata().is_ok_and(|root| open.contains(&(root.dev(), file.stamp.inode)))
    }
}

fn open_for_writing() -> Files {
    let entries = |folder: std::path::PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    // The permission bits of a descriptor's link say how it was opened.
    let writing = descriptors.filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    let files = writing.filter_map(|link| fs::metadata(link.path()).ok()).filter(fs::Metadata::is_file);
    files.map(|file| (file.dev(), file.ino())).collect()
}
