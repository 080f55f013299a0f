//! How the messages of an outbox are numbered and sized.

use chrono::{DateTime, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Name, StreamOffset, split_by_weight};

/// The limit for the items of one outbox message, so that the message fits into a
/// [`ResendResponse`](super::ResendResponse).
const MAX_ITEM_BYTES: usize = 256 << 10;

/// How long a node keeps a sent message, for a monitor that is new or is restored from a backup.
pub const OUTBOX_RETENTION: TimeDelta = TimeDelta::days(14);

/// A message's place in its sender's outbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutboxHeader {
    /// The message's offset. The epoch is new at each start of the node. `seq` starts with 1, and
    /// continues across epochs.
    #[serde(flatten)]
    pub offset: StreamOffset,
    /// The epoch of the message before this one.
    #[serde(rename = "after", default, skip_serializing_if = "Option::is_none")]
    pub previous_epoch: Option<Epoch>,
    #[serde(deserialize_with = "crate::time::required")]
    pub committed_at: DateTime<Utc>,
    /// The monitor that the node has joined. No other monitor can read all of the node's messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor: Option<Name>,
}

impl OutboxHeader {
    /// The offset of the message before this one.
    pub fn previous_offset(&self) -> Option<StreamOffset> {
        Some(StreamOffset {
            epoch: self.previous_epoch.clone()?,
            seq: self.offset.seq.saturating_sub(1),
        })
    }
}

/// The first message of each epoch of an outbox.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OutboxStart {
    /// The node's state was restored from a backup of this time. What the node did after that time
    /// is not in its outbox.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub restored_from: Option<DateTime<Utc>>,
    /// The node had an earlier state, and has lost it. It learns this from a monitor that has the
    /// earlier messages.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_loss: bool,
}

/// Splits `items` into groups that each fit into one message of the outbox.
pub fn split_into_messages<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    let json_size = |item: &T| serde_json::to_vec(item).map_or(0, |json| json.len());
    split_by_weight(items, MAX_ITEM_BYTES, json_size)
}
