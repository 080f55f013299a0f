//! What the tasks of a feed of rows know in memory, and show to each other and to `status`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::command::Verification;
use towpath_wire::{Cause, OverdueItem, StreamOffset, cause};

use super::inbox::RowInbox;
use crate::feed::signals::FeedSignals;
use crate::sink::row_sink::BoxedRowSink;

#[derive(Default)]
pub(crate) struct SharedRowView {
    view: Mutex<RowFeedView>,
    inbox: Mutex<RowInbox>,
    pub(crate) signals: FeedSignals,
    /// Wakes the run loop: there may be something to write.
    pub(crate) work_available: Notify,
    /// Wakes the task that compares unconfirmed tables.
    pub(crate) comparison_needed: Notify,
    /// How many writes have been committed, and how many rows they had, since the feed started.
    pub(crate) commits: AtomicU64,
    pub(crate) saved_rows: AtomicU64,
}

impl SharedRowView {
    pub(crate) fn lock(&self) -> MutexGuard<'_, RowFeedView> {
        lock(&self.view)
    }

    pub(crate) fn inbox(&self) -> MutexGuard<'_, RowInbox> {
        lock(&self.inbox)
    }

    /// Whether the producer has, or may have, batches that are not written yet.
    pub(crate) fn is_behind(&self) -> bool {
        let has_waiting = self.inbox().gap_end().is_some();
        let view = self.lock();
        has_waiting || view.must_query || view.batches_behind() > 0
    }

    pub(crate) fn unconfirmed_tables(&self) -> Vec<String> {
        self.lock().unconfirmed.keys().cloned().collect()
    }

    /// Copies the target's progress into the view, and wakes the tasks that depend on it.
    pub(crate) fn update_from(&self, target: &BoxedRowSink) {
        let mut view = self.lock();
        view.offset = Some(target.offset().clone());
        view.is_open = true;
        view.is_querying = false;
        let is_loading = target.next_load().is_some() || target.has_pending_rollups();
        let unconfirmed = target
            .pending_comparisons()
            .into_iter()
            .map(|entry| entry.table);
        view.note_work(is_loading, unconfirmed, Instant::now());
        view.differing = target.differing();
        view.has_uncaptured = target.tables().iter().any(|table| table.is_uncaptured());
        view.notes = target.notes().into_iter().map(Cause::from).collect();
        view.update_unwritten();
        self.signals.request_report();
        if !view.unconfirmed.is_empty() {
            self.comparison_needed.notify_one();
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct RowFeedView {
    /// What the target has committed. `None` until the writer has been opened once.
    pub(crate) offset: Option<StreamOffset>,
    /// The end of the producer's journal, as far as it is known.
    pub(crate) head: u64,
    /// Only the answer to a query can show whether the feed is behind.
    pub(crate) must_query: bool,
    pub(crate) is_querying: bool,
    /// The batches that are announced and not yet written, oldest first.
    unwritten: VecDeque<AnnouncedBatches>,
    /// The tables are ready, and the writer is at work.
    pub(crate) is_open: bool,
    /// While a first load goes on: when this process learnt of it.
    loading_since: Option<Instant>,
    /// The tables that must be compared, each with when this process learnt of that.
    pub(crate) unconfirmed: BTreeMap<String, Instant>,
    /// Some table has `capture = "none"`.
    pub(crate) has_uncaptured: bool,
    /// The feed has committed that its share is no longer expected.
    pub(crate) is_retired: bool,
    /// Why the feed cannot write.
    pub(crate) halted: Option<Cause>,
    /// Why the producer cannot read.
    pub(crate) source_halted: Option<Cause>,
    /// A comparison of only some tables that has left differences. It is not stored.
    pub(crate) partial_verification: Option<Verification>,
    /// By table, how many differences its last comparison has left.
    pub(crate) differing: BTreeMap<String, u64>,
    /// Some rows are parked, or are being retried.
    pub(crate) has_refused: bool,
    pub(crate) notes: Vec<Cause>,
}

/// Consecutive batches that were announced at about the same time.
#[derive(Clone)]
struct AnnouncedBatches {
    last_seq: u64,
    first_announced_at: Instant,
}

impl RowFeedView {
    /// The `seq` of the offset, or 0 if there is no offset yet.
    pub(crate) fn seq(&self) -> u64 {
        self.offset.as_ref().map_or(0, |offset| offset.seq)
    }

    pub(crate) fn batches_behind(&self) -> u64 {
        self.head.saturating_sub(self.seq())
    }

    /// Records that the producer's journal has reached `seq`.
    pub(crate) fn note_announced(&mut self, seq: u64) {
        self.head = self.head.max(seq);
        self.update_unwritten();
    }

    /// Makes `unwritten` cover exactly the batches between the offset and the head.
    fn update_unwritten(&mut self) {
        let head = self.head;
        // A new epoch may have lowered the head.
        let newest_first = self.unwritten.iter_mut().rev();
        for batches in newest_first.take_while(|batches| batches.last_seq > head) {
            batches.last_seq = head;
        }
        let written = self.seq().min(head);
        while self
            .unwritten
            .front()
            .is_some_and(|batches| batches.last_seq <= written)
        {
            self.unwritten.pop_front();
        }
        if written == head {
            return;
        }
        // An entry spans more time as the lag grows, so a backlog of days has under 2,000 entries.
        let span = (self.lag() / 100).max(Duration::from_secs(1));
        match self.unwritten.back_mut() {
            Some(last) if last.last_seq == head || last.first_announced_at.elapsed() < span => {
                last.last_seq = head
            }
            _ => self.unwritten.push_back(AnnouncedBatches {
                last_seq: head,
                first_announced_at: Instant::now(),
            }),
        }
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    /// The age of the oldest batch that is not written yet.
    pub(crate) fn lag(&self) -> Duration {
        self.unwritten
            .front()
            .map_or(Duration::ZERO, |oldest| oldest.first_announced_at.elapsed())
    }

    pub(crate) fn is_loading(&self) -> bool {
        self.loading_since.is_some()
    }

    pub(crate) fn load_age(&self) -> Duration {
        self.loading_since
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Records what there is to do besides the stream. Work that was known already keeps its age.
    fn note_work(
        &mut self,
        is_loading: bool,
        unconfirmed: impl IntoIterator<Item = String>,
        now: Instant,
    ) {
        self.loading_since = is_loading.then(|| self.loading_since.unwrap_or(now));
        let earlier = std::mem::take(&mut self.unconfirmed);
        for table in unconfirmed {
            let since = earlier.get(&table).copied().unwrap_or(now);
            self.unconfirmed.insert(table, since);
        }
    }

    /// The problem of a first load that takes too long, or else of a comparison that does. No
    /// comparison begins before the load has ended.
    pub(crate) fn overdue_work(&self) -> Option<Cause> {
        if self.is_loading() {
            if self.load_age() < OverdueItem::REPORT_DELAY {
                return None;
            }
            return Some(cause!(
                "first-load-long",
                "its first load has gone on for {seconds} s; a large one may, so see whether it still saves rows",
                seconds = self.load_age().as_secs()
            ));
        }
        let waits = self
            .unconfirmed
            .iter()
            .map(|(table, since)| (since.elapsed(), table));
        let (waited, table) = waits
            .max()
            .filter(|(waited, _)| *waited >= OverdueItem::REPORT_DELAY)?;
        Some(cause!(
            "table-awaits-comparison",
            "{table} may differ in a way that only a comparison finds, and has waited {seconds} s for one to end",
            table,
            seconds = waited.as_secs()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lag_is_the_age_of_the_oldest_unwritten_batch() {
        let mut view = RowFeedView::default();
        for seq in 1..=10 {
            view.note_announced(seq);
            for batches in &mut view.unwritten {
                let earlier = batches.first_announced_at - Duration::from_secs(10);
                batches.first_announced_at = earlier;
            }
        }
        for (written, lag) in [(0, 100), (7, 30), (10, 0)] {
            view.offset = Some(StreamOffset {
                epoch: "a".parse().unwrap(),
                seq: written,
            });
            view.update_unwritten();
            assert_eq!(view.lag().as_secs(), lag);
        }
    }

    #[test]
    fn a_load_and_a_comparison_grow_overdue_while_the_stream_keeps_up() {
        let mut view = RowFeedView::default();
        let now = Instant::now();
        view.note_work(true, ["t".into()], now - Duration::from_secs(70));
        view.note_work(true, ["t".into()], now);
        assert!(
            view.overdue_work()
                .unwrap()
                .starts_with("its first load has gone on")
        );
        view.note_work(false, ["t".into()], now);
        assert!(view.overdue_work().unwrap().starts_with("t may differ"));
        view.note_work(false, ["u".into()], now);
        assert_eq!(view.overdue_work(), None);
    }
}
