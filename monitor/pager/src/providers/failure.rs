//! How a provider's module reports that a page was not sent.
//!
//! The class of the [`Failure`] tells the queue what to do with the page:
//!
//! | Class | Means | The page |
//! | --- | --- | --- |
//! | `Transient` | the failure may pass soon | is retried a few times, and then falls back |
//! | `Throttled` | a rate limit was hit | waits, or falls back if the wait is long |
//! | `Unreachable` | the channel has used up its time | falls back, or is retried if it cannot |
//! | `Permanent` | somebody must fix the cause | falls back, or is parked if it cannot |

use towpath_runtime::Failure;
use towpath_wire::Cause;

/// The outcome of one attempt. Once a failure leaves this folder, it holds no URL and no secret.
pub(crate) type SendResult = Result<(), Failure>;

/// A failure of the same class, with another reason.
pub(super) fn with_reason(failure: &Failure, why: Cause) -> Failure {
    match failure {
        Failure::Transient(_) => Failure::Transient(why),
        Failure::Unreachable(_) => Failure::Unreachable(why),
        Failure::Throttled(_, wait) => Failure::Throttled(why, *wait),
        Failure::Persistent(_) => Failure::Persistent(why),
        Failure::Blocked(_) => Failure::Blocked(why),
        Failure::Permanent(_) => Failure::Permanent(why),
    }
}
