//! What a producer tells the monitor of its changes: names and sizes, never contents.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Hash, Name, RelPath, ShareId, Touched, Version, outbox::in_messages};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub share: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<BatchSummary>,
    /// That of the batches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
}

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
    /// On a relay: the change that brought the file here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Upstream>,
}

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
    /// Those that are gone count too.
    pub rows: u64,
    /// How many of `rows` are gone.
    #[serde(rename = "gone", default, skip_serializing_if = "is_zero")]
    pub gone: u64,
    /// On a relay: the shares that some of these rows have passed.
    #[serde(rename = "passed", default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<ShareId>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl FileSummary {
    /// Without a version, it tells of a removal.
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
    /// One for each table that has rows in the batch, in however many sections.
    pub fn of_batch(seq: u64, sections: &[Touched]) -> Vec<Self> {
        let mut tables = Vec::<Self>::new();
        for section in sections {
            let rows = section.rows + section.gone;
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
                    gone: 0,
                    passed: BTreeSet::new(),
                });
            }
            let summary = &mut tables[index];
            summary.rows += rows;
            summary.gone += section.gone;
            summary.passed.extend(section.trail.iter().cloned());
        }
        tables
    }
}

impl Summary {
    /// As many as it takes to stay within a message.
    pub fn of_files(
        share: &Name,
        files: impl IntoIterator<Item = FileSummary>,
    ) -> impl Iterator<Item = Self> {
        in_messages(files).into_iter().map(|files| Self {
            share: share.clone(),
            files,
            batches: Vec::new(),
            epoch: None,
        })
    }

    /// As many as it takes to stay within a message.
    pub fn of_rows(
        share: &Name,
        epoch: &Epoch,
        batches: Vec<BatchSummary>,
    ) -> impl Iterator<Item = Self> {
        in_messages(batches).into_iter().map(|batches| Self {
            share: share.clone(),
            files: Vec::new(),
            batches,
            epoch: Some(epoch.clone()),
        })
    }
}
