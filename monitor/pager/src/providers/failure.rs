//! How a provider's module reports that a page was not sent.

use std::time::Duration;

use towpath_wire::Cause;

/// Why a page was not sent. Once it leaves this folder, it holds no URL and no secret.
#[derive(Debug)]
pub(crate) struct SendFailure {
    pub(crate) retry_hint: RetryHint,
    pub(crate) why: Cause,
}

/// Whether, and when, a failed page is worth another attempt.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RetryHint {
    /// The failure may pass soon.
    Retry,
    /// A rate limit was hit, and it lasts this long.
    Wait(Duration),
    /// The channel has used up its time. It is tried again only if it has no fallback.
    FallBack,
    /// No attempt can succeed until somebody fixes the cause.
    Never,
}

pub(crate) type SendResult = Result<(), SendFailure>;

impl SendFailure {
    pub(crate) fn new(retry_hint: RetryHint, why: impl Into<Cause>) -> Self {
        Self {
            retry_hint,
            why: why.into(),
        }
    }
}
