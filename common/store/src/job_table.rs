//! The job table: work that a node has promised to do, and that survives a restart.
//!
//! Each job has an *owner*, such as one feed, which alone understands its payload. The methods that
//! change jobs only add statements to a batch. So the owner can commit a job's end together with
//! its effects. Times are in milliseconds since 1970.

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row;
use towpath_runtime::{Failure, NextAttempt, jitter, time};
use towpath_wire::Cause;

use crate::{Batch, Job, JobBacklog, NewJob, Store, json_rows, now};

/// One owner's jobs, whose payloads are `T`.
pub struct JobTable<T> {
    pub(crate) store: Store,
    pub(crate) owner: String,
    payload: PhantomData<fn() -> T>,
}

impl<T> Clone for JobTable<T> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            owner: self.owner.clone(),
            payload: PhantomData,
        }
    }
}

impl<T: Serialize + DeserializeOwned> JobTable<T> {
    pub fn new(store: &Store, owner: String) -> Self {
        Self {
            store: store.clone(),
            owner,
            payload: PhantomData,
        }
    }

    /// Adds jobs that are due at once.
    pub fn add(&self, batch: &mut Batch, jobs: &[NewJob<T>]) {
        if jobs.is_empty() {
            return;
        }
        let rows = jobs.iter().map(|job| {
            (
                job.lane,
                &job.key,
                &job.label,
                job.head_start.num_milliseconds(),
                job.bytes,
                &job.payload,
            )
        });
        let sql = "INSERT INTO jobs
            (owner, lane, key, label, head_start, bytes, payload, created_at, due_at)
            SELECT ?1, value->>0, value->>1, value->>2, value->>3, value->>4, value->5, ?2, ?2
            FROM jsonb_each(?3)";
        batch.push(
            sqlx::query(sql)
                .bind(self.owner.clone())
                .bind(now())
                .bind(json_rows(rows)),
        );
        batch.wake(&self.owner);
    }

    /// Takes pairs of a key and a time. The latest job with that key then counts as created at that
    /// time, if that is earlier. It also counts as due since then, unless it has failed.
    pub fn backdate(&self, batch: &mut Batch, times: impl ExactSizeIterator<Item = (String, i64)>) {
        let sql = "UPDATE jobs SET created_at = min(created_at, since),
            due_at = iif(attempts, due_at, min(due_at, since))
            FROM (SELECT value->>1 AS since,
                    (SELECT max(id) FROM jobs INDEXED BY jobs_by_key WHERE owner = ?1
                        AND jobs.key = value->>0) AS latest
                FROM jsonb_each(?2))
            WHERE id = latest";
        if times.len() > 0 {
            batch.push(
                sqlx::query(sql)
                    .bind(self.owner.clone())
                    .bind(json_rows(times)),
            );
        }
    }

    /// Adds a job that can never succeed, as parked. Only the newest `limit` parked jobs of its
    /// lane are kept.
    pub fn add_parked(&self, batch: &mut Batch, job: NewJob<T>, reason: &Cause, limit: u32) {
        let lane = job.lane;
        self.add(batch, &[job]);
        let park = "UPDATE jobs SET parked = 1, attempts = 1, reason = ?, reason_coded = ?
            WHERE id = last_insert_rowid()";
        batch.push(
            sqlx::query(park)
                .bind(reason.to_string())
                .bind(reason.stored_code()),
        );
        let trim = "DELETE FROM jobs WHERE id IN
            (SELECT id FROM jobs WHERE parked AND owner = ? AND lane = ?
            ORDER BY id DESC LIMIT -1 OFFSET ?)";
        batch.push(
            sqlx::query(trim)
                .bind(self.owner.clone())
                .bind(lane)
                .bind(limit),
        );
    }

    /// Adds jobs whose first attempt was made outside the table, and has failed. Each replaces any
    /// job with its key.
    pub fn add_failed(&self, batch: &mut Batch, jobs: &[(NewJob<T>, Failure)]) {
        self.finish_keys(batch, jobs.iter().map(|(job, _)| &job.key));
        let rows = jobs.iter().map(|(job, failure)| {
            // A job without a delay is parked.
            let delay = match failure.next_attempt(0, Duration::ZERO, Duration::MAX) {
                NextAttempt::RetryIn(delay) => Some(time::real(delay).as_millis() as u64),
                NextAttempt::Park => None,
            };
            (
                job.lane,
                &job.key,
                &job.label,
                job.head_start.num_milliseconds(),
                job.bytes,
                &job.payload,
                failure.reason(),
                delay,
                failure.reason().stored_code(),
            )
        });
        let sql = "INSERT INTO jobs
            (owner, lane, key, label, head_start, bytes, payload, reason, parked, due_at,
            created_at, failing_since, attempts, reason_coded)
            SELECT ?1, value->>0, value->>1, value->>2, value->>3, value->>4, value->5, value->>6,
                value->>7 IS NULL, ?2 + coalesce(value->>7, 0), ?2, ?2, 1, value->>8
            FROM jsonb_each(?3)";
        batch.push(
            sqlx::query(sql)
                .bind(self.owner.clone())
                .bind(now())
                .bind(json_rows(rows)),
        );
        batch.wake(&self.owner);
    }

