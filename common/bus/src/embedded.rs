//! The bus in memory, for roles that all run in one process.
//!
//! Every message is lost when the process exits. The roles catch up from their journals, as they
//! do after any loss.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::status::BrokerStatus;
use towpath_wire::{Binding, Frame, Queue, cause, topic};

use crate::{Ack, Bus, BusError, Delivery, DeliveryStream, PublishOutcome};

/// A [`Bus`] that needs no broker.
#[derive(Default)]
pub struct EmbeddedBus {
    queues: EmbeddedQueues,
}

/// Every queue, by name.
type EmbeddedQueues = Arc<Mutex<HashMap<String, Arc<EmbeddedQueue>>>>;

#[async_trait]
impl Bus for EmbeddedBus {
    async fn publish(&self, frames: &[Frame]) -> Result<(), BusError> {
        let outcomes = self.publish_each(frames).await?;
        if outcomes.contains(&PublishOutcome::Refused) {
            return Err(BusError(cause!("queue-full", "a queue is full")));
        }
        Ok(())
    }

    async fn publish_each(&self, frames: &[Frame]) -> Result<Vec<PublishOutcome>, BusError> {
        let queues = lock(&self.queues);
        let route = |frame| {
            // Every bound queue is offered the frame, and one refusal makes it count as refused.
            let outcomes = queues.values().filter_map(|queue| queue.offer(frame));
            outcomes
                .max_by_key(|outcome| *outcome == PublishOutcome::Refused)
                .unwrap_or(PublishOutcome::Unrouted)
        };
        Ok(frames.iter().map(route).collect())
    }

    async fn consume(&self, settings: &Queue) -> Result<DeliveryStream, BusError> {
        let queue = lock(&self.queues)
            .entry(settings.name.clone())
            .or_insert_with(|| Arc::new(EmbeddedQueue::new(settings)))
            .clone();
        queue.bind(&settings.bindings);
        let deleted = queue.deleted.clone().cancelled_owned();
        let reader = EmbeddedReader {
            _reader_token: queue.reader_token.clone(),
            queue,
            credit: Arc::new(Semaphore::new(settings.prefetch.into())),
            temporary: settings
                .temporary
                .then(|| (self.queues.clone(), settings.name.clone())),
        };
        let deliveries =
            stream::unfold(reader, async |reader| Some((reader.next().await?, reader)));
        Ok(deliveries.take_until(deleted).boxed())
    }

    async fn unbind(&self, name: &str, binding: &Binding) -> Result<(), BusError> {
        if let Some(queue) = lock(&self.queues).get(name) {
            let mut state = lock(&queue.state);
            state.settings.bindings.retain(|bound| bound != binding);
        }
        Ok(())
    }

    async fn delete(&self, name: &str) -> Result<(), BusError> {
        if let Some(queue) = lock(&self.queues).remove(name) {
            queue.deleted.cancel();
        }
        Ok(())
    }

    async fn reader_count(&self, name: &str) -> Result<u32, BusError> {
        match lock(&self.queues).get(name) {
            Some(queue) => Ok(Arc::strong_count(&queue.reader_token) as u32 - 1),
            None => Err(BusError(cause!(
                "no-queue",
                "there is no queue {queue}",
                queue = name
            ))),
        }
    }

    async fn connected(&self) {}

    fn status(&self) -> BrokerStatus {
        BrokerStatus {
            address: "embedded".into(),
            connected: true,
            problem: None,
        }
    }
}

struct EmbeddedQueue {
    state: Mutex<EmbeddedQueueState>,
    message_added: Notify,
    deleted: CancellationToken,
    /// Each reader holds a clone, so the reference count gives the number of readers.
    reader_token: Arc<()>,
}

impl EmbeddedQueue {
    fn new(settings: &Queue) -> Self {
        let state = EmbeddedQueueState {
            settings: settings.clone(),
            waiting: BTreeMap::new(),
            last_position: 0,
            bytes: 0,
        };
        Self {
            state: Mutex::new(state),
            message_added: Notify::new(),
            deleted: CancellationToken::new(),
            reader_token: Arc::default(),
        }
    }

