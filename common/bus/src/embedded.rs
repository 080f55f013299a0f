//! A bus in memory, for one process. It forgets everything at exit; the journals make up for that.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use towpath_wire::{Binding, Frame, Queue, cause, status::BrokerStatus, topic};

use crate::{Ack, Bus, Deliveries, Delivery, Error, Fate};

#[derive(Default)]
pub struct Embedded {
    queues: EmbeddedQueues,
}

/// One queue.
struct EmbeddedQueue {
    state: Mutex<EmbeddedQueueState>,
    changed: Notify,
    deleted: CancellationToken,
    /// Each reader holds a copy.
    reader_token: Arc<()>,
}

struct EmbeddedQueueState {
    settings: Queue,
    /// By order of arrival, so that a message that comes back regains its place.
    waiting: BTreeMap<u64, QueuedMessage>,
    last_position: u64,
    bytes: usize,
}

#[derive(Clone)]
struct QueuedMessage {
    frame: Frame,
    queued_at: Instant,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl EmbeddedQueueState {
    fn insert(&mut self, place: u64, message: QueuedMessage) {
        self.bytes += message.frame.body.len();
        self.waiting.insert(place, message);
        while !self.settings.refuses && self.exceeds_limits_with(0, 0) {
            self.pop_oldest();
        }
    }

    fn exceeds_limits_with(&self, messages: usize, bytes: usize) -> bool {
        self.waiting.len() + messages > self.settings.max_messages as usize
            || self.bytes + bytes > self.settings.max_bytes as usize
    }

    fn pop_oldest(&mut self) -> Option<(u64, QueuedMessage)> {
        self.waiting
            .pop_first()
            .inspect(|(_, message)| self.bytes -= message.frame.body.len())
    }
}

impl EmbeddedQueue {
    /// `None` if it is not bound to the frame's key.
    fn offer(&self, frame: &Frame) -> Option<Fate> {
        let mut state = lock(&self.state);
        let mut bindings = state.settings.bindings.iter();
        bindings.find(|bound| {
            bound.exchange == frame.exchange && topic::matches(&bound.pattern, &frame.key)
        })?;
        if state.settings.refuses && state.exceeds_limits_with(1, frame.body.len()) {
            return Some(Fate::Refused);
        }
        state.last_position += 1;
        let place = state.last_position;
        state.insert(
            place,
            QueuedMessage {
                frame: frame.clone(),
                queued_at: Instant::now(),
            },
        );
        self.changed.notify_waiters();
        Some(Fate::Taken)
    }

    async fn next(&self) -> (u64, QueuedMessage) {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = lock(&self.state);
                let fresh = |message: &QueuedMessage| {
                    message
                        .frame
                        .expires
                        .is_none_or(|limit| message.queued_at.elapsed() < limit)
                };
                if let Some(found) =
                    std::iter::from_fn(|| state.pop_oldest()).find(|(_, message)| fresh(message))
                {
                    return found;
                }
            }
            changed.await;
        }
    }
}

#[async_trait]
impl Bus for Embedded {
    async fn publish(&self, frames: &[Frame]) -> Result<(), Error> {
        let is_refused = self.hand_over(frames).await?.contains(&Fate::Refused);
        if is_refused {
            Err(Error(cause!("queue-full", "a queue is full")))
        } else {
            Ok(())
        }
    }

    async fn hand_over(&self, frames: &[Frame]) -> Result<Vec<Fate>, Error> {
        let lines = lock(&self.queues);
        let fate = |frame| {
            let fates = lines.values().filter_map(|line| line.offer(frame));
            fates
                .max_by_key(|fate| *fate == Fate::Refused)
                .unwrap_or(Fate::Unrouted)
        };
        Ok(frames.iter().map(fate).collect())
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<(), Error> {
        if let Some(line) = lock(&self.queues).get(queue) {
            lock(&line.state)
                .settings
                .bindings
                .retain(|bound| bound != binding);
        }
        Ok(())
    }

    async fn consume(&self, queue: &Queue) -> Result<Deliveries, Error> {
        let line = Arc::clone(
            lock(&self.queues)
                .entry(queue.name.clone())
                .or_insert_with(|| {
                    let state = EmbeddedQueueState {
                        settings: queue.clone(),
                        waiting: BTreeMap::new(),
                        last_position: 0,
                        bytes: 0,
                    };
                    Arc::new(EmbeddedQueue {
                        state: Mutex::new(state),
                        changed: Notify::new(),
                        deleted: CancellationToken::new(),
                        reader_token: Arc::default(),
                    })
                }),
        );
        let bindings = &mut lock(&line.state).settings.bindings;
        bindings.retain(|binding| !queue.bindings.contains(binding));
        bindings.extend(queue.bindings.clone());

        let reader = EmbeddedReader {
            queue: line.clone(),
            _reader_token: line.reader_token.clone(),
            credit: Arc::new(Semaphore::new(queue.prefetch.into())),
            temporary: queue
                .temporary
                .then(|| (self.queues.clone(), queue.name.clone())),
        };
        let deliveries =
            stream::unfold(reader, async |reader| Some((reader.next().await?, reader)));
        Ok(deliveries
            .take_until(line.deleted.clone().cancelled_owned())
            .boxed())
    }

    async fn delete(&self, queue: &str) -> Result<(), Error> {
        if let Some(line) = lock(&self.queues).remove(queue) {
            line.deleted.cancel();
        }
        Ok(())
    }

    async fn readers(&self, queue: &str) -> Result<u32, Error> {
        let queues = lock(&self.queues);
        let line = queues
            .get(queue)
            .ok_or_else(|| Error(cause!("no-queue", "there is no queue {queue}", queue)))?;
        Ok(Arc::strong_count(&line.reader_token) as u32 - 1)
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

type EmbeddedQueues = Arc<Mutex<HashMap<String, Arc<EmbeddedQueue>>>>;

struct EmbeddedReader {
    queue: Arc<EmbeddedQueue>,
    _reader_token: Arc<()>,
    credit: Arc<Semaphore>,
    /// Where a temporary queue is listed.
    temporary: Option<(EmbeddedQueues, String)>,
}

impl EmbeddedReader {
    async fn next(&self) -> Option<Delivery> {
        let credit = self.credit.clone().acquire_owned().await.ok()?;
        let (place, message) = self.queue.next().await;
        let (frame, line) = (
            Frame {
                expires: None,
                ..message.frame.clone()
            },
            self.queue.clone(),
        );
        let ack = Ack::new(move |handled| {
            if !handled {
                lock(&line.state).insert(place, message);
                line.changed.notify_waiters();
            }
            drop(credit);
        });
        Some(Delivery { frame, ack })
    }
}

impl Drop for EmbeddedReader {
    fn drop(&mut self) {
        if let Some((lines, name)) = &self.temporary {
            lock(lines).remove(name);
        }
    }
}
