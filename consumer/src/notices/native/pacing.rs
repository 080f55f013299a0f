//! Decides when a feed sends its producer a request that no head has called for.

use std::time::Duration;

use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;

use crate::files::parts::FileFeedParts;

/// When the source looks whether a request is due.
const TICKS: Periodic = Periodic::every(Duration::from_millis(250));
/// After this long without a message, the feed sends a request to see what has become of the share.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// While notices come, or heads report a delay, the feed requests this often what is overdue.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The same while something is overdue.
const OVERDUE_PROBE_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct RequestPacing {
    /// When the last catch-up began.
    requested_at: Instant,
    /// Since the last catch-up began, a notice has come, or a head that reports a delay.
    pub(super) may_be_behind: bool,
    pub(super) next_tick: Instant,
}

impl RequestPacing {
    pub(super) fn new() -> Self {
        Self {
            requested_at: Instant::now(),
            may_be_behind: false,
            next_tick: Instant::now(),
        }
    }

    pub(super) fn note_tick(&mut self) {
        self.next_tick = TICKS.next_run(Instant::now());
    }

    pub(super) fn note_request(&mut self) {
        self.may_be_behind = false;
        self.requested_at = Instant::now();
    }

    /// Whether a full catch-up is due.
    pub(super) fn is_request_due(&self, feed: &FileFeedParts) -> bool {
        if let Some(group) = &feed.settings.into.group {
            // A request is how a member of a group renews its lease.
            return self.requested_at.elapsed() > group.lease / 8;
        }
        let last_message_at = feed.session.last_message_at().unwrap_or(self.requested_at);
        self.requested_at.max(last_message_at).elapsed() > HEAD_TIMEOUT
    }

    /// Whether to request only what is overdue. Notices and heads wait in one queue, so only an
    /// answer can show how far behind that is.
    pub(super) fn is_probe_due(&self, feed: &FileFeedParts) -> bool {
        let since_request = self.requested_at.elapsed();
        match feed.view.lock().overdue {
            Some(_) => since_request >= OVERDUE_PROBE_INTERVAL,
            None => self.may_be_behind && since_request >= PROBE_INTERVAL,
        }
    }
}
