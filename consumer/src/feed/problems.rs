//! The lines of `towpath status` about failing jobs, and about differences that were not repaired.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towpath_store::{JobBacklog, JobTable};
use towpath_wire::command::Verification;
use towpath_wire::{Cause, cause};

/// `backlog` is the sum over `job_sets`. The first set that has a failure gives the example.
pub(crate) async fn job_problems<T: Serialize + DeserializeOwned>(
    job_sets: &[&JobTable<T>],
    backlog: &JobBacklog,
    last_verification: Option<&Verification>,
) -> Result<Vec<Cause>> {
    let mut retried = None;
    let mut parked = None;
    for jobs in job_sets {
        retried = retried.or(jobs.last_failure(false).await?);
        parked = parked.or(jobs.last_failure(true).await?);
    }
    let mut problems = Vec::new();
    if let Some((item, why)) = retried {
        problems.push(cause!(
            "items-retrying",
            "{count} being retried, such as {item}: {why}",
            count = backlog.failing,
            item,
            why
        ));
    }
    if let Some((item, why)) = parked {
        problems.push(cause!(
            "items-parked",
            "{count} parked, such as {item}: {why}; see `towpath parked list`",
            count = backlog.parked,
            item,
            why
        ));
    }
    if let Some(verification) = last_verification
        && verification.remaining > 0
    {
        problems.push(cause!(
            "verification-left-differences",
            "the last verification left {count} different; run `towpath verify --repair`",
            count = verification.remaining
        ));
    }
    Ok(problems)
}
