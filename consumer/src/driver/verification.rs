//! Applies `verify_every`. The interval counts from the last verification, over restarts too.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::sleep;
use towpath_runtime::{Periodic, jitter};

use crate::feed::Feed;

/// A verification that could not be made is tried again after this long at the latest.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

pub(super) async fn run_on_schedule(feed: Arc<dyn Feed>, interval: Duration) -> Result<()> {
    let schedule = Periodic::every(interval).after(feed.verified_at().await?);
    let retry_delay = interval.min(MAX_RETRY_DELAY);
    schedule
        .run(move || verify_until_made(feed.clone(), retry_delay))
        .await
}

/// While the comparison cannot be made, the feed's own status says why.
async fn verify_until_made(feed: Arc<dyn Feed>, retry_delay: Duration) -> Result<()> {
    while feed.verify_on_schedule().await?.error.is_some() {
        sleep(jitter(retry_delay)).await;
    }
    Ok(())
}
