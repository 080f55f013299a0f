//! What people can do to the registry. The doc comments here are the help text of `towpath admin`,
//! and the descriptions in the API's schema.

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

// One change to the registry. A doc comment here would replace the help text of the command.
#[derive(Debug, Clone, Subcommand, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "kebab-case")]
#[schema(as = Change)]
pub enum RegistryChange {
    /// Make a token with which a new node can join, once only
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
    /// Change a node's organisation, contact or groups; another organisation starts without its
    /// rights and approvals
    Node {
        node: String,
        #[command(flatten)]
        #[serde(flatten)]
        about: AboutNode,
    },
    /// Have all joined nodes ignore a node, and seal nothing for it
    Disable { node: String },
    /// Enable a node that was disabled
    Enable { node: String },
    /// Disable a node for good: end its approvals and rights, and withdraw its shares
    Remove { node: String },
    /// Approve a node for a share
    Approve { share: String, node: String },
    /// Send a request back to its node, with the reason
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
    /// Take away the right to request shares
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
    /// Store a route table for the mailboxes whose `central_routes` names it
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

/// The details of a node. A field that is left out stays as it is.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
pub struct AboutNode {
    /// The organisation whose operators decide on the node's shares and requests
    #[arg(long, alias = "organization")]
    pub(crate) organisation: Option<String>,
    /// Whom others should ask about the node
    #[arg(long)]
    pub(crate) contact: Option<String>,
    /// The groups of nodes that the node is in
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    pub(crate) groups: Option<Vec<String>>,
}

/// The details of a share. A field that is left out stays as it is.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
pub struct AboutShare {
    #[arg(long)]
    pub(crate) title: Option<String>,
    #[arg(long)]
    pub(crate) description: Option<String>,
    #[arg(long)]
    pub(crate) category: Option<String>,
    #[arg(long, value_name = "NAME=VALUE", num_args = 0..)]
    pub(crate) metadata: Option<Vec<String>>,
    /// The groups of shares that the share is in
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    pub(crate) groups: Option<Vec<String>>,
}

/// Rights for each of the nodes, to each of the shares.
#[derive(Debug, Clone, Args, Serialize, Deserialize, ToSchema)]
#[schema(as = Rights)]
pub struct RightsSelection {
    /// Nodes, and groups as @name; @all is every node
    #[arg(long, required = true, value_delimiter = ',', num_args = 1..)]
    pub(crate) nodes: Vec<String>,
    /// Shares, and groups as @name
    #[arg(long, required = true, value_delimiter = ',', num_args = 1..)]
    pub(crate) shares: Vec<String>,
}

/// A change, with the conditions under which it is made.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Asked)]
pub struct RegistryChangeRequest {
    #[serde(flatten)]
    pub change: RegistryChange,
    /// Make the change even if it ends subscriptions, or has warnings.
    #[serde(default)]
    pub confirm: bool,
    /// The `version` of the node, request or share as the caller saw it, or `none` for something
    /// new. The change is refused if the version is different now.
    #[serde(default)]
    pub seen: Option<String>,
}

/// What `towpath admin list` can show.
#[derive(Debug, Clone, Copy, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RegistryListing {
    Nodes,
    Shares,
    Categories,
    Requests,
    Rights,
    Routes,
    RouteVersions,
    Audit,
}

/// A request from `towpath admin` to the running monitor.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RegistryCommand {
    Change(RegistryChangeRequest),
    List(RegistryListing),
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// After an upgrade, the new `towpath admin` talks to the old monitor until that is restarted.
    #[test]
    fn a_command_keeps_its_spelling_on_the_local_socket() {
        let change = json!({ "change": { "do": "invite", "node": "harbour" } });
        let command = RegistryCommand::deserialize(&change).unwrap();
        assert_eq!(json!(command)["change"]["node"], "harbour");
        let list = RegistryCommand::List(RegistryListing::Nodes);
        assert_eq!(json!(list), json!({ "list": "nodes" }));
    }
}
