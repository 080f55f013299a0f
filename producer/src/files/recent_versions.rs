//! Keeps the versions of busy files readable after they are replaced, so that a slow download can
//! finish.
//!
//! If a file only grows, an earlier version is a *prefix*: it is read from the file's first bytes.
//! Any other version needs a copy. Copies are made only for a *contended* path, which is one of
//! which a subscriber has recently failed to get a version. Nothing here outlives the process.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use towpath_fs::FilePrefix;
use towpath_fs::blobs::BlobStore;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::{Hash, ReceiptOutcome, Receipts, RelPath};

/// A version is kept this long after it was last read. That spans a subscriber's longest retry.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// A copy that nobody has requested is kept this long.
const UNREAD_COPY_TIMEOUT: Duration = Duration::from_secs(15);
/// A path stays contended this long after a version of it failed to arrive.
const CONTENDED_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_CONTENDED: usize = 4096;
const MAX_PREFIXES: usize = 16_384;
/// Each copy uses a file descriptor.
const MAX_COPIES: usize = 256;

pub(super) struct RecentVersions {
    /// Copies are unnamed files in this folder.
    state_dir: PathBuf,
    /// The contended paths, each with the time at which it expires.
    contended: Mutex<HashMap<RelPath, Instant>>,
    prefixes: Mutex<ExpiringVersions<(RelPath, FilePrefix)>>,
    copies: Mutex<ExpiringVersions<VersionFile>>,
}

/// An open file whose first `size` bytes are the content of a version.
#[derive(Clone)]
pub(super) struct VersionFile {
    pub(super) file: Arc<File>,
    pub(super) size: u64,
}

impl RecentVersions {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            contended: Mutex::default(),
            prefixes: Mutex::new(ExpiringVersions::new(MAX_PREFIXES)),
            copies: Mutex::new(ExpiringVersions::new(MAX_COPIES)),
        }
    }

    /// Marks a path as contended if a receipt says that its version was replaced before it arrived.
    pub(super) fn apply_receipts(&self, receipts: &Receipts) {
        let superseded = receipts
            .items
            .iter()
            .filter(|receipt| receipt.outcome == ReceiptOutcome::Superseded);
        let mut contended = lock(&self.contended);
        for path in superseded.filter_map(|receipt| receipt.path.as_ref()) {
            if contended.len() < MAX_CONTENDED || contended.contains_key(path) {
                contended.insert(path.clone(), Instant::now() + CONTENDED_TIMEOUT);
            }
        }
    }

    pub(super) fn is_contended(&self, path: &RelPath) -> bool {
        lock(&self.contended).contains_key(path)
    }

    /// Copies the file's first `size` bytes. Returns `None` if that fails, or if all copies
    /// together would use over half of the space that the disk has without them. This call blocks.
    pub(super) fn copy(&self, file: &File, size: u64) -> Option<File> {
        let copy = BlobStore::temporary(&self.state_dir).ok()?;
        let used: u64 = lock(&self.copies)
            .entries
            .values()
            .map(|entry| entry.value.size)
            .sum();
        let free = towpath_platform::filesystem::free_bytes(&copy).ok()?;
        if used + size > free.saturating_add(used) / 2 {
            return None;
        }
        towpath_fs::copy_contents(file, &copy, size).ok()?;
        Some(copy)
    }

    pub(super) fn insert_copy(&self, hash: Hash, copy: VersionFile) {
        lock(&self.copies).insert(hash, copy, UNREAD_COPY_TIMEOUT);
    }

    pub(super) fn insert_prefix(&self, hash: Hash, path: &RelPath, prefix: FilePrefix) {
        lock(&self.prefixes).insert(hash, (path.clone(), prefix), IDLE_TIMEOUT);
    }

    /// Returns the copy of this content, and extends its life.
    pub(super) fn copy_of(&self, hash: &Hash) -> Option<VersionFile> {
        lock(&self.copies).renew(hash)
    }

    /// Returns the file that began with this content, and extends the entry's life.
    pub(super) fn prefix_of(&self, hash: &Hash) -> Option<(RelPath, FilePrefix)> {
        lock(&self.prefixes).renew(hash)
    }

    /// Extends the life of a version that is being read.
    pub(super) fn renew(&self, hash: &Hash) {
        self.copy_of(hash);
        self.prefix_of(hash);
    }

    /// Drops all that has expired. This call may block, because closing a large copy frees its
    /// blocks.
    pub(super) fn expire(&self) {
        let now = Instant::now();
        lock(&self.contended).retain(|_, expires_at| *expires_at > now);
        lock(&self.prefixes)
            .entries
            .retain(|_, entry| entry.expires_at > now);
        // The files are closed after the lock is released.
        let expired: Vec<_> = lock(&self.copies)
            .entries
            .extract_if(|_, entry| entry.expires_at <= now)
            .collect();
        drop(expired);
    }
}

/// A bounded map by content hash, whose entries expire.
struct ExpiringVersions<T> {
    entries: HashMap<Hash, ExpiringVersion<T>>,
    capacity: usize,
}

struct ExpiringVersion<T> {
    value: T,
    expires_at: Instant,
}

impl<T: Clone> ExpiringVersions<T> {
    fn new(capacity: usize) -> Self {
        Self {
            entries: HashMap::new(),
            capacity,
        }
    }

    /// Inserts a value, without shortening the life of an entry that it replaces. If the map is
    /// full, the entry that would expire first is dropped.
    fn insert(&mut self, hash: Hash, value: T, lifetime: Duration) {
        let mut expires_at = Instant::now() + lifetime;
        if let Some(replaced) = self.entries.remove(&hash) {
            expires_at = expires_at.max(replaced.expires_at);
        }
        if self.entries.len() >= self.capacity
            && let Some((&first, _)) = self
                .entries
                .iter()
                .min_by_key(|(_, entry)| entry.expires_at)
        {
            self.entries.remove(&first);
        }
        self.entries
            .insert(hash, ExpiringVersion { value, expires_at });
    }

    fn renew(&mut self, hash: &Hash) -> Option<T> {
        let entry = self.entries.get_mut(hash)?;
        entry.expires_at = Instant::now() + IDLE_TIMEOUT;
        Some(entry.value.clone())
    }
}
