//! Where a feed of rows puts them. Start at [`RowSink`], in [`interface`].
//!
//! A sink decodes messages into [`edits`], and applies those in one [`mod@write`] together with its
//! checkpoint. The first parts of a large transaction wait in a [`spill`]. A row that cannot be
//! stored becomes a [`refusal`], and a table that has changed is the error in [`altered`].
//!
//! To add a sink, implement the trait, open it in the writer's `RowWriterParts::open_sink`, and add
//! it to `conformance`. `memory` is the smallest example.

mod altered;
#[cfg(test)]
mod conformance;
mod edits;
mod interface;
#[cfg(test)]
mod memory;
mod refusal;
mod spill;
mod write;

pub(crate) use self::altered::TableAltered;
pub(crate) use self::edits::{BatchRow, BatchRowCounts, RowAction, RowEdit, RowEdits, RowIntent};
pub(crate) use self::interface::{BoxedRowSink, RowSink};
pub(crate) use self::refusal::{RowId, RowRefusal};
pub(crate) use self::spill::TransactionSpill;
pub(crate) use self::write::{AppliedEdits, BeforeCommit, EditsOrigin, REQUESTED_ROWS_SEQ};
