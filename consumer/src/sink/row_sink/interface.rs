//! The [`RowSink`] trait and its contract, and what can be worked out from it for any sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use towpath_wire::StreamOffset;

use super::edits::{RowAction, RowEdit, RowEdits};
use super::refusal::{RowId, RowRefusal};
use super::spill::TransactionSpill;
use super::write::{AppliedEdits, BeforeCommit, EditsOrigin};
use crate::sink::database::target::{DatabaseSink, MappedTable, PendingComparison};

const NOT_COMPARABLE: &str = "its destination cannot be compared with the source";

pub(crate) type BoxedRowSink = Box<dyn RowSink>;

/// The destination of one feed's rows, and the feed's *checkpoint* there: its offset in the share's
/// journal, and how far the first load of each table has come.
///
/// # Contract
///
/// - A sink is opened for the source's description of its tables at some offset. If the feed is
///   new, its checkpoint is at that offset, and every table awaits its first load. Otherwise the
///   checkpoint is the one that was last committed.
/// - The checkpoint is durable, and never ahead of the rows: it moves only when all the edits that
///   lead to it are stored or refused. A database commits both at once. A sink that cannot must
///   deliver the rows first, and so may deliver them twice after a crash.
/// - Edits are states of rows, so applying the same ones again does no harm.
/// - A row that cannot be stored is refused, and keeps no other row out. An error is for what is
///   wrong with the destination as a whole.
/// - Calls that change the sink never overlap, and may be dropped at any `await`. After that, or
///   after an error, the sink must be opened again.
#[async_trait]
pub(crate) trait RowSink: Send + Sync {
    /// The offset up to which all batches are applied.
    fn offset(&self) -> &StreamOffset;

    /// The table whose first load comes next, and the bookmark at which that goes on.
    fn next_load(&self) -> Option<(String, Option<String>)>;

    /// The source's names for the tables that are followed. An edit has an index into this list.
    fn table_names(&self) -> Vec<&str>;

    /// Whether this description of the source's tables is the one that the sink was opened for.
    fn is_ready_for(&self, tables: &[u8]) -> Result<bool>;

    /// Adds the rows of a message's `tables` to the edits, and counts them under `seq`. That is the
    /// message's own, or [`REQUESTED_ROWS_SEQ`](super::REQUESTED_ROWS_SEQ).
    ///
    /// Nothing is written, and the result stays the same until the checkpoint moves. Fails with
    /// [`TableAltered`](super::TableAltered) for rows of a table that has changed since the sink
    /// was opened.
    fn decode(&self, edits: &mut RowEdits, tables: &[u8], seq: u64) -> Result<()>;

    /// The rows that [`Self::decode`] has refused, because the mapping cannot convert them.
    fn unmapped(&self, _edits: &RowEdits) -> Vec<RowRefusal> {
        Vec::new()
    }

    /// Applies the origin's spill and then the edits, and moves the checkpoint as the origin says.
    ///
    /// `before_commit` is given the result before the checkpoint moves, and again if that is
    /// retried. The caller must save the refused rows there: once the checkpoint has passed them,
    /// nothing else knows of them. If `before_commit` fails, or [`Self::check_offset`] would, the
    /// checkpoint does not move.
    async fn apply(
        &mut self,
        edits: &RowEdits,
        origin: EditsOrigin<'_>,
        before_commit: BeforeCommit<'_>,
    ) -> Result<AppliedEdits>;

    /// Moves to an offset that no batches lead to. Changes may have been missed, so each table must
    /// then await a first load or a comparison.
    async fn reset(&mut self, offset: &StreamOffset) -> Result<()>;

    /// Fails if the stored checkpoint has another offset than [`Self::offset`], as after a restore.
    async fn check_offset(&self) -> Result<()>;

    /// Fails with [`TableAltered`](super::TableAltered) if the destination has changed so that the
    /// sink must be opened again. Returns for how long the review has kept the destination busy.
    async fn review(&mut self) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    /// The capability to read rows back, which a webhook or a queue lacks. Without it, a feed has
    /// no comparisons, repairs or roll-ups, and its first load never skips part of the stream.
    fn database(&self) -> Option<&DatabaseSink> {
        None
    }

    /// The same as [`Self::database`], for changes.
    fn database_mut(&mut self) -> Option<&mut DatabaseSink> {
        None
    }
}

/// The rows of edits.
impl dyn RowSink + '_ {
    /// Each row that the edits decide about, with whether they store it. A row that is only kept,
    /// though its source has deleted it, is left out.
    pub(crate) fn decided_rows<'a>(
        &'a self,
        edits: &'a RowEdits,
    ) -> impl Iterator<Item = (RowId, bool)> + 'a {
        let tables = self.table_names();
        edits
            .list
            .iter()
            .filter(|edit| !matches!(edit.action, RowAction::Keep))
            .map(move |edit| {
                (
                    row_id(&tables, edit),
                    matches!(edit.action, RowAction::Put(_)),
                )
            })
    }

    /// Each row of the edits, with whether it is only kept. Of such a row, nothing is known but
    /// that its source has deleted it.
    pub(crate) fn rows<'a>(
        &'a self,
        edits: &'a RowEdits,
    ) -> impl Iterator<Item = (RowId, bool)> + 'a {
        let tables = self.table_names();
        edits.list.iter().map(move |edit| {
            (
                row_id(&tables, edit),
                matches!(edit.action, RowAction::Keep),
            )
        })
    }

    /// The edits of one part of a spill.
    pub(crate) fn unspill(&self, spill: &TransactionSpill, part: usize) -> Result<RowEdits> {
        spill.read_part(part, |edits, batch, seq| self.decode(edits, batch, seq))
    }
}

/// What only a database has. Any other sink has none of it, and so nothing waits to be done.
impl dyn RowSink + '_ {
    pub(crate) fn require_database(&self) -> Result<&DatabaseSink> {
        self.database().context(NOT_COMPARABLE)
    }

    pub(crate) fn require_database_mut(&mut self) -> Result<&mut DatabaseSink> {
        self.database_mut().context(NOT_COMPARABLE)
    }

    /// The tables that can be compared, with parents before their children.
    pub(crate) fn tables(&self) -> &[Arc<MappedTable>] {
        self.database().map_or(&[], DatabaseSink::tables)
    }

    pub(crate) fn has_pending_rollups(&self) -> bool {
        self.database()
            .is_some_and(DatabaseSink::has_pending_rollups)
    }

    pub(crate) fn pending_comparisons(&self) -> Vec<PendingComparison> {
        self.database()
            .map(DatabaseSink::pending_comparisons)
            .unwrap_or_default()
    }

    pub(crate) fn differing(&self) -> BTreeMap<String, u64> {
        self.database()
            .map(DatabaseSink::differing)
            .unwrap_or_default()
    }

    pub(crate) fn compared_writes(&self) -> u64 {
        self.database().map_or(0, DatabaseSink::compared_writes)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.database().map(DatabaseSink::notes).unwrap_or_default()
    }
}

fn row_id(tables: &[&str], edit: &RowEdit) -> RowId {
    RowId {
        table: tables[edit.table].to_owned(),
        key: edit.key.clone(),
    }
}
