//! A node's replies to a command.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Verification;
use crate::cause::CauseCode;
use crate::cause::beside::{self, HasCodes, coded_fields};
use crate::log::LogLine;
use crate::mail::LetterTrail;
use crate::status::Status;
use crate::trust::CatalogueEntry;
use crate::{Cause, Message};

/// The replies to a command from another node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommandReport {
    /// The ticket of the long command that has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    #[serde(flatten, with = "CodedReplies")]
    pub replies: Vec<CommandReply>,
}

/// One reply to a command. A command can have any number of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CommandReply {
    Status(Status),
    #[serde(rename = "step")]
    Progress(CommandProgress),
    Verified(Verification),
    Parked(ParkedItem),
    /// How many things the command changed.
    Changed(u64),
    /// `tail` has bound its queue, so it misses no later message.
    Listening,
    /// A message that `tail` has seen.
    #[serde(rename = "passed")]
    Tailed(#[serde(deserialize_with = "deserialize_tailed")] Box<Message>),
    #[serde(rename = "line")]
    LogLine(LogLine),
    /// Why the other replies are not all that was requested.
    Partial(Cause),
    #[serde(rename = "tested")]
    ChannelTested(ChannelTestResult),
    /// The progress of a letter, with one step for each recipient.
    Letter(LetterTrail),
    #[serde(rename = "entry")]
    CatalogueEntry(Box<CatalogueEntry>),
    /// One line of a list that the monitor keeps.
    Row(serde_json::Value),
    /// A new password or token. It is shown only this once.
    Secret(String),
    /// The command named something that does not exist.
    #[serde(rename = "mistaken")]
    UsageError(Cause),
    Failed(Cause),
    /// The command has finished.
    Done,
}

impl HasCodes for CommandReply {
    type Codes = CauseCode;

    fn codes(&self) -> Option<CauseCode> {
        match self {
            Self::Partial(why) | Self::UsageError(why) | Self::Failed(why) => why.codes(),
            _ => None,
        }
    }

    fn set_codes(&mut self, coded: CauseCode) {
        if let Self::Partial(why) | Self::UsageError(why) | Self::Failed(why) = self {
            why.set_codes(coded);
        }
    }
}

coded_fields! {
    CodedReplies { replies: Vec<CommandReply>, replies_coded }
}

/// Deserialises a message inside a reply, and rejects one that is itself a report. Serde copies a
/// message in order to read it, so nested reports would multiply the memory that one takes.
fn deserialize_tailed<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Box<Message>, D::Error> {
    let message = serde_json::Value::deserialize(deserializer)?;
    if message["kind"] == "report" {
        return Err(Error::custom("a report cannot hold another"));
    }
    serde_json::from_value(message).map_err(Error::custom)
}

/// The result of sending a test page to one recipient.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelTestResult {
    pub to: Option<String>,
    #[serde(flatten, with = "beside::Error")]
    pub error: Option<Cause>,
}

/// How far a long command has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommandProgress {
    #[serde(rename = "doing")]
    pub activity: String,
    pub done: u64,
    pub total: u64,
}

/// A job that has failed, and is not tried again until an operator asks for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParkedItem {
    pub id: i64,
    /// The part of the node that the job belongs to, such as a subscription.
    pub owner: String,
    pub item: String,
    #[serde(flatten, with = "beside::Reason")]
    pub reason: Cause,
    pub attempts: u32,
    #[serde(deserialize_with = "crate::time::required")]
    pub since: DateTime<Utc>,
}
