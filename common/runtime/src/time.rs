//! The monotonic clock by which every timer of a node runs.
//!
//! It is tokio's clock, so unit tests can pause it. With `TOWPATH_TIME_SCALE=n` it runs n times as
//! fast, so that a test of a whole node need not wait a real minute for a one-minute deadline. The
//! time of day is not affected. The layout test refuses any other timer.

use std::ops::{Add, AddAssign, Sub};
use std::sync::LazyLock;
use std::time::Duration;

pub use tokio::time::error::Elapsed;
use tokio::time::{Sleep, Timeout};

static TIME_SCALE: LazyLock<u32> = LazyLock::new(|| factor_from("TOWPATH_TIME_SCALE"));

/// A moment on the node's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(tokio::time::Instant);

impl Instant {
    pub fn now() -> Self {
        Self(tokio::time::Instant::now())
    }

    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// The time from `earlier` to this moment. It is zero if `earlier` is in fact later.
    pub fn saturating_duration_since(self, earlier: Self) -> Duration {
        self.0
            .saturating_duration_since(earlier.0)
            .saturating_mul(*TIME_SCALE)
    }

    /// The time from `earlier` to this moment, unless `earlier` is in fact later.
    pub fn checked_duration_since(self, earlier: Self) -> Option<Duration> {
        (earlier <= self).then(|| self - earlier)
    }

    pub fn checked_add(self, duration: Duration) -> Option<Self> {
        self.0.checked_add(real(duration)).map(Self)
    }

    pub fn checked_sub(self, duration: Duration) -> Option<Self> {
        self.0.checked_sub(real(duration)).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + real(duration))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0 - real(duration))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.saturating_duration_since(earlier)
    }
}

pub fn sleep(duration: Duration) -> Sleep {
    tokio::time::sleep(real(duration))
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    tokio::time::sleep_until(deadline.0)
}

pub fn timeout<F: Future>(duration: Duration, future: F) -> Timeout<F> {
    tokio::time::timeout(real(duration), future)
}

pub fn timeout_at<F: Future>(deadline: Instant, future: F) -> Timeout<F> {
    tokio::time::timeout_at(deadline.0, future)
}

/// The real time in which `duration` passes on the node's clock. Use it for a timer that a library
/// keeps, and for one that is stored as a time of day.
pub fn real(duration: Duration) -> Duration {
    // Rounding up keeps `(start + duration) - start` from being less than `duration`.
    let scale = *TIME_SCALE;
    duration.saturating_add(Duration::from_nanos(u64::from(scale - 1))) / scale
}

/// Reads a positive factor from an environment variable. The default is 1.
pub(crate) fn factor_from(variable: &str) -> u32 {
    let factor = std::env::var(variable)
        .ok()
        .and_then(|text| text.parse().ok());
    factor.unwrap_or(1).max(1)
}
