//! Forgets, once a day, the records of paths that the producer has not had for a week.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use towpath_config::SubscriptionMode;
use towpath_runtime::every;
use towpath_store::now;

use super::settings::FileFeedSettings;
use crate::state::file_state::FileState;

/// How long the record of a removal is kept, so that a late notice cannot bring the file back.
const RETENTION_MS: i64 = 7 * 86_400_000;

pub(crate) async fn run_daily(
    settings: Arc<FileFeedSettings>,
    state: Arc<FileState>,
) -> Result<()> {
    // A mirror and `keep_for` may yet remove a saved file, and need its record for that.
    let keep_saved =
        settings.mode() == SubscriptionMode::Mirror || settings.into.keep_for.is_some();
    let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH).enumerate();
    while let Some((day, ())) = days.next().await {
        let trim = state
            .records
            .trim(now() - RETENTION_MS, keep_saved, settings.is_sr3());
        state.store.commit([trim]).await?;
        // The first tick comes at the start, when indexing would slow down the catch-up.
        if day > 0 {
            state.records.index_contents().await?;
        }
    }
    Ok(())
}
