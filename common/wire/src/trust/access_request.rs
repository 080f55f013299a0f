//! A node's request for access to a share that needs approval.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Name, cause};

/// A node's request for a share, and the owner's decision.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AccessRequest {
    pub state: RequestState,
    /// Why the node wants the share.
    pub purpose: String,
    /// Why the request was returned or revoked.
    pub reason: String,
    /// For a request that was made in the console: the node's offer into which the share is saved.
    #[serde(rename = "place")]
    pub offer: Option<Name>,
}

/// What has become of a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    Approved,
    /// The owner has declined the request.
    Returned,
    /// An approval has been taken back.
    Revoked,
    /// The request has been withdrawn.
    Withdrawn,
    /// The request awaits a decision. A state that only a later release knows is read as this too.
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

    /// The same words as [`Self::as_str`], in a form that can be translated.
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
