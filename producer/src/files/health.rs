//! How well a folder share is working. The detector writes this, and the other parts read it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::status::{NotSharedReason, ShareState};
use towpath_wire::{Cause, OverdueItem, cause};

use super::delays::DelayedChanges;

/// What the detector last knew about the folder.
#[derive(Clone)]
pub(crate) struct FolderHealth {
    /// Why the folder is not being watched.
    pub(crate) halted: Option<Cause>,
    /// Every file that the first scan found has had its chance to enter the journal.
    pub(super) is_scanned: bool,
    /// Why the folder is polled, if there are no events for it.
    pub(super) polling: Option<String>,
    /// How many paths wait to settle or to be hashed.
    pub(super) pending: u64,
    pub(super) skipped: BTreeMap<NotSharedReason, u64>,
    /// The first path that cannot be read, and why.
    pub(super) unreadable: Option<Cause>,
    /// Why the files of a disk inside the folder are out of sight.
    pub(super) hidden: Option<Cause>,
    /// Large files are being hashed, or are queued for that.
    pub(super) is_hashing: bool,
    pub(crate) delays: Arc<DelayedChanges>,
    /// Names the files that are skipped for their kind, or because they look temporary.
    pub(super) skip_notes: Arc<Vec<Cause>>,
    pub(super) updated_at: Instant,
}

impl Default for FolderHealth {
    fn default() -> Self {
        Self {
            halted: None,
            is_scanned: false,
            polling: None,
            pending: 0,
            skipped: BTreeMap::new(),
            unreadable: None,
            hidden: None,
            is_hashing: false,
            delays: Arc::default(),
            skip_notes: Arc::default(),
            updated_at: Instant::now(),
        }
    }
}

impl FolderHealth {
    /// Returns whether the whole folder is visible, so that a file which the journal lacks is known
    /// to be absent.
    pub(super) fn is_complete(&self) -> bool {
        self.is_scanned
            && self.halted.is_none()
            && self.unreadable.is_none()
            && self.hidden.is_none()
    }

    pub(super) fn state(&self) -> ShareState {
        if self.halted.is_some() {
            ShareState::Halted
        } else if !self.is_scanned {
            ShareState::Scanning
        } else if self.polling.is_some() {
            ShareState::Polling
        } else {
            ShareState::Watching
        }
    }
}

/// Holds the latest [`FolderHealth`].
pub(crate) struct FolderHealthCell {
    folder: PathBuf,
    latest: Mutex<FolderHealth>,
}

impl FolderHealthCell {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            latest: Mutex::default(),
        }
    }

    /// Returns the health now. The detector updates it at least once a second. If the updates have
    /// stopped, no change is being detected, so the share counts as halted.
    pub(crate) fn get(&self) -> FolderHealth {
        let mut health = lock(&self.latest).clone();
        let age = health.updated_at.elapsed();
        if age > OverdueItem::REPORT_DELAY && health.halted.is_none() {
            health.halted = Some(cause!(
                "folder-not-looked-at",
                "its folder has not been looked at for {seconds} s; see if the disk of \
                 {path} or of the state hangs or is full",
                seconds = age.as_secs(),
                path = self.folder.display()
            ));
        }
        health
    }

    /// Stores a new value, and returns the previous one.
    pub(super) fn replace(&self, health: FolderHealth) -> FolderHealth {
        std::mem::replace(&mut *lock(&self.latest), health)
    }
}
