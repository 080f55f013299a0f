//! What the feeds of one subscription may take of the network together.

use std::{sync::Mutex, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use towpath_node::lock;

use crate::guard::GuardedClients;

/// So many that a few stalled producers cannot take them all.
const MAX_DOWNLOADS: usize = 256;
/// Time that was not used can be made up for, up to this much.
const MAX_BURST: Duration = Duration::from_millis(100);

pub(crate) struct RateLimiter {
    pub(crate) downloads: Semaphore,
    pub(crate) clients: GuardedClients,
    bytes_per_second: Option<u64>,
    /// When all that has come so far is paid for.
    clear_at: Mutex<Instant>,
}

impl RateLimiter {
    pub(crate) fn new(bytes_per_second: Option<u64>) -> Self {
        Self {
            downloads: Semaphore::new(MAX_DOWNLOADS),
            clients: GuardedClients::default(),
            bytes_per_second,
            clear_at: Mutex::new(Instant::now()),
        }
    }

    /// Waits until `bandwidth` has room for these bytes, which have just come.
    pub(crate) async fn throttle(&self, bytes: usize) {
        if let Some(clear_at) = self.charge(bytes, Instant::now()) {
            sleep_until(clear_at).await;
        }
    }

    fn charge(&self, bytes: usize, now: Instant) -> Option<Instant> {
        let cost = Duration::from_secs_f64(
            bytes as f64 / self.bytes_per_second.filter(|_| bytes > 0)? as f64,
        );
        let mut clear_at = lock(&self.clear_at);
        *clear_at = (*clear_at).max(now.checked_sub(MAX_BURST).unwrap_or(now)) + cost;
        Some(*clear_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_take_their_time_and_idle_time_is_not_saved_up() {
        let (link, second) = (RateLimiter::new(Some(1000)), Duration::from_secs(1));
        let later = Instant::now() + second * 60;
        assert_eq!(
            link.charge(2000, later),
            Some(later - MAX_BURST + second * 2)
        );
        assert_eq!(
            link.charge(1000, later),
            Some(later - MAX_BURST + second * 3)
        );
        assert_eq!(RateLimiter::new(None).charge(1000, later), None);
    }
}
