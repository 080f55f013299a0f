//! The values of the job table: a new job, a stored job, and the totals of an owner's jobs. Times
//! are in milliseconds since 1970.

use anyhow::Result;
use chrono::TimeDelta;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_wire::Cause;

/// A job that is to be added.
pub struct NewJob<T> {
    /// The scheduler's lane that runs the job. Jobs in one lane never wait for those in another.
    pub lane: &'static str,
    /// Jobs with the same key run one at a time, oldest first.
    pub key: String,
    /// What `towpath parked list` calls the job.
    pub label: String,
    /// Gives the job priority. Of the jobs that are due, the one that has waited longest goes
    /// first, and this is added to the job's wait.
    pub head_start: TimeDelta,
    /// How much the job adds to the backlog's size.
    pub bytes: u64,
    pub payload: T,
}

/// A job as it is in the table.
#[derive(Debug, Clone)]
pub struct Job<T> {
    pub id: i64,
    pub key: String,
    pub payload: T,
    /// How many attempts have failed.
    pub attempts: u32,
    /// Whether the job has failed for good, and waits for an operator.
    pub parked: bool,
    /// Why the last attempt failed.
    pub reason: Option<Cause>,
    /// When the job began to fail. Its deadline counts from then. `None` while it waits for another
    /// job.
    pub failing_since: Option<i64>,
    pub created_at: i64,
}

impl<T: DeserializeOwned> Job<T> {
    pub(crate) fn from_row(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            key: row.try_get("key")?,
            payload: serde_json::from_str(row.try_get("payload")?)?,
            attempts: row.try_get("attempts")?,
            parked: row.try_get("parked")?,
            reason: Cause::from_optional_stored(
                row.try_get("reason")?,
                row.try_get("reason_coded")?,
            ),
            failing_since: row.try_get("failing_since")?,
            created_at: row.try_get("created_at")?,
        })
    }
}

/// Totals of one owner's jobs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobBacklog {
    /// How many jobs are not parked.
    pub jobs: u64,
    pub bytes: u64,
    /// When the oldest job that is not parked was created.
    pub oldest: Option<i64>,
    /// When the oldest job that has never failed was created.
    pub oldest_untried: Option<i64>,
    /// How many jobs have failed and will be tried again.
    pub failing: u64,
    pub parked: u64,
}

/// The backlog of two owners together.
impl std::ops::Add for JobBacklog {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let earlier = |ours: Option<i64>, theirs| ours.into_iter().chain(theirs).min();
        Self {
            jobs: self.jobs + other.jobs,
            bytes: self.bytes.saturating_add(other.bytes),
            oldest: earlier(self.oldest, other.oldest),
            oldest_untried: earlier(self.oldest_untried, other.oldest_untried),
            failing: self.failing + other.failing,
            parked: self.parked + other.parked,
        }
    }
}
