//! Applies `keep_for`: removes what was saved long enough ago.
//!
//! The record of an expired file stays, so that the file is not fetched again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::Utc;
use tokio::sync::oneshot;
use towpath_runtime::Periodic;
use towpath_store::now;
use towpath_wire::{RelPath, cause};

use super::input::{FileFeedInput, FileInbox};
use super::view::SharedFileView;
use crate::sink::file_sink::FileSink;
use crate::state::file_state::FileState;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

pub(crate) struct FileExpirer {
    pub(crate) keep_for: Option<Duration>,
    pub(crate) state: Arc<FileState>,
    pub(crate) sink: Arc<dyn FileSink>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) inbox: FileInbox,
}

impl FileExpirer {
    /// The task that finds the files that are due.
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let Some(age) = self.keep_for else {
            return Ok(());
        };
        let interval = (age / 10).clamp(MIN_INTERVAL, MAX_INTERVAL);
        Periodic::every(interval)
            .run(move || self.clone().expire_older_than(age))
            .await
    }

    async fn expire_older_than(self: Arc<Self>, age: Duration) -> Result<()> {
        let files = self.request_expiry(now() - age.as_millis() as i64).await?;
        let versions = self.sink.expire_kept_versions(Utc::now() - age).await;
        files.and(versions).with_context(|| {
            cause!(
                "cannot-remove-old-files",
                "cannot remove old files from {path}",
                path = self.sink.location()
            )
        })
    }

    /// Has the run loop remove the files, so that no new version can be saved in between. The inner
    /// result is the sink's first error.
    async fn request_expiry(&self, horizon: i64) -> Result<io::Result<()>> {
        let mut after = None;
        let mut outcome = Ok(());
        loop {
            let due = self
                .state
                .records
                .saved_before(horizon, after.as_ref())
                .await?;
            let paths = Vec::from_iter(due.into_iter().map(|record| record.path));
            let Some(last) = paths.last() else {
                return Ok(outcome);
            };
            after = Some(last.clone());
            let (done, result) = oneshot::channel();
            self.inbox
                .send(FileFeedInput::Expire {
                    paths,
                    horizon,
                    done,
                })
                .await;
            outcome = outcome.and(result.await?);
        }
    }

    /// Removes those of the files that are still due. Only the run loop may call this. The inner
    /// result is that of the sink.
    pub(crate) async fn expire(&self, paths: &[RelPath], horizon: i64) -> Result<io::Result<()>> {
        let state = &self.state;
        let mut records = state.records.get(paths).await?;
        // A file stays for as long as `on_saved` has yet to succeed with it.
        for call in state
            .hook_calls
            .with_keys(paths.iter().map(RelPath::to_key))
            .await?
        {
            records.remove(call.payload.path());
        }
        records.retain(|_, record| record.saved.is_some_and(|saved| saved.at < horizon));
        let (mut removed, outcome) = self.sink.expire(records.into_values().collect()).await;
        for saved in removed
            .iter_mut()
            .filter_map(|record| record.saved.as_mut())
        {
            saved.expired = true;
        }
        state.store.commit([state.records.put(removed)]).await?;
        self.view.request_report();
        Ok(outcome)
    }
}
