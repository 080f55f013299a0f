//! The error of every check in this crate.

use crate::Cause;

/// Why a value from outside was rejected, in words for the person who must fix it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub Cause);

impl From<Invalid> for Cause {
    fn from(invalid: Invalid) -> Self {
        invalid.0
    }
}
