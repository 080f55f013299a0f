//! Delays between retries. They vary at random, so that nodes which failed together do not all
//! retry together.

use std::time::Duration;

/// Shortens a delay by up to a third. It is never lengthened, so a documented maximum holds.
pub fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(1.0 - fastrand::f64() / 3.0)
}

/// Delays that double with each failure, up to a maximum.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self {
            first,
            max,
            failures: 0,
        }
    }

    /// Counts a failure, and returns how long to wait before the next attempt, with [`jitter`].
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.delay_after(self.failures);
        self.failures = self.failures.saturating_add(1);
        jitter(delay)
    }

    /// The delay that follows a failure with `earlier_failures` before it, without jitter. This
    /// serves a caller that keeps the count itself, for example in a table.
    pub fn delay_after(&self, earlier_failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(earlier_failures);
        self.first.saturating_mul(factor).min(self.max)
    }

    /// The failures since the start, or since [`Self::reset`].
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn delays_double_up_to_the_maximum_and_differ_between_nodes() {
        let seconds = Duration::from_secs;
        let mut nodes = vec![Backoff::new(seconds(3), seconds(15)); 100];
        for longest in [3, 6, 12, 15, 15].map(seconds) {
            let delays: HashSet<Duration> = nodes.iter_mut().map(Backoff::next_delay).collect();
            let allowed = longest * 2 / 3..=longest;
            assert!(
                delays.iter().all(|delay| allowed.contains(delay)),
                "{delays:?}"
            );
            assert!(delays.len() > 90, "{delays:?}");
        }
        nodes[0].reset();
        assert!(nodes[0].next_delay() <= seconds(3));
        assert_eq!(nodes[0].delay_after(u32::MAX), seconds(15));
    }
}
