//! What a sender tells the monitor of its letters: never their contents.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LetterId;
use crate::{Address, Cause, Name, Priority, cause::beside};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trails {
    pub from: Address,
    pub letters: Vec<Trail>,
}

/// A letter, and the latest steps on its way. It is whole each time, since an earlier one may be lost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trail {
    pub id: LetterId,
    pub name: String,
    pub size: u64,
    #[serde(deserialize_with = "crate::time::required")]
    pub taken_at: DateTime<Utc>,
    #[serde(default)]
    pub priority: Priority,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub flight: Option<String>,
    #[serde(default)]
    pub awbs: Vec<String>,
    pub steps: Vec<Step>,
}

impl Trail {
    /// That of the step which is furthest behind, where a failure is furthest of all.
    pub fn stage(&self) -> Stage {
        let stages = [Stage::Failed, Stage::Waiting, Stage::Posted];
        let is_at = |stage: &Stage| self.steps.iter().any(|step| step.stage == *stage);
        stages.into_iter().find(is_at).unwrap_or(Stage::Delivered)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// Absent if it concerns the letter as a whole.
    pub to: Option<Address>,
    pub stage: Stage,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    #[serde(flatten, with = "beside::OptionalReason")]
    pub reason: Option<Cause>,
    /// Whose receipt the sender has for this step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt_from: Option<Recipient>,
}

/// The mailbox that has answered a letter, and its node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recipient {
    pub node: Name,
    /// It differs from the letter's address for an alias and for a gateway.
    pub mailbox: Address,
}

/// How far a letter has come for one recipient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// With its sender.
    Waiting,
    /// The broker has it.
    #[serde(rename = "posted")]
    Posted,
    /// No mailbox has the address, so it goes to the gateway.
    Forwarded,
    Delivered,
    Failed,
    /// A stage of a later release.
    #[serde(other)]
    Unknown,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Posted => "posted",
            Self::Forwarded => "forwarded",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}
