//! What a feed says about itself, in the same terms for every kind of data.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towpath_store::{JobBacklog, JobTable};
use towpath_wire::command::Verification;
use towpath_wire::{Cause, CollectedChanges, JournalOffset};

/// How far a feed has come. Its producer is told this.
#[derive(Clone, Default)]
pub(crate) struct FeedProgress {
    /// The feed knows of every change up to here.
    pub(crate) checkpoint: Option<JournalOffset>,
    /// How many files, or batches of rows, are known and not yet saved.
    pub(crate) backlog: u64,
    pub(crate) parked: u64,
    /// For a collector: what the producer no longer needs to hold.
    pub(crate) collected: Option<CollectedChanges>,
    /// How much of the feed's time one report takes. Waiting for its turn does not count.
    pub(crate) cost: Duration,
}

/// The facts from which a feed's entry in `towpath status` is made.
#[derive(Clone, Default)]
pub(crate) struct FeedCondition {
    /// The destination, without any password.
    pub(crate) location: String,
    /// Why the feed cannot write.
    pub(crate) halted: Option<Cause>,
    /// What the feed cannot go on without, such as its broker, its producer or its disk.
    pub(crate) waiting_for: Vec<Cause>,
    /// Problems that do not stop the feed.
    pub(crate) warnings: Vec<Cause>,
    /// Problems that name what is late or different. They are listed last.
    pub(crate) delays: Vec<Cause>,
    pub(crate) notes: Vec<Cause>,
    pub(crate) is_first_sync: bool,
    /// The feed has, or may have, work that is neither a job nor counted in `unwritten`.
    pub(crate) is_behind: bool,
    pub(crate) checkpoint: u64,
    pub(crate) head: u64,
    pub(crate) jobs: JobBacklog,
    pub(crate) failed_jobs: FailedJobExamples,
    /// The part of the backlog that is not among the jobs.
    pub(crate) unwritten: u64,
    pub(crate) backlog_bytes: u64,
    pub(crate) lag_seconds: u64,
    pub(crate) last_verification: Option<Verification>,
    /// How many differences are known apart from the last verification.
    pub(crate) known_differences: u64,
    /// How many files or rows were saved, and how many bytes came, since the feed started.
    pub(crate) saved: u64,
    pub(crate) received_bytes: u64,
    /// Why content comes over the broker, if it does.
    pub(crate) via_broker: Option<String>,
}

/// The label and the reason of one job that is being retried, and of one that is parked.
#[derive(Clone, Default)]
pub(crate) struct FailedJobExamples {
    pub(crate) retried: Option<(String, Cause)>,
    pub(crate) parked: Option<(String, Cause)>,
}

impl FailedJobExamples {
    /// The first table that has a failure gives the example.
    pub(crate) async fn read<T: Serialize + DeserializeOwned>(
        tables: &[&JobTable<T>],
    ) -> Result<Self> {
        let mut examples = Self::default();
        for jobs in tables {
            examples.retried = examples.retried.or(jobs.last_failure(false).await?);
            examples.parked = examples.parked.or(jobs.last_failure(true).await?);
        }
        Ok(examples)
    }
}
