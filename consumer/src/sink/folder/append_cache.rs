//! Remembers how far each large, appended file has been hashed, so that it is not read again.

use std::collections::HashMap;
use std::sync::Mutex;

use towpath_runtime::lock;
use towpath_wire::{Hash, RelPath, Version};

/// Beyond this many files, all are forgotten, and each is read once more.
const MAX_FILES: usize = 1024;

#[derive(Default)]
pub(crate) struct AppendCache(Mutex<HashMap<RelPath, AppendedVersion>>);

/// The last version of a path that was made by appending to the one before it.
pub(crate) struct AppendedVersion {
    pub(crate) hash: Hash,
    /// The hasher's state after the version's last byte.
    pub(crate) hasher: Box<blake3::Hasher>,
    /// The version that this one was made from, and begins with.
    pub(crate) base: Version,
    /// More versions are likely to follow soon.
    pub(crate) expects_more: bool,
}

impl AppendCache {
    pub(crate) fn take(&self, path: &RelPath) -> Option<AppendedVersion> {
        lock(&self.0).remove(path)
    }

    pub(crate) fn insert(&self, path: RelPath, version: AppendedVersion) {
        let mut versions = lock(&self.0);
        if versions.len() >= MAX_FILES {
            versions.clear();
        }
        versions.insert(path, version);
    }

    /// Whether the file that `version` replaces at `path` should be kept as the standby.
    pub(crate) fn wants_standby(
        &self,
        path: &RelPath,
        version: &Version,
        replaced: &Version,
    ) -> bool {
        lock(&self.0).get(path).is_some_and(|last| {
            last.expects_more && last.hash == version.hash && last.base == *replaced
        })
    }
}
