use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Name, cause};

/// A node's request for a share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Request {
    pub state: RequestState,
    pub purpose: String,
    /// The owner's, for returning or revoking it.
    pub reason: String,
    /// The node's offer that it is saved into, if it was made in the console.
    #[serde(rename = "place")]
    pub place: Option<Name>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    Approved,
    Returned,
    Revoked,
    Withdrawn,
    /// So is a state of a later release.
    #[default]
    #[serde(other)]
    Awaiting,
}

impl RequestState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Returned => "returned",
            Self::Revoked => "revoked",
            Self::Withdrawn => "withdrawn",
            Self::Awaiting => "awaiting approval",
        }
    }

    /// The same words, for a cause that tells of a request.
    pub fn as_cause(self) -> Cause {
        match self {
            Self::Approved => cause!("request-approved", "approved"),
            Self::Returned => cause!("request-returned", "returned"),
            Self::Revoked => cause!("request-revoked", "revoked"),
            Self::Withdrawn => cause!("request-withdrawn", "withdrawn"),
            Self::Awaiting => cause!("request-awaiting", "awaiting approval"),
        }
    }
}
