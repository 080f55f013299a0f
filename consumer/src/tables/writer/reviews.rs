//! When a writer makes sure that its destination still has its tables as they were.

use std::time::Duration;

use towpath_runtime::Periodic;
use towpath_runtime::time::Instant;

/// The reviews of all a subscription's feeds together take at most about a twentieth of the time.
const COOLDOWN_FACTOR: u32 = 20;
const REVIEWS: Periodic = Periodic::every(Duration::from_secs(20)).with_cooldown(COOLDOWN_FACTOR);
/// While rows are refused, somebody is likely to alter a table.
const REVIEWS_WHILE_REFUSED: Periodic =
    Periodic::every(Duration::from_secs(3)).with_cooldown(COOLDOWN_FACTOR);

pub(super) struct ReviewSchedule {
    /// How many feeds the subscription had when the writer was opened.
    feed_count: u32,
    last_ended_at: Instant,
    last_took: Duration,
}

impl ReviewSchedule {
    /// Opening the sink counts as the first review.
    pub(super) fn new(feed_count: usize) -> Self {
        Self {
            feed_count: feed_count.max(1) as u32,
            last_ended_at: Instant::now(),
            last_took: Duration::ZERO,
        }
    }

    /// Records a review that has ended now.
    pub(super) fn record(&mut self, took: Duration) {
        self.last_ended_at = Instant::now();
        self.last_took = took;
    }

    pub(super) fn next_at(&self, has_refused: bool) -> Instant {
        let schedule = if has_refused {
            REVIEWS_WHILE_REFUSED
        } else {
            REVIEWS
        };
        self.last_ended_at + schedule.pause_after(self.last_took * self.feed_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn refusals_hasten_reviews_and_many_feeds_slow_them() {
        let seconds_to_next = |schedule: &ReviewSchedule, has_refused| {
            (schedule.next_at(has_refused) - Instant::now()).as_secs()
        };
        let mut schedule = ReviewSchedule::new(100);
        assert_eq!(seconds_to_next(&schedule, false), 20);
        assert_eq!(seconds_to_next(&schedule, true), 3);
        schedule.record(Duration::from_millis(50));
        assert_eq!(seconds_to_next(&schedule, true), 100);
    }
}
