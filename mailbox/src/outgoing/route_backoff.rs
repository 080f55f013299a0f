//! Spaces out repeated attempts on one route, such as delivery probes or publishes to a full queue.

use std::ops::RangeInclusive;
use std::time::Duration;

use towpath_runtime::time::Instant;

/// A run of attempts without success. The delay before the next one is a quarter of the time that
/// the run has lasted, within the caller's limits.
#[derive(Clone, Copy)]
pub(super) struct RouteBackoff {
    first_attempt: Instant,
    last_attempt: Instant,
    /// The fraction of the full delay to wait. It is drawn once for each attempt, so that
    /// [`Self::next_attempt`] gives the same answer however often it is called.
    jitter: f64,
}

impl RouteBackoff {
    /// Records an attempt at `now`. `earlier` is the run so far, if there is one.
    pub(super) fn after_attempt(earlier: Option<&Self>, now: Instant) -> Self {
        Self {
            first_attempt: earlier.map_or(now, |earlier| earlier.first_attempt),
            last_attempt: now,
            jitter: towpath_runtime::jitter(Duration::from_secs(1)).as_secs_f64(),
        }
    }

    pub(super) fn next_attempt(&self, limits: RangeInclusive<Duration>) -> Instant {
        let failing_for = self.last_attempt - self.first_attempt;
        let delay = (failing_for / 4).clamp(*limits.start(), *limits.end());
        self.last_attempt + delay.mul_f64(self.jitter)
    }
}
