//! How a node joins, what it then tells the monitor, and what it is told.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Listing, PublicKeys, Secret, SignedDirectory};
use crate::{Address, Cause, Invalid, Kind, Name, ShareId, SharePattern, cause};

/// What a token holds.
#[derive(Debug, Clone)]
pub struct Invitation {
    pub node: Name,
    pub monitor: Name,
    pub monitor_keys: PublicKeys,
    pub secret: Secret,
}

impl Invitation {
    const TOKEN_PREFIX: &str = "towpath-join";

    pub fn token(&self) -> String {
        let Self {
            node,
            monitor,
            monitor_keys,
            secret,
        } = self;
        format!(
            "{}.{node}.{monitor}.{monitor_keys}.{}",
            Self::TOKEN_PREFIX,
            String::from(secret.clone())
        )
    }
}

/// Its error does not repeat the text.
impl FromStr for Invitation {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let [Self::TOKEN_PREFIX, node, monitor, keys, secret] =
                Vec::from_iter(text.trim().split('.'))[..]
            else {
                return None;
            };
            let (node, monitor, monitor_keys) = (
                node.parse().ok()?,
                monitor.parse().ok()?,
                keys.parse().ok()?,
            );
            Some(Self {
                node,
                monitor,
                monitor_keys,
                secret: secret.to_owned().try_into().ok()?,
            })
        };
        read().ok_or_else(|| {
            Invalid(cause!(
                "token-incomplete",
                "that is not a whole token; copy all that `towpath admin invite` printed"
            ))
        })
    }
}

/// It is sealed for the monitor, and answered with the directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Join {
    pub keys: PublicKeys,
    pub secret: Secret,
}

/// All that a node's config has for the directory. Each one replaces the one before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Registration {
    pub shares: BTreeMap<Name, Listing>,
    #[serde(rename = "wants")]
    pub wants: Vec<Want>,
    /// The places into which the console may subscribe, and what each takes.
    pub offers: BTreeMap<Name, Kind>,
    pub addresses: BTreeSet<Address>,
    /// Those of its mailboxes that use one of the monitor's route tables, or that have aliases.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mailboxes: Vec<MailboxRouting>,
    /// The version that it has.
    #[serde(rename = "directory")]
    pub directory: i64,
    /// The run of the monitor that signed that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory_run: Option<u32>,
    /// The directory itself, if the monitor has asked for it.
    #[serde(rename = "newer", skip_serializing_if = "Option::is_none")]
    pub newer: Option<SignedDirectory>,
}

/// What decides where a mailbox's letters go.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MailboxRouting {
    /// Its address, and then its aliases.
    pub addresses: Vec<Address>,
    pub central_routes: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Want {
    pub from: SharePattern,
    #[serde(default)]
    pub purpose: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Registered {
    /// It is left out until the monitor is sure to have the newest directory.
    #[serde(rename = "standing")]
    pub standing: Option<Standing>,
    /// If the node's is older.
    pub directory: Option<SignedDirectory>,
    /// The monitor does not know the node's, so the monitor has been restored from a backup.
    pub wants_directory: bool,
}

/// What the monitor has to say to one node alone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Standing {
    pub requests: BTreeMap<ShareId, Request>,
    /// The shares that it wants, and that their nodes no longer publish.
    pub withdrawn: BTreeSet<ShareId>,
    /// The addresses that it is not given, each with the node that has not joined and has a mailbox there.
    #[serde(rename = "taken", skip_serializing_if = "BTreeMap::is_empty")]
    pub taken: BTreeMap<Address, Name>,
}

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
        [
            "approved",
            "returned",
            "revoked",
            "withdrawn",
            "awaiting approval",
        ][self as usize]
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
