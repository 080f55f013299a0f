//! How a monitor gets the outbox messages that it has missed.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::message::VERSION;
use crate::{Body, Message, Name, StreamOffset};

/// A monitor's request for the outbox messages that follow those that it has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResendRequest {
    /// The offset of the last message that the monitor has of each epoch, newest first. A restored
    /// node knows only the older epochs.
    #[serde(rename = "has")]
    pub last_offsets: Vec<StreamOffset>,
}

/// The next messages of an outbox, for one monitor's ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResendResponse {
    /// The first offset in the request's `has`.
    pub after: Option<StreamOffset>,
    /// Present if messages between `after` and the first of `messages` cannot be sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<OutboxGap>,
    /// Whole messages. They are parsed one by one, so that a malformed one does not affect the
    /// others.
    pub messages: Vec<Value>,
    /// How many messages up to `upto` are missing from `messages`, because the node can no longer
    /// read them.
    #[serde(rename = "left_out", default)]
    pub unreadable: u64,
    /// The offset from which to continue.
    #[serde(rename = "upto")]
    pub end_offset: StreamOffset,
    /// More messages follow these.
    #[serde(rename = "more")]
    pub has_more: bool,
}

impl ResendResponse {
    /// Returns the messages that are well formed, are from `source`, and are of a kind that an
    /// outbox holds.
    pub fn valid_messages(&self, source: &Name) -> impl Iterator<Item = Message> {
        let messages = self
            .messages
            .iter()
            .filter_map(|json| Message::deserialize(json).ok());
        messages.filter(move |message| {
            let is_of_outbox = matches!(
                message.body,
                Body::OutboxStart(_)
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

/// Messages that an outbox no longer has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutboxGap {
    /// How many messages the node has dropped because of their age or size. Absent if its state was
    /// lost or restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<u64>,
    /// When the first message after the gap was committed.
    #[serde(deserialize_with = "crate::time::required")]
    pub until: DateTime<Utc>,
}
