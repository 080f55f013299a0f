//! Rows: one ordered stream of batches for each share, and what a subscriber can ask besides.
//!
//! The rows themselves are JSON that this crate carries unread, since only a column's type tells what a cell means.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Hash, Mark, Name, ShareId};

/// The most bytes of rows that are pulled as one. A single row must fit.
pub const MAX_PARCEL: u64 = 512 << 20;

/// The notice of one batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rows {
    pub share: Name,
    #[serde(flatten)]
    pub mark: Mark,
    /// The batch that it follows.
    pub after: Mark,
    /// The next batch was read at the same moment. To show one without the other could show part of a transaction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    #[serde(default)]
    pub summary: Vec<Touched>,
    /// A batch that is too large for a notice is asked for.
    #[serde(skip)]
    #[schemars(!skip, with = "Option<TablesPlaceholder>")]
    pub tables: Option<Bytes>,
}

impl Rows {
    /// How many of some batches that follow each other can be passed on as one, given whether each is `partial` and whether the
    /// batch before them is. They are either whole rounds, or all of one round.
    pub fn together(follows_partial: bool, partial: &[bool]) -> usize {
        let ends_round = |is_partial: &bool| !is_partial;
        let last_batch = if follows_partial {
            partial.iter().position(ends_round)
        } else {
            partial.iter().rposition(ends_round)
        };
        last_batch.map_or(partial.len(), |index| index + 1)
    }

    /// Its bytes, and some more for each row: a small one takes far more memory than JSON.
    pub fn weight(&self) -> usize {
        let rows = self
            .summary
            .iter()
            .map(|table| table.rows.saturating_add(table.gone).min(1 << 20) as usize);
        self.tables.as_ref().map_or(0, Bytes::len) + 64 * rows.sum::<usize>()
    }
}

/// How many of a table's rows a batch has, and how many it says are gone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Touched {
    pub table: String,
    pub rows: u64,
    #[serde(rename = "gone")]
    pub gone: u64,
    /// The shares that these changes passed on their way to this one.
    #[serde(rename = "trail", default, skip_serializing_if = "Vec::is_empty")]
    pub trail: Vec<ShareId>,
}

/// Asks for an [`Extract`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Select {
    pub share: Name,
    /// The journal is kept for a subscription that names itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subscription: Option<String>,
    #[serde(flatten)]
    pub want: Want,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "want", rename_all = "lowercase")]
pub enum Want {
    /// Each table's columns and key.
    Tables,
    /// The batches that follow a mark, none of them beyond `upto`.
    Changes {
        after: Mark,
        #[serde(rename = "upto")]
        upto: Option<u64>,
    },
    /// A table's next rows. `from` is the `next` of the page before.
    Page { table: String, from: Option<String> },
    /// What these keys now have.
    Keys { table: String, keys: Vec<Value> },
    /// Digests of a table's next rows as `lens` maps them: a sum for each bucket, or each row of some buckets.
    #[serde(rename = "sums")]
    Sums {
        table: String,
        from: Option<String>,
        #[serde(rename = "lens")]
        lens: Value,
        buckets: Option<Vec<u16>>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Extract {
    pub share: Name,
    /// Where the changes end. Anything else was read when the stream stood there.
    #[serde(rename = "mark")]
    pub mark: Mark,
    /// The end of the journal.
    pub head: u64,
    /// The journal does not go on from the mark that was named, so the subscriber must compare its tables.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reset: bool,
    /// The changes end with a batch that is `partial`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Of changes: how many bytes of `tables` each batch's sections take, without the comma between two batches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batch_sizes: Vec<usize>,
    /// There is more than this answer holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// It stands for `tables` if that is large, and is pulled as packets.
    #[serde(rename = "parcel", default, skip_serializing_if = "Option::is_none")]
    pub parcel: Option<Parcel>,
    #[serde(skip)]
    #[schemars(!skip, with = "Option<TablesPlaceholder>")]
    pub tables: Option<Bytes>,
}

impl Extract {
    /// The `tables` of an answer with changes, as each batch had them, with its `seq`. Where `batch_sizes` is absent or
    /// does not fit, they all count as the last batch's.
    pub fn batches(&self, tables: Bytes) -> Vec<(u64, Bytes)> {
        let count = self.batch_sizes.len() as u64;
        // The JSON array has an opening bracket, and a comma or closing bracket after each batch.
        let expected_size = self
            .batch_sizes
            .iter()
            .try_fold(1usize, |sum, size| sum.checked_add(*size)?.checked_add(1));
        if count < 2 || count > self.mark.seq || expected_size != Some(tables.len()) {
            return vec![(self.mark.seq, tables)];
        }
        let mut start = 1;
        let batches = self.batch_sizes.iter().map(|size| {
            let sections = &tables[start..start + size];
            start += size + 1;
            Bytes::from([b"[", sections, b"]"].concat())
        });
        (self.mark.seq - count + 1..=self.mark.seq)
            .zip(batches)
            .collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parcel {
    pub blake3: Hash,
    pub size: u64,
}

/// Holds the place of `tables` in the schema, for the crate that reads them.
#[derive(JsonSchema)]
#[schemars(rename = "Tables")]
struct TablesPlaceholder;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_that_is_not_whole_is_mixed_with_no_other() {
        assert_eq!(Rows::together(false, &[false, true, false, true]), 3);
        assert_eq!(Rows::together(false, &[true, true]), 2);
        assert_eq!(Rows::together(true, &[true, false, false]), 2);
    }
}
