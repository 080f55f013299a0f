//! A node's outbox: the numbered messages from which a monitor makes its ledger.
//!
//! A node commits each summary, receipt and trail together with what it tells of, and keeps it after sending it.
//! A monitor records them in order. Where one is missing, the monitor has all from there on sent again.

use chrono::{DateTime, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Body, Epoch, Mark, Message, Name, message::VERSION};

/// The items of a message in the outbox take about this many bytes at most, so that it fits into a [`Resent`].
const MAX_ITEM_BYTES: usize = 256 << 10;

/// A node keeps a message this long for a monitor that is new, or is restored from a backup.
pub const KEPT_FOR: TimeDelta = TimeDelta::days(14);

/// Where a message stands in its sender's outbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Numbering {
    /// The epoch is new at each start of the node. `seq` goes on across epochs, and starts with 1.
    #[serde(flatten)]
    pub mark: Mark,
    /// The epoch of the message before this one.
    #[serde(rename = "after", default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Epoch>,
    #[serde(deserialize_with = "crate::time::required")]
    pub committed_at: DateTime<Utc>,
    /// The monitor that the node has joined. No other can read all of its messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor: Option<Name>,
}

impl Numbering {
    /// The mark of the message before this one.
    pub fn previous(&self) -> Option<Mark> {
        Some(Mark {
            epoch: self.after.clone()?,
            seq: self.mark.seq.saturating_sub(1),
        })
    }
}

/// The first message of each epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Started {
    /// The node's state is from a backup of this time. What it did after that is not in its outbox.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub restored_from: Option<DateTime<Utc>>,
    /// The node had a state before this one, and lost it. It learns that from a monitor that has the earlier messages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_loss: bool,
}

/// A monitor asks for what follows the messages that it has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resend {
    /// The last message that the monitor has of each epoch, newest first. A restored node knows only the older epochs.
    #[serde(rename = "has")]
    pub has: Vec<Mark>,
}

/// The next messages of an outbox, for one monitor's ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resent {
    /// The first of the request's `has`.
    pub after: Option<Mark>,
    /// What lies between `after` and the first of `messages`, and cannot be sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    /// Each is a whole message. They are read one by one, so that a bad one spoils no other.
    pub messages: Vec<Value>,
    /// How many of those up to `upto` are not among `messages`, since the node can no longer read them.
    #[serde(rename = "left_out", default)]
    pub left_out: u64,
    /// The mark to go on from.
    #[serde(rename = "upto")]
    pub upto: Mark,
    #[serde(rename = "more")]
    pub more: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// How many messages the node has dropped for their age or size. Absent if its state was lost or restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<u64>,
    /// When the first message after the gap was committed.
    #[serde(deserialize_with = "crate::time::required")]
    pub until: DateTime<Utc>,
}

impl Resent {
    /// Those of its messages that are well formed, are from `source`, and are of a kind that an outbox has.
    pub fn readable(&self, source: &Name) -> impl Iterator<Item = Message> {
        let messages = self
            .messages
            .iter()
            .filter_map(|json| Message::deserialize(json).ok());
        messages.filter(move |message| {
            let is_of_outbox = matches!(
                message.body,
                Body::Started(_)
                    | Body::Summary(_)
                    | Body::Receipts(_)
                    | Body::Trails(_)
                    | Body::LetterReceipts(_)
            );
            is_of_outbox
                && message.v == VERSION
                && message.source == *source
                && message.outbox.is_some()
        })
    }
}

/// Parts items into groups that each fit a message of the outbox.
pub fn in_messages<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    let mut groups = Vec::<Vec<T>>::new();
    let mut bytes = 0;
    for item in items {
        let size = serde_json::to_vec(&item).map_or(0, |json| json.len());
        bytes += size;
        match groups.last_mut() {
            Some(group) if bytes <= MAX_ITEM_BYTES => group.push(item),
            _ => {
                groups.push(vec![item]);
                bytes = size;
            }
        }
    }
    groups
}
