//! Fails the calls that a connected broker does not answer.
//!
//! A call shares its connection with others, and may wait behind megabytes on a slow network. So
//! its timeout counts from the last time that anything got through, and grows with the number of
//! bytes in flight.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use towpath_runtime::time::{Instant, timeout};
use towpath_wire::{Cause, cause};

use crate::BusError;

/// A call fails when nothing has got through for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A call fails after this long even if other calls get through.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
/// On a network that is at least this fast, no call fails for being slow.
const MIN_BYTES_PER_SECOND: u64 = 4000;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

fn no_answer() -> Cause {
    cause!(
        "broker-silent",
        "the broker is connected, but does not answer; see its log and its alarms"
    )
}

/// Tracks the progress of all the calls on one connection.
#[derive(Default)]
pub(super) struct CallDeadlines {
    /// Counts the answers, confirms and deliveries that have arrived.
    progress: AtomicU64,
    unconfirmed_bytes: AtomicU64,
    /// Whether a call has timed out, and none has completed since.
    is_stalled: AtomicBool,
}

/// Counts some bytes as in flight until it is dropped.
pub(super) struct InFlightBytes<'a> {
    deadlines: &'a CallDeadlines,
    bytes: u64,
}

impl Drop for InFlightBytes<'_> {
    fn drop(&mut self) {
        self.deadlines
            .unconfirmed_bytes
            .fetch_sub(self.bytes, Relaxed);
    }
}

impl CallDeadlines {
    /// Records that something has got through, which restarts the silence timeout of every call.
    pub(super) fn record_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    pub(super) fn track_in_flight(&self, bytes: usize) -> InFlightBytes<'_> {
        self.unconfirmed_bytes.fetch_add(bytes as u64, Relaxed);
        InFlightBytes {
            deadlines: self,
            bytes: bytes as u64,
        }
    }

    /// The problem to show in the status, from a timeout until the next call that completes.
    pub(super) fn problem(&self) -> Option<Cause> {
        self.is_stalled.load(Relaxed).then(no_answer)
    }

    /// Runs a call under the timeouts. No time counts while `is_blocked`, because the broker has
    /// then said why it waits, and retries would only pile up.
    pub(super) async fn run<T>(
        &self,
        call: impl Future<Output = Result<T, BusError>>,
        is_blocked: impl Fn() -> bool,
    ) -> Result<T, BusError> {
        let mut call = pin!(call);
        let mut began = Instant::now();
        let mut silent_since = began;
        let mut progress = self.progress.load(Relaxed);
        loop {
            if let Ok(outcome) = timeout(CHECK_INTERVAL, &mut call).await {
                self.record_progress();
                self.is_stalled.store(false, Relaxed);
                return outcome;
            }
            let now = Instant::now();
            let earlier_progress = progress;
            progress = self.progress.load(Relaxed);
            if is_blocked() {
                began = now;
                silent_since = now;
            } else if progress != earlier_progress {
                silent_since = now;
            }
            let allowance =
                Duration::from_secs(self.unconfirmed_bytes.load(Relaxed) / MIN_BYTES_PER_SECOND);
            let is_silent = now - silent_since >= SILENCE_TIMEOUT + allowance;
            let is_overdue = now - began >= CALL_TIMEOUT + allowance;
            if is_silent || is_overdue {
                self.is_stalled.store(true, Relaxed);
                return Err(BusError(no_answer()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use towpath_runtime::time::sleep;

    use super::*;

    /// Whether a call that takes this many seconds succeeds.
    async fn succeeds(deadlines: &CallDeadlines, seconds: u64, is_blocked: bool) -> bool {
        let call = async {
            sleep(Duration::from_secs(seconds)).await;
            Ok(())
        };
        deadlines.run(call, || is_blocked).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn silence_fails_a_call_and_is_a_problem_until_one_gets_through() {
        let deadlines = CallDeadlines::default();
        assert!(!succeeds(&deadlines, 35, false).await);
        assert_eq!(deadlines.problem(), Some(no_answer()));
        assert!(succeeds(&deadlines, 25, false).await);
        assert_eq!(deadlines.problem(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_network_or_a_blocked_broker_fails_no_call() {
        let deadlines = CallDeadlines::default();
        assert!(succeeds(&deadlines, 3600, true).await);
        let in_flight = deadlines.track_in_flight(1 << 20);
        assert!(succeeds(&deadlines, 250, false).await);
        drop(in_flight);
        assert!(!succeeds(&deadlines, 250, false).await);
    }

    #[tokio::test(start_paused = true)]
    async fn other_traffic_extends_the_deadline_but_not_for_ever() {
        let deadlines = CallDeadlines::default();
        let traffic = async { while succeeds(&deadlines, 10, false).await {} };
        let calls = async {
            [
                succeeds(&deadlines, 250, false).await,
                succeeds(&deadlines, 350, false).await,
            ]
        };
        tokio::select! {
            () = traffic => panic!("a short call failed"),
            outcomes = calls => assert_eq!(outcomes, [true, false]),
        }
    }
}
