//! Why a job failed, and what follows from that.

use std::time::Duration;

use towpath_wire::Cause;

/// From a failure to the next try.
pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// It may pass, so the job is tried until its deadline.
    Retry(Cause),
    /// It is likely to stay, so the job gets only a few more tries.
    Unlikely(Cause),
    /// It waits for another job, and has no deadline meanwhile.
    Blocked(Cause),
    /// No try can succeed.
    Park(Cause),
}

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

    /// `attempts` counts those before the one that has just failed.
    pub(crate) fn decide_retry(
        &self,
        attempts: u32,
        failing_for: Duration,
        deadline: Duration,
    ) -> Verdict {
        let pause = Duration::from_millis(500 << attempts.min(10)).min(MAX_RETRY_DELAY);
        match self {
            Self::Park(_) => Verdict::Park,
            Self::Blocked(_) => Verdict::RetryIn(pause),
            Self::Unlikely(_) if attempts >= 3 => Verdict::Park,
            _ if failing_for >= deadline => Verdict::Park,
            _ => Verdict::RetryIn(pause.min(deadline - failing_for)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_back_off_and_end_at_the_deadline() {
        let (seconds, why) = (Duration::from_secs, Cause::default);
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
        for (fault, attempts, failing_for, expected) in cases {
            assert_eq!(
                fault.decide_retry(attempts, seconds(failing_for), seconds(100)),
                expected,
                "{fault:?} {attempts}"
            );
        }
    }
}
