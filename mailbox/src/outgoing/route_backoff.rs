//! Spaces out repeated attempts on one route, such as delivery probes or publishes to a full queue.

use towpath_runtime::time::Instant;
use towpath_runtime::{Backoff, jitter};

/// Each delay is used this many times before it doubles. A route that recovers is then noticed
/// within about a quarter of the time for which it has failed.
const ATTEMPTS_PER_DELAY: u32 = 5;

/// A run of attempts without success.
#[derive(Clone, Copy)]
pub(super) struct RouteBackoff {
    attempts: u32,
    pub(super) next_attempt: Instant,
}

impl RouteBackoff {
    /// Records an attempt at `now`. `earlier` is the run so far, if there is one.
    pub(super) fn after_attempt(earlier: Option<&Self>, delays: &Backoff, now: Instant) -> Self {
        let earlier_attempts = earlier.map_or(0, |earlier| earlier.attempts);
        let delay = delays.delay_after(earlier_attempts / ATTEMPTS_PER_DELAY);
        Self {
            attempts: earlier_attempts.saturating_add(1),
            next_attempt: now + jitter(delay),
        }
    }
}
