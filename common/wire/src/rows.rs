//! The messages of a share of rows: its ordered stream of batches, and a subscriber's queries.
//!
//! This crate carries the rows themselves as unparsed JSON, because only a column's type says what
//! a cell means. A *round* is the batches that were read in one snapshot of the source.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Hash, Name, ShareId, StreamOffset};

/// The most bytes of rows that are fetched as one blob. A single row must fit.
pub const MAX_BLOB_BYTES: u64 = 512 << 20;
/// How many keys one query may name.
pub const MAX_KEYS_PER_QUERY: usize = 10_000;

/// The notice of one batch of changed rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RowNotice {
    pub share: Name,
    /// The offset of this batch.
    #[serde(flatten)]
    pub offset: StreamOffset,
    /// The offset of the batch before this one.
    pub after: StreamOffset,
    /// The next batch belongs to the same round. Showing one without the other could show part of a
    /// transaction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// What the batch holds for each table.
    #[serde(default)]
    pub summary: Vec<TableChangeCount>,
    /// The rows. They are absent if the batch is too large for a notice, and must then be
    /// requested.
    #[serde(skip)]
    #[schemars(!skip, with = "Option<TablesPlaceholder>")]
    pub tables: Option<Bytes>,
}

impl RowNotice {
    /// Returns how many of some consecutive batches can be passed on as one. They are either whole
    /// rounds, or all belong to one round.
    ///
    /// `partial` has the flag of each batch, and `follows_partial` that of the batch before them.
    pub fn mergeable_count(follows_partial: bool, partial: &[bool]) -> usize {
        let ends_round = |is_partial: &bool| !is_partial;
        let last_batch = if follows_partial {
            partial.iter().position(ends_round)
        } else {
            partial.iter().rposition(ends_round)
        };
        last_batch.map_or(partial.len(), |index| index + 1)
    }

    /// Estimates the memory of the parsed batch. It adds some bytes for each row, because a small
    /// row takes far more memory than its JSON.
    pub fn estimated_memory(&self) -> usize {
        let rows = self
            .summary
            .iter()
            .map(|table| table.rows.saturating_add(table.deleted).min(1 << 20) as usize);
        self.tables.as_ref().map_or(0, Bytes::len) + 64 * rows.sum::<usize>()
    }
}

/// How many rows of one table a batch writes, and how many it deletes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableChangeCount {
    pub table: String,
    pub rows: u64,
    #[serde(rename = "gone")]
    pub deleted: u64,
    /// The shares through which these changes were relayed before this one.
    #[serde(rename = "trail", default, skip_serializing_if = "Vec::is_empty")]
    pub relay_path: Vec<ShareId>,
}

/// A subscriber's request to a share of rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RowRequest {
    pub share: Name,
    /// The id of the requesting subscription. If it is given, the producer keeps the journal for
    /// that subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscription: Option<String>,
    #[serde(flatten)]
    pub query: RowQuery,
}

/// What a subscriber requests from a share of rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "want", rename_all = "lowercase")]
pub enum RowQuery {
    /// The columns and the key of each table.
    Tables,
    /// The batches that follow the offset `after`, up to the `seq` in `upto`.
    Changes {
        after: StreamOffset,
        #[serde(rename = "upto")]
        max_seq: Option<u64>,
    },
    /// The next rows of a table. `from` is the `next` of the previous page.
    Page { table: String, from: Option<String> },
    /// The current rows with these keys.
    Keys { table: String, keys: Vec<Value> },
    /// Digests of the next rows of a table: one sum for each bucket, or with `buckets` one for each
    /// row in those.
    #[serde(rename = "sums")]
    Digests {
        table: String,
        from: Option<String>,
        /// How the subscriber maps the rows. The producer applies this before it hashes them.
        #[serde(rename = "lens")]
        projection: Value,
        buckets: Option<Vec<u16>>,
    },
}

/// The response to a request for rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RowResult {
    pub share: Name,
    /// For changes, the offset at which they end. For any other query, the offset of the stream
    /// when the rows were read.
    #[serde(rename = "mark")]
    pub offset: StreamOffset,
    /// The `seq` at the end of the journal.
    pub head: u64,
    /// The journal does not continue from the requested offset, so the subscriber must compare its
    /// tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reset: bool,
    /// The changes end with a batch that is `partial`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// For changes: how many bytes of `tables` the sections of each batch take, without the comma
    /// between two batches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batch_sizes: Vec<usize>,
    /// Present if there are more rows than this response holds. The next request passes it as
    /// `from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Replaces `tables` if that is large. Its content is requested as packets.
    #[serde(rename = "parcel", default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<BlobRef>,
    #[serde(skip)]
    #[schemars(!skip, with = "Option<TablesPlaceholder>")]
    pub tables: Option<Bytes>,
}

impl RowResult {
    /// Splits the `tables` of a response with changes into the original batches, each with its
    /// `seq`. If `batch_sizes` is absent or wrong, all rows count as the last batch's.
    pub fn batches(&self, tables: Bytes) -> Vec<(u64, Bytes)> {
        let count = self.batch_sizes.len() as u64;
        // The JSON array has an opening bracket, and a comma or closing bracket after each batch.
        let expected_size = self
            .batch_sizes
            .iter()
            .try_fold(1usize, |sum, size| sum.checked_add(*size)?.checked_add(1));
        if count < 2 || count > self.offset.seq || expected_size != Some(tables.len()) {
            return vec![(self.offset.seq, tables)];
        }
        let mut start = 1;
        let batches = self.batch_sizes.iter().map(|size| {
            let sections = &tables[start..start + size];
            start += size + 1;
            Bytes::from([b"[", sections, b"]"].concat())
        });
        (self.offset.seq - count + 1..=self.offset.seq)
            .zip(batches)
            .collect()
    }
}

/// Refers to rows that are too large for one message.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BlobRef {
    pub blake3: Hash,
    pub size: u64,
}

/// Stands for `tables` in the JSON Schema. The crate that parses rows fills in the definition.
#[derive(JsonSchema)]
#[schemars(rename = "Tables")]
struct TablesPlaceholder;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_is_not_whole_is_mixed_with_no_other() {
        assert_eq!(
            RowNotice::mergeable_count(false, &[false, true, false, true]),
            3
        );
        assert_eq!(RowNotice::mergeable_count(false, &[true, true]), 2);
        assert_eq!(RowNotice::mergeable_count(true, &[true, false, false]), 2);
    }
}