    /// Removes the jobs with these keys, parked ones too.
    pub fn finish_keys(&self, batch: &mut Batch, keys: impl IntoIterator<Item = impl Serialize>) {
        let sql = "DELETE FROM jobs WHERE owner = ? AND key IN (SELECT value FROM jsonb_each(?))";
        batch.push(
            sqlx::query(sql)
                .bind(self.owner.clone())
                .bind(json_rows(keys)),
        );
    }

    /// Removes jobs that are done, or no longer wanted.
    pub fn finish(&self, batch: &mut Batch, ids: &[i64]) {
        if !ids.is_empty() {
            let sql = "DELETE FROM jobs WHERE id IN (SELECT value FROM jsonb_each(?))";
            batch.push(sqlx::query(sql).bind(json_rows(ids)));
            batch.wake(&self.owner);
        }
    }

    /// Removes the older jobs that have the same key as one of these, such as parked jobs that
    /// these have overtaken.
    pub fn finish_earlier(&self, batch: &mut Batch, ids: &[i64]) {
        let sql = "DELETE FROM jobs WHERE id IN (SELECT earlier.id FROM jsonb_each(?)
            CROSS JOIN jobs AS later ON later.id = value
            CROSS JOIN jobs AS earlier ON earlier.owner = later.owner AND earlier.key = later.key
            AND earlier.id < later.id)";
        if !ids.is_empty() {
            batch.push(sqlx::query(sql).bind(json_rows(ids)));
        }
    }

    /// Records a failed attempt. The job is retried after a delay, or parked, at the latest when it
    /// has been failing for `deadline`. Returns which of the two.
    pub fn fail(
        &self,
        batch: &mut Batch,
        job: &Job<T>,
        failure: &Failure,
        deadline: Duration,
    ) -> NextAttempt {
        let now = now();
        let since = job.failing_since.map_or(now, |since| since.min(now));
        let failing_for = Duration::from_millis(now.abs_diff(since));
        let decision = failure.next_attempt(job.attempts, failing_for, deadline);
        let delay = match (decision, failure) {
            // Jitter would shorten the wait that the peer has asked for.
            (NextAttempt::RetryIn(delay), Failure::Throttled(..)) => delay,
            (NextAttempt::RetryIn(delay), _) => jitter(delay),
            (NextAttempt::Park, _) => Duration::ZERO,
        };
        let delay_millis = i64::try_from(time::real(delay).as_millis()).unwrap_or(i64::MAX);
        // The time that a job waits for another does not count towards its deadline.
        let failing_since = match failure {
            Failure::Blocked(_) => None,
            _ => Some(since),
        };
        let sql = "UPDATE jobs SET attempts = attempts + 1, failing_since = ?, reason = ?,
            reason_coded = ?, due_at = ?, parked = ? WHERE id = ?";
        batch.push(
            sqlx::query(sql)
                .bind(failing_since)
                .bind(failure.reason().to_string())
                .bind(failure.reason().stored_code())
                .bind(now.saturating_add(delay_millis))
                .bind(decision == NextAttempt::Park)
                .bind(job.id),
        );
        batch.wake(&self.owner);
        decision
    }

    /// Resets the count of attempts to 1 for each job that is failing and not parked.
    pub fn reset_attempts(&self, batch: &mut Batch) {
        let sql = "UPDATE jobs SET attempts = 1 WHERE owner = ? AND NOT parked AND attempts > 1";
        batch.push(sqlx::query(sql).bind(self.owner.clone()));
    }

    /// Makes all of this owner's parked jobs due again, with no failed attempts.
    pub fn unpark_all(&self, batch: &mut Batch) {
        let sql = "UPDATE jobs
            SET parked = 0, attempts = 0, failing_since = NULL, reason = NULL, due_at = ?
            WHERE owner = ? AND parked";
        batch.push(sqlx::query(sql).bind(now()).bind(self.owner.clone()));
        batch.wake(&self.owner);
    }

    /// Transfers all the jobs to another owner.
    pub fn transfer_to(&self, batch: &mut Batch, new_owner: &Self) {
        batch.push(
            sqlx::query("UPDATE jobs SET owner = ? WHERE owner = ?")
                .bind(new_owner.owner.clone())
                .bind(self.owner.clone()),
        );
        batch.wake(&new_owner.owner);
    }

    /// Removes all of this owner's jobs, parked ones too.
    pub fn clear(&self, batch: &mut Batch) {
        batch.push(sqlx::query("DELETE FROM jobs WHERE owner = ?").bind(self.owner.clone()));
    }

    /// The jobs that have one of these keys, parked ones too, oldest first.
    pub async fn with_keys(&self, keys: impl IntoIterator<Item = String>) -> Result<Vec<Job<T>>> {
        let sql = "SELECT * FROM jobs WHERE owner = ? AND key IN (SELECT value FROM jsonb_each(?))
            ORDER BY +id";
        let rows = sqlx::query(sql)
            .bind(&self.owner)
            .bind(json_rows(keys))
            .fetch_all(self.store.reader())
            .await?;
        rows.iter().map(Job::from_row).collect()
    }

    /// The payloads of the newest jobs, parked ones too.
    pub async fn latest_payloads(&self, limit: u32) -> Result<Vec<T>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE owner = ? ORDER BY +id DESC LIMIT ?");
        let rows = query
            .bind(&self.owner)
            .bind(limit)
            .fetch_all(self.store.reader())
            .await?;
        rows.iter()
            .map(|row| Ok(Job::from_row(row)?.payload))
            .collect()
    }

    /// The lowest values of a number in the payloads, in ascending order. `field` is a JSON path,
    /// such as `$.seq`. With `only_untried`, jobs that have failed are left out.
    pub async fn lowest_payload_values(
        &self,
        field: &str,
        only_untried: bool,
        limit: u32,
    ) -> Result<Vec<u64>> {
        let sql = "SELECT payload->>? FROM jobs WHERE owner = ? AND (attempts = 0 OR NOT ?)
            ORDER BY 1 LIMIT ?";
        let query = sqlx::query_scalar(sql)
            .bind(field)
            .bind(&self.owner)
            .bind(only_untried)
            .bind(limit);
        Ok(query.fetch_all(self.store.reader()).await?)
    }

    /// Whether this owner has any job, parked or not.
    pub async fn has_jobs(&self) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM jobs WHERE owner = ?)")
            .bind(&self.owner);
        Ok(query.fetch_one(self.store.reader()).await?)
    }

    pub async fn backlog(&self) -> Result<JobBacklog> {
        let sql = "SELECT count(*) FILTER (WHERE NOT parked) AS jobs,
                total(bytes) FILTER (WHERE NOT parked) AS bytes,
                min(created_at) FILTER (WHERE NOT parked) AS oldest,
                min(created_at) FILTER (WHERE attempts = 0) AS oldest_untried,
                count(*) FILTER (WHERE attempts > 0 AND NOT parked) AS failing,
                count(*) FILTER (WHERE parked) AS parked_jobs
            FROM jobs WHERE owner = ?";
        let query = sqlx::query(sql).bind(&self.owner);
        let row = query.fetch_one(self.store.reader()).await?;
        Ok(JobBacklog {
            jobs: row.try_get("jobs")?,
            // `total` gives a float, and so cannot overflow.
            bytes: row.try_get::<f64, _>("bytes")? as u64,
            oldest: row.try_get("oldest")?,
            oldest_untried: row.try_get("oldest_untried")?,
            failing: row.try_get("failing")?,
            parked: row.try_get("parked_jobs")?,
        })
    }

    /// When the oldest job that is not parked was made, and its label.
    pub async fn oldest(&self) -> Result<Option<(i64, String)>> {
        let sql = "SELECT created_at, label FROM jobs WHERE owner = ? AND NOT parked
            ORDER BY created_at LIMIT 1";
        Ok(sqlx::query_as(sql)
            .bind(&self.owner)
            .fetch_optional(self.store.reader())
            .await?)
    }

    /// The label and reason of the latest failure, among the parked jobs or among the others.
    pub async fn last_failure(&self, parked: bool) -> Result<Option<(String, Cause)>> {
        let sql = "SELECT label, reason, reason_coded FROM jobs WHERE owner = ? AND parked = ?
            AND attempts > 0
            ORDER BY due_at DESC LIMIT 1";
        let row = sqlx::query_as(sql)
            .bind(&self.owner)
            .bind(parked)
            .fetch_optional(self.store.reader())
            .await?;
        Ok(row.map(|(label, reason, coded)| (label, Cause::from_stored(reason, coded))))
    }
}
