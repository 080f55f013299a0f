//! Classifies the failure of a job, and decides from that whether the job is retried or parked.

use std::time::Duration;

use towpath_wire::Cause;

/// The longest time from a failure to the next attempt.
pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);
/// How many retries a job gets after a failure that is likely to stay.
const MAX_UNLIKELY_RETRIES: u32 = 3;

/// Why an attempt at a job failed, and how likely another attempt is to succeed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// The cause may pass, so the job is retried until its deadline.
    Transient(Cause),
    /// The cause is likely to stay, so the job gets only a few more attempts.
    Persistent(Cause),
    /// The job waits for another job, and has no deadline meanwhile.
    Blocked(Cause),
    /// No attempt can succeed, so the job is parked at once.
    Permanent(Cause),
}

/// What happens to a job after a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobRetryDecision {
    RetryIn(Duration),
    Park,
}

impl Failure {
    pub fn reason(&self) -> &Cause {
        let (Self::Transient(reason)
        | Self::Persistent(reason)
        | Self::Blocked(reason)
        | Self::Permanent(reason)) = self;
        reason
    }

    /// Decides about the next attempt. The delay starts at half a second and doubles each time.
    /// `attempts` counts the attempts before the one that has just failed.
    pub(crate) fn decide_retry(
        &self,
        attempts: u32,
        failing_for: Duration,
        deadline: Duration,
    ) -> JobRetryDecision {
        let delay = Duration::from_millis(500 << attempts.min(10)).min(MAX_RETRY_DELAY);
        match self {
            Self::Permanent(_) => JobRetryDecision::Park,
            Self::Blocked(_) => JobRetryDecision::RetryIn(delay),
            Self::Persistent(_) if attempts >= MAX_UNLIKELY_RETRIES => JobRetryDecision::Park,
            _ if failing_for >= deadline => JobRetryDecision::Park,
            _ => JobRetryDecision::RetryIn(delay.min(deadline - failing_for)),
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
            (
                Failure::Transient(why()),
                1,
                0,
                JobRetryDecision::RetryIn(seconds(1)),
            ),
            (
                Failure::Transient(why()),
                4,
                8,
                JobRetryDecision::RetryIn(seconds(8)),
            ),
            (
                Failure::Transient(why()),
                u32::MAX,
                50,
                JobRetryDecision::RetryIn(seconds(20)),
            ),
            (
                Failure::Transient(why()),
                9,
                97,
                JobRetryDecision::RetryIn(seconds(3)),
            ),
            (Failure::Transient(why()), 9, 100, JobRetryDecision::Park),
            (
                Failure::Persistent(why()),
                2,
                1,
                JobRetryDecision::RetryIn(seconds(2)),
            ),
            (Failure::Persistent(why()), 3, 4, JobRetryDecision::Park),
            (
                Failure::Blocked(why()),
                9,
                500,
                JobRetryDecision::RetryIn(seconds(20)),
            ),
            (Failure::Permanent(why()), 0, 0, JobRetryDecision::Park),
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
