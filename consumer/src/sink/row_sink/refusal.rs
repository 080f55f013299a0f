//! Rows that could not be stored, as they are reported to the feed.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use towpath_sql::value::cell::JsonCell;
use towpath_sql::value::digest::fingerprint;
use towpath_wire::{Cause, cause};

/// When one transaction has more refused rows than this, the fault is with the table and not with
/// its rows.
const MAX_REFUSED: usize = 100_000;

/// A row that the mapping or the destination has refused.
#[derive(Clone)]
pub(crate) struct RowRefusal {
    pub(crate) row: RowId,
    /// The row's table and key, as text for a message.
    pub(crate) label: String,
    pub(crate) reason: Cause,
    /// The destination has refused the row, and not the mapping. So another try may succeed.
    pub(crate) by_destination: bool,
    /// The last batch that brought the row, if a batch did.
    pub(crate) seq: Option<u64>,
}

/// Identifies a row by its table and key at the source.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RowId {
    pub(crate) table: String,
    pub(crate) key: Vec<JsonCell>,
}

impl RowId {
    /// A short text that is the same for equal ids.
    pub(crate) fn fingerprint(&self) -> String {
        fingerprint(self)
    }
}

/// Fails if there are too many refusals for one transaction.
pub(super) fn require_few_refusals(refused: &[RowRefusal]) -> Result<()> {
    match refused.get(MAX_REFUSED) {
        Some(RowRefusal { label, reason, .. }) => {
            bail!(cause!(
                "too-many-refused",
                "over {limit} rows of one transaction are refused, such as {item}: {why}",
                limit = MAX_REFUSED,
                item = label,
                why = reason
            ))
        }
        None => Ok(()),
    }
}
