//! A round: the work on files that is committed in one transaction, with one shared flush.

use std::collections::{HashMap, HashSet};

use towpath_runtime::Failure;
use towpath_store::{Batch, Job};
use towpath_wire::{Cause, Epoch, Receipt, ReceiptOutcome, RelPath};

use crate::sink::file_sink::{AbandonedDownload, SinkChange, SinkOperation};
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_task::FileTask;

/// Building a round changes nothing. `FileCommitter::commit` carries it out.
#[derive(Default)]
pub(crate) struct FileRound {
    /// The records to write. There is one for the path of each change.
    pub(crate) records: HashMap<RelPath, FileRecord>,
    /// What the sink is to do, in order. There is at most one change for each path.
    pub(crate) changes: Vec<(SinkChange, SinkOperation)>,
    /// The tasks that become jobs.
    pub(crate) downloads: Vec<FileTask>,
    /// Since when these paths have been out of date. Their latest jobs count as queued then.
    pub(crate) waiting_since: HashMap<RelPath, i64>,
    /// The ids of the jobs that are done, or no longer wanted.
    pub(crate) finished_jobs: Vec<i64>,
    pub(crate) failed_jobs: Vec<(Job<FileTask>, Failure)>,
    pub(crate) abandoned: Vec<AbandonedDownload>,
    /// The files for which `on_saved` is to be called.
    pub(crate) hook_calls: Vec<FileTask>,
    /// The files for which `on_saved` has failed so far.
    pub(crate) failing_calls: HashSet<RelPath>,
    /// Some item could not be planned without catching up.
    pub(crate) has_deferred: bool,
    /// Other queries that must take effect together with the round.
    pub(crate) batch: Batch,
    pub(crate) receipts: Vec<(Option<Epoch>, Receipt)>,
}

impl FileRound {
    pub(crate) fn add_receipt(
        &mut self,
        task: &FileTask,
        outcome: ReceiptOutcome,
        reason: Option<Cause>,
    ) {
        self.receipts.push(task.receipt(outcome, reason));
    }

    /// Adds the receipt for a change that wrote nothing. `is_in_effect` says whether the
    /// destination matches the change all the same.
    pub(crate) fn add_unchanged_receipt(
        &mut self,
        task: &FileTask,
        is_in_effect: bool,
        reason: Option<Cause>,
    ) {
        // While `on_saved` fails for a file, only its calls send receipts for that file.
        if self.failing_calls.contains(task.path()) {
            return;
        }
        let (epoch, mut receipt) = task.receipt(ReceiptOutcome::Unchanged, reason);
        receipt.skipped = !is_in_effect;
        self.receipts.push((epoch, receipt));
    }

    /// Records that the path has been out of date since `time` at the latest.
    pub(crate) fn backdate(&mut self, path: &RelPath, time: i64) {
        let since = self.waiting_since.entry(path.clone()).or_insert(time);
        *since = time.min(*since);
    }

    /// What was last saved at the path, according to the round's record of it.
    pub(crate) fn saved_at(&self, path: &RelPath) -> Option<SavedFile> {
        self.records.get(path).and_then(|record| record.saved)
    }
}
