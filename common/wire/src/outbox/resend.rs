use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Body, Mark, Message, Name, message::VERSION};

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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// How many messages the node has dropped for their age or size. Absent if its state was lost or restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<u64>,
    /// When the first message after the gap was committed.
    #[serde(deserialize_with = "crate::time::required")]
    pub until: DateTime<Utc>,
}
