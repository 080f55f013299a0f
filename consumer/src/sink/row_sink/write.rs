//! What a sink is told about one write, and what it reports of it.

use anyhow::Result;
use futures_util::future::BoxFuture;
use towpath_wire::StreamOffset;

use super::edits::BatchRowCounts;
use super::refusal::RowRefusal;
use super::spill::TransactionSpill;

/// The `seq` with which rows are decoded that the feed has requested, and that belong to no batch.
pub(crate) const REQUESTED_ROWS_SEQ: u64 = u64::MAX;

/// What a sink calls with the result of a write, just before it commits that.
pub(crate) type BeforeCommit<'a> =
    &'a (dyn Fn(AppliedEdits) -> BoxFuture<'a, Result<()>> + Send + Sync);

/// What kind of edits are applied, and so how the checkpoint moves.
pub(crate) enum EditsOrigin<'a> {
    /// The batches up to this offset, which ends a round. The edits are the last part of the
    /// transaction, and the spill has the others.
    Batch(&'a StreamOffset, &'a TransactionSpill),
    /// A page of this table's first load, and the bookmark of the next page if there is one.
    Page(&'a str, Option<String>),
    /// Rows of this table that no batch has brought, and that a comparison has found.
    Comparison(&'a str),
    /// Edits that leave the checkpoint as it is: repairs, and parked rows that are tried again.
    Repair,
}

impl<'a> EditsOrigin<'a> {
    /// The earlier parts of the transaction. Only batches can have some.
    pub(crate) fn spill(&self) -> Option<&'a TransactionSpill> {
        match self {
            Self::Batch(_, spill) => Some(spill),
            _ => None,
        }
    }
}

/// The result of applying edits.
#[derive(Clone)]
pub(crate) struct AppliedEdits {
    /// How many rows were added, updated or removed.
    pub(crate) written: u64,
    pub(crate) refused: Vec<RowRefusal>,
    /// The counts of the rows that were not refused.
    pub(crate) counts: BatchRowCounts,
}
