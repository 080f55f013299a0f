//! A feed's dealings with its producer, whatever the share is made of.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use towpath_node::lock;
use towpath_store::Batch;
use towpath_wire::{Cause, Epoch, Head, Receipt, ShareId, cause};

use crate::{
    feed, packets::PacketWindow, receipts::ReceiptHeader, subscription::SubscriptionContext,
};

/// A producer sends a head every five seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A pause between its messages that is longer than this is an interruption.
const MAX_MESSAGE_GAP: Duration = Duration::from_secs(15);
/// A share may be stalled for this long before its heads say so.
const HALT_REPORT_DELAY: Duration = Duration::from_secs(30);
/// The changes of an interruption are heard of within this time of its end.
const BACKLOG_ARRIVAL_DELAY: Duration = Duration::from_secs(10);

/// A time in which the producer could not tell of its changes.
#[derive(Clone, Copy)]
struct Interruption {
    start: Instant,
    end: Instant,
}

impl Interruption {
    /// Joins it with one that it follows closely.
    fn after(self, earlier: Option<Self>) -> Self {
        match earlier.filter(|earlier| self.start <= earlier.end + BACKLOG_ARRIVAL_DELAY) {
            Some(earlier) => Self {
                start: self.start.min(earlier.start),
                ..self
            },
            None => self,
        }
    }

    /// How old a change may have been when it was heard of at that time.
    fn age_at(self, heard_at: Instant) -> Duration {
        if heard_at <= self.end + BACKLOG_ARRIVAL_DELAY {
            heard_at - self.start
        } else {
            Duration::ZERO
        }
    }
}

pub(crate) struct ProducerSession {
    pub(crate) common: SubscriptionContext,
    pub(crate) share: ShareId,
    pub(crate) window: PacketWindow,
    pub(crate) received_bytes: AtomicU64,
    last_message_at: Mutex<Option<Instant>>,
    interruption: Mutex<Option<Interruption>>,
    /// Why the last request got no answer.
    unanswered: Mutex<Option<Cause>>,
}

impl ProducerSession {
    pub(crate) fn new(common: &SubscriptionContext, share: &ShareId) -> Arc<Self> {
        Arc::new(Self {
            window: PacketWindow::new(common.node.packet_size, common.settings.bandwidth),
            common: common.clone(),
            share: share.clone(),
            received_bytes: AtomicU64::new(0),
            last_message_at: Mutex::default(),
            interruption: Mutex::default(),
            unanswered: Mutex::default(),
        })
    }

    /// They are sent once the batch is committed.
    pub(crate) fn add_receipts(&self, batch: &mut Batch, receipts: Vec<(Option<Epoch>, Receipt)>) {
        ReceiptHeader::new(&self.share, &self.common.settings).add(batch, receipts);
    }

    /// Notes that the producer has spoken.
    pub(crate) fn note_message(&self) {
        let now = Instant::now();
        let before = lock(&self.last_message_at).replace(now);
        if let Some(before) = before.filter(|before| now - *before > MAX_MESSAGE_GAP) {
            self.note_interruption(before);
        }
    }

    /// Notes an interruption if the head says that the share is halted.
    pub(crate) fn note_head(&self, head: &Head) {
        if head.halted.is_some() {
            let now = Instant::now();
            self.note_interruption(now.checked_sub(HALT_REPORT_DELAY).unwrap_or(now));
        }
    }

    fn note_interruption(&self, start: Instant) {
        let mut last = lock(&self.interruption);
        *last = Some(
            Interruption {
                start,
                end: Instant::now(),
            }
            .after(*last),
        );
    }

    /// The age of a change that was heard of so long ago. One that follows an interruption counts from its start, so
    /// that the lag does not fall to nothing just as the backlog becomes known.
    pub(crate) fn age_of_change(&self, known_for: Duration) -> Duration {
        let last = lock(&self.interruption).zip(Instant::now().checked_sub(known_for));
        known_for
            + last.map_or(Duration::ZERO, |(interruption, heard_at)| {
                interruption.age_at(heard_at)
            })
    }

    pub(crate) fn last_message_at(&self) -> Option<Instant> {
        *lock(&self.last_message_at)
    }

    pub(crate) fn unanswered(&self) -> Option<Cause> {
        lock(&self.unanswered).clone().map(|why| self.advise(why))
    }

    pub(crate) fn set_unanswered(&self, why: Option<Cause>) {
        *lock(&self.unanswered) = why;
    }

    /// Also warns, unless the reason is the same as before.
    pub(crate) fn note_unanswered(&self, why: Cause) {
        if lock(&self.unanswered).replace(why.clone()).as_ref() != Some(&why) {
            tracing::warn!(
                "{}: {why}",
                feed::feed_name(&self.common.settings.id(), &self.share)
            );
        }
    }

    /// Counts content that has just come, and waits as long as `bandwidth` asks for it.
    pub(crate) async fn throttle(&self, bytes: usize) {
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
        self.common.link.throttle(bytes).await;
    }

    /// Why the feed cannot know whether it has everything.
    pub(crate) fn why_disconnected(&self, has_answered: bool) -> Option<Cause> {
        if !self.common.node.post.bus().status().connected {
            return Some(cause!(
                "broker-not-connected",
                "the broker is not connected"
            ));
        }
        let source = &self.share.source;
        let silence = match self.last_message_at().map(|at| at.elapsed()) {
            Some(silent) if silent > SILENCE_TIMEOUT => Some(cause!(
                "source-silent",
                "{node} has said nothing for {seconds} s; check that it is running",
                node = source,
                seconds = silent.as_secs()
            )),
            _ => (!has_answered).then(|| {
                cause!(
                    "source-not-answered",
                    "{node} has not answered yet",
                    node = source
                )
            }),
        };
        self.unanswered().or(silence.map(|why| self.advise(why)))
    }

    fn advise(&self, why: Cause) -> Cause {
        match self.common.settings.from.exact() {
            Some(_) => why,
            None => cause!(
                "advice-forget",
                "{why}; if it is gone for good, run `towpath forget {share}`",
                why,
                share = self.share
            ),
        }
    }

    /// For a head that says why its share is halted.
    pub(crate) fn halted(&self, why: &Cause) -> Cause {
        cause!(
            "source-halted",
            "{node} has halted the share: {why}",
            node = self.share.source,
            why = why.shortened(500)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_is_heard_of_after_an_interruption_is_as_old_as_that() {
        let zero = Instant::now();
        let at = |second| zero + Duration::from_secs(second);
        let between = |start, end| Interruption {
            start: at(start),
            end: at(end),
        };
        let joined = between(65, 120).after(Some(between(10, 60)));
        assert_eq!(
            [5, 125, 131].map(|second| joined.age_at(at(second)).as_secs()),
            [0, 115, 0]
        );
        assert_eq!(
            between(200, 220)
                .after(Some(joined))
                .age_at(at(220))
                .as_secs(),
            20
        );
    }
}
