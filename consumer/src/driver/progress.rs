//! Reports a feed's progress to its producer: soon after a change, and regularly without one.

use std::time::Duration;

use anyhow::Result;
use towpath_runtime::Periodic;
use towpath_runtime::time::{Instant, sleep, timeout_at};
use towpath_wire::SubscriberProgress;

use super::settings::DriverSettings;
use crate::feed::Feed;
use crate::feed::condition::FeedProgress;

/// Progress is sent this often even if it has not changed.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// The reports of a busy feed. Counting a huge backlog must not take up the feed's time.
const BUSY_SCHEDULE: Periodic = Periodic::every(Duration::from_millis(250))
    .with_cooldown(20)
    .at_most(IDLE_INTERVAL);

/// A retired feed reports nothing. Neither does one that hangs, so its producer notices that.
pub(super) async fn report(feed: &dyn Feed, settings: &DriverSettings) -> Result<()> {
    let signals = feed.signals();
    let mut sender = ProgressSender {
        settings,
        last_sent: None,
    };
    let mut measured_at = Instant::now();
    loop {
        let requested = signals.until_report_requested();
        let _ = timeout_at(measured_at + IDLE_INTERVAL, requested).await;
        signals.until_retired_is(false).await;
        let progress = feed.progress().await?;
        measured_at = Instant::now();
        let cost = progress.as_ref().map_or(Duration::ZERO, |it| it.cost);
        if let Some(progress) = progress {
            sender.send_unless_repeated(progress, measured_at);
        }
        sleep(BUSY_SCHEDULE.pause_after(cost)).await;
    }
}

struct ProgressSender<'a> {
    settings: &'a DriverSettings,
    last_sent: Option<(Instant, SubscriberProgress)>,
}

impl ProgressSender<'_> {
    /// Sends the progress, unless the producer has recently been told the same.
    fn send_unless_repeated(&mut self, progress: FeedProgress, now: Instant) {
        let report = SubscriberProgress {
            share: self.settings.share.share.clone(),
            subscription: self.settings.subscription.clone(),
            checkpoint: progress.checkpoint,
            backlog: progress.backlog,
            parked: progress.parked,
            collected: progress.collected,
            ended: false,
        };
        let is_repeated = self
            .last_sent
            .as_ref()
            .is_some_and(|(at, sent)| *sent == report && now - *at < IDLE_INTERVAL);
        if !is_repeated && (self.settings.send_progress)(report.clone()) {
            self.last_sent = Some((now, report));
        }
    }
}
