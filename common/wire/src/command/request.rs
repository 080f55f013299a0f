//! The commands of a running node.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::log::LogSearch;
use crate::trust::CatalogueSearch;
use crate::{Address, Name, Priority, ShareId};

/// A command for a running node. Most are the `towpath` subcommand of the same name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "command", rename_all = "kebab-case")]
pub enum Command {
    /// Reports the node's state.
    Status,
    /// Compares destinations with their shares. Without a subscription, all are verified.
    /// `<subscription>/<share>` names one of a subscription's shares.
    Verify {
        subscription: Option<String>,
        repair: bool,
    },
    /// Lists the parked items.
    ParkedList,
    /// Retries parked items. Without ids, all are retried.
    ParkedRetry { ids: Option<Vec<i64>> },
    /// Drops parked items. Without ids, all are dropped.
    ParkedDrop { ids: Option<Vec<i64>> },
    /// Streams the notices whose routing key matches `pattern`, and all receipts.
    Tail { pattern: String },
    /// Stops expecting a share that a subscription with `*` has found, or a group of this node's
    /// share.
    Forget { share: ShareId, group: Option<Name> },
    /// Accepts what now lies at a halted share's path as the share's folder.
    Accept { share: Name },
    /// Searches this node's log. A monitor can also search that of another node, or the warnings of
    /// all nodes.
    Logs {
        #[serde(default)]
        node: Option<Name>,
        #[serde(default)]
        all: bool,
        #[serde(flatten)]
        search: LogSearch,
    },
    /// Starts a new log file.
    RotateLogs,
    /// Sends a file as a letter. Replies whenever the letter makes progress, until nothing more can
    /// happen to it.
    Send {
        file: PathBuf,
        /// The sending mailbox. It may be left out on a node with one mailbox.
        from: Option<Address>,
        #[serde(flatten)]
        options: SendOptions,
    },
    /// Sends a test page. Without recipients, it goes to the channel's own.
    TestChannel { channel: String, to: Vec<String> },
    /// Gives a user of the console a new password. A new user needs a role.
    NewPassword {
        user: String,
        role: Option<String>,
        #[serde(default)]
        organisation: Option<String>,
    },
    /// Makes a token for the monitor's API.
    NewToken {
        name: String,
        role: String,
        #[serde(default)]
        organisation: Option<String>,
    },
    /// Searches the monitor's catalogue.
    Catalogue(CatalogueSearch),
    /// Changes or reads the directory. `task` is spelt as in the monitor's API.
    Directory { task: serde_json::Value },
}

impl Command {
    /// Whether only a node that runs a monitor can carry out the command.
    pub fn needs_monitor(&self) -> bool {
        matches!(
            self,
            Self::Logs { node: Some(_), .. }
                | Self::Logs { all: true, .. }
                | Self::NewPassword { .. }
                | Self::NewToken { .. }
                | Self::Directory { .. }
        )
    }
}

/// What a sender can specify for a letter, apart from what the letter's envelope says.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SendOptions {
    pub to: Vec<Address>,
    pub priority: Option<Priority>,
    /// How long from now the letter may take.
    pub deadline: Option<Duration>,
    pub receipts: Option<bool>,
}

/// A command for another node, which responds with a `report`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoteCommand {
    #[serde(flatten)]
    pub command: Command,
    /// Given for a long command. The response is then empty, and a second report with this ticket
    /// follows on `towpath.status`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
}
