//! What an operator can ask of a running node, and what it replies.

use std::{fmt, path::PathBuf, time::Duration};

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::{
    Address, Cause, Kind, Message, Name, Priority, RelPath, ShareId,
    cause::beside,
    log::{LogLine, LogSearch},
    mail::Trail,
    status::Status,
    trust::{Entry, Search},
};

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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    #[serde(flatten, with = "beside::Replies")]
    pub replies: Vec<Reply>,
}

/// A command is answered by any number of these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Status(Status),
    #[serde(rename = "step")]
    Step(Step),
    Verified(Verification),
    Parked(Parked),
    /// How many things the command changed.
    Changed(u64),
    Listening,
    #[serde(rename = "passed")]
    Passed(#[serde(deserialize_with = "deserialize_tailed")] Box<Message>),
    #[serde(rename = "line")]
    Line(LogLine),
    /// Why the other replies are not all that was asked for.
    Partial(Cause),
    #[serde(rename = "tested")]
    Tested(Tested),
    /// With one step for each recipient.
    Letter(Trail),
    #[serde(rename = "entry")]
    Entry(Box<Entry>),
    /// One line of a list that the monitor keeps.
    Row(serde_json::Value),
    /// A password or token, which is told this once.
    Secret(String),
    /// The command named something that does not exist.
    #[serde(rename = "mistaken")]
    Mistaken(Cause),
    Failed(Cause),
    Done,
}

/// Serde copies a message to read it, so reports inside each other would multiply the memory of one.
fn deserialize_tailed<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<Message>, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        message if message["kind"] == "report" => {
            Err(Error::custom("a report cannot hold another"))
        }
        message => serde_json::from_value(message).map_err(Error::custom),
    }
}

/// How a test page fared.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tested {
    pub to: Option<String>,
    #[serde(flatten, with = "beside::Error")]
    pub error: Option<Cause>,
}

/// How far a long command has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    #[serde(rename = "doing")]
    pub doing: String,
    pub done: u64,
    pub total: u64,
}

/// The result of comparing a subscription's folder or tables with one share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub subscription: String,
    pub share: ShareId,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    #[serde(rename = "of")]
    pub of: Kind,
    /// How many of the producer's files or rows the subscription selects.
    pub compared: u64,
    /// How many differences were found.
    pub found: u64,
    /// How many of those are left.
    pub remaining: u64,
    /// How many of those found are in tables that only comparisons bring up to date, and so are no fault.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncaptured: u64,
    /// How many of those found are of the kind `extra`, which a repair deletes. Older nodes do not count them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<u64>,
    /// Some of those found.
    pub differences: Vec<Difference>,
    #[serde(rename = "checked", default)]
    pub checked: Checked,
    /// For people: what was left out, and what could not be compared.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// Why there is no result.
    #[serde(flatten, with = "beside::Error")]
    pub error: Option<Cause>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What a verification shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Checked {
    /// The destination has what the source has.
    #[default]
    Contents,
    /// Each file of the source was saved once. It may have been taken away or changed since.
    Deliveries,
    /// The group has got through every change.
    Group,
}

impl Verification {
    pub fn passed(&self) -> bool {
        self.error.is_none() && self.remaining == 0
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    #[serde(flatten)]
    pub subject: Subject,
    pub kind: DifferenceKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Subject {
    /// In the target's names and values.
    Row {
        table: String,
        key: String,
    },
    File(RelPath),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row { table, key } => write!(f, "{table}: {key}"),
            Self::File(path) => path.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    Missing,
    Different,
    /// A mirror holds a file that it saved, or a row, that the producer does not have.
    Extra,
}

/// A job that is no longer tried.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parked {
    pub id: i64,
    /// Whose job it is.
    pub owner: String,
    pub item: String,
    #[serde(flatten, with = "beside::Reason")]
    pub reason: Cause,
    pub attempts: u32,
    #[serde(deserialize_with = "crate::time::required")]
    pub since: DateTime<Utc>,
}
