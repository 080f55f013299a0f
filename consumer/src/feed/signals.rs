//! What the parts of a feed tell the feed's owner, without knowing that owner.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Notify, watch};

#[derive(Default)]
pub(crate) struct FeedSignals {
    report_requested: Notify,
    has_succeeded: AtomicBool,
    is_retired: watch::Sender<bool>,
}

impl FeedSignals {
    /// Says that the feed's progress may have changed, so that it is reported soon.
    pub(crate) fn request_report(&self) {
        self.report_requested.notify_one();
    }

    /// Returns at once if a report has been requested since the last call.
    pub(crate) async fn until_report_requested(&self) {
        self.report_requested.notified().await;
    }

    /// Says that the run has got somewhere, so that its next failure counts as a first one.
    pub(crate) fn note_success(&self) {
        self.has_succeeded.store(true, Relaxed);
    }

    /// Whether a success has been noted since the last call.
    pub(crate) fn take_success(&self) -> bool {
        self.has_succeeded.swap(false, Relaxed)
    }

    /// Says whether the share is no longer expected.
    pub(crate) fn set_retired(&self, is_retired: bool) {
        self.is_retired
            .send_if_modified(|known| std::mem::replace(known, is_retired) != is_retired);
    }

    pub(crate) fn is_retired(&self) -> bool {
        *self.is_retired.borrow()
    }

    pub(crate) fn watch_retired(&self) -> watch::Receiver<bool> {
        self.is_retired.subscribe()
    }

    pub(crate) async fn until_retired_is(&self, wanted: bool) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.watch_retired().wait_for(|is| *is == wanted).await;
    }
}
