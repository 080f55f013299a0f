//! What a producer tells the monitor of its notices: names and sizes, never contents.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Hash, Item, Name, RelPath, Rows};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub share: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileSummary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<BatchSummary>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileSummary {
    pub seq: u64,
    #[serde(flatten)]
    pub path: RelPath,
    /// A removal has no size, mtime or hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::time::optional")]
    pub mtime: Option<DateTime<Utc>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blake3: Option<Hash>,
}

/// One table's part in a batch of rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BatchSummary {
    pub seq: u64,
    pub table: String,
    /// Those that are gone count too.
    pub rows: u64,
}

impl Summary {
    pub fn of_files(share: Name, items: &[Item]) -> Self {
        let files = items.iter().map(|item| FileSummary {
            seq: item.seq,
            path: item.path.clone(),
            size: item.version().map(|version| version.size),
            mtime: item.version().map(|version| version.mtime),
            blake3: item.version().map(|version| version.hash),
        });
        Self { share, files: files.collect(), batches: Vec::new() }
    }

    /// As many as it takes to stay within a message.
    pub fn of_rows(share: &Name, batches: &[Rows]) -> Vec<Self> {
        let parts = Vec::from_iter(batches.iter().flat_map(|batch| {
            batch.summary.iter().map(|touched| BatchSummary {
                seq: batch.mark.seq,
                table: touched.table.clone(),
                rows: touched.rows + touched.gone,
            })
        }));
        let summary = |some: &[_]| Self { share: share.clone(), files: Vec::new(), batches: some.to_vec() };
        parts.chunks(1000).map(summary).collect()
    }
}
