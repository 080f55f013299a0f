//! What a member registers with the monitor, and what the monitor responds.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AccessRequest, ShareListing, SignedDirectory};
use crate::{Address, Name, ShareId, ShareKind, SharePattern};

/// All that the monitor needs to know of a node's config. Each registration replaces the one
/// before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeRegistration {
    pub shares: BTreeMap<Name, ShareListing>,
    /// What the node's subscriptions follow.
    #[serde(rename = "wants")]
    pub wanted_shares: Vec<WantedShare>,
    /// The destinations into which the console may subscribe the node, each with the kind of share
    /// that it takes.
    pub offers: BTreeMap<Name, ShareKind>,
    /// The addresses of the node's mailboxes.
    pub addresses: BTreeSet<Address>,
    /// The mailboxes that use one of the monitor's route tables, or that have aliases.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mailboxes: Vec<MailboxRouting>,
    /// The version of the directory that the node has.
    #[serde(rename = "directory")]
    pub directory_version: i64,
    /// The run of the monitor that signed that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory_run: Option<u32>,
    /// The node's directory itself, if the monitor has asked for it.
    #[serde(rename = "newer", skip_serializing_if = "Option::is_none")]
    pub requested_directory: Option<SignedDirectory>,
}

/// The settings that decide where a mailbox's letters go.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MailboxRouting {
    /// The mailbox's address, and then its aliases.
    pub addresses: Vec<Address>,
    /// The name of the monitor's route table that the mailbox uses.
    pub central_routes: Option<Name>,
}

/// The shares that one subscription follows, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WantedShare {
    pub from: SharePattern,
    #[serde(default)]
    pub purpose: String,
}

/// The monitor's response to a registration.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RegistrationResponse {
    /// Left out until the monitor is sure that it has the newest directory.
    #[serde(rename = "standing")]
    pub grants: Option<NodeGrants>,
    /// The monitor's directory, if the node's is older.
    pub directory: Option<SignedDirectory>,
    /// Requests the node's directory. The monitor does not know that one, so it must have been
    /// restored from a backup.
    pub wants_directory: bool,
}

/// The monitor's decisions that concern one node, and that only this node is sent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeGrants {
    /// The node's requests for shares.
    pub requests: BTreeMap<ShareId, AccessRequest>,
    /// The shares that the node wants, and that their producers no longer publish.
    pub withdrawn: BTreeSet<ShareId>,
    /// The addresses that the node is not given. Each comes with the node that has a mailbox there
    /// and has not joined.
    #[serde(rename = "taken", skip_serializing_if = "BTreeMap::is_empty")]
    pub taken_addresses: BTreeMap<Address, Name>,
}
