//! What people can do to the directory. These comments are the help of `towpath admin`, and the API's description.

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};
use towpath_words::Voice;
use utoipa::ToSchema;

#[derive(Debug, Clone, Subcommand, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum Change {
    /// Make a token with which a new node can join, once
    Invite {
        node: String,
        #[command(flatten)]
        #[serde(flatten)]
        about: AboutNode,
        /// How long the token lasts [default: 24h]
        #[arg(long, value_name = "TIME")]
        valid_for: Option<String>,
    },
    /// Make a token with which a node that has joined takes new keys; it keeps its approvals
    Rekey {
        node: String,
        #[arg(long, value_name = "TIME")]
        valid_for: Option<String>,
    },
    /// Change a node's organisation, contact or groups; another organisation starts without its rights and approvals
    Node {
        node: String,
        #[command(flatten)]
        #[serde(flatten)]
        about: AboutNode,
    },
    /// Have all joined nodes ignore a node, and seal nothing for it
    Disable { node: String },
    /// Undo that
    Enable { node: String },
    /// Disable a node for good: end its approvals and rights, and withdraw its shares
    Remove { node: String },
    /// Let a node have a share
    Approve { share: String, node: String },
    /// Send a request back, with the reason
    Return {
        share: String,
        node: String,
        reason: String,
    },
    /// End an approval
    Revoke {
        share: String,
        node: String,
        reason: Option<String>,
    },
    /// Request a share for a node, or change its request
    Request {
        share: String,
        node: String,
        #[arg(long)]
        purpose: Option<String>,
        /// The name of one of the node's [[offer]]s, to subscribe into
        #[arg(long)]
        place: Option<String>,
    },
    /// Withdraw a node's request, or end its subscription
    Withdraw { share: String, node: String },
    /// Give nodes the right to request shares
    Allow(RightsSelection),
    /// Take that right away
    Disallow(RightsSelection),
    /// Change how the catalogue shows a share; an empty value brings back the config's
    Describe {
        share: String,
        #[command(flatten)]
        #[serde(flatten)]
        about: AboutShare,
    },
    /// Add a category, such as weather/grids
    AddCategory { category: String },
    /// Rename or move a category, with its shares and all below it
    MoveCategory { category: String, to: String },
    /// Remove a category that no share is in
    RemoveCategory { category: String },
    /// Keep a route table for the mailboxes whose `central_routes` names it
    #[command(skip)]
    SetRoutes { name: String, csv: String },
    /// Bring back an earlier version of a route table; `list route-versions` shows them
    RestoreRoutes {
        name: String,
        #[arg(id = "earlier", value_name = "VERSION")]
        version: i64,
    },
    /// Remove a route table
    RemoveRoutes { name: String },
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
pub struct AboutNode {
    /// Its operators decide on its shares and requests
    #[arg(long, alias = "organization")]
    pub(super) organisation: Option<String>,
    /// Whom others should ask about it
    #[arg(long)]
    pub(super) contact: Option<String>,
    /// The groups of nodes that it is in
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    pub(super) groups: Option<Vec<String>>,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
pub struct AboutShare {
    #[arg(long)]
    pub(super) title: Option<String>,
    #[arg(long)]
    pub(super) description: Option<String>,
    #[arg(long)]
    pub(super) category: Option<String>,
    #[arg(long, value_name = "NAME=VALUE", num_args = 0..)]
    pub(super) metadata: Option<Vec<String>>,
    /// The groups of shares that it is in
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    pub(super) groups: Option<Vec<String>>,
}

/// Each of the nodes, for each of the shares.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
#[schema(as = Rights)]
pub struct RightsSelection {
    /// Nodes, and groups as @name; @all is every node
    #[arg(long, required = true, value_delimiter = ',', num_args = 1..)]
    pub(super) nodes: Vec<String>,
    /// Shares, and groups as @name
    #[arg(long, required = true, value_delimiter = ',', num_args = 1..)]
    pub(super) shares: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Asked {
    #[serde(flatten)]
    pub change: Change,
    /// Make it even though it ends subscriptions, or is warned of.
    #[serde(default)]
    pub confirm: bool,
    /// The `version` of the node, request or share as the caller saw it, or `none` for something new. The change
    /// is refused if that is no longer so.
    #[serde(default)]
    pub seen: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Outcome {
    /// It is false if the change must first be confirmed.
    #[serde(rename = "done")]
    pub(crate) is_done: bool,
    /// A token to join with. It is told this once.
    pub(crate) secret: Option<String>,
    /// The subscriptions that lose their right, or whose node passes to another organisation.
    pub(crate) ends: Vec<EndedSubscription>,
    /// What else it cuts off, and what looks like a slip.
    pub(crate) warnings: Vec<String>,
    /// All that must be confirmed, in words.
    #[serde(rename = "error", skip_serializing_if = "Option::is_none")]
    pub(crate) question: Option<String>,
}

impl Outcome {
    pub(super) fn new(
        secret: Option<String>,
        ends: Vec<EndedSubscription>,
        warnings: Vec<String>,
        is_confirmed: bool,
        voice: Voice,
    ) -> Self {
        let mut lines = warnings.clone();
        if !ends.is_empty() {
            lines.push(voice.say("This ends these subscriptions:").to_owned());
            lines.extend(
                ends.iter()
                    .map(|EndedSubscription { share, node }| format!("{share} → {node}")),
            );
        }
        let is_done = is_confirmed || lines.is_empty();
        let question = (!is_done).then(|| lines.join("\n"));
        Self {
            is_done,
            secret: secret.filter(|_| is_done),
            ends,
            warnings,
            question,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Ending)]
pub(crate) struct EndedSubscription {
    pub(crate) share: String,
    pub(crate) node: String,
}

#[derive(Debug, Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum List {
    Nodes,
    Shares,
    Categories,
    Requests,
    Rights,
    Routes,
    RouteVersions,
    Audit,
}

/// What `towpath admin` asks of the directory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Change(Asked),
    List(List),
}
