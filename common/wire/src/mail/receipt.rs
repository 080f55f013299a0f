//! What a mailbox tells a sender.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FileName, LetterId, Line};
use crate::{Address, Cause, cause::beside};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterReceipts {
    /// The one by which the letters came.
    #[serde(flatten)]
    pub line: Line,
    /// The recipient's own address, where the line may have an alias.
    pub mailbox: Address,
    pub items: Vec<LetterReceipt>,
    /// That of a roll call. All that came before it has been answered.
    #[serde(rename = "mark", default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<i64>,
    /// With a mark: the letters of which it has some packets.
    #[serde(rename = "lacking", default, skip_serializing_if = "Vec::is_empty")]
    pub lacking: Vec<Lacking>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lacking {
    pub id: LetterId,
    /// Each from its first byte to the one after its last.
    pub ranges: Vec<(u64, u64)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterReceipt {
    pub id: LetterId,
    #[serde(flatten)]
    pub name: FileName,
    pub size: u64,
    pub outcome: Verdict,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    /// Why it was refused, or delivered without being converted.
    #[serde(flatten, with = "beside::OptionalReason")]
    pub reason: Option<Cause>,
    /// The format in which it was delivered, if that is not the sender's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converted: Option<String>,
    /// What that format could not carry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<String>,
    /// Of a letter that is not delivered. A retry has another, and so is not ended by this receipt.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub deadline: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Delivered,
    Refused,
    /// An outcome of a later release.
    #[serde(other)]
    Unknown,
}
