//! What a feed says about itself: to `status`, and in progress messages to its producer.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};
use towpath_node::lock;
use towpath_sql::target::Target;
use towpath_store::Backlog;
use towpath_wire::{
    Body, Cause, Kind, Mark, Overdue, Position, Progress, cause,
    command::Verification,
    status::{SubscriptionState, SubscriptionStatus},
};

use super::RowFeed;
use crate::feed;

const PROGRESS_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct RowFeedView {
    pub(super) position: Option<Mark>,
    pub(super) head: u64,
    /// Only an answer can tell whether it is behind.
    pub(super) must_ask: bool,
    pub(super) is_asking: bool,
    /// The batches that are not written yet, oldest first.
    unwritten: VecDeque<AnnouncedBatches>,
    /// Its tables are ready, and its writer is at work.
    pub(super) is_open: bool,
    /// While a first load goes on, when that was learnt.
    loading_since: Option<Instant>,
    /// The tables that must be compared, each with when that was learnt.
    pub(super) unconfirmed: BTreeMap<String, Instant>,
    pub(super) has_uncaptured: bool,
    pub(super) is_retired: bool,
    /// Why it cannot write, and why the producer cannot read.
    pub(super) halted: Option<Cause>,
    pub(super) source_halted: Option<Cause>,
    /// A comparison of some of its tables that has left differences.
    pub(super) partial_verification: Option<Verification>,
    /// By table, how many differences its last comparison has left.
    pub(super) differing: BTreeMap<String, u64>,
    /// Some rows are parked, or are being tried again.
    pub(super) has_refused: bool,
    notes: Vec<Cause>,
}

/// When the first was heard of in a run of batches that ends with `seq`.
#[derive(Clone)]
struct AnnouncedBatches {
    seq: u64,
    at: Instant,
}

impl RowFeedView {
    fn batches_behind(&self) -> u64 {
        self.head
            .saturating_sub(self.position.as_ref().map_or(0, |position| position.seq))
    }

    /// Notes that the stream has reached a mark.
    pub(super) fn note_announced(&mut self, seq: u64) {
        self.head = self.head.max(seq);
        // A new epoch may have lowered the head.
        for heard in self
            .unwritten
            .iter_mut()
            .rev()
            .take_while(|heard| heard.seq > self.head)
        {
            heard.seq = self.head;
        }
        let written = self.head - self.batches_behind();
        while self
            .unwritten
            .pop_front_if(|heard| heard.seq <= written)
            .is_some()
        {}
        // Runs get longer with the lag, so a backlog of days has under two thousand of them.
        let run_length = (self.lag() / 100).max(Duration::from_secs(1));
        match self.unwritten.back_mut() {
            _ if written == self.head => {}
            Some(last) if last.seq == self.head || last.at.elapsed() < run_length => {
                last.seq = self.head
            }
            _ => self.unwritten.push_back(AnnouncedBatches {
                seq: self.head,
                at: Instant::now(),
            }),
        }
    }

    /// The age of the oldest batch that is not written yet.
    pub(super) fn lag(&self) -> Duration {
        self.unwritten
            .front()
            .map_or(Duration::ZERO, |oldest| oldest.at.elapsed())
    }

    pub(super) fn is_loading(&self) -> bool {
        self.loading_since.is_some()
    }

    /// Notes what there is to do besides the stream. What was known already keeps its age.
    fn note_work(
        &mut self,
        is_loading: bool,
        doubted: impl IntoIterator<Item = String>,
        now: Instant,
    ) {
        self.loading_since = is_loading.then(|| self.loading_since.unwrap_or(now));
        let earlier = std::mem::take(&mut self.unconfirmed);
        for table in doubted {
            let since = earlier.get(&table).copied().unwrap_or(now);
            self.unconfirmed.insert(table, since);
        }
    }

    fn load_age(&self) -> Duration {
        self.loading_since
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// A load, or else a comparison, that has taken too long. No comparison begins before the load has ended.
    fn overdue_work(&self) -> Option<Cause> {
        if self.is_loading() {
            let seconds = self.load_age().as_secs();
            return (self.load_age() >= Overdue::LONG).then(|| {
                cause!("first-load-long", "its first load has gone on for {seconds} s; a large one may, so see whether it still saves rows", seconds)
            });
        }
        let waiting = self
            .unconfirmed
            .iter()
            .map(|(table, since)| (since.elapsed(), table));
        let (waited, table) = waiting
            .max()
            .filter(|(waited, _)| *waited >= Overdue::LONG)?;
        Some(cause!(
            "table-awaits-comparison",
            "{table} may differ in a way that only a comparison finds, and has waited {seconds} s for one to end",
            table,
            seconds = waited.as_secs()
        ))
    }
}

impl RowFeed {
    pub(super) fn is_behind(&self) -> bool {
        let is_waiting = lock(&self.inbox).gap_ends().is_some();
        let view = lock(&self.view);
        is_waiting || view.must_ask || view.batches_behind() > 0
    }

    /// Has the view show where the target stands.
    pub(super) fn show(&self, target: &Target) {
        let mut view = lock(&self.view);
        (view.position, view.is_open, view.is_asking) =
            (Some(target.position().clone()), true, false);
        let is_loading = target.loading().is_some() || target.is_unrolled();
        view.note_work(
            is_loading,
            target.doubted().into_iter().map(|doubted| doubted.table),
            Instant::now(),
        );
        view.differing = target.differing();
        view.has_uncaptured = target.tables().iter().any(|table| table.is_uncaptured());
        view.notes = target.notes().into_iter().map(Cause::from).collect();
        view.note_announced(0);
        self.stirred.notify_one();
        if !view.unconfirmed.is_empty() {
            self.doubting.notify_one();
        }
    }

