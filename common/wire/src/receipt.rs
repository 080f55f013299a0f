//! What a subscriber tells about itself.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Epoch, Hash, Item, Name, Position, RelPath, cause, cause::beside};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipts {
    pub share: Name,
    pub subscription: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Absent when the message was too broken to tell.
    pub epoch: Option<Epoch>,
    pub items: Vec<Receipt>,
}

impl Receipts {
    pub fn has_reasons(&self) -> bool {
        self.items.iter().any(|receipt| receipt.reason.is_some())
    }

    /// As another organisation may see them. A reason may quote the subscriber's disks and databases.
    pub fn with_reasons_withheld(&self) -> Self {
        let mut receipts = self.clone();
        for receipt in &mut receipts.items {
            if let Some(reason) = &mut receipt.reason {
                *reason = cause!("reason-withheld", "only its own organisation can see why");
            }
        }
        receipts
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
    /// The hash of the file that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blake3: Option<Hash>,
    /// The source's name for the table that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// How many rows had this outcome. Deletions are not among them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// Where the rows are from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RowSource>,
    /// It is about this one row, which is or was refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<RefusedRow>,
    #[serde(flatten, with = "beside::OptionalReason")]
    pub reason: Option<Cause>,
    /// With `unchanged`: the destination does not show the change, since the subscription does not want it.
    #[serde(
        rename = "left_out",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub left_out: bool,
    /// It answers an offer of a file that this member has failed with already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub declined: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RowSource {
    /// The batch with the receipt's `seq`.
    Batch,
    /// A page of the table's first load. More pages follow.
    Page,
    LastPage,
    /// A comparison has found them, where the stream does not tell of changes or may not have.
    Comparison,
    /// They were read again for a retry or a repair, or by a way of a later release.
    #[serde(other)]
    Reread,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedRow {
    /// It is the same in all of the subscription's receipts for this row, and tells nothing of its key.
    pub id: String,
    /// Its table and key, or only its table where the node may not quote rows.
    pub label: String,
}

impl Receipt {
    pub fn new(item: &Item, outcome: Outcome) -> Self {
        Self {
            path: Some(item.path.clone()),
            size: item.version().map(|version| version.size),
            blake3: item.version().map(|version| version.hash),
            ..Self::bare(item.seq, outcome, None)
        }
    }

    pub fn of_rows(seq: u64, table: &str, from: RowSource, outcome: Outcome, rows: u64) -> Self {
        Self {
            table: Some(table.to_owned()),
            from: Some(from),
            rows: Some(rows),
            ..Self::bare(seq, outcome, None)
        }
    }

    /// One that is about no file and no table.
    pub fn bare(seq: u64, outcome: Outcome, reason: Option<Cause>) -> Self {
        Self {
            seq,
            outcome,
            path: None,
            size: None,
            blake3: None,
            table: None,
            rows: None,
            from: None,
            row: None,
            reason,
            left_out: false,
            declined: false,
        }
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
    /// It was parked, and an operator has given it up.
    Dropped,
    /// An outcome of a later release.
    #[serde(other)]
    Unknown,
}

impl Outcome {
    /// Whether it is still being tried, or waits for an operator.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Retrying | Self::Parked)
    }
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
    #[serde(rename = "position")]
    pub position: Option<Position>,
    /// Files, or batches of rows, that are known of and not yet saved.
    pub backlog: u64,
    pub parked: u64,
    /// From a `collect` subscription that is in no group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collected: Option<Collected>,
    /// The subscription has left its node's config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

/// The changes that a collector no longer needs, in its position's epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collected {
    #[serde(rename = "upto")]
    pub upto: u64,
    /// The exceptions, so that a few failing files do not keep all later ones held.
    #[serde(rename = "lacking", default)]
    pub lacking: BTreeSet<u64>,
}

impl Collected {
    pub fn has(&self, seq: u64) -> bool {
        seq <= self.upto && !self.lacking.contains(&seq)
    }
}
