//! What a sender reports to the monitor about its letters. It never includes their contents.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LetterId;
use crate::cause::beside;
use crate::{Address, Cause, Name, Priority};

/// The trails of some letters from one mailbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrailBatch {
    pub from: Address,
    pub letters: Vec<LetterTrail>,
}

/// A letter, and the latest steps on its way. Every trail describes the letter in full, because an
/// earlier one may have been lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LetterTrail {
    pub id: LetterId,
    pub name: String,
    pub size: u64,
    /// When the mailbox took the letter in for sending.
    #[serde(deserialize_with = "crate::time::required")]
    pub taken_at: DateTime<Utc>,
    #[serde(default)]
    pub priority: Priority,
    /// The type of the cargo message, such as `FWB`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub flight: Option<String>,
    /// The numbers of the air waybills that the letter is about.
    #[serde(default)]
    pub awbs: Vec<String>,
    pub steps: Vec<TrailStep>,
}

impl LetterTrail {
    /// The stage of the step that is furthest behind. A failure counts as furthest behind of all.
    pub fn stage(&self) -> LetterStage {
        let stages = [
            LetterStage::Failed,
            LetterStage::Waiting,
            LetterStage::Published,
        ];
        let is_at = |stage: &LetterStage| self.steps.iter().any(|step| step.stage == *stage);
        stages
            .into_iter()
            .find(is_at)
            .unwrap_or(LetterStage::Delivered)
    }
}

/// Says that a letter has reached a stage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrailStep {
    /// The recipient. Absent if the step concerns the letter as a whole.
    pub to: Option<Address>,
    pub stage: LetterStage,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    #[serde(flatten, with = "beside::OptionalReason")]
    pub reason: Option<Cause>,
    /// Who sent the receipt on which this step is based.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt_from: Option<ReceiptOrigin>,
}

/// The mailbox that has answered a letter, and its node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiptOrigin {
    pub node: Name,
    /// The mailbox's own address. For an alias or a gateway, that is not the letter's address.
    pub mailbox: Address,
}

/// How far a letter has come for one recipient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LetterStage {
    /// The letter is still with its sender.
    Waiting,
    /// The broker has the letter.
    #[serde(rename = "posted")]
    Published,
    /// No mailbox has the address, so the letter goes to the gateway.
    Forwarded,
    Delivered,
    Failed,
    /// A stage that only a later release knows.
    #[serde(other)]
    Unknown,
}

impl LetterStage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Published => "posted",
            Self::Forwarded => "forwarded",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}
