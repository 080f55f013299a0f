//! How long to keep retrying messages that the broker refuses.

use std::time::Duration;

use towpath_runtime::Backoff;
use towpath_runtime::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(100);
/// The delays of these retries add up to about 25 s.
const MAX_RETRIES: u32 = 8;
/// After this long without a refusal, the next one gets all its retries again.
const RESET_AFTER: Duration = Duration::from_secs(60);

/// The broker refuses a message if one of its queues does, even though the others have taken it.
/// That passes when a queue changes its leader, and lasts when one is full or down. A refusal that
/// lasts must neither hold up the other queues nor flood them with repeats.
pub struct RefusalBackoff {
    backoff: Backoff,
    last_refusal: Option<Instant>,
}

impl Default for RefusalBackoff {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(FIRST_DELAY, Duration::MAX),
            last_refusal: None,
        }
    }
}

impl RefusalBackoff {
    /// Counts a refusal, and returns how long to wait before a retry. `None` means to go on without one.
    pub fn next_delay(&mut self, now: Instant) -> Option<Duration> {
        if self
            .last_refusal
            .is_some_and(|last| now - last >= RESET_AFTER)
        {
            self.backoff.reset();
        }
        self.last_refusal = Some(now);
        (self.backoff.failures() < MAX_RETRIES).then(|| self.backoff.next_delay())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_refusal_is_waited_for_only_once() {
        let mut backoff = RefusalBackoff::default();
        let start = Instant::now();
        let times = (0..1000).map(|tens| start + Duration::from_secs(10 * tens));
        let waited: Duration = times.filter_map(|now| backoff.next_delay(now)).sum();
        assert!(
            (17_000..=25_500).contains(&waited.as_millis()),
            "{waited:?}"
        );
        let later = start + Duration::from_secs(9990) + RESET_AFTER;
        assert!(backoff.next_delay(later).unwrap() <= FIRST_DELAY);
    }
}
