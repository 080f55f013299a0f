//! Delays between retries. They vary at random, so that nodes which failed together do not all
//! retry together.

use std::time::Duration;

/// Shortens a delay by up to a third. The delay never grows, so a documented maximum holds.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - fastrand::f64() / 3.0)
}

/// Delays that double up to a limit, each with [`jitter`].
#[derive(Debug, Clone)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        Self {
            initial_delay,
            max_delay,
            next: initial_delay,
        }
    }

    /// Counts a failure, and returns how long to wait before the next try.
    pub fn next_delay(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.max_delay);
        jitter(pause)
    }

    /// Starts again from the initial delay.
    pub fn reset(&mut self) {
        self.next = self.initial_delay;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn pauses_double_up_to_the_limit_and_differ_between_nodes() {
        let seconds = Duration::from_secs;
        let mut nodes = vec![Backoff::new(seconds(3), seconds(15)); 100];
        for max_delay in [3, 6, 12, 15, 15].map(seconds) {
            let pauses: HashSet<Duration> = nodes.iter_mut().map(Backoff::next_delay).collect();
            assert!(
                pauses
                    .iter()
                    .all(|pause| (max_delay * 2 / 3..=max_delay).contains(pause)),
                "{pauses:?}"
            );
            assert!(pauses.len() > 90, "{pauses:?}");
        }
        nodes[0].reset();
        assert!(nodes[0].next_delay() <= seconds(3));
    }
}
