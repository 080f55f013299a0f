//! The order of effects in one write.
//!
//! 1. The sink writes the rows, and says which it refuses.
//! 2. The node's state commits the refused rows as jobs, and the others' receipts as an intent.
//! 3. The sink commits the rows with its checkpoint.
//! 4. The receipts enter the outbox, and the jobs of rows that are now written end.

use anyhow::Result;
use futures_util::FutureExt;
use towpath_runtime::crash;
use towpath_store::Batch;
use towpath_wire::RowSource;

use super::parts::RowWriterParts;
use crate::sink::row_sink::{AppliedEdits, EditsOrigin, RowEdits, RowSink};
use crate::tables::receipts::PlannedWrite;

pub(super) async fn write(
    parts: &RowWriterParts,
    sink: &mut dyn RowSink,
    edits: &RowEdits,
    origin: EditsOrigin<'_>,
) -> Result<AppliedEdits> {
    let spill = origin.spill();
    let write = PlannedWrite::new(&parts.refused.jobs, sink, edits, &origin).await?;
    let before_commit = |applied| commit_intent(parts, &write, applied).boxed();
    let applied = sink.apply(edits, origin, &before_commit).await?;
    crash::point("rows-unreceipted");
    parts
        .receipts
        .end_intent(write.intent(&applied), sink)
        .await?;
    parts
        .refused
        .end_written(sink, spill, edits, &applied.refused, write.source)
        .await?;
    Ok(applied)
}

/// Writes rows that have jobs already. Step 2 is left out, since each job has its own receipt.
pub(super) async fn write_refused(
    parts: &RowWriterParts,
    sink: &mut dyn RowSink,
    edits: &RowEdits,
) -> Result<AppliedEdits> {
    let before_commit = |_| std::future::ready(Ok(())).boxed();
    let applied = sink
        .apply(edits, EditsOrigin::Repair, &before_commit)
        .await?;
    parts
        .refused
        .end_written(sink, None, edits, &applied.refused, RowSource::Reread)
        .await?;
    Ok(applied)
}

/// Commits to the node's state what must be known before the sink commits: the refused rows, and
/// the intent with the receipts of the others.
async fn commit_intent(
    parts: &RowWriterParts,
    write: &PlannedWrite,
    applied: AppliedEdits,
) -> Result<()> {
    let mut batch = Batch::default();
    parts
        .refused
        .add(&mut batch, write, &applied.refused)
        .await?;
    if let Some(intent) = write.intent(&applied) {
        batch.push(parts.record.set_intent(&intent)?);
    }
    parts.session.node.store.commit(batch).await?;
    crash::point("rows-written");
    Ok(())
}
