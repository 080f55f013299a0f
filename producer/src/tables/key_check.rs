//! Searches a share's tables for rows whose key is NULL or not unique.
//!
//! Such rows appear in no page and no comparison, so nothing else would report them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use towpath_config::TableShareConfig;
use towpath_runtime::Periodic;
use towpath_runtime::time::{Instant, sleep, timeout};

use super::capture;
use super::health::TableHealthCell;

/// The pause after each check, during which even a requested check waits.
const COOLDOWN: Periodic = Periodic::every(Duration::from_secs(2)).with_cooldown(50);
/// The longest wait for a request after the cooldown, if the check has found nothing.
const HEALTHY_INTERVAL: Duration = Duration::from_secs(86_400);
/// The same after a check that found a problem or could not run.
const UNHEALTHY_INTERVAL: Duration = Duration::from_secs(8);

pub(super) struct KeyChecker {
    config: Arc<TableShareConfig>,
    health: Arc<TableHealthCell>,
    wakeup: Notify,
}

impl KeyChecker {
    pub(super) fn new(config: Arc<TableShareConfig>, health: Arc<TableHealthCell>) -> Self {
        Self {
            config,
            health,
            wakeup: Notify::new(),
        }
    }

    /// Schedules a check for the end of the current cooldown.
    pub(super) fn request_check(&self) {
        self.wakeup.notify_one();
    }

    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        loop {
            let started = Instant::now();
            let problems = capture::find_key_problems(&self.config).await;
            let interval = if problems.as_ref().is_ok_and(Vec::is_empty) {
                HEALTHY_INTERVAL
            } else {
                UNHEALTHY_INTERVAL
            };
            // An error is dropped here, because the capture loop reports an unreadable database.
            self.health.edit().key_problems = problems.unwrap_or_default();
            sleep(COOLDOWN.pause_after(started.elapsed())).await;
            let _ = timeout(interval, self.wakeup.notified()).await;
        }
    }
}
