//! A feed's contact with its producer: requests, receipts, and whether the producer is still there.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use towpath_config::SubscriptionConfig;
use towpath_messaging::RequestError;
use towpath_node::Node;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::Batch;
use towpath_wire::{
    Body, Cause, Epoch, PacketRequest, Receipt, ShareHead, ShareId, SubscriberProgress, cause,
};

use super::context::SubscriptionContext;
use super::receipts::ReceiptHeader;
use crate::fetch::broker::{PacketClient, PacketRange, PacketWindow};
use crate::fetch::rate_limiter::TrafficMeter;
use crate::state::feed_record::feed_name;

/// A producer sends a head every five seconds. After this long without a message, it is silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A longer gap between the producer's messages counts as an interruption.
const MAX_MESSAGE_GAP: Duration = Duration::from_secs(15);
/// A share may be stalled for this long before its heads say so.
const HALT_REPORT_DELAY: Duration = Duration::from_secs(30);
/// The changes that were made during an interruption are announced within this time of its end.
const BACKLOG_ARRIVAL_DELAY: Duration = Duration::from_secs(10);
/// Long enough for one packet on a very slow connection. A producer that restarts answers at once.
const PACKET_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct ProducerSession {
    pub(crate) node: Arc<Node>,
    pub(crate) subscription: Arc<SubscriptionConfig>,
    pub(crate) share: ShareId,
    /// What logs call the feed.
    pub(crate) feed_name: String,
    pub(crate) meter: Arc<TrafficMeter>,
    window: PacketWindow,
    last_message_at: Mutex<Option<Instant>>,
    last_interruption: Mutex<Option<Interruption>>,
    /// Why the last request got no answer.
    unanswered: Mutex<Option<Cause>>,
}

impl ProducerSession {
    pub(crate) fn new(context: &SubscriptionContext, share: &ShareId) -> Arc<Self> {
        Arc::new(Self {
            node: context.node.clone(),
            subscription: context.settings.clone(),
            share: share.clone(),
            feed_name: feed_name(&context.settings.id(), share),
            meter: Arc::new(TrafficMeter::new(context.limiter.clone())),
            window: PacketWindow::new(context.node.packet_size, context.settings.bandwidth),
            last_message_at: Mutex::default(),
            last_interruption: Mutex::default(),
            unanswered: Mutex::default(),
        })
    }

    /// Sends one request to the producer, and waits for its answer.
    pub(crate) async fn request(
        &self,
        body: Body,
        timeout: Duration,
    ) -> Result<Body, RequestError> {
        self.node
            .messenger
            .request(&self.share.source, body, timeout)
            .await
    }

    /// Adds receipts to the outbox. They are sent once `batch` is committed.
    pub(crate) fn add_receipts(&self, batch: &mut Batch, receipts: Vec<(Option<Epoch>, Receipt)>) {
        ReceiptHeader::new(&self.share, &self.subscription).add(batch, receipts);
    }

    /// Sends a report without waiting. Returns false, and sends nothing, while the broker is away.
    pub(crate) fn send_progress(&self, progress: SubscriberProgress) -> bool {
        let is_connected = self.is_broker_connected();
        if is_connected {
            let messenger = &self.node.messenger;
            messenger.send_best_effort(&self.share.source, Body::Progress(progress));
        }
        is_connected
    }

    /// Whether the subscription found this share through a `*`. Only such a feed can be retired.
    pub(crate) fn is_wildcard_match(&self) -> bool {
        self.subscription.from.exact().is_none()
    }

    /// Records that a message from the producer has arrived.
    pub(crate) fn note_message(&self) {
        let now = Instant::now();
        let previous = lock(&self.last_message_at).replace(now);
        if let Some(previous) = previous
            && now - previous > MAX_MESSAGE_GAP
        {
            self.note_interruption(previous);
        }
    }

    /// Records an interruption if the head says that the share is halted.
    pub(crate) fn note_head(&self, head: &ShareHead) {
        if head.halted.is_some() {
            let now = Instant::now();
            self.note_interruption(now.checked_sub(HALT_REPORT_DELAY).unwrap_or(now));
        }
    }

    fn note_interruption(&self, start: Instant) {
        let mut last = lock(&self.last_interruption);
        let interruption = Interruption {
            start,
            end: Instant::now(),
        };
        *last = Some(interruption.merged_with(*last));
    }

    /// The age of a change that was announced `known_for` ago. A change that follows an
    /// interruption counts from the start of that. Otherwise the lag would fall to zero just when
    /// the backlog becomes known.
    pub(crate) fn age_of_change(&self, known_for: Duration) -> Duration {
        let interruption = *lock(&self.last_interruption);
        match (interruption, Instant::now().checked_sub(known_for)) {
            (Some(interruption), Some(announced_at)) => {
                known_for + interruption.age_at(announced_at)
            }
            _ => known_for,
        }
    }

