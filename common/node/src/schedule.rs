//! Periodic work, by the calendar's clock.

use std::{sync::LazyLock, time::Duration};

use apalis_cron::{CronScheduler, Schedule, Tick};
use chrono::{DateTime, Utc};
use futures_util::{Stream, StreamExt};

/// With `TOWPATH_HASTE=n`, all of it is done n times as often. That is for a soak whose clock runs as fast.
static HASTE: LazyLock<u32> = LazyLock::new(|| {
    std::env::var("TOWPATH_HASTE")
        .ok()
        .and_then(|haste| haste.parse().ok())
        .unwrap_or(1)
        .max(1)
});

/// Ticks one `period` after `last`, which may lie before a restart, and from then on one `period`
/// after each tick was handled. Ticks that were missed come as one.
pub fn every(period: Duration, last: DateTime<Utc>) -> impl Stream<Item = ()> + Send + Unpin {
    let ticks = futures_util::stream::unfold(Some(last), move |last| async move {
        let now = Utc::now();
        let due = last.unwrap_or(now).min(now) + period / *HASTE;
        // A time that has passed is an error to the scheduler, and means "now" to us.
        Box::pin(CronScheduler::new(Once(Some(due))).into_stream())
            .next()
            .await;
        Some(((), None))
    });
    Box::pin(ticks)
}

#[derive(Clone)]
struct Once(Option<DateTime<Utc>>);

impl<Zone> Schedule<Zone> for Once {
    fn next_tick(&mut self, _: &Zone) -> Option<Tick<Zone>> {
        self.0
            .take()
            .map(|time| Tick::new((time.timestamp_millis().max(0) as u64).div_ceil(1000)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_overdue_tick_comes_at_once_and_the_next_a_period_later() {
        let mut daily = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
        tokio::time::timeout(Duration::from_secs(60), daily.next())
            .await
            .unwrap();

        let (start, period) = (Utc::now(), Duration::from_secs(1));
        every(period, start).take(2).count().await;
        assert!(Utc::now() >= start + period * 2);
    }
}
