//! A mailbox's receipts for the letters that it has received.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FileName, LetterId, MailRoute};
use crate::cause::beside;
use crate::{Address, Cause};

/// A mailbox's receipts for the letters of one route, or its answer to a probe.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterReceipts {
    /// The route by which the letters came.
    #[serde(flatten)]
    pub route: MailRoute,
    /// The recipient's own address. The route may have an alias instead.
    pub mailbox: Address,
    pub items: Vec<LetterReceipt>,
    /// The id of the probe that this answers. All letters that came before that probe have been
    /// answered.
    #[serde(rename = "mark", default, skip_serializing_if = "Option::is_none")]
    pub probe_id: Option<i64>,
    /// In the answer to a probe: the letters of which only some parts have arrived.
    #[serde(rename = "lacking", default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissingRanges>,
}

/// The bytes of a letter that its recipient does not have.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MissingRanges {
    pub id: LetterId,
    /// Each range is the offset of its first byte, and the offset after its last.
    pub ranges: Vec<(u64, u64)>,
}

/// What a mailbox did with one letter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterReceipt {
    pub id: LetterId,
    #[serde(flatten)]
    pub name: FileName,
    pub size: u64,
    pub outcome: LetterOutcome,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    /// Why the letter was refused, or was delivered without being converted.
    #[serde(flatten, with = "beside::OptionalReason")]
    pub reason: Option<Cause>,
    /// The format in which the letter was delivered, if that is not the sender's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converted: Option<String>,
    /// What that format could not carry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<String>,
    /// For a letter that was not delivered: its deadline. A retry has another deadline, so this
    /// receipt does not end the retry.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub deadline: Option<DateTime<Utc>>,
}

/// Whether a mailbox has accepted a letter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LetterOutcome {
    Delivered,
    Refused,
    /// An outcome that only a later release knows.
    #[serde(other)]
    Unknown,
}
