//! Runs one [`Feed`], of any kind of data, and decides when each of its duties is due.
//!
//! [`FeedDriver::start`] starts three tasks:
//!
//! - [`running`] keeps the feed running: it restarts it after a failure, and retires it.
//! - [`progress`] reports to the producer.
//! - [`verification`] applies `verify_every`.
//!
//! [`status`] makes the feed's entry in `towpath status`. Nothing here knows a file, a row, the
//! store or the node, so the tests run on a paused clock with a feed in memory.

#[cfg(test)]
mod memory;
mod progress;
mod running;
mod settings;
mod status;
#[cfg(test)]
mod tests;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use towpath_bus::Ack;
use towpath_node::commands::ReplySender;
use towpath_runtime::Scope;
use towpath_runtime::time::timeout;
use towpath_wire::command::Verification;
use towpath_wire::status::SubscriptionStatus;
use towpath_wire::{Body, cause};

pub(crate) use self::settings::DriverSettings;
use crate::feed::Feed;

/// How long [`FeedDriver::retire`] waits for a busy feed to commit its retirement.
const RETIRE_TIMEOUT: Duration = Duration::from_secs(2);

/// A running feed, as its subscription addresses it.
pub(crate) struct FeedDriver {
    feed: Arc<dyn Feed>,
    settings: DriverSettings,
    /// Whether the feed has committed that it is retired.
    saved_retired: watch::Sender<bool>,
}

impl FeedDriver {
    /// Starts the tasks, which run until `scope` stops.
    pub(crate) fn start(scope: &Scope, settings: DriverSettings, feed: Arc<dyn Feed>) -> Arc<Self> {
        let driver = Arc::new(Self {
            saved_retired: watch::Sender::new(feed.signals().is_retired()),
            feed,
            settings,
        });
        let name = &driver.settings.name;

        let task = cause!("task-saving", "saving {feed}", feed = name);
        scope.supervise(task, &driver, async |driver| {
            running::run(&*driver.feed, &driver.saved_retired).await
        });

        let task = cause!("task-reporting", "reporting on {feed}", feed = name);
        scope.supervise(task, &driver, async |driver| {
            progress::report(&*driver.feed, &driver.settings).await
        });

        if let Some(interval) = driver.settings.verify_every {
            let task = cause!("task-verifying", "verifying {feed}", feed = name);
            scope.supervise(task, &driver.feed, move |feed| {
                verification::run_on_schedule(feed, interval)
            });
        }
        driver
    }

    /// Passes a message to [`Feed::deliver`]. A sign that the share is back ends a retirement.
    pub(crate) async fn deliver(&self, body: Body, ack: Ack) {
        let is_share_back =
            matches!(body, Body::Head(_)) || self.feed.retirement_rules().ends_with_notice;
        self.feed.deliver(body, ack).await;
        if is_share_back {
            self.feed.signals().set_retired(false);
        }
    }

    /// Has the feed request whatever it may have missed. Does not wait for the answer.
    pub(crate) async fn catch_up(&self) {
        self.feed.catch_up().await;
    }

    /// Stops expecting the share, until it shows that it is back.
    pub(crate) async fn retire(&self) {
        self.feed.signals().set_retired(true);
        let mut saved = self.saved_retired.subscribe();
        let _ = timeout(RETIRE_TIMEOUT, saved.wait_for(|is_retired| *is_retired)).await;
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.feed.signals().is_retired()
    }

    /// How many files the feed is working on as a member of a group.
    pub(crate) async fn offers_in_progress(&self) -> Result<usize> {
        self.feed.offers_in_progress().await
    }

    /// Verifies outside the schedule. See [`Feed::verify_on_request`].
    pub(crate) async fn verify_on_request(
        &self,
        repair: bool,
        replies: &ReplySender,
    ) -> Result<Verification> {
        self.feed.verify_on_request(repair, replies).await
    }

    pub(crate) async fn status(&self) -> Result<SubscriptionStatus> {
        let condition = self.feed.condition().await?;
        Ok(status::describe(&self.settings, condition))
    }
}
