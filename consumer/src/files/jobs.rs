//! Makes jobs of a feed's tasks, and handles their failures.

use std::ffi::OsStr;

use towpath_config::PriorityFactors;
use towpath_platform::LocalPath;
use towpath_runtime::{Failure, NextAttempt};
use towpath_store::{Batch, Job, JobTable, NewJob};
use towpath_wire::ReceiptOutcome;

use super::settings::FileFeedSettings;
use crate::state::file_task::{FileTask, LARGE_FILE};

pub(crate) const SMALL_LANE: &str = "small";
pub(crate) const LARGE_LANE: &str = "large";
pub(crate) const HOOK_LANE: &str = "on_saved";

/// The job that carries out a task. Its key is the path, so one path's jobs run in order.
pub(crate) fn download_job(settings: &FileFeedSettings, task: FileTask) -> NewJob<FileTask> {
    let path = task.path();
    let claim = PriorityFactors {
        stated: task.item.put().map(|put| put.priority).unwrap_or_default(),
        kind: path.as_path().extension().and_then(OsStr::to_str),
        senders: &[settings.share.source.as_str()],
        ..PriorityFactors::default()
    };
    let head_start = settings.subscription.weights.head_start(&claim);
    NewJob {
        lane: if task.size() > LARGE_FILE {
            LARGE_LANE
        } else {
            SMALL_LANE
        },
        key: path.to_key(),
        label: path.to_string(),
        head_start,
        bytes: task.size(),
        payload: task,
    }
}

/// The job that calls `on_saved` for a saved file.
pub(crate) fn hook_job(task: FileTask) -> NewJob<FileTask> {
    NewJob {
        lane: HOOK_LANE,
        key: task.path().to_key(),
        label: task.path().to_string(),
        head_start: Default::default(),
        bytes: 0,
        payload: task,
    }
}

/// Schedules another try of a failed job, or parks it. Logs that, unless it only fails as before.
pub(crate) fn retry_or_park(
    settings: &FileFeedSettings,
    jobs: &JobTable<FileTask>,
    batch: &mut Batch,
    job: &Job<FileTask>,
    failure: &Failure,
) -> ReceiptOutcome {
    let outcome = match jobs.fail(batch, job, failure, settings.into.retry_for) {
        NextAttempt::RetryIn(_) => ReceiptOutcome::Retrying,
        NextAttempt::Park => ReceiptOutcome::Parked,
    };
    if outcome == ReceiptOutcome::Parked || job.reason.as_ref() != Some(failure.reason()) {
        tracing::warn!(
            "{}: {} is {outcome}: {}",
            settings.name,
            job.payload.item.path,
            failure.reason()
        );
    }
    outcome
}
