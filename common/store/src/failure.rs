//! Classifies the failure of a job, and decides from that whether the job is retried or parked.

use std::time::Duration;

use towpath_wire::Cause;

/// The longest time from a failure to the next attempt.
pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);
/// How many retries a job gets after a failure that is likely to stay.
const MAX_UNLIKELY_RETRIES: u32 = 3;

/// Why an attempt at a job failed, and how likely another attempt is to succeed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// The cause may pass, so the job is retried until its deadline.
    Retry(Cause),
    /// The cause is likely to stay, so the job gets only a few more attempts.
    Unlikely(Cause),
    /// The job waits for another job, and has no deadline meanwhile.
    Blocked(Cause),
    /// No attempt can succeed, so the job is parked at once.
    Park(Cause),
}

/// What happens to a job after a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    RetryIn(Duration),
    Park,
}

impl Fault {
    pub fn reason(&self) -> &Cause {
        let (Self::Retry(reason)
        | Self::Unlikely(reason)
        | Self::Blocked(reason)
        | Self::Park(reason)) = self;
        reason
    }

    /// Decides about the next attempt. The delay starts at half a second and doubles each time.
    /// `attempts` counts the attempts before the one that has just failed.
    pub(crate) fn decide_retry(
        &self,
        attempts: u32,
        failing_for: Duration,
        deadline: Duration,
    ) -> Verdict {
        let delay = Duration::from_millis(500 << attempts.min(10)).min(MAX_RETRY_DELAY);
        match self {
            Self::Park(_) => Verdict::Park,
            Self::Blocked(_) => Verdict::RetryIn(delay),
            Self::Unlikely(_) if attempts >= MAX_UNLIKELY_RETRIES => Verdict::Park,
            _ if failing_for >= deadline => Verdict::Park,
            _ => Verdict::RetryIn(delay.min(deadline - failing_for)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_and_end_at_the_deadline() {
        let seconds = Duration::from_secs;
        let why = Cause::default;
        // Each case: the failure, the earlier attempts, the seconds of failing, the decision.
        let cases = [
            (Fault::Retry(why()), 1, 0, Verdict::RetryIn(seconds(1))),
            (Fault::Retry(why()), 4, 8, Verdict::RetryIn(seconds(8))),
            (
                Fault::Retry(why()),
                u32::MAX,
                50,
                Verdict::RetryIn(seconds(20)),
            ),
            (Fault::Retry(why()), 9, 97, Verdict::RetryIn(seconds(3))),
            (Fault::Retry(why()), 9, 100, Verdict::Park),
            (Fault::Unlikely(why()), 2, 1, Verdict::RetryIn(seconds(2))),
            (Fault::Unlikely(why()), 3, 4, Verdict::Park),
            (Fault::Blocked(why()), 9, 500, Verdict::RetryIn(seconds(20))),
            (Fault::Park(why()), 0, 0, Verdict::Park),
        ];
        for (failure, attempts, failing_for, expected) in cases {
            assert_eq!(
                failure.decide_retry(attempts, seconds(failing_for), seconds(100)),
                expected,
                "{failure:?} {attempts}"
            );
        }
    }
}
