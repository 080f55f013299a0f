//! The [`Feed`] trait, and what feeds of files and feeds of rows have in common. A feed is one
//! subscription's work on one share.
//!
//! - [`context`] is what a subscription gives to each of its feeds.
//! - [`session`] is a feed's contact with its producer.
//! - [`signals`] and [`condition`] are how a feed tells its owner about itself.
//! - [`receipts`] and [`malformed`] report what became of the items.

pub(crate) mod condition;
pub(crate) mod context;
pub(crate) mod malformed;
pub(crate) mod receipts;
pub(crate) mod session;
pub(crate) mod signals;

use std::convert::Infallible;

use anyhow::Result;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use towpath_bus::Ack;
use towpath_node::commands::ReplySender;
use towpath_wire::Body;
use towpath_wire::command::Verification;

use self::condition::{FeedCondition, FeedProgress};
use self::signals::FeedSignals;

/// Saves one kind of data, such as files or rows, from one share.
///
/// - **Running.** [`Self::run`] does the work, and only one call of it is active at a time. It may
///   be dropped wherever it waits, and the next call goes on from what was committed.
/// - **Concurrency.** Every other method may be called at any time, also while `run` is not active.
///   A method that needs `run` waits for it.
/// - **Timing.** A feed has no schedule for restarts, progress reports or `verify_every`. It says
///   what has happened through its [`FeedSignals`], and is called when something is due.
#[async_trait]
pub(crate) trait Feed: Send + Sync {
    /// A feed that was retired before the node stopped has that in its signals from the start.
    fn signals(&self) -> &FeedSignals;

    fn retirement_rules(&self) -> RetirementRules;

    /// Recovers from the last run, and then saves what arrives until something fails.
    async fn run(&self) -> Result<Infallible>;

    /// Releases what a run that has failed or been paused still holds.
    async fn close(&self) {}

    /// Shows why a run has failed, after `earlier_failures` with no success in between. An error
    /// that is handed back shows among the node's failing tasks, and not in the feed's status.
    fn report_failure(&self, error: anyhow::Error, earlier_failures: u32) -> Result<()>;

    /// Takes a notice or a head of the feed's share. The feed acknowledges the message once losing
    /// it would do no harm, which may be after this call returns. The call waits for `bandwidth`
    /// and for room in the feed's inbox, and so holds back the subscription's queue.
    async fn deliver(&self, body: Body, ack: Ack);

    /// Has the feed request whatever it may have missed. Does not wait for the answer.
    async fn catch_up(&self);

    /// Commits whether the share is no longer expected. The value may be the same as before.
    async fn save_retired(&self, is_retired: bool) -> Result<()>;

    /// Measures what is committed. `None` if the run has failed before it could answer.
    async fn progress(&self) -> Result<Option<FeedProgress>>;

    /// Describes the feed for `towpath status`. This never waits for `run` or for the destination.
    async fn condition(&self) -> Result<FeedCondition>;

    /// How many files the feed is working on as a member of a group.
    async fn offers_in_progress(&self) -> Result<usize> {
        Ok(0)
    }

    /// When the last complete verification was made, or else when the feed was first started.
    async fn verified_at(&self) -> Result<DateTime<Utc>>;

    /// Compares the destination with the source, and repairs it if the subscription says so. A
    /// comparison that could not be made is `Ok`, with [`Verification::error`] set.
    async fn verify_on_schedule(&self) -> Result<Verification>;

    /// The same as thoroughly as possible, as `towpath verify` does. Progress goes to `replies`.
    async fn verify_on_request(&self, repair: bool, replies: &ReplySender) -> Result<Verification>;
}

/// What it means for a feed to be *retired*: its share was found through a `*`, and is no longer
/// expected. A head of the share always ends that.
#[derive(Clone, Copy)]
pub(crate) struct RetirementRules {
    /// [`Feed::run`] is stopped meanwhile. Otherwise it goes on with the work that it has.
    pub(crate) pauses_run: bool,
    /// A notice ends the retirement too.
    pub(crate) ends_with_notice: bool,
}
