//! What a subscriber reports: a receipt for each change, and its overall progress.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::{Cause, Epoch, Hash, Item, JournalOffset, Name, RelPath, cause};

/// One subscription's receipts for one share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipts {
    pub share: Name,
    pub subscription: String,
    /// The group for which the subscriber has handled these changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// Absent if the notice was so malformed that its epoch is unknown.
    pub epoch: Option<Epoch>,
    pub items: Vec<Receipt>,
}

impl Receipts {
    pub fn has_reasons(&self) -> bool {
        self.items.iter().any(|receipt| receipt.reason.is_some())
    }

    /// Returns the receipts as another organisation may see them. A reason may reveal details of
    /// the subscriber's disks and databases.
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

/// What a subscriber did with one change of a file, or with some rows of one table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub seq: u64,
    pub outcome: ReceiptOutcome,
    #[serde(flatten)]
    pub path: Option<RelPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The hash of the file's content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blake3: Option<Hash>,
    /// The table, by its name at the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// How many rows had this outcome. Deleted rows are not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// How the subscriber got the rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RowSource>,
    /// Present if the receipt is about a single row that the target refuses, or has refused before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<RefusedRow>,
    #[serde(flatten, with = "beside::OptionalReason")]
    pub reason: Option<Cause>,
    /// With the outcome `unchanged`: the subscription does not want this change, so the destination
    /// does not show it.
    #[serde(
        rename = "left_out",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub skipped: bool,
    /// A group's member declines a file that it was offered again after failing with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub declined: bool,
}

/// How a subscriber got the rows that a receipt is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RowSource {
    /// From the batch with the receipt's `seq`.
    Batch,
    /// From a page of the table's first load. More pages follow.
    Page,
    /// From the last page of the table's first load.
    LastPage,
    /// From a comparison of a table whose changes are not captured, or may have been missed.
    Comparison,
    /// The rows were read again for a retry or a repair. A value from a later release is read as
    /// this too.
    #[serde(other)]
    Reread,
}

/// Identifies a row that the target refuses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedRow {
    /// The same in all of the subscription's receipts for this row. It reveals nothing about the
    /// row's key.
    pub id: String,
    /// The row's table and key, or only its table if the node may not quote rows.
    pub label: String,
}

impl Receipt {
    /// Makes the receipt for a change of a file.
    pub fn new(item: &Item, outcome: ReceiptOutcome) -> Self {
        Self {
            path: Some(item.path.clone()),
            size: item.version().map(|version| version.size),
            blake3: item.version().map(|version| version.hash),
            ..Self::without_subject(item.seq, outcome, None)
        }
    }

    /// Makes the receipt for some rows of one table.
    pub fn of_rows(
        seq: u64,
        table: &str,
        from: RowSource,
        outcome: ReceiptOutcome,
        rows: u64,
    ) -> Self {
        Self {
            table: Some(table.to_owned()),
            from: Some(from),
            rows: Some(rows),
            ..Self::without_subject(seq, outcome, None)
        }
    }

    /// Makes a receipt that names no file and no table.
    pub fn without_subject(seq: u64, outcome: ReceiptOutcome, reason: Option<Cause>) -> Self {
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
            skipped: false,
            declined: false,
        }
    }
}

/// What became of a change at the subscriber.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReceiptOutcome {
    /// The folder or table now shows the change, and has been flushed.
    Saved,
    /// Nothing had to be written.
    Unchanged,
    /// A later version has taken this one's place.
    Superseded,
    /// Saving has failed, and will be tried again.
    Retrying,
    /// Saving has failed, and is not tried again until an operator asks for it.
    Parked,
    /// The change was parked, and an operator has dropped it.
    Dropped,
    /// An outcome that only a later release knows.
    #[serde(other)]
    Unknown,
}

impl ReceiptOutcome {
    /// Whether the change is still being retried, or waits for an operator.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Retrying | Self::Parked)
    }
}

impl fmt::Display for ReceiptOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// How far a subscription has come with a share. It is sent periodically, so a lost receipt
/// misleads nobody for long.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SubscriberProgress {
    pub share: Name,
    pub subscription: String,
    /// The offset up to which the subscription knows of every change.
    #[serde(rename = "position")]
    pub checkpoint: Option<JournalOffset>,
    /// The number of files, or batches of rows, that are known and not yet saved.
    pub backlog: u64,
    pub parked: u64,
    /// Sent by a `collect` subscription that is in no group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collected: Option<CollectedChanges>,
    /// The subscription has been removed from its node's config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
}

/// The changes that a `collect` subscription no longer needs held. The numbers belong to the epoch
/// of its checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CollectedChanges {
    /// The subscription has all changes up to this `seq`, apart from the exceptions.
    #[serde(rename = "upto")]
    pub max_seq: u64,
    /// The exceptions. Listing them means that a few failing files do not keep all later versions
    /// held.
    #[serde(rename = "lacking", default)]
    pub missing: BTreeSet<u64>,
}

impl CollectedChanges {
    /// Whether the change with this `seq` is no longer needed.
    pub fn contains(&self, seq: u64) -> bool {
        seq <= self.max_seq && !self.missing.contains(&seq)
    }
}
