//! Applies a subscription's `bandwidth`, and counts what each of its feeds receives.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use towpath_runtime::lock;
use towpath_runtime::time::{Instant, sleep_until};

/// Idle time can be made up for later, but only this much of it.
const MAX_BURST: Duration = Duration::from_millis(100);

/// One feed's access to the [`RateLimiter`] of its subscription.
pub(crate) struct TrafficMeter {
    limiter: Arc<RateLimiter>,
    received_bytes: AtomicU64,
}

impl TrafficMeter {
    pub(crate) fn new(limiter: Arc<RateLimiter>) -> Self {
        Self {
            limiter,
            received_bytes: AtomicU64::new(0),
        }
    }

    /// Counts bytes that have just arrived, and waits for as long as `bandwidth` requires.
    pub(crate) async fn throttle(&self, bytes: usize) {
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
        if let Some(resume_at) = self.limiter.charge(bytes, Instant::now()) {
            sleep_until(resume_at).await;
        }
    }

    pub(crate) fn received_bytes(&self) -> u64 {
        self.received_bytes.load(Relaxed)
    }
}

/// The limit that all feeds of one subscription share.
pub(crate) struct RateLimiter {
    /// `None` means no limit.
    bytes_per_second: Option<u64>,
    /// When the bytes so far would have finished arriving at exactly that rate.
    resume_at: Mutex<Instant>,
}

impl RateLimiter {
    pub(crate) fn new(bytes_per_second: Option<u64>) -> Self {
        Self {
            bytes_per_second,
            resume_at: Mutex::new(Instant::now()),
        }
    }

    /// Returns when the receiver of these bytes may go on. `None` means at once.
    fn charge(&self, bytes: usize, now: Instant) -> Option<Instant> {
        let rate = self.bytes_per_second?;
        if bytes == 0 {
            return None;
        }
        let cost = Duration::from_secs_f64(bytes as f64 / rate as f64);
        let earliest_start = now.checked_sub(MAX_BURST).unwrap_or(now);
        let mut resume_at = lock(&self.resume_at);
        *resume_at = (*resume_at).max(earliest_start) + cost;
        Some(*resume_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_take_their_time_and_idle_time_is_not_saved_up() {
        let limiter = RateLimiter::new(Some(1000));
        let second = Duration::from_secs(1);
        let later = Instant::now() + second * 60;
        assert_eq!(
            limiter.charge(2000, later),
            Some(later - MAX_BURST + second * 2)
        );
        assert_eq!(
            limiter.charge(1000, later),
            Some(later - MAX_BURST + second * 3)
        );
        assert_eq!(RateLimiter::new(None).charge(1000, later), None);
    }
}
