//! What feeds of files and feeds of rows have in common. A feed is one subscription's work on one
//! share.
//!
//! - [`RunningFeed`] is how a subscription addresses its feeds.
//! - [`context`] is what a subscription gives to each of them.
//! - [`session`] is a feed's contact with its producer.
//! - [`receipts`], [`malformed`] and [`problems`] report what became of the items.

pub(crate) mod context;
pub(crate) mod malformed;
pub(crate) mod problems;
pub(crate) mod receipts;
pub(crate) mod session;

use anyhow::Result;
use async_trait::async_trait;
use towpath_bus::Ack;
use towpath_node::commands::ReplySender;
use towpath_wire::Body;
use towpath_wire::command::Verification;
use towpath_wire::status::SubscriptionStatus;

/// A feed whose tasks have been started. They run until the subscription's scope stops.
#[async_trait]
pub(crate) trait RunningFeed: Send + Sync {
    /// Takes a notice or a head of the feed's share. The feed acknowledges the message once losing
    /// it would do no harm, which may be after this call returns. The call waits for `bandwidth`
    /// and for room in the feed's inbox, and so holds back the subscription's queue.
    async fn deliver(&self, body: Body, ack: Ack);

    /// Has the feed request whatever it may have missed. Does not wait for the answer.
    async fn catch_up(&self);

    /// Stops expecting the share, until a message of it arrives again.
    async fn retire(&self);

    fn is_retired(&self) -> bool;

    /// How many files the feed is working on as a member of a group.
    async fn offers_in_progress(&self) -> Result<usize> {
        Ok(0)
    }

    /// Compares the destination with the source as thoroughly as possible, as `towpath verify`
    /// does. Progress goes to `replies`. A comparison that could not be made is `Ok`, with
    /// [`Verification::error`] set.
    async fn verify_on_request(&self, repair: bool, replies: &ReplySender) -> Result<Verification>;

    async fn status(&self) -> Result<SubscriptionStatus>;
}
