//! Keeps a feed running: starts it again after each failure, and follows its retirement.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use towpath_runtime::time::sleep;
use towpath_runtime::{Backoff, jitter};

use crate::feed::Feed;

/// The delays from the second failure in a row on. After the first, the feed starts again at once,
/// since the cause is often only an old connection.
const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));

/// Returns only an error that the feed does not show itself. The scope shows that one, and calls
/// again after its own backoff. `saved_retired` follows what the feed has committed.
pub(super) async fn run(feed: &dyn Feed, saved_retired: &watch::Sender<bool>) -> Result<()> {
    let Err(error) = tokio::try_join!(keep_running(feed), save_retirements(feed, saved_retired));
    Err(error)
}

async fn keep_running(feed: &dyn Feed) -> Result<Infallible> {
    let mut failures = 0;
    loop {
        let failure = run_until_failed_or_paused(feed).await;
        feed.close().await;
        if feed.signals().take_success() {
            failures = 0;
        }
        if let Some(error) = failure {
            feed.report_failure(error, failures)?;
            sleep(restart_delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }
}

/// Waits out a pause, and runs the feed. `None` if a retirement has paused it again.
async fn run_until_failed_or_paused(feed: &dyn Feed) -> Option<anyhow::Error> {
    let signals = feed.signals();
    let pauses = feed.retirement_rules().pauses_run;
    if pauses {
        signals.until_retired_is(false).await;
    }
    tokio::select! {
        Err(error) = feed.run() => Some(error),
        () = signals.until_retired_is(true), if pauses => None,
    }
}

fn restart_delay(earlier_failures: u32) -> Duration {
    match earlier_failures.checked_sub(1) {
        Some(earlier_delays) => jitter(RESTART_BACKOFF.delay_after(earlier_delays)),
        None => Duration::ZERO,
    }
}

/// Has the feed commit each change of its retirement, so that the change lasts over a restart.
async fn save_retirements(feed: &dyn Feed, saved: &watch::Sender<bool>) -> Result<Infallible> {
    let mut wanted = feed.signals().watch_retired();
    loop {
        let is_retired = *wanted.borrow_and_update();
        feed.save_retired(is_retired).await?;
        saved.send_replace(is_retired);
        wanted.changed().await?;
    }
}