    /// Adds bindings. The earlier ones stay, as they do on RabbitMQ.
    fn bind(&self, added: &[Binding]) {
        let bindings = &mut lock(&self.state).settings.bindings;
        bindings.retain(|binding| !added.contains(binding));
        bindings.extend_from_slice(added);
    }

    /// Appends the frame if there is room. Returns `None` if no binding matches the frame.
    fn offer(&self, frame: &Frame) -> Option<PublishOutcome> {
        let mut state = lock(&self.state);
        let matches = |binding: &Binding| {
            binding.exchange == frame.exchange
                && topic::matches(&binding.pattern, &frame.routing_key)
        };
        if !state.settings.bindings.iter().any(matches) {
            return None;
        }
        if state.settings.rejects_when_full && state.exceeds_limits_with(1, frame.body.len()) {
            return Some(PublishOutcome::Refused);
        }
        state.last_position += 1;
        let position = state.last_position;
        let message = QueuedMessage {
            frame: frame.clone(),
            queued_at: Instant::now(),
        };
        state.insert(position, message);
        self.message_added.notify_waiters();
        Some(PublishOutcome::Accepted)
    }

    /// Waits for a message, and removes it from the queue. Expired messages are dropped.
    async fn next(&self) -> (u64, QueuedMessage) {
        loop {
            // Subscribing before the check means that no message can arrive unnoticed.
            let message_added = self.message_added.notified();
            if let Some(found) = lock(&self.state).pop_unexpired() {
                return found;
            }
            message_added.await;
        }
    }
}

struct EmbeddedQueueState {
    settings: Queue,
    /// By position in the order of arrival, so that a message that comes back regains its place.
    waiting: BTreeMap<u64, QueuedMessage>,
    last_position: u64,
    /// The total size of the waiting messages.
    bytes: usize,
}

#[derive(Clone)]
struct QueuedMessage {
    frame: Frame,
    queued_at: Instant,
}

impl EmbeddedQueueState {
    /// Inserts a message. A queue that does not refuse messages then drops its oldest ones until it
    /// is within its limits.
    fn insert(&mut self, position: u64, message: QueuedMessage) {
        self.bytes += message.frame.body.len();
        self.waiting.insert(position, message);
        while !self.settings.rejects_when_full && self.exceeds_limits_with(0, 0) {
            self.pop_oldest();
        }
    }

    fn exceeds_limits_with(&self, more_messages: usize, more_bytes: usize) -> bool {
        self.waiting.len() + more_messages > self.settings.max_messages as usize
            || self.bytes + more_bytes > self.settings.max_bytes as usize
    }

    fn pop_oldest(&mut self) -> Option<(u64, QueuedMessage)> {
        let (position, message) = self.waiting.pop_first()?;
        self.bytes -= message.frame.body.len();
        Some((position, message))
    }

    fn pop_unexpired(&mut self) -> Option<(u64, QueuedMessage)> {
        loop {
            let (position, message) = self.pop_oldest()?;
            let lifetime = message.frame.expires_after;
            if lifetime.is_none_or(|lifetime| message.queued_at.elapsed() < lifetime) {
                return Some((position, message));
            }
        }
    }
}

struct EmbeddedReader {
    queue: Arc<EmbeddedQueue>,
    _reader_token: Arc<()>,
    /// One permit for each further delivery that may be unacknowledged at once.
    credit: Arc<Semaphore>,
    /// For a temporary queue: the map to remove it from when this reader is dropped, and its name.
    temporary: Option<(EmbeddedQueues, String)>,
}

impl EmbeddedReader {
    async fn next(&self) -> Option<Delivery> {
        let credit = self.credit.clone().acquire_owned().await.ok()?;
        let (position, message) = self.queue.next().await;
        let frame = Frame {
            expires_after: None,
            ..message.frame.clone()
        };
        let queue = self.queue.clone();
        let ack = Ack::new(move |is_handled| {
            if !is_handled {
                lock(&queue.state).insert(position, message);
                queue.message_added.notify_waiters();
            }
            drop(credit);
        });
        Some(Delivery { frame, ack })
    }
}

impl Drop for EmbeddedReader {
    fn drop(&mut self) {
        if let Some((queues, name)) = &self.temporary {
            lock(queues).remove(name);
        }
    }
}
