//! What the tasks of a feed of files know in memory, and show to each other and to `status`.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard};

use tokio::sync::Notify;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, Epoch, OverdueItem};

use crate::feed::signals::FeedSignals;
use crate::sink::file_sink::SinkHealth;
use crate::state::checkpoint::FileCheckpoint;

#[derive(Default)]
pub(crate) struct SharedFileView {
    view: Mutex<FileFeedView>,
    pub(crate) signals: FeedSignals,
    /// How many files have been saved since the feed started.
    pub(crate) saved_files: AtomicU64,
    /// Wakes the task that separates hard links.
    pub(crate) links_changed: Notify,
    /// Wakes the task that verifies a mirror outside its schedule.
    pub(crate) verification_needed: Notify,
}

impl SharedFileView {
    pub(crate) fn lock(&self) -> MutexGuard<'_, FileFeedView> {
        lock(&self.view)
    }

    /// Has the run loop report its progress and clean up soon.
    pub(crate) fn request_report(&self) {
        self.signals.request_report();
    }
}

#[derive(Clone, Default)]
pub(crate) struct FileFeedView {
    /// The run loop's checkpoint, as of the end of its last step.
    pub(crate) checkpoint: FileCheckpoint,
    /// The end of the producer's journal, from its last head or page.
    pub(crate) head: u64,
    pub(crate) is_catching_up: bool,
    /// Some file of the first listing has yet to be saved.
    pub(crate) is_first_sync: bool,
    /// When the first listing was first seen to have ended, in milliseconds since 1970.
    pub(crate) first_listing_ended_at: Option<i64>,
    pub(crate) overdue: Option<OverdueChange>,
    /// Why the producer has halted the share.
    pub(crate) source_halted: Option<Cause>,
    /// For a member of a group: the group's backlog at the producer.
    pub(crate) group_backlog: Option<u64>,
    pub(crate) health: SinkHealth,
    /// While any file may be a hard link to another: when the last sign of a rename came.
    pub(crate) linked_at: Option<Instant>,
    /// `None` until the producer has answered a request for a page.
    pub(crate) producer: Option<ProducerInfo>,
}

impl FileFeedView {
    /// The highest `seq` that the producer is known to have reached.
    pub(crate) fn known_head(&self) -> u64 {
        self.head
            .max(self.checkpoint.highest_seq)
            .max(self.checkpoint.seq())
    }
}

/// What the producer has said about itself in its last page.
#[derive(Clone)]
pub(crate) struct ProducerInfo {
    pub(crate) epoch: Epoch,
    /// Where its file server has the share. `None` if content can only come over the broker.
    pub(crate) url: Option<String>,
    /// The fingerprint of that server's certificate.
    pub(crate) pin: Option<String>,
    /// The share has `hold`.
    pub(crate) holds: bool,
}

/// The oldest change that the producer has, and has not yet announced to this feed.
#[derive(Clone)]
pub(crate) struct OverdueChange {
    pub(crate) change: OverdueItem,
    pub(crate) reported_at: Instant,
}
