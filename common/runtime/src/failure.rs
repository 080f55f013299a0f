//! The classes of failure, and the one policy that chooses between a retry and parking.
//!
//! The code that meets an error knows best whether it will pass, so it picks the class. The code that
//! runs the work acts on the class alone, and never inspects a library's error.

use std::time::Duration;

use towpath_wire::Cause;

use crate::backoff::Backoff;

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Failure::MAX_RETRY_DELAY);
/// How often work that fails with [`Failure::Persistent`] is retried.
const MAX_PERSISTENT_RETRIES: u32 = 3;

/// Why some work failed, classed by what a retry can be expected to do.
///
/// It can travel inside an [`anyhow::Error`], where [`Self::within`] finds it again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The cause may pass, so the work is retried until its deadline.
    #[error("{0}")]
    Transient(Cause),
    /// The peer was not reached by this route. Like `Transient`, but another route may work at once.
    #[error("{0}")]
    Unreachable(Cause),
    /// The peer asks that the next attempt wait for this long.
    #[error("{0}")]
    Throttled(Cause, Duration),
    /// The cause is likely to stay, so the work gets only a few retries.
    #[error("{0}")]
    Persistent(Cause),
    /// The work waits for something else, such as another job, a disk or an operator's fix. It has
    /// no deadline meanwhile, and is never parked.
    #[error("{0}")]
    Blocked(Cause),
    /// No retry can succeed.
    #[error("{0}")]
    Permanent(Cause),
}

/// What becomes of work that has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NextAttempt {
    RetryIn(Duration),
    /// The work is set aside until an operator retries or drops it.
    Park,
}

impl Failure {
    /// The longest time from a failure to the next attempt, unless a peer asks for more.
    pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);

    /// The failure that `error` carries, under any context, if its source gave it a class.
    pub fn within(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }

    pub fn reason(&self) -> &Cause {
        match self {
            Self::Transient(reason)
            | Self::Unreachable(reason)
            | Self::Throttled(reason, _)
            | Self::Persistent(reason)
            | Self::Blocked(reason)
            | Self::Permanent(reason) => reason,
        }
    }

    /// Chooses between a retry and parking. The work has been failing for `failing_for`, and may do
    /// so for `deadline`. The delay has no jitter yet.
    pub fn next_attempt(
        &self,
        earlier_failures: u32,
        failing_for: Duration,
        deadline: Duration,
    ) -> NextAttempt {
        let delay = RETRY_BACKOFF.delay_after(earlier_failures);
        match self {
            Self::Permanent(_) => NextAttempt::Park,
            Self::Blocked(_) => NextAttempt::RetryIn(delay),
            Self::Persistent(_) if earlier_failures >= MAX_PERSISTENT_RETRIES => NextAttempt::Park,
            _ if failing_for >= deadline => NextAttempt::Park,
            Self::Throttled(_, asked) => NextAttempt::RetryIn(*asked),
            Self::Transient(_) | Self::Unreachable(_) | Self::Persistent(_) => {
                NextAttempt::RetryIn(delay.min(deadline - failing_for))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::Failure::*;
    use super::*;

    #[test]
    fn retries_back_off_and_end_at_the_deadline() {
        let seconds = Duration::from_secs;
        let why = Cause::default;
        let next = |failure: Failure, earlier_failures, failing_for| match failure.next_attempt(
            earlier_failures,
            seconds(failing_for),
            seconds(100),
        ) {
            NextAttempt::RetryIn(delay) => Some(delay.as_secs()),
            NextAttempt::Park => None,
        };
        assert_eq!(next(Transient(why()), 1, 0), Some(1));
        assert_eq!(next(Unreachable(why()), 4, 8), Some(8));
        assert_eq!(next(Transient(why()), u32::MAX, 50), Some(20));
        assert_eq!(next(Transient(why()), 9, 97), Some(3));
        assert_eq!(next(Transient(why()), 9, 100), None);
        assert_eq!(next(Throttled(why(), seconds(60)), 0, 0), Some(60));
        assert_eq!(next(Throttled(why(), seconds(60)), 0, 100), None);
        assert_eq!(next(Persistent(why()), 2, 1), Some(2));
        assert_eq!(next(Persistent(why()), 3, 4), None);
        assert_eq!(next(Blocked(why()), 9, 500), Some(20));
        assert_eq!(next(Permanent(why()), 0, 0), None);
    }

    #[test]
    fn a_class_is_found_under_context() {
        let failure = Blocked("no disk".into());
        let error = Err::<(), _>(failure.clone()).context("saving").unwrap_err();
        assert_eq!(Failure::within(&error), Some(&failure));
        assert_eq!(Cause::of(&error), "saving: no disk");
        assert_eq!(Failure::within(&anyhow::anyhow!("other")), None);
    }
}
