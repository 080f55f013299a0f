//! What a producer reports to the monitor about its changes: names and sizes, never contents.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::outbox::split_into_messages;
use crate::{Epoch, Hash, Name, RelPath, ShareId, TableChangeCount, Version};

/// Some changes of one share, for the monitor's ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub share: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<BatchSummary>,
    /// The epoch of the batches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
}

/// One change of a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileSummary {
    pub seq: u64,
    #[serde(flatten)]
    pub path: RelPath,
    /// A removal has no size, mtime or hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub mtime: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blake3: Option<Hash>,
    /// On a relay: the change that brought the file to this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Upstream>,
}

/// A change in the share from which a relay has a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upstream {
    pub share: ShareId,
    pub seq: u64,
}

/// One table's part in a batch of rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BatchSummary {
    pub seq: u64,
    pub table: String,
    /// The number of changed rows, deleted ones included.
    pub rows: u64,
    /// How many of `rows` were deleted.
    #[serde(rename = "gone", default, skip_serializing_if = "is_zero")]
    pub deleted: u64,
    /// On a relay: the shares through which some of these rows came.
    #[serde(rename = "passed", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub relayed_through: BTreeSet<ShareId>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl FileSummary {
    /// Summarises a new version of a file, or without a version its removal.
    pub fn new(seq: u64, path: RelPath, version: Option<Version>) -> Self {
        Self {
            seq,
            path,
            size: version.map(|version| version.size),
            mtime: version.map(|version| version.mtime),
            blake3: version.map(|version| version.hash),
            upstream: None,
        }
    }
}

impl BatchSummary {
    /// Returns one summary for each table that has rows in the batch, however many sections it has
    /// there.
    pub fn of_batch(seq: u64, sections: &[TableChangeCount]) -> Vec<Self> {
        let mut tables = Vec::<Self>::new();
        for section in sections {
            let rows = section.rows + section.deleted;
            if rows == 0 {
                continue;
            }
            let known = tables
                .iter()
                .position(|summary| summary.table == section.table);
            let index = known.unwrap_or(tables.len());
            if known.is_none() {
                tables.push(Self {
                    seq,
                    table: section.table.clone(),
                    rows: 0,
                    deleted: 0,
                    relayed_through: BTreeSet::new(),
                });
            }
            let summary = &mut tables[index];
            summary.rows += rows;
            summary.deleted += section.deleted;
            summary
                .relayed_through
                .extend(section.relay_path.iter().cloned());
        }
        tables
    }
}

impl Summary {
    /// Returns as many summaries as are needed for each to fit into a message.
    pub fn of_files(
        share: &Name,
        files: impl IntoIterator<Item = FileSummary>,
    ) -> impl Iterator<Item = Self> {
        split_into_messages(files).into_iter().map(|files| Self {
            share: share.clone(),
            files,
            batches: Vec::new(),
            epoch: None,
        })
    }

    /// Returns as many summaries as are needed for each to fit into a message.
    pub fn of_rows(
        share: &Name,
        epoch: &Epoch,
        batches: Vec<BatchSummary>,
    ) -> impl Iterator<Item = Self> {
        split_into_messages(batches)
            .into_iter()
            .map(|batches| Self {
                share: share.clone(),
                files: Vec::new(),
                batches,
                epoch: Some(epoch.clone()),
            })
    }
}
