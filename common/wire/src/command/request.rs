//! What an operator can ask of a running node, and what it replies.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, Name, Priority, ShareId, log::LogSearch, trust::Search};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "command", rename_all = "kebab-case")]
pub enum Command {
    Status,
    /// Without a subscription, all of them. `<subscription>/<share>` names one of a subscription's shares.
    Verify {
        subscription: Option<String>,
        repair: bool,
    },
    ParkedList,
    /// Without ids, all that is parked.
    ParkedRetry {
        ids: Option<Vec<i64>>,
    },
    ParkedDrop {
        ids: Option<Vec<i64>>,
    },
    Tail {
        pattern: String,
    },
    /// Stops expecting a share that a subscription with `*` has found, or a group of this node's share.
    Forget {
        share: ShareId,
        group: Option<Name>,
    },
    /// Takes what now lies at a halted share's path as its folder.
    Accept {
        share: Name,
    },
    /// This node's own lines. A monitor can also find those of another node, or the warnings of all.
    Logs {
        #[serde(default)]
        node: Option<Name>,
        #[serde(default)]
        all: bool,
        #[serde(flatten)]
        search: LogSearch,
    },
    RotateLogs,
    /// Posts a file, and tells each time that it has come further, until nothing more can happen.
    Send {
        file: PathBuf,
        /// It may be left out on a node with one mailbox.
        from: Option<Address>,
        #[serde(flatten)]
        wishes: Wishes,
    },
    /// Without recipients, to the channel's own.
    TestChannel {
        channel: String,
        to: Vec<String>,
    },
    /// Gives a user of the console a new password. One who is new needs a role.
    NewPassword {
        user: String,
        role: Option<String>,
        #[serde(default)]
        organisation: Option<String>,
    },
    NewToken {
        name: String,
        role: String,
        #[serde(default)]
        organisation: Option<String>,
    },
    Catalogue(Search),
    /// A change to the directory, or a look at it, as the monitor's API spells that.
    Directory {
        task: serde_json::Value,
    },
}

impl Command {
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

/// What a sender may say about a letter, apart from what its envelope does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Wishes {
    pub to: Vec<Address>,
    pub priority: Option<Priority>,
    /// From now.
    pub deadline: Option<Duration>,
    pub receipts: Option<bool>,
}

/// A command for another node. It is answered by a [`Report`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    #[serde(flatten)]
    pub command: Command,
    /// For a long command: the answer is empty, and a second report with this ticket follows on `towpath.status`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
}
