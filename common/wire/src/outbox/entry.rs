//! A node's outbox: the numbered messages from which a monitor makes its ledger.
//!
//! A node commits each summary, receipt and trail together with what it tells of, and keeps it after sending it.
//! A monitor records them in order. Where one is missing, the monitor has all from there on sent again.

use chrono::{DateTime, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Mark, Name, grouped};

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

/// Parts items into groups that each fit a message of the outbox.
pub fn in_messages<T: Serialize>(items: impl IntoIterator<Item = T>) -> Vec<Vec<T>> {
    let json_size = |item: &T| serde_json::to_vec(item).map_or(0, |json| json.len());
    grouped(items, MAX_ITEM_BYTES, json_size)
}
