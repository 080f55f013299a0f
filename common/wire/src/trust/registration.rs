//! How a node joins, what it then tells the monitor, and what it is told.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Listing, Request, SignedDirectory};
use crate::{Address, Kind, Name, ShareId, SharePattern};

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
