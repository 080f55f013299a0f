//! Pauses between tries. They vary at random, so that nodes which failed together do not all try again together.

use std::time::Duration;

/// Shortens a pause by up to a third. It is never longer, so a stated longest pause holds.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(1.0 - fastrand::f64() / 3.0)
}

/// Pauses that double up to a limit, each with [`jitter`].
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            next: first,
        }
    }

    /// Counts a failure, and returns how long to wait before the next try.
    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = pause.saturating_mul(2).min(self.longest);
        jitter(pause)
    }

    /// Starts again from the first pause.
    pub fn reset(&mut self) {
        self.next = self.first;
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
        for longest in [3, 6, 12, 15, 15].map(seconds) {
            let pauses: HashSet<Duration> = nodes.iter_mut().map(Backoff::pause).collect();
            assert!(
                pauses
                    .iter()
                    .all(|pause| (longest * 2 / 3..=longest).contains(pause)),
                "{pauses:?}"
            );
            assert!(pauses.len() > 90, "{pauses:?}");
        }
        nodes[0].reset();
        assert!(nodes[0].pause() <= seconds(3));
    }
}