    pub(crate) fn last_message_at(&self) -> Option<Instant> {
        *lock(&self.last_message_at)
    }

    /// Why the last request got no answer, with advice. `None` if it was answered.
    pub(crate) fn unanswered(&self) -> Option<Cause> {
        lock(&self.unanswered)
            .clone()
            .map(|why| self.with_advice(why))
    }

    pub(crate) fn set_unanswered(&self, why: Option<Cause>) {
        *lock(&self.unanswered) = why;
    }

    /// Records why a request got no answer, and logs a warning if the reason is new.
    pub(crate) fn note_unanswered(&self, why: Cause) {
        let previous = lock(&self.unanswered).replace(why.clone());
        if previous.as_ref() != Some(&why) {
            tracing::warn!("{}: {why}", self.feed_name);
        }
    }

    fn is_broker_connected(&self) -> bool {
        self.node.messenger.bus().status().connected
    }

    /// What is wrong with the node's connection to the broker, if anything is.
    pub(crate) fn broker_problem(&self) -> Option<Cause> {
        self.node.messenger.bus().status().problem
    }

    /// Why the feed cannot know whether it has everything. `None` while it is in contact.
    pub(crate) fn why_disconnected(&self, has_answered: bool) -> Option<Cause> {
        if !self.is_broker_connected() {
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
            _ if has_answered => None,
            _ => Some(cause!(
                "source-not-answered",
                "{node} has not answered yet",
                node = source
            )),
        };
        self.unanswered()
            .or(silence.map(|why| self.with_advice(why)))
    }

    fn with_advice(&self, why: Cause) -> Cause {
        if !self.is_wildcard_match() {
            return why;
        }
        cause!(
            "advice-forget",
            "{why}; if it is gone for good, run `towpath forget {share}`",
            why,
            share = self.share
        )
    }

    /// The line for `towpath status` when a head says that its share is halted, and `why`.
    pub(crate) fn halted_problem(&self, why: &Cause) -> Cause {
        cause!(
            "source-halted",
            "{node} has halted the share: {why}",
            node = self.share.source,
            why = why.truncated(500)
        )
    }

    /// The error for an answer whose offset is out of range, or does not move forward.
    pub(crate) fn impossible_offset(&self) -> Cause {
        cause!(
            "impossible-position",
            "{node} answers with a position that cannot be",
            node = self.share.source
        )
    }
}

#[async_trait]
impl PacketClient for ProducerSession {
    async fn request_packet(&self, request: PacketRange) -> Result<Body, RequestError> {
        let read = PacketRequest {
            share: self.share.share.clone(),
            blake3: request.hash,
            offset: request.offset,
            length: request.max_length,
            chunks: request.wants_chunks,
            zstd: self.subscription.compress,
        };
        let answer = self
            .request(Body::PacketRequest(read), PACKET_TIMEOUT)
            .await?;
        if matches!(answer, Body::Packet(_)) {
            self.note_message();
        }
        Ok(answer)
    }

    fn window(&self) -> &PacketWindow {
        &self.window
    }

    fn meter(&self) -> &TrafficMeter {
        &self.meter
    }
}

/// A time during which the producer could not announce its changes.
#[derive(Clone, Copy)]
struct Interruption {
    start: Instant,
    end: Instant,
}

impl Interruption {
    /// Extends this interruption back over an earlier one that it follows closely.
    fn merged_with(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(earlier) if self.start <= earlier.end + BACKLOG_ARRIVAL_DELAY => Self {
                start: self.start.min(earlier.start),
                ..self
            },
            _ => self,
        }
    }

    /// How old a change may already have been when it was announced.
    fn age_at(self, announced_at: Instant) -> Duration {
        if announced_at <= self.end + BACKLOG_ARRIVAL_DELAY {
            announced_at - self.start
        } else {
            Duration::ZERO
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_announced_after_an_interruption_is_as_old_as_the_interruption() {
        let zero = Instant::now();
        let at = |second| zero + Duration::from_secs(second);
        let between = |start, end| Interruption {
            start: at(start),
            end: at(end),
        };
        let merged = between(65, 120).merged_with(Some(between(10, 60)));
        let ages = [5, 125, 131].map(|second| merged.age_at(at(second)).as_secs());
        assert_eq!(ages, [0, 115, 0]);
        let separate = between(200, 220).merged_with(Some(merged));
        assert_eq!(separate.age_at(at(220)).as_secs(), 20);
    }
}
