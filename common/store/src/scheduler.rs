//! Runs one owner's jobs as they fall due.
//!
//! The owner drives the scheduler from its own loop: it calls [`JobScheduler::start_due`], waits
//! for [`JobScheduler::finished`], and commits the results. So the end of a job and the record of
//! what it did are one commit.

use std::collections::HashMap;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::sqlite::SqliteRow;
use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use towpath_runtime::Failure;
use towpath_runtime::time::{self, Instant, sleep_until};
use towpath_wire::cause;

use crate::{Job, JobTable, json_rows, now};

/// After this many failures in a row, a lane starts no job during the cooldown. A dead server must
/// not keep a node busy.
const MAX_CONSECUTIVE_FAILURES: u32 = 64;
const LANE_COOLDOWN: Duration = Duration::from_secs(1);

/// A class of jobs with its own limit on how many run at once. Jobs in one lane never wait for
/// those in another.
pub struct JobLane {
    name: &'static str,
    concurrency: usize,
    consecutive_failures: u32,
    cooldown_until: Instant,
}

impl JobLane {
    pub fn new(name: &'static str, concurrency: usize) -> Self {
        Self {
            name,
            concurrency,
            consecutive_failures: 0,
            cooldown_until: Instant::now(),
        }
    }
}

type JobRunner<T, R> =
    Box<dyn Fn(&Job<T>) -> Pin<Box<dyn Future<Output = Result<R, Failure>> + Send>> + Send + Sync>;

/// Runs jobs whose payloads are `T`, and whose results are `R`.
pub struct JobScheduler<T, R> {
    jobs: JobTable<T>,
    lanes: Vec<JobLane>,
    runner: JobRunner<T, R>,
    tasks: JoinSet<Result<R, Failure>>,
    running: HashMap<Id, RunningJob<T>>,
    /// The keys of the results that were last returned. Their jobs are in the table until the owner
    /// has committed, and must not start again.
    uncommitted_keys: Vec<String>,
    /// The jobs whose peers have asked for a wait, by id, each with the end of that wait.
    throttled: HashMap<i64, Instant>,
    /// Signals each commit that changes this owner's jobs.
    changed: watch::Receiver<()>,
    /// When the table must be read again, even if nothing in it changes.
    next_poll: Option<Instant>,
}

struct RunningJob<T> {
    job: Job<T>,
    /// The index in `JobScheduler::lanes`.
    lane: usize,
    task: AbortHandle,
    cancelled: bool,
}

