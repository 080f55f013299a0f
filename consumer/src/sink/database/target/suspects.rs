//! The result of a comparison: the rows that may differ between a table and its source.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_sql::value::cell::JsonCell;

/// A long list, read a chunk at a time.
type ChunkIterator<T> = Box<dyn Iterator<Item = Result<Vec<T>>> + Send>;

/// The rows that seemed to differ while both sides were changing.
pub(crate) struct SuspectRows {
    /// The source's rows that the target lacked, or had with other values.
    pub(crate) keys: ChunkIterator<SuspectRow>,
    /// The rows that only the target had.
    pub(crate) extra: ChunkIterator<ExtraRow>,
    /// How many source rows cannot arrive because another has, or is mapped to, the same key; and
    /// the first such key.
    pub(crate) repeated: (u64, Option<String>),
}

/// A source row that may be missing or different in the target.
#[derive(Serialize, Deserialize)]
pub(crate) struct SuspectRow {
    /// The row's key at the source, as an array of cells.
    pub(crate) key: JsonCell,
    /// The digest of the row that the target had, if it had one.
    pub(super) target_digest: Option<u64>,
}

/// A row that only the target had.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ExtraRow {
    /// The digest of its key.
    pub(super) digest: u64,
    /// The row's key in the target.
    pub(super) key: Vec<JsonCell>,
}
