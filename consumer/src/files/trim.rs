//! Forgets, once a day, the records of paths that the producer has not had for a week.

use std::mem::replace;
use std::sync::Arc;

use anyhow::Result;
use towpath_config::SubscriptionMode;
use towpath_runtime::Periodic;
use towpath_store::{Batch, now};

use super::parts::FileFeedParts;

/// How long the record of a removal is kept, so that a late notice cannot bring the file back.
const RETENTION_MS: i64 = 7 * 86_400_000;

pub(crate) async fn run_daily(feed: Arc<FileFeedParts>) -> Result<()> {
    let mut is_first = true;
    Periodic::DAILY
        .run(move || trim(feed.clone(), replace(&mut is_first, false)))
        .await
}

async fn trim(feed: Arc<FileFeedParts>, is_first: bool) -> Result<()> {
    let FileFeedParts {
        settings, state, ..
    } = &*feed;
    // A mirror and `keep_for` may yet remove a saved file, and need its record for that.
    let keep_saved =
        settings.mode() == SubscriptionMode::Mirror || settings.into.keep_for.is_some();
    let horizon = now() - RETENTION_MS;
    let has_listing = settings.source.has_listing();
    let mut batch = Batch::from([state.records.trim(horizon, keep_saved, has_listing)]);
    if let Some(trim_history) = settings.source.trim_history {
        batch.push(trim_history(state.feed.id));
    }
    state.store.commit(batch).await?;
    // The first run comes at the start, when indexing would slow down the catch-up.
    if !is_first {
        state.records.index_contents().await?;
    }
    Ok(())
}
