//! Slows down the guessing of passwords, by making further attempts wait longer and longer.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use towpath_runtime::Backoff;
use towpath_runtime::time::Instant;

const MAX_LOGIN_DELAY: Duration = Duration::from_secs(300);
const LOGIN_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), MAX_LOGIN_DELAY);
/// Attempts are forgotten when there has been no further one for this long.
const ATTEMPTS_TIMEOUT: Duration = Duration::from_secs(3600);
/// Bounds the memory. While this many keys are tracked, every attempt is refused.
const MAX_TRACKED_KEYS: usize = 100_000;

/// Counts recent login attempts.
#[derive(Default)]
pub(super) struct LoginThrottle {
    attempts: HashMap<ThrottleKey, LoginAttempts>,
}

/// What attempts are counted by. Each attempt counts for one key of each kind.
#[derive(PartialEq, Eq, Hash)]
enum ThrottleKey {
    NameAndAddress(String, IpAddr),
    Address(IpAddr),
    Name(String),
}

struct LoginAttempts {
    count: u32,
    last_at: Instant,
}

impl ThrottleKey {
    fn all(name: &str, from: IpAddr) -> [Self; 3] {
        [
            Self::NameAndAddress(name.into(), from),
            Self::Address(from),
            Self::Name(name.into()),
        ]
    }

    /// How many attempts need no wait. A name alone has the most, so that somebody else's guesses
    /// do not soon lock out the name's owner.
    fn free_attempts(&self) -> u32 {
        match self {
            Self::NameAndAddress(..) => 5,
            Self::Address(_) => 30,
            Self::Name(_) => 100,
        }
    }
}

impl LoginThrottle {
    /// Admits an attempt, or returns how long the caller must wait.
    ///
    /// An attempt is counted before its outcome is known, so parallel attempts gain nothing.
    pub(super) fn admit(&mut self, name: &str, from: IpAddr, now: Instant) -> Result<(), Duration> {
        self.attempts
            .retain(|_, attempts| now - attempts.last_at < ATTEMPTS_TIMEOUT);
        let keys = ThrottleKey::all(name, from);
        let waits = keys.iter().filter_map(|key| self.remaining_wait(key, now));
        if let Some(wait) = waits.max() {
            return Err(wait);
        }
        if self.attempts.len() >= MAX_TRACKED_KEYS {
            return Err(MAX_LOGIN_DELAY);
        }
        for key in keys {
            let attempts = self.attempts.entry(key).or_insert(LoginAttempts {
                count: 0,
                last_at: now,
            });
            attempts.count += 1;
            attempts.last_at = now;
        }
        Ok(())
    }

    /// The delay starts at 2 s after the free attempts, and doubles with each further attempt.
    fn remaining_wait(&self, key: &ThrottleKey, now: Instant) -> Option<Duration> {
        let attempts = self.attempts.get(key)?;
        let excess = attempts.count.checked_sub(key.free_attempts())?;
        let delay = LOGIN_BACKOFF.delay_after(excess);
        (attempts.last_at + delay).checked_duration_since(now)
    }

    /// Records that an admitted attempt had the right password. This name at this address starts
    /// anew. The keys that others share only get this one attempt back.
    pub(super) fn record_success(&mut self, name: &str, from: IpAddr) {
        let [own_key, shared_keys @ ..] = ThrottleKey::all(name, from);
        self.attempts.remove(&own_key);
        for key in shared_keys {
            if let Some(attempts) = self.attempts.get_mut(&key) {
                attempts.count = attempts.count.saturating_sub(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_after_five_tries_and_spares_the_owner_elsewhere() {
        let mut throttle = LoginThrottle::default();
        let start = Instant::now();
        let seconds = Duration::from_secs;
        let guesser = IpAddr::from([192, 0, 2, 1]);
        let owner = IpAddr::from([192, 0, 2, 2]);
        for _ in 0..5 {
            throttle.admit("admin", guesser, start).unwrap();
        }
        assert_eq!(throttle.admit("admin", guesser, start), Err(seconds(2)));
        assert_eq!(throttle.admit("admin", guesser, start + seconds(3)), Ok(()));
        assert_eq!(
            throttle.admit("admin", guesser, start + seconds(3)),
            Err(seconds(4))
        );
        for _ in 0..200 {
            assert_eq!(throttle.admit("admin", owner, start + seconds(3)), Ok(()));
            throttle.record_success("admin", owner);
        }
    }
}
