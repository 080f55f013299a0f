//! The result of a verification, which compares a subscription's destination with a share.

use std::fmt;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::{Cause, RelPath, ShareId, ShareKind};

/// The result of comparing a subscription's folder or tables with one share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    pub subscription: String,
    pub share: ShareId,
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    #[serde(rename = "of")]
    pub kind: ShareKind,
    /// How many of the producer's files or rows the subscription selects.
    pub compared: u64,
    /// How many differences were found.
    pub found: u64,
    /// How many of the differences are left, after any repair.
    pub remaining: u64,
    /// How many of the differences are in tables that only comparisons bring up to date. Those are
    /// expected, and are no fault.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncaptured: u64,
    /// How many of the differences are of the kind `extra`, which a repair deletes. Older nodes do
    /// not count them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<u64>,
    /// Examples of the differences that were found.
    pub differences: Vec<Difference>,
    #[serde(rename = "checked", default)]
    pub scope: VerificationScope,
    /// For people: what was left out, and what could not be compared.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// Why the verification has no result.
    #[serde(flatten, with = "beside::Error")]
    pub error: Option<Cause>,
}

impl Verification {
    /// Whether the verification finished and left no difference.
    pub fn passed(&self) -> bool {
        self.error.is_none() && self.remaining == 0
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What a verification that passes has shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VerificationScope {
    /// The destination has what the source has.
    #[default]
    Contents,
    /// Each file of the source was saved once. It may have been removed or changed since.
    Deliveries,
    /// The group has finished every change.
    Group,
}

/// One file or row in which the destination differs from the source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    #[serde(flatten)]
    pub subject: DifferenceSubject,
    pub kind: DifferenceKind,
}

/// The file or row that differs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum DifferenceSubject {
    /// A row, by the target's name for its table and the target's values for its key.
    Row {
        table: String,
        key: String,
    },
    File(RelPath),
}

impl fmt::Display for DifferenceSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row { table, key } => write!(f, "{table}: {key}"),
            Self::File(path) => path.fmt(f),
        }
    }
}

/// How the destination differs from the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DifferenceKind {
    Missing,
    Different,
    /// A mirror holds a file that it saved, or a row, that the producer does not have.
    Extra,
}
