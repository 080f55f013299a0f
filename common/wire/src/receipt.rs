//! What a subscriber tells about itself.

use std::{collections::BTreeSet, fmt};

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Item, Name, Position, RelPath};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipts {
    pub share: Name,
    pub subscription: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Absent when the message was too broken to tell.
    pub epoch: Option<Epoch>,
    pub items: Vec<Receipt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally: Option<Tally>,
}

/// What a subscription has saved of a share since it started. Each one makes up for those that were lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    #[serde(deserialize_with = "crate::time::required")]
    pub since: DateTime<Utc>,
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
}

impl Tally {
    pub fn count(&mut self, receipt: &Receipt) {
        if receipt.outcome == Outcome::Saved {
            self.files += u64::from(receipt.size.is_some());
            self.bytes = self.bytes.saturating_add(receipt.size.unwrap_or(0));
            self.rows = self.rows.saturating_add(receipt.rows.unwrap_or(0));
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub seq: u64,
    pub outcome: Outcome,
    #[serde(flatten)]
    pub path: Option<RelPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// How many rows had this outcome, in the batches since the last receipt and up to `seq`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// It answers an offer of a file that this member has failed with already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub declined: bool,
}

impl Receipt {
    pub fn new(item: &Item, outcome: Outcome) -> Self {
        let size = item.version().map(|version| version.size);
        Self { path: Some(item.path.clone()), size, ..Self::bare(item.seq, outcome, None) }
    }

    /// One that is about no file.
    pub fn bare(seq: u64, outcome: Outcome, reason: Option<String>) -> Self {
        Self { seq, outcome, path: None, size: None, rows: None, reason, declined: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The folder or table now shows the change, and it is flushed.
    Saved,
    /// Nothing had to be written.
    Unchanged,
    /// A later version took this one's place.
    Superseded,
    Retrying,
    Parked,
    /// An outcome of a later release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Sent again and again, so that a lost receipt misleads nobody for long.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub share: Name,
    pub subscription: String,
    pub position: Option<Position>,
    /// Files, or batches of rows, that are known of and not yet saved.
    pub backlog: u64,
    pub parked: u64,
    /// From a `collect` subscription that is in no group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collected: Option<Collected>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally: Option<Tally>,
    /// The subscription has left its node's config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

/// The changes that a collector no longer needs, in its position's epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collected {
    pub upto: u64,
    /// The exceptions, so that a few failing files do not keep all later ones held.
    #[serde(default)]
    pub lacking: BTreeSet<u64>,
}

impl Collected {
    pub fn has(&self, seq: u64) -> bool {
        seq <= self.upto && !self.lacking.contains(&seq)
    }
}