impl<T: Serialize + DeserializeOwned, R: Send + 'static> JobScheduler<T, R> {
    /// `run` starts one attempt at a job. Each attempt runs as a task of its own.
    pub fn new<F>(
        jobs: JobTable<T>,
        lanes: Vec<JobLane>,
        run: impl Fn(&Job<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        Self {
            changed: jobs.store.listen(&jobs.owner),
            jobs,
            lanes,
            runner: Box::new(move |job| Box::pin(run(job))),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            uncommitted_keys: Vec::new(),
            throttled: HashMap::new(),
            next_poll: Some(Instant::now()),
        }
    }

    /// Starts the jobs that are due, as far as their lanes have room.
    pub async fn start_due(&mut self) -> Result<()> {
        let is_poll_due = self.next_poll.is_some_and(|time| time <= Instant::now());
        if !self.changed.has_changed()? && !is_poll_due {
            return Ok(());
        }
        self.changed.mark_unchanged();
        self.next_poll = None;
        for lane in 0..self.lanes.len() {
            let next = self.start_lane(lane).await?;
            self.next_poll = self.next_poll.into_iter().chain(next).min();
        }
        Ok(())
    }

    /// Starts the due jobs of one lane. Returns when to poll the lane again, or `None` if only a
    /// change of the table or the end of a job can give it work.
    async fn start_lane(&mut self, lane: usize) -> Result<Option<Instant>> {
        let JobLane {
            name,
            concurrency,
            cooldown_until,
            ..
        } = self.lanes[lane];
        let running = self.running.values().filter(|running| running.lane == lane);
        let room = concurrency - running.count();
        if room == 0 {
            return Ok(None);
        }
        if cooldown_until > Instant::now() {
            return Ok(Some(cooldown_until));
        }
        let now = now();
        let rows = self.due_rows(name, now, room).await?;
        for row in &rows {
            let job = Job::from_row(row)?;
            let task = self.tasks.spawn((self.runner)(&job));
            self.running.insert(
                task.id(),
                RunningJob {
                    job,
                    lane,
                    task,
                    cancelled: false,
                },
            );
        }
        if rows.len() == room {
            return Ok(None);
        }
        self.next_due(name, now).await
    }

    /// Reads the jobs that may start now, the most pressing first. A job must wait while another
    /// with its key is running, or is older and not parked.
    async fn due_rows(&mut self, lane: &str, now: i64, limit: usize) -> Result<Vec<SqliteRow>> {
        let sql = "SELECT * FROM jobs AS job INDEXED BY jobs_due
            WHERE NOT parked AND owner = ?1 AND lane = ?2 AND due_at <= ?3
                AND +key NOT IN (SELECT value FROM jsonb_each(?4))
                AND NOT EXISTS (SELECT 1 FROM jobs INDEXED BY jobs_by_key
                    WHERE owner = ?1 AND key = job.key AND id < job.id AND NOT parked)
            ORDER BY due_at - head_start LIMIT ?5";
        let running_keys = self.running.values().map(|running| &running.job.key);
        let busy_keys = json_rows(running_keys.chain(&self.uncommitted_keys));
        let query = sqlx::query(sql)
            .bind(&self.jobs.owner)
            .bind(lane)
            .bind(now)
            .bind(busy_keys)
            .bind(limit as u32);
        Ok(query.fetch_all(self.jobs.store.reader()).await?)
    }

    /// When the next job of a lane falls due, if any is waiting for a retry.
    async fn next_due(&mut self, lane: &str, now: i64) -> Result<Option<Instant>> {
        let JobTable { store, owner, .. } = &self.jobs;
        let sql = "SELECT min(due_at) FROM jobs
            WHERE NOT parked AND owner = ? AND lane = ? AND due_at > ?";
        let query = sqlx::query_scalar(sql).bind(owner).bind(lane).bind(now);
        let due_at: Option<i64> = query.fetch_one(store.reader()).await?;
        let Some(due_at) = due_at else {
            return Ok(None);
        };
        let wait = Duration::from_millis(due_at.abs_diff(now));
        if wait <= time::real(Failure::MAX_RETRY_DELAY) {
            return Ok(Some(Instant::now() + on_node_clock(wait)));
        }
        // Only a throttled job is delayed that long. For any other, the clock has been set back.
        self.throttled.retain(|_, until| *until > Instant::now());
        let sql = "UPDATE jobs SET due_at = ?2 WHERE NOT parked AND owner = ?1 AND due_at > ?2
            AND id NOT IN (SELECT value FROM jsonb_each(?3))";
        let make_due = sqlx::query(sql)
            .bind(owner.clone())
            .bind(now)
            .bind(json_rows(self.throttled.keys()));
        if store.commit([make_due]).await? > 0 {
            return Ok(Some(Instant::now()));
        }
        Ok(Some(Instant::now() + Failure::MAX_RETRY_DELAY))
    }

    /// Waits for jobs to end, and returns their results, which the caller must commit before its
    /// next call. An empty list means that [`Self::start_due`] should be called. Cancelling the
    /// wait loses nothing.
    pub async fn finished(&mut self) -> Vec<(Job<T>, Result<R, Failure>)> {
        if !std::mem::take(&mut self.uncommitted_keys).is_empty() {
            self.next_poll = Some(Instant::now());
        }
        let is_poll_due = self.next_poll.is_some_and(|time| time <= Instant::now());
        let poll_time = self.next_poll.unwrap_or_else(Instant::now);
        let first = tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next_with_id() => Some(ended),
            _ = self.changed.changed() => None,
            () = std::future::ready(()), if is_poll_due => None,
            () = sleep_until(poll_time), if self.next_poll.is_some() => None,
        };
        self.next_poll = Some(Instant::now());
        let ended: Vec<_> = first
            .into_iter()
            .chain(std::iter::from_fn(|| self.tasks.try_join_next_with_id()))
            .collect();
        ended
            .into_iter()
            .filter_map(|ended| self.record_result(ended))
            .collect()
    }

    /// Updates the lane for a task that has ended. Returns `None` if the job was cancelled. A panic
    /// counts as a failure.
    fn record_result(
        &mut self,
        ended: Result<(Id, Result<R, Failure>), JoinError>,
    ) -> Option<(Job<T>, Result<R, Failure>)> {
        let (id, result) = ended.unwrap_or_else(|error| {
            (
                error.id(),
                Err(Failure::Persistent(cause!(
                    "bug",
                    "a bug: {why}",
                    why = error
                ))),
            )
        });
        let running = self
            .running
            .remove(&id)
            .filter(|running| !running.cancelled)?;
        let lane = &mut self.lanes[running.lane];
        lane.consecutive_failures = if result.is_ok() {
            0
        } else {
            lane.consecutive_failures + 1
        };
        if lane.consecutive_failures == MAX_CONSECUTIVE_FAILURES {
            lane.consecutive_failures = 0;
            lane.cooldown_until = Instant::now() + towpath_runtime::jitter(LANE_COOLDOWN);
        }
        if let Err(Failure::Throttled(_, wait)) = &result {
            let now = Instant::now();
            self.throttled.retain(|_, until| *until > now);
            self.throttled
                .extend(now.checked_add(*wait).map(|until| (running.job.id, until)));
        }
        self.uncommitted_keys.push(running.job.key.clone());
        Some((running.job, result))
    }

    /// Stops these jobs if they are running. Their results are never returned.
    pub fn cancel(&mut self, ids: &[i64]) {
        for running in self
            .running
            .values_mut()
            .filter(|running| ids.contains(&running.job.id))
        {
            running.cancelled = true;
            running.task.abort();
        }
    }

    /// Whether no job is running.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }
}

/// How far the node's clock runs while the time of day advances by `real_time`. This is the inverse
/// of [`time::real`].
fn on_node_clock(real_time: Duration) -> Duration {
    let hour = Duration::from_secs(3600);
    real_time.mul_f64(hour.div_duration_f64(time::real(hour)))
}
