//! The task that sends a row feed's progress to its producer: soon after a change, and regularly.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::{Instant, sleep, timeout};
use towpath_store::JobBacklog;
use towpath_wire::{JournalOffset, StreamOffset, SubscriberProgress};

use super::refused::RefusedRows;
use super::view::{RowFeedView, SharedRowView};
use crate::feed::session::{PROGRESS_INTERVAL, ProducerSession};

const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// Counting a huge backlog must not take up the node's time, so a report is followed by a pause of
/// this many times its duration.
const IDLE_FACTOR: u32 = 20;

#[derive(Clone)]
pub(crate) struct RowProgressReporter {
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedRowView>,
    pub(crate) refused: Arc<RefusedRows>,
}

impl RowProgressReporter {
    /// Also drops old notices from the inbox, since the run loop may be stuck in a long write.
    pub(crate) async fn run(self) -> Result<()> {
        let mut last_sent = None;
        loop {
            let _ = timeout(PROGRESS_INTERVAL, self.view.changed.notified()).await;
            self.view.inbox().drop_old();
            let began = Instant::now();
            let view = self.view.lock().clone();
            let backlog = self.refused.jobs.backlog().await?;
            self.note_refused(backlog.jobs + backlog.parked > 0);
            if !view.is_retired {
                let progress = self.progress(view, &backlog);
                self.session.send_progress(progress, began, &mut last_sent);
            }
            sleep(MIN_INTERVAL.max(began.elapsed() * IDLE_FACTOR)).await;
        }
    }

    /// The writer reviews its target more often while rows are refused, so a change wakes it.
    fn note_refused(&self, has_refused: bool) {
        let had_refused = std::mem::replace(&mut self.view.lock().has_refused, has_refused);
        if had_refused != has_refused {
            self.view.work_available.notify_one();
        }
    }

    fn progress(&self, view: RowFeedView, backlog: &JobBacklog) -> SubscriberProgress {
        // A load or a comparison counts as one item, so that the backlog is not 0 during it.
        let has_other_work = view.is_loading() || !view.unconfirmed.is_empty();
        SubscriberProgress {
            share: self.session.share.share.clone(),
            subscription: self.session.subscription.id(),
            backlog: backlog.jobs + view.batches_behind() + u64::from(has_other_work),
            checkpoint: view
                .offset
                .map(|StreamOffset { epoch, seq }| JournalOffset {
                    epoch,
                    seq,
                    listing_start_seq: 0,
                }),
            parked: backlog.parked,
            collected: None,
            ended: false,
        }
    }
}
