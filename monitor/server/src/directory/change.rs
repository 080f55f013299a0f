//! What people can do to the directory. These comments are the help of `towpath admin`, and the API's description.

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};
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
    Return { share: String, node: String, reason: String },
    /// End an approval
    Revoke { share: String, node: String, reason: Option<String> },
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
    Allow(Rights),
    /// Take that right away
    Disallow(Rights),
    /// Change how the catalogue shows a share; an empty value brings back the config's
    Describe {
        share: String,
        #[arg(long)]
        title: Option<String>,
        #[arg(long)]
        description: Option<String>,
        #[arg(long)]
        category: Option<String>,
        #[arg(long, value_name = "NAME=VALUE", num_args = 0..)]
        metadata: Option<Vec<String>>,
        /// The groups of shares that it is in
        #[arg(long, value_delimiter = ',', num_args = 0..)]
        groups: Option<Vec<String>>,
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

/// Each of the nodes, for each of the shares.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
pub struct Rights {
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
    /// Make it even though it ends subscriptions.
    #[serde(default)]
    pub confirm: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Outcome {
    /// It is false if the change must first be confirmed.
    #[serde(rename = "done")]
    pub(crate) is_done: bool,
    /// A token to join with. It is told this once.
    pub(crate) secret: Option<String>,
    /// The subscriptions that lose their right, or whose node passes to another organisation.
    pub(crate) ends: Vec<Ending>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Ending {
    pub(crate) share: String,
    pub(crate) node: String,
}

#[derive(Debug, Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum List {
    Nodes,
    Shares,
    Categories,
    Requests,
    Rights,
    Routes,
    Audit,
}

/// What `towpath admin` asks of the directory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Change(Asked),
    List(List),
}
