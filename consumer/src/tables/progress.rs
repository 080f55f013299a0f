//! Measures how far a feed of rows has come, for the report to its producer.

use anyhow::Result;
use towpath_runtime::time::Instant;
use towpath_wire::JournalOffset;

use super::refused::RefusedRows;
use super::view::SharedRowView;
use crate::feed::condition::FeedProgress;

/// Also drops old notices from the inbox, since the run loop may be stuck in a long write.
pub(crate) async fn measure(shared: &SharedRowView, refused: &RefusedRows) -> Result<FeedProgress> {
    shared.inbox().drop_old();
    let began = Instant::now();
    let view = shared.lock().clone();
    let jobs = refused.jobs.backlog().await?;
    note_refused(shared, jobs.jobs + jobs.parked > 0);
    // A load or a comparison counts as one item, so that the backlog is not 0 during it.
    let has_other_work = view.is_loading() || !view.unconfirmed.is_empty();
    Ok(FeedProgress {
        backlog: jobs.jobs + view.batches_behind() + u64::from(has_other_work),
        checkpoint: view.offset.map(|offset| JournalOffset {
            epoch: offset.epoch,
            seq: offset.seq,
            listing_start_seq: 0,
        }),
        parked: jobs.parked,
        collected: None,
        cost: began.elapsed(),
    })
}

/// The writer reviews its target more often while rows are refused, so a change wakes it.
fn note_refused(view: &SharedRowView, has_refused: bool) {
    let had_refused = std::mem::replace(&mut view.lock().has_refused, has_refused);
    if had_refused != has_refused {
        view.work_available.notify_one();
    }
}
