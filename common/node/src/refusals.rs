//! How long to insist on messages that the broker refuses.

use std::time::{Duration, Instant};

use towpath_wire::jitter;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// After so long without a refusal, the next one is a new matter.
const CALM: Duration = Duration::from_secs(60);

/// The broker refuses a message if one of its queues does, though the others have taken it. That passes when a queue
/// changes its leader, and lasts when one is full or down. One that lasts must not hold up or flood the others.
#[derive(Default)]
pub struct RefusalBackoff {
    last: Option<(Instant, Duration)>,
}

impl RefusalBackoff {
    /// Counts one, and returns how long to wait for the next try. `None` is to go on without.
    pub fn next_delay(&mut self, now: Instant) -> Option<Duration> {
        let recent = self.last.filter(|(at, _)| now < *at + CALM);
        let pause = recent.map_or(FIRST_PAUSE, |(_, pause)| pause.saturating_mul(2));
        self.last = Some((now, pause));
        (pause <= LONGEST_PAUSE).then(|| jitter(pause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_refusal_is_waited_for_only_once() {
        let (mut refusals, start) = (RefusalBackoff::default(), Instant::now());
        let times = (0..1000).map(|tens| start + Duration::from_secs(10 * tens));
        let waited: Duration = times.filter_map(|now| refusals.next_delay(now)).sum();
        assert!(
            (17_000..=25_500).contains(&waited.as_millis()),
            "{waited:?}"
        );
        assert!(
            refusals
                .next_delay(start + Duration::from_secs(9990) + CALM)
                .unwrap()
                <= FIRST_PAUSE
        );
    }
}
