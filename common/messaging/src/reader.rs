//! Reads a queue in batches, and opens it again whenever the connection is lost.
//!
//! Every message has passed [`inbound::admit`], so what is forged, replayed or sealed for others
//! never reaches a role. A message that is not acknowledged is delivered again.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, ReadyChunks};
use futures_util::{FutureExt, StreamExt};
use towpath_bus::DeliveryStream;
use towpath_runtime::time::timeout;
use towpath_wire::{Message, Queue};

use crate::inbound::{self, Incoming, QueueRole};
use crate::messenger::Messenger;

/// How long a queue is left unread while the node cannot tell whether a newer directory waits for it.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(5);

type IncomingStream = BoxStream<'static, Incoming>;

/// The reader of one queue. Call [`Self::next`] in a loop.
pub struct QueueReader {
    messenger: Messenger,
    queue: Queue,
    max_batch: usize,
    state: ReaderState,
}

enum ReaderState {
    Closed,
    Opening(BoxFuture<'static, Result<IncomingStream>>),
    Open(ReadyChunks<IncomingStream>),
}

pub enum QueueEvent {
    /// The queue is being read from now on. Messages may have been lost before.
    Opened,
    /// At least one message, with all those behind it that have arrived, up to the batch size.
    Batch(IncomingBatch),
    /// The connection was lost, or the queue was deleted. The next call opens the queue again.
    Closed,
}

/// Messages in the order of their queue. Dropping them unacknowledged makes the broker deliver them again.
pub struct IncomingBatch(pub Vec<Incoming>);

impl QueueReader {
    /// The queue is declared and opened by the first call of [`Self::next`].
    pub fn new(messenger: &Messenger, queue: Queue, max_batch: usize) -> Self {
        Self {
            messenger: messenger.clone(),
            queue,
            max_batch,
            state: ReaderState::Closed,
        }
    }

    /// Waits for the next event, and for the broker if that is away. Cancelling the wait loses
    /// nothing. An error is a refusal by a connected broker.
    pub async fn next(&mut self) -> Result<QueueEvent> {
        loop {
            match &mut self.state {
                ReaderState::Closed => {
                    let messenger = self.messenger.clone();
                    let queue = self.queue.clone();
                    let opening = async move { open(&messenger, &queue).await };
                    self.state = ReaderState::Opening(opening.boxed());
                }
                ReaderState::Opening(opening) => {
                    let opened = opening.await;
                    self.close();
                    self.state = ReaderState::Open(opened?.ready_chunks(self.max_batch));
                    return Ok(QueueEvent::Opened);
                }
                ReaderState::Open(batches) => {
                    if let Some(batch) = batches.next().await {
                        return Ok(QueueEvent::Batch(IncomingBatch(batch)));
                    }
                    self.close();
                    return Ok(QueueEvent::Closed);
                }
            }
        }
    }

    /// Stops reading until the next call of [`Self::next`]. The broker takes back what is not
    /// acknowledged, and can give it to another reader.
    pub fn close(&mut self) {
        self.state = ReaderState::Closed;
    }
}

impl IncomingBatch {
    /// The messages that are in a valid format. Each of the others is logged as `what`.
    pub fn valid_messages(&self, what: &str) -> impl Iterator<Item = &Message> {
        self.0.iter().filter_map(move |incoming| {
            let message = incoming.message.as_ref();
            message
                .inspect_err(|why| tracing::warn!("{what} was ignored: {why}"))
                .ok()
        })
    }

    /// Acknowledges all messages. Call this only once their effects are durable.
    pub fn acknowledge(self) {
        for incoming in self.0 {
            incoming.ack.done();
        }
    }
}

/// Waits for the broker, and then reads a queue until the connection is lost or the queue is deleted.
async fn open(messenger: &Messenger, queue: &Queue) -> Result<IncomingStream> {
    let deliveries = messenger.consume(queue).await?;
    // After the timeout, open shares and letters go on. Approved shares stay withheld until the
    // directory is confirmed.
    let directory = &messenger.trust().directory;
    let _ = timeout(DIRECTORY_TIMEOUT, directory.until_queue_is_read()).await;
    let role = if queue.temporary {
        QueueRole::Temporary
    } else {
        QueueRole::Durable(Arc::from(queue.name.as_str()))
    };
    Ok(admitted(messenger, deliveries, role))
}

/// Passes the replies that come to this node on to the requests that wait for them.
pub async fn read_replies(messenger: Messenger) -> Result<()> {
    let requests = messenger.pending_requests();
    loop {
        let deliveries = messenger.consume(&Queue::replies(messenger.node())).await?;
        let mut replies = admitted(&messenger, deliveries, QueueRole::Replies);
        requests.reply_queue_opened();
        while let Some(incoming) = replies.next().await {
            match incoming.message {
                Ok(reply) => requests.complete(reply),
                Err(why) => tracing::warn!("a reply was ignored: {why}"),
            }
            incoming.ack.done();
        }
        requests.reply_queue_closed();
    }
}

fn admitted(messenger: &Messenger, deliveries: DeliveryStream, role: QueueRole) -> IncomingStream {
    let messenger = messenger.clone();
    let admit = move |delivery| inbound::admit(messenger.clone(), role.clone(), delivery);
    deliveries.filter_map(admit).boxed()
}
