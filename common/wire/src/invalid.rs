//! The error of every check in this crate.

use crate::Cause;

/// Why a value from outside was rejected, in words for the person who must fix it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(pub Cause);

impl From<InvalidValue> for Cause {
    fn from(invalid: InvalidValue) -> Self {
        invalid.0
    }
}
