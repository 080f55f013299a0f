//! Scheduled work: verifications, retention, deadlines, scans and reports.
//!
//! [`Periodic`] says when the work is due, and an apalis worker runs it (see `worker`).

mod worker;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use futures_util::FutureExt;

use crate::time::{self, Instant};

/// With `TOWPATH_HASTE=n`, scheduled work runs n times as often, but no more than once a second.
/// The soak test sets it, since it runs the time of day that much faster.
static HASTE: LazyLock<u32> = LazyLock::new(|| time::factor_from("TOWPATH_HASTE"));

/// When recurring work is due. Each pause begins when a run ends, so runs never overlap, and those
/// that were missed while the node was stopped become one.
#[derive(Debug, Clone, Copy)]
pub struct Periodic {
    interval: Duration,
    cooldown_factor: u32,
    max_pause: Duration,
    /// How much of the first interval counts as passed at the start.
    passed_at_start: Duration,
}

impl Periodic {
    pub const HOURLY: Self = Self::every(Duration::from_secs(3600));
    pub const DAILY: Self = Self::every(Duration::from_secs(86_400));

    /// Runs at once, and then after each `interval`.
    pub const fn every(interval: Duration) -> Self {
        Self {
            interval,
            cooldown_factor: 0,
            max_pause: Duration::MAX,
            passed_at_start: Duration::MAX,
        }
    }

    /// Pauses for at least `factor` times as long as the last run took. With a factor of 9, the work
    /// takes a tenth of the time at most, however large it grows.
    pub const fn with_cooldown(self, factor: u32) -> Self {
        Self {
            cooldown_factor: factor,
            ..self
        }
    }

    /// Limits the pause that [`Self::with_cooldown`] can lead to. The interval itself is kept.
    pub const fn at_most(self, max_pause: Duration) -> Self {
        Self { max_pause, ..self }
    }

    /// Waits one interval before the first run.
    pub const fn delayed(self) -> Self {
        Self {
            passed_at_start: Duration::ZERO,
            ..self
        }
    }

    /// Makes the first run due one interval after `last_run`, which may lie before a restart.
    pub fn after(self, last_run: DateTime<Utc>) -> Self {
        let passed_at_start = (Utc::now() - last_run).to_std().unwrap_or_default();
        Self {
            passed_at_start,
            ..self
        }
    }

    /// The pause that follows a run of this length.
    pub fn pause_after(&self, took: Duration) -> Duration {
        let cooldown = took.saturating_mul(self.cooldown_factor);
        cooldown.min(self.max_pause).max(self.interval)
    }

    /// When the next run is due, for a run that started at `began` and ends now. This serves a loop
    /// that does the work between other things.
    pub fn next_run(&self, began: Instant) -> Instant {
        Instant::now() + self.pause_after(began.elapsed())
    }

    /// Runs `work` on this schedule, in the calling task, until it fails.
    pub async fn run<F>(self, mut work: impl FnMut() -> F + Send + 'static) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let first_pause = hastened(self.interval.saturating_sub(self.passed_at_start));
        let pause_after = move |took| hastened(self.pause_after(took));
        worker::run(
            first_pause,
            Box::new(pause_after),
            Box::new(move || work().boxed()),
        )
        .await
    }
}

fn hastened(pause: Duration) -> Duration {
    (pause / *HASTE).max(pause.min(Duration::from_secs(1)))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use anyhow::ensure;
    use chrono::TimeDelta;

    use super::*;
    use crate::lock;

    const MINUTE: Duration = Duration::from_secs(60);

    /// The minutes at which the first three runs start. The third one fails.
    async fn starts(schedule: Periodic, run_minutes: u32) -> Vec<u64> {
        let start = Instant::now();
        let starts = Arc::new(Mutex::new(Vec::new()));
        let recorded = starts.clone();
        let work = move || {
            let starts = recorded.clone();
            async move {
                lock(&starts).push((start.elapsed().as_secs_f64() / 60.0).round() as u64);
                time::sleep(MINUTE * run_minutes).await;
                ensure!(lock(&starts).len() < 3, "the third run fails");
                Ok(())
            }
        };
        let error = schedule.run(work).await.unwrap_err();
        assert_eq!(error.to_string(), "the third run fails");
        lock(&starts).clone()
    }

    #[tokio::test(start_paused = true)]
    async fn each_pause_begins_when_a_run_ends() {
        assert_eq!(starts(Periodic::HOURLY, 0).await, [0, 60, 120]);
        assert_eq!(starts(Periodic::HOURLY, 100).await, [0, 160, 320]);
        assert_eq!(starts(Periodic::HOURLY.delayed(), 0).await, [60, 120, 180]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_restart_neither_repeats_nor_skips_a_run() {
        let after = |minutes| Periodic::HOURLY.after(Utc::now() - TimeDelta::minutes(minutes));
        assert_eq!(starts(after(45), 0).await, [15, 75, 135]);
        assert_eq!(starts(after(1000), 0).await, [0, 60, 120]);
        // The last run lies in the future if the clock has been set back.
        assert_eq!(starts(after(-1000), 0).await, [60, 120, 180]);
    }

    #[tokio::test(start_paused = true)]
    async fn long_work_is_followed_by_a_longer_pause() {
        let schedule = Periodic::every(MINUTE * 10).with_cooldown(4);
        assert_eq!(starts(schedule, 1).await, [0, 11, 22]);
        assert_eq!(starts(schedule, 5).await, [0, 25, 50]);
        assert_eq!(starts(schedule.at_most(MINUTE * 15), 5).await, [0, 20, 40]);
    }
}
