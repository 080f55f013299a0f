//! What a driver is told about its feed. It does not change while the feed runs.

use std::time::Duration;

use towpath_wire::{ShareId, ShareKind, SubscriberProgress};

pub(crate) struct DriverSettings {
    /// What logs call the feed.
    pub(crate) name: String,
    /// The id of the feed's subscription.
    pub(crate) subscription: String,
    pub(crate) share: ShareId,
    pub(crate) kind: ShareKind,
    pub(crate) verify_every: Option<Duration>,
    /// Sends a report to the producer without waiting. Returns false if it cannot be sent now.
    pub(crate) send_progress: Box<dyn Fn(SubscriberProgress) -> bool + Send + Sync>,
}
