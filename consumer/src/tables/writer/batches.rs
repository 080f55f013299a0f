//! Gets the batches that follow an offset: from the inbox, or else from the producer's journal.

use anyhow::{Result, ensure};
use towpath_wire::{RowQuery, StreamOffset};

use super::parts::RowWriterParts;
use crate::tables::inbox::BatchRun;

pub(super) enum NextBatches {
    Run(BatchRun),
    /// The journal does not go on from the offset. It has this one, which no batches lead to.
    Gap(StreamOffset),
    UpToDate,
}

/// The batches after `after`, as far as the `seq` in `upto`. `is_mid_round` says that `after` lies
/// within a round, so that more batches must exist.
pub(super) async fn next(
    parts: &RowWriterParts,
    after: &StreamOffset,
    is_mid_round: bool,
    upto: Option<u64>,
) -> Result<NextBatches> {
    let view = &parts.view;
    let waiting = view
        .inbox()
        .take(after, is_mid_round, upto.unwrap_or(u64::MAX));
    if let Some(run) = waiting {
        return Ok(NextBatches::Run(run));
    }
    if upto.is_none() && !is_mid_round && !view.is_behind() {
        return Ok(NextBatches::UpToDate);
    }
    query_changes(parts, after, upto).await
}

async fn query_changes(
    parts: &RowWriterParts,
    after: &StreamOffset,
    upto: Option<u64>,
) -> Result<NextBatches> {
    let RowWriterParts { view, queries, .. } = parts;
    {
        let mut view = view.lock();
        view.must_query = false;
        view.is_querying = true;
    }
    let gap_end = view.inbox().gap_end();
    let query = RowQuery::Changes {
        after: after.clone(),
        max_seq: upto.into_iter().chain(gap_end).min(),
    };
    let (result, tables) = queries.query_until_answered(query).await?;
    let batches = result.batches(tables);
    let has_nothing_new = result.offset == *after;
    if gap_end.is_some() && has_nothing_new {
        // The waiting notices are from a journal that no longer exists.
        view.inbox().set_open(false);
    }
    if result.reset {
        return Ok(NextBatches::Gap(result.offset));
    }
    if has_nothing_new {
        return Ok(NextBatches::UpToDate);
    }
    ensure!(
        result.offset.seq > after.seq,
        parts.session.impossible_offset()
    );
    Ok(NextBatches::Run(BatchRun {
        batches,
        offset: result.offset,
        is_partial: result.partial,
        acks: Vec::new(),
    }))
}
