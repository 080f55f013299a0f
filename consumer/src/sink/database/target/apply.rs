//! Writes edits, and the checkpoint that they lead to, in one transaction.

use std::path::Path;

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::message::section::ComparisonReason;

use super::checkpoint::FeedCheckpoint;
use super::counts::count_rows;
use super::decode::SectionDecoder;
use super::mapped::MappedTable;
use super::progress::TableProgress;
use super::transaction::WholeTransaction;
use crate::sink::database::write::{RefusedEdit, TransactionWriter, WriteOutcome, WriteTable};
use crate::sink::row_sink::{AppliedEdits, BeforeCommit, EditsOrigin, RowRefusal};

/// A transaction that has been committed.
pub(super) struct CommittedWrite {
    pub(super) applied: AppliedEdits,
    pub(super) outcome: WriteOutcome,
    /// The checkpoint that the database has now.
    pub(super) checkpoint: FeedCheckpoint,
}

impl CommittedWrite {
    /// Whether the write has met no stored row, and refused none.
    pub(super) fn has_only_added(&self) -> bool {
        self.outcome.changed + self.outcome.unchanged == 0 && self.applied.refused.is_empty()
    }
}

/// Writes and commits a transaction. `RowSink::apply` has the contract.
///
/// `folder` is for temporary files. With `assumes_new`, the rows are first inserted without a
/// lookup.
pub(super) async fn commit(
    db: &mut Database,
    transaction: &WholeTransaction<'_>,
    origin: &EditsOrigin<'_>,
    folder: &Path,
    assumes_new: bool,
    before_commit: BeforeCommit<'_>,
) -> Result<CommittedWrite> {
    let SectionDecoder { tables, checkpoint } = transaction.decoder;
    let destinations = Vec::from_iter(
        tables
            .mapped
            .iter()
            .map(|table| write_table(table, checkpoint)),
    );
    let mut writer = TransactionWriter::new(&destinations, transaction, folder, assumes_new);
    loop {
        let outcome = writer.write(db).await?;
        let next = checkpoint_after(transaction, origin, &outcome);
        checkpoint.replace(db, &next).await?;
        let mut refused = refusals(transaction, &writer);
        let counts = count_rows(transaction, &mut refused)?;
        let applied = AppliedEdits {
            written: outcome.added + outcome.changed,
            refused,
            counts,
        };
        before_commit(applied.clone()).await?;
        if writer.commit(db).await? {
            return Ok(CommittedWrite {
                applied,
                outcome,
                checkpoint: next,
            });
        }
    }
}

fn write_table<'a>(table: &'a MappedTable, checkpoint: &FeedCheckpoint) -> WriteTable<'a> {
    let progress = checkpoint.tables.get(table.name());
    let has_pending_rollups = progress.is_some_and(|progress| progress.has_pending_rollups);
    WriteTable {
        plan: &table.plan,
        rules: &table.rules,
        rollups: if has_pending_rollups {
            &[]
        } else {
            &table.rollups
        },
        is_captured: table.is_shared_again(),
    }
}

/// The rows that the mapping or the database has refused. Those without a source key are left out,
/// since they cannot be requested again.
fn refusals(transaction: &WholeTransaction, writer: &TransactionWriter) -> Vec<RowRefusal> {
    let tables = transaction.decoder.tables;
    let mut refused = transaction.spilled.refused.clone();
    refused.extend(tables.unmapped(transaction.last));
    for RefusedEdit { table, key, reason } in writer.refused.values() {
        refused.push(tables.refusal(tables.row_id(*table, key), reason.clone(), true));
    }
    refused.retain(|refusal| !refusal.row.key.is_empty());
    refused
}

/// The checkpoint that a write leads to, with the comparisons that it makes necessary.
fn checkpoint_after(
    transaction: &WholeTransaction,
    origin: &EditsOrigin,
    outcome: &WriteOutcome,
) -> FeedCheckpoint {
    let WholeTransaction {
        decoder,
        spilled,
        last,
    } = transaction;
    let tables = &decoder.tables.mapped;
    let mut next = decoder.checkpoint.clone();
    match origin {
        EditsOrigin::Batch(offset, _) => next.offset = (*offset).clone(),
        EditsOrigin::Page(table, bookmark) => {
            let progress = next.tables.entry((*table).to_owned()).or_default();
            progress.is_loading = bookmark.is_some();
            progress.bookmark = bookmark.clone();
        }
        EditsOrigin::Comparison(_) => next.compared_writes += 1,
        EditsOrigin::Repair => {}
    }
    for (&table, &reason) in spilled.to_compare.iter().chain(&last.to_compare) {
        let name = tables[table].name().to_owned();
        let progress = next.tables.entry(name).or_default();
        progress.request_comparison(reason);
    }
    let is_batch = matches!(origin, EditsOrigin::Batch(..));
    let is_repair = matches!(origin, EditsOrigin::Comparison(_) | EditsOrigin::Repair);
    for (index, table) in tables.iter().enumerate() {
        let Some(progress) = next.tables.get_mut(table.name()) else {
            continue;
        };
        let trigger_reasons = outcome
            .fired_triggers
            .iter()
            .filter_map(|&fired| reason_after_triggers(&tables[fired], table, progress, is_batch));
        if let Some(reason) = trigger_reasons.min() {
            progress.request_comparison(reason);
        }
        progress.has_rows = outcome.grown.contains(&index)
            || (progress.has_rows && !outcome.shrunk.contains(&index));
        progress.has_lossy_keys |=
            spilled.with_lossy_keys.contains(&index) || last.with_lossy_keys.contains(&index);
        // The stored row that was changed may belong to another source key. A repair needs no
        // further comparison, since it follows one.
        if progress.has_lossy_keys && outcome.with_existing_keys.contains(&index) && !is_repair {
            progress.request_comparison(ComparisonReason::Unexplained);
        }
    }
    next
}

/// Why `table` must be compared after the triggers of `fired` have fired, if it must.
///
/// Triggers whose code cannot be read do not count when batches are applied. A whole source
/// transaction brings the rows that the source's triggers wrote, and reading back corrects those.
fn reason_after_triggers(
    fired: &MappedTable,
    table: &MappedTable,
    progress: &TableProgress,
    is_batch: bool,
) -> Option<ComparisonReason> {
    let is_written = fired.rules.writes_into.contains(&table.plan.target);
    // If an earlier comparison has left rows, those are not a trigger's, and must not be deleted
    // with the trigger's rows.
    if is_written && progress.differing == 0 {
        Some(ComparisonReason::Deliberate)
    } else if is_written || (fired.rules.has_opaque_triggers() && !is_batch) {
        Some(ComparisonReason::Unexplained)
    } else {
        None
    }
}
