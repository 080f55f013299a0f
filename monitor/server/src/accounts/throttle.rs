//! Slows down the guessing of passwords.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

const MAX_LOGIN_DELAY: Duration = Duration::from_secs(300);
const ATTEMPTS_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_TRACKED_KEYS: usize = 100_000;

type ThrottleKey = (Option<String>, Option<IpAddr>);

/// How many tries each has had, and when the last.
#[derive(Default)]
pub(super) struct LoginThrottle(HashMap<ThrottleKey, (u32, Instant)>);

/// With the tries that cost no wait. A stranger's guesses at a name do not soon lock out its owner.
fn guessers(name: &str, from: IpAddr) -> [(ThrottleKey, u32); 3] {
    [
        ((Some(name.into()), Some(from)), 5),
        ((None, Some(from)), 30),
        ((Some(name.into()), None), 100),
    ]
}

impl LoginThrottle {
    /// Counts a try before its outcome is known, so that many at once gain nothing. Or says how long to wait.
    pub(super) fn admit(&mut self, name: &str, from: IpAddr, now: Instant) -> Result<(), Duration> {
        self.0.retain(|_, (_, last)| now - *last < ATTEMPTS_TIMEOUT);
        let waits = guessers(name, from)
            .into_iter()
            .filter_map(|(guesser, free)| {
                let (tries, last) = self.0.get(&guesser)?;
                let pause =
                    Duration::from_secs(2 << tries.checked_sub(free)?.min(10)).min(MAX_LOGIN_DELAY);
                (*last + pause).checked_duration_since(now)
            });
        if let Some(wait) = waits
            .max()
            .or((self.0.len() >= MAX_TRACKED_KEYS).then_some(MAX_LOGIN_DELAY))
        {
            return Err(wait);
        }
        for (guesser, _) in guessers(name, from) {
            let entry = self.0.entry(guesser).or_insert((0, now));
            *entry = (entry.0 + 1, now);
        }
        Ok(())
    }

    /// For a try that was right.
    pub(super) fn forgive(&mut self, name: &str, from: IpAddr) {
        let [(own, _), shared @ ..] = guessers(name, from);
        self.0.remove(&own);
        for (guesser, _) in shared {
            self.0
                .entry(guesser)
                .and_modify(|(tries, _)| *tries = tries.saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_after_five_tries_and_spares_the_owner_elsewhere() {
        let (mut throttle, start, seconds) = (
            LoginThrottle::default(),
            Instant::now(),
            Duration::from_secs,
        );
        let (stranger, owner) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]));
        (0..5).for_each(|_| throttle.admit("admin", stranger, start).unwrap());
        assert_eq!(throttle.admit("admin", stranger, start), Err(seconds(2)));
        assert_eq!(
            throttle.admit("admin", stranger, start + seconds(3)),
            Ok(())
        );
        assert_eq!(
            throttle.admit("admin", stranger, start + seconds(3)),
            Err(seconds(4))
        );
        for _ in 0..200 {
            assert_eq!(throttle.admit("admin", owner, start + seconds(3)), Ok(()));
            throttle.forgive("admin", owner);
        }
    }
}