    /// Soon after something has happened, and now and then otherwise.
    pub(super) async fn report_progress(self: Arc<Self>) -> Result<()> {
        let (post, mut sent) = (&self.session.common.node.post, None::<(Instant, Progress)>);
        loop {
            let _ = timeout(PROGRESS_EVERY, self.stirred.notified()).await;
            lock(&self.inbox).drop_old();
            let (began, view) = (Instant::now(), lock(&self.view).clone());
            let backlog = self.jobs.backlog().await?;
            let has_refused = backlog.jobs + backlog.parked > 0;
            if std::mem::replace(&mut lock(&self.view).has_refused, has_refused) != has_refused {
                self.wake.notify_one();
            }
            let progress = Progress {
                share: self.session.share.share.clone(),
                subscription: self.session.common.settings.id(),
                backlog: backlog.jobs
                    + view.batches_behind()
                    + u64::from(view.is_loading() || !view.unconfirmed.is_empty()),
                position: view.position.map(|Mark { epoch, seq }| Position {
                    epoch,
                    seq,
                    began: 0,
                }),
                parked: backlog.parked,
                collected: None,
                ended: false,
            };
            let is_news = sent
                .as_ref()
                .is_none_or(|(at, sent)| *sent != progress || at.elapsed() >= PROGRESS_EVERY);
            if is_news && !view.is_retired && post.bus().status().connected {
                post.tell(&self.session.share.source, Body::Progress(progress.clone()));
                sent = Some((began, progress));
            }
            // Counting a huge backlog must not take up the node's time.
            sleep(Duration::from_millis(250).max(began.elapsed() * 20)).await;
        }
    }

    pub(super) async fn report(&self) -> Result<SubscriptionStatus> {
        let mut view = lock(&self.view).clone();
        view.halted = view.halted.or_else(|| self.watchdog.stall());
        let (backlog, last_verify) = (
            self.jobs.backlog().await?,
            self.record.verification().await?,
        );
        let last_verify = view.partial_verification.clone().or(last_verify);
        let cut_off = self
            .session
            .why_disconnected(self.session.last_message_at().is_some());
        let state = match &backlog {
            _ if view.halted.is_some() => SubscriptionState::Halted,
            _ if cut_off.is_some() || view.source_halted.is_some() => SubscriptionState::Waiting,
            _ if view.is_loading() || view.position.is_none() => SubscriptionState::FirstSync,
            Backlog { failing: 1.., .. } => SubscriptionState::Retrying,
            _ if !view.is_open
                || view.must_ask
                || view.is_asking
                || !view.unconfirmed.is_empty()
                || view.batches_behind() + backlog.jobs > 0 =>
            {
                SubscriptionState::Syncing
            }
            Backlog { parked: 1.., .. } => SubscriptionState::Parked,
            _ => SubscriptionState::InSync,
        };
        // A share that is halted gives that as the reason for refusing.
        let source = view
            .source_halted
            .as_ref()
            .filter(|_| self.session.unanswered().is_none())
            .map(|why| self.session.halted(why));
        let mut problems =
            Vec::from_iter([view.halted.clone(), cut_off, source].into_iter().flatten());
        problems.extend(feed::job_problems(&[&self.jobs], &backlog, last_verify.as_ref()).await?);
        let lag = if view.unwritten.is_empty() {
            Duration::ZERO
        } else {
            self.session.age_of_change(view.lag())
        };
        problems.extend((lag >= Overdue::LONG).then(|| {
            cause!("rows-have-waited", "rows have waited {seconds} s to be written; see that the database and the link to it keep up", seconds = lag.as_secs())
        }));
        problems.extend(view.overdue_work());
        let verified_different = last_verify.as_ref().map_or(0, |check| check.remaining);
        problems.extend(view.differing.first_key_value().filter(|_| verified_different == 0).map(
            |(table, rows)| {
                cause!(
                    "comparison-left-differences",
                    "the last comparison of {table} left {count} different; run `towpath verify --repair`",
                    table,
                    count = rows
                )
            },
        ));
        let position = view.position.as_ref().map_or(0, |position| position.seq);
        Ok(SubscriptionStatus {
            name: self.session.common.settings.id(),
            from: self.session.share.to_string(),
            of: Kind::Rows,
            path: self.into.database.to_string(),
            state,
            problems,
            notes: view.notes.clone(),
            position,
            head: view.head.max(position),
            backlog: view.batches_behind() + backlog.jobs,
            lag_seconds: lag.max(view.load_age()).as_secs(),
            retrying: backlog.failing,
            parked: backlog.parked,
            different: verified_different.max(view.differing.values().sum()),
            saved: self.saved.load(Relaxed),
            received_bytes: self.session.received_bytes.load(Relaxed),
            last_verify,
            ..SubscriptionStatus::default()
        })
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
            view.unwritten
                .iter_mut()
                .for_each(|heard| heard.at -= Duration::from_secs(10));
        }
        for (written, lag) in [(0, 100), (7, 30), (10, 0)] {
            view.position = Some(Mark {
                epoch: "a".parse().unwrap(),
                seq: written,
            });
            view.note_announced(0);
            assert_eq!(view.lag().as_secs(), lag);
        }
    }

    #[test]
    fn a_load_and_a_comparison_grow_overdue_while_the_stream_keeps_up() {
        let (mut view, now) = (RowFeedView::default(), Instant::now());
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
