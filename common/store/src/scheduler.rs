//! Runs one owner's jobs as they fall due.
//!
//! The owner drives it from its own loop and records each result itself, so that finishing a job
//! and noting what the job did are one commit.

use std::{collections::HashMap, pin::Pin, time::Duration};

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    task::{AbortHandle, Id, JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use towpath_wire::cause;

use crate::{Fault, Job, Jobs, failure::MAX_RETRY_DELAY, json_rows, now};

/// After this many failures in a row, a lane rests. A dead server must not keep a node busy.
const MAX_CONSECUTIVE_FAILURES: u32 = 64;
const LANE_COOLDOWN: Duration = Duration::from_secs(1);

/// Jobs in one lane never wait for those in another.
pub struct Lane {
    name: &'static str,
    concurrency: usize,
    consecutive_failures: u32,
    cooldown_until: Instant,
}

impl Lane {
    pub fn new(name: &'static str, width: usize) -> Self {
        Self {
            name,
            concurrency: width,
            consecutive_failures: 0,
            cooldown_until: Instant::now(),
        }
    }
}

type JobRunner<T, R> =
    Box<dyn Fn(&Job<T>) -> Pin<Box<dyn Future<Output = Result<R, Fault>> + Send>> + Send + Sync>;

pub struct Scheduler<T, R> {
    jobs: Jobs<T>,
    lanes: Vec<Lane>,
    runner: JobRunner<T, R>,
    tasks: JoinSet<Result<R, Fault>>,
    running: HashMap<Id, RunningJob<T>>,
    /// The keys of the results last given. Their jobs are in the table until the owner has committed.
    uncommitted_keys: Vec<String>,
    changed: watch::Receiver<()>,
    /// When the table is worth another look, even if nothing is added to it.
    next_poll: Option<Instant>,
}

struct RunningJob<T> {
    job: Job<T>,
    lane: usize,
    task: AbortHandle,
    cancelled: bool,
}

impl<T: Serialize + DeserializeOwned, R: Send + 'static> Scheduler<T, R> {
    pub fn new<F>(
        jobs: Jobs<T>,
        lanes: Vec<Lane>,
        work: impl Fn(&Job<T>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, Fault>> + Send + 'static,
    {
        Self {
            changed: jobs.store.wakers.listen(&jobs.owner),
            jobs,
            lanes,
            runner: Box::new(move |job| Box::pin(work(job))),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            uncommitted_keys: Vec::new(),
            next_poll: Some(Instant::now()),
        }
    }

    /// Starts the jobs that are due, as far as their lanes have room.
    pub async fn start_due(&mut self) -> Result<()> {
        if !self.changed.has_changed()? && self.next_poll.is_none_or(|time| time > Instant::now()) {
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

    /// Returns when the lane should be looked at again.
    async fn start_lane(&mut self, lane: usize) -> Result<Option<Instant>> {
        let Lane {
            name,
            concurrency: width,
            cooldown_until: rests_until,
            ..
        } = self.lanes[lane];
        let room = width
            - self
                .running
                .values()
                .filter(|running| running.lane == lane)
                .count();
        if room == 0 || rests_until > Instant::now() {
            return Ok((room > 0).then_some(rests_until));
        }
        let due = "SELECT * FROM jobs AS job INDEXED BY jobs_due
            WHERE NOT parked AND owner = ?1 AND lane = ?2 AND due_at <= ?3
                AND +key NOT IN (SELECT value FROM jsonb_each(?4))
                AND NOT EXISTS (SELECT 1 FROM jobs INDEXED BY jobs_by_key
                    WHERE owner = ?1 AND key = job.key AND id < job.id AND NOT parked)
            ORDER BY due_at - head_start LIMIT ?5";
        let (store, owner, now) = (&self.jobs.store, &self.jobs.owner, now());
        let busy = json_rows(
            self.running
                .values()
                .map(|running| &running.job.key)
                .chain(&self.uncommitted_keys),
        );
        let query = sqlx::query(due)
            .bind(owner)
            .bind(name)
            .bind(now)
            .bind(busy)
            .bind(room as u32);
        let rows = query.fetch_all(store.reader()).await?;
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

        let next = "SELECT min(due_at) FROM jobs WHERE NOT parked AND owner = ? AND lane = ? AND due_at > ?";
        let next: Option<i64> = sqlx::query_scalar(next)
            .bind(owner)
            .bind(name)
            .bind(now)
            .fetch_one(store.reader())
            .await?;
        let wait = next.map(|next| Duration::from_millis(next.abs_diff(now)));
        if wait.is_some_and(|wait| wait > MAX_RETRY_DELAY) {
            // No pause is that long, so the clock has been set back.
            let sql = "UPDATE jobs SET due_at = ?2 WHERE NOT parked AND owner = ?1 AND due_at > ?2";
            store
                .commit([sqlx::query(sql).bind(owner.clone()).bind(now)])
                .await?;
            return Ok(Some(Instant::now()));
        }
        Ok(wait.map(|wait| Instant::now() + wait))
    }

    /// Waits for jobs to end. It returns none when [`Self::start_due`] should be called.
    /// Nothing is lost if the wait is given up. Results must be committed before the next call.
    pub async fn finished(&mut self) -> Vec<(Job<T>, Result<R, Fault>)> {
        if !std::mem::take(&mut self.uncommitted_keys).is_empty() {
            self.next_poll = Some(Instant::now());
        }
        let first = tokio::select! {
            biased;
            Some(ended) = self.tasks.join_next_with_id() => Some(ended),
            _ = self.changed.changed() => None,
            () = std::future::ready(()), if self.next_poll.is_some_and(|time| time <= Instant::now()) => None,
            () = sleep_until(self.next_poll.unwrap_or_else(Instant::now)), if self.next_poll.is_some() => None,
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

    fn record_result(
        &mut self,
        ended: Result<(Id, Result<R, Fault>), JoinError>,
    ) -> Option<(Job<T>, Result<R, Fault>)> {
        let (id, result) = ended.unwrap_or_else(|error| {
            (
                error.id(),
                Err(Fault::Unlikely(cause!("bug", "a bug: {why}", why = error))),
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
            lane.cooldown_until = Instant::now() + towpath_wire::jitter(LANE_COOLDOWN);
        }
        self.uncommitted_keys.push(running.job.key.clone());
        Some((running.job, result))
    }

    /// Stops these jobs if they run. Their results are never given.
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

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }
}
