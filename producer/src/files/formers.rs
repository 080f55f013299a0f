//! Keeps the versions of busy files within reach after they are replaced, so that a slow download can end.
//!
//! A version of a file that only grows is read from that file's first bytes. Any other needs a copy, which is
//! made only for a path of which some subscriber has just failed to get a version. Nothing here outlives the process.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use towpath_disk::Prefix;
use towpath_node::lock;
use towpath_wire::{Hash, Outcome, Receipts, RelPath};

/// A version is kept for so long after it was last read, which spans a subscriber's longest retry.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// The same for a copy that nobody has asked for.
const UNREAD_COPY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a path counts as contended after a version of it failed to arrive.
const CONTENDED_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_CONTENDED: usize = 4096;
const MAX_PREFIXES: usize = 16_384;
/// Each takes a descriptor.
const MAX_COPIES: usize = 256;

pub(super) struct RecentVersions {
    /// Copies are files without a name in it.
    state_dir: PathBuf,
    contended: Mutex<HashMap<RelPath, Instant>>,
    prefixes: Mutex<HashMap<Hash, Expiring<(RelPath, Prefix)>>>,
    copies: Mutex<HashMap<Hash, Expiring<SizedFile>>>,
}

/// A file, and how many of its first bytes are the content.
type SizedFile = (Arc<File>, u64);

struct Expiring<T> {
    value: T,
    until: Instant,
}

impl RecentVersions {
    pub(super) fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            contended: Mutex::default(),
            prefixes: Mutex::default(),
            copies: Mutex::default(),
        }
    }

    /// Notes the paths whose versions were replaced before they arrived.
    pub(super) fn apply_receipts(&self, receipts: &Receipts) {
        let missed = receipts
            .items
            .iter()
            .filter(|receipt| receipt.outcome == Outcome::Superseded);
        let mut contended = lock(&self.contended);
        for path in missed.filter_map(|receipt| receipt.path.as_ref()) {
            if contended.len() < MAX_CONTENDED || contended.contains_key(path) {
                contended.insert(path.clone(), Instant::now() + CONTENDED_TIMEOUT);
            }
        }
    }

    pub(super) fn is_contended(&self, path: &RelPath) -> bool {
        lock(&self.contended).contains_key(path)
    }

    /// A copy of the file's first bytes, unless all copies would then take over half of the room that the
    /// disk has without them. It blocks.
    pub(super) fn copy(&self, file: &File, size: u64) -> Option<File> {
        let copy = tempfile::tempfile_in(&self.state_dir).ok()?;
        let taken: u64 = lock(&self.copies).values().map(|kept| kept.value.1).sum();
        let has_room = towpath_disk::free_bytes(&copy)
            .is_ok_and(|free| taken + size <= free.saturating_add(taken) / 2);
        (has_room && towpath_disk::copy(file, &copy, size).is_ok()).then_some(copy)
    }

    pub(super) fn keep_copy(&self, hash: Hash, file: Arc<File>, size: u64) {
        insert_expiring(
            &mut lock(&self.copies),
            MAX_COPIES,
            hash,
            (file, size),
            UNREAD_COPY_TIMEOUT,
        );
    }

    pub(super) fn keep_prefix(&self, hash: Hash, path: &RelPath, prefix: Prefix) {
        insert_expiring(
            &mut lock(&self.prefixes),
            MAX_PREFIXES,
            hash,
            (path.clone(), prefix),
            IDLE_TIMEOUT,
        );
    }

    /// Asking has it kept for longer.
    pub(super) fn copy_of(&self, hash: &Hash) -> Option<SizedFile> {
        renew(&mut lock(&self.copies), hash)
    }

    /// The file that began with this content. Asking has it kept for longer.
    pub(super) fn prefix_of(&self, hash: &Hash) -> Option<(RelPath, Prefix)> {
        renew(&mut lock(&self.prefixes), hash)
    }

    /// Has a version that is being read kept for longer.
    pub(super) fn renew(&self, hash: &Hash) {
        self.copy_of(hash);
        self.prefix_of(hash);
    }

    /// It may block, since closing a large copy frees its blocks.
    pub(super) fn expire(&self) {
        let now = Instant::now();
        lock(&self.contended).retain(|_, until| *until > now);
        lock(&self.prefixes).retain(|_, kept| kept.until > now);
        let expired = Vec::from_iter(lock(&self.copies).extract_if(|_, kept| kept.until <= now));
        drop(expired);
    }
}

/// Where there is no room, the one that would go first makes way.
fn insert_expiring<T>(
    all: &mut HashMap<Hash, Expiring<T>>,
    limit: usize,
    hash: Hash,
    place: T,
    time: Duration,
) {
    let until = (Instant::now() + time).max(
        all.remove(&hash)
            .map_or_else(Instant::now, |kept| kept.until),
    );
    if all.len() >= limit
        && let Some(first) = all
            .iter()
            .min_by_key(|(_, kept)| kept.until)
            .map(|(hash, _)| *hash)
    {
        all.remove(&first);
    }
    all.insert(
        hash,
        Expiring {
            value: place,
            until,
        },
    );
}

fn renew<T: Clone>(all: &mut HashMap<Hash, Expiring<T>>, hash: &Hash) -> Option<T> {
    let kept = all.get_mut(hash)?;
    kept.until = Instant::now() + IDLE_TIMEOUT;
    Some(kept.value.clone())
}
