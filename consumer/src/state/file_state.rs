//! Everything that one feed of files has in the node's state.

use anyhow::Result;
use towpath_runtime::Failure;
use towpath_store::{JobTable, Store};
use towpath_wire::ShareId;

use super::feed_record::{FeedRecord, feed_jobs};
use super::file_records::FileRecords;
use super::file_task::{FileTask, SEQ_JSON_PATH};

/// How many jobs of each kind [`FileState::seqs_in_progress`] reads.
const MAX_IN_PROGRESS: u32 = 10_000;

pub(crate) struct FileState {
    pub(crate) store: Store,
    pub(crate) feed: FeedRecord,
    pub(crate) records: FileRecords,
    /// The downloads, and every other change that failed at its first try.
    pub(crate) downloads: JobTable<FileTask>,
    /// The calls of `on_saved` that have yet to succeed.
    pub(crate) hook_calls: JobTable<FileTask>,
}

impl FileState {
    pub(crate) fn new(
        store: &Store,
        feed: FeedRecord,
        subscription: &str,
        share: &ShareId,
    ) -> Self {
        let [downloads, hook_calls] = feed_jobs(store, subscription, share);
        Self {
            store: store.clone(),
            records: FileRecords::new(store, feed.id),
            feed,
            downloads,
            hook_calls,
        }
    }

    /// The `seq` of each file that is being fetched or handed to `on_saved`, and has not failed.
    pub(crate) async fn seqs_in_progress(&self) -> Result<Vec<u64>> {
        // In this order, a file that passes from its download to its call is seen at least once.
        let downloads = self
            .downloads
            .lowest_payload_values(SEQ_JSON_PATH, true, MAX_IN_PROGRESS)
            .await?;
        let calls = self
            .hook_calls
            .lowest_payload_values(SEQ_JSON_PATH, true, MAX_IN_PROGRESS)
            .await?;
        Ok([downloads, calls].concat())
    }
}

/// The failure of a job that could not read the state.
pub(crate) fn state_read_failure(error: anyhow::Error) -> Failure {
    Failure::Transient(error.into())
}
