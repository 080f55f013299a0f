//! Rebuilds a quorum queue that was declared without a delivery limit, and keeps its messages.
//!
//! RabbitMQ 4 gives such a queue a limit of 20, and drops a message that has been returned more
//! often. A queue's arguments cannot be changed, so the queue is replaced:
//!
//! 1. A holding queue for *arrivals* takes over the bindings.
//! 2. A holding queue for the *backlog* takes the messages.
//! 3. The queue is deleted, and declared again with a limit that is never reached.
//! 4. The backlog, the arrivals and the bindings are moved back.
//!
//! At every moment some queue is bound, and a message leaves one queue only when the next has
//! confirmed it. Some messages may arrive twice.
//!
//! A node may not publish under other nodes' routing keys on Towpath's exchanges. So the messages
//! move through two exchanges of the node's own, one for the way out and one for the way back. The
//! first also shows that a rebuild has begun, and the node finishes that rebuild before it next
//! reads the queue.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions,
    ExchangeDeclareOptions, QueueDeleteOptions,
};
use lapin::protocol::AMQPSoftError;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Confirmation, ExchangeKind, PublisherConfirm};
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::{Hash, Queue, cause};

use super::amqp::{self, AmqpQueueType, short_string};
use super::connection::BrokerConnection;
use super::quorum_repair;
use crate::BusError;

/// How many messages are moved with one wait for the broker.
const MAX_BATCH: u32 = 64;
/// How many times the arrivals are moved before the new queue is bound. New messages overtake the
/// arrivals that are still left then.
const MAX_CATCH_UP_ROUNDS: usize = 5;
/// A reader that is still there this long after a rebuild has taken its lock belongs to another
/// node.
const READER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Declares a quorum queue, and rebuilds it if it has the broker's delivery limit. A queue that
/// another node is reading stays as it is, until a reader finds itself alone.
pub(super) async fn remove_delivery_limit(
    connection: &Arc<BrokerConnection>,
    queue: &Queue,
) -> Result<(), BusError> {
    let holding = holding_name(connection, queue);
    let is_limited = has_delivery_limit(connection, queue).await?;
    let must_begin = is_limited && !has_readers(connection, queue).await?;
    if !must_begin {
        let holding_exchange = short_string(&holding)?;
        let was_interrupted =
            quorum_repair::has_bound_exchange(connection, &holding_exchange).await?;
        if !was_interrupted {
            return Ok(());
        }
    }
    // The rebuild has its own connection, because the broker closes a connection on which a queue
    // without a leader is asked for a message.
    let extra = connection
        .open_extra_connection("rebuilding a queue")
        .await?;
    let channel = extra.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    let backlog = holding_queue(queue, holding.clone());
    let arrivals = holding_queue(queue, format!("{holding}.arrivals"));
    let rebuild = QueueRebuild {
        connection,
        channel,
        queue,
        backlog,
        arrivals,
    };
    rebuild.begin().await?;
    let stays_limited = is_limited && !wait_for_no_readers(connection, queue).await?;
    // Another node that shares the queue may have replaced it during that wait.
    if !stays_limited && has_delivery_limit(connection, queue).await? {
        rebuild.empty_and_delete().await?;
        quorum_repair::create_or_repair(connection, queue).await?;
    }
    rebuild.refill().await?;
    if stays_limited {
        tracing::info!(
            "the queue {} keeps its delivery limit while another node reads it",
            queue.name
        );
    } else {
        tracing::info!(
            "the queue {} is rebuilt without a delivery limit",
            queue.name
        );
    }
    amqp::close_connection(&extra).await
}

/// Whether the queue differs from a new one in its delivery limit alone. Any other difference is an
/// error. RabbitMQ 3.10 has no default limit, and does not compare that argument.
pub(super) async fn has_delivery_limit(
    connection: &BrokerConnection,
    queue: &Queue,
) -> Result<bool, BusError> {
    let mut channel = connection.channel().await?;
    let (options, arguments) = amqp::declaration(queue, AmqpQueueType::Quorum);
    let has_limit = match channel
        .queue_declare(short_string(&queue.name)?, options, arguments)
        .await
    {
        Ok(_) => false,
        Err(error) if amqp::has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => {
            channel = connection.channel().await?;
            amqp::declare(&channel, queue, AmqpQueueType::LimitedQuorum).await?;
            true
        }
        Err(error) => return Err(error.into()),
    };
    amqp::close(&channel).await?;
    Ok(has_limit)
}

async fn has_readers(connection: &BrokerConnection, queue: &Queue) -> Result<bool, BusError> {
    Ok(connection.reader_count(&queue.name).await? > 0)
}

/// Returns whether the queue has lost all its readers in time. An interrupted rebuild that held
/// messages counts as a reader, until the broker notices that its connection is gone.
async fn wait_for_no_readers(
    connection: &BrokerConnection,
    queue: &Queue,
) -> Result<bool, BusError> {
    let began = Instant::now();
    while has_readers(connection, queue).await? {
        if began.elapsed() >= READER_TIMEOUT {
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}

/// The name of the backlog's holding queue. It starts like the node's queue of requests, because
/// every login of a node may use such names.
pub(super) fn holding_name(connection: &BrokerConnection, queue: &Queue) -> String {
    format!(
        "Q.control.{}._holding.{}",
        connection.node(),
        Hash::of(queue.name.as_bytes()).short()
    )
}

/// The settings of a holding queue. It has twice the room of the quorum queue, which may be a
/// little over its own limits. It is declared as a classic queue.
fn holding_queue(queue: &Queue, name: String) -> Queue {
    Queue {
        name,
        max_messages: queue.max_messages.saturating_mul(2),
        max_bytes: queue.max_bytes.saturating_mul(2),
        ..queue.clone()
    }
}

/// One attempt at a rebuild. Each step can be repeated, so an interrupted rebuild starts again from
/// the first step.
struct QueueRebuild<'a> {
    connection: &'a BrokerConnection,
    channel: Channel,
    queue: &'a Queue,
    /// Holds the messages that were in the queue. The exchange that leads into it has the same
    /// name.
    backlog: Queue,
    /// Holds the messages that come during the rebuild.
    arrivals: Queue,
}

impl QueueRebuild<'_> {
    /// Takes the lock, which is an exclusive queue, and declares the holding queues. This fails
    /// while the broker still has the connection of an earlier attempt. That attempt may hold
    /// unacknowledged messages, so their queue would look empty.
    async fn begin(&self) -> Result<(), BusError> {
        let lock = Queue {
            temporary: true,
            ..Queue::new(format!("{}.lock", self.backlog.name), [])
        };
        for queue in [&lock, &self.backlog, &self.arrivals] {
            amqp::declare(&self.channel, queue, AmqpQueueType::Classic).await?;
        }
        self.declare_exchange(&short_string(&self.backlog.name)?, &self.backlog)
            .await
    }

    async fn empty_and_delete(&self) -> Result<(), BusError> {
        self.move_bindings(self.queue, &self.arrivals).await?;
        self.move_all(self.queue, &short_string(&self.backlog.name)?)
            .await?;
        self.channel
            .queue_delete(short_string(&self.queue.name)?, Default::default())
            .await?;
        Ok(())
    }

    /// Moves the messages and the bindings back to the queue, and deletes the holding queues.
    async fn refill(&self) -> Result<(), BusError> {
        let way_back = short_string(&format!("{}.back", self.backlog.name))?;
        self.declare_exchange(&way_back, self.queue).await?;
        self.move_all(&self.backlog, &way_back).await?;
        self.catch_up(&way_back).await?;
        self.move_bindings(&self.arrivals, self.queue).await?;
        self.move_all(&self.arrivals, &way_back).await?;
        self.channel
            .exchange_delete(way_back, Default::default())
            .await?;
        // The broker may be late to return what an earlier attempt held. Then this fails, and the
        // next attempt moves it.
        let if_empty = QueueDeleteOptions {
            if_empty: true,
            ..Default::default()
        };
        for holding in [&self.arrivals, &self.backlog] {
            self.channel
                .queue_delete(short_string(&holding.name)?, if_empty)
                .await?;
        }
        Ok(())
    }

    /// Moves the arrivals for as long as each round has fewer. If they come faster than they are
    /// moved, further rounds would only fill their queue.
    async fn catch_up(&self, exchange: &ShortString) -> Result<(), BusError> {
        let mut moved_before = u32::MAX;
        for _ in 0..MAX_CATCH_UP_ROUNDS {
            let moved = self.move_waiting(&self.arrivals, exchange).await?;
            if moved >= moved_before {
                break;
            }
            moved_before = moved;
        }
        Ok(())
    }

    /// Binds before it unbinds, so that no message is unrouted in between.
    async fn move_bindings(&self, from: &Queue, to: &Queue) -> Result<(), BusError> {
        amqp::bind(&self.channel, to).await?;
        for binding in &from.bindings {
            amqp::unbind(&self.channel, &from.name, binding).await?;
        }
        Ok(())
    }

    /// Declares an exchange that leads into one queue, and is deleted with that queue.
    async fn declare_exchange(&self, name: &ShortString, into: &Queue) -> Result<(), BusError> {
        let options = ExchangeDeclareOptions {
            durable: true,
            auto_delete: true,
            ..Default::default()
        };
        self.channel
            .exchange_declare(
                name.clone(),
                ExchangeKind::Fanout,
                options,
                FieldTable::default(),
            )
            .await?;
        let queue = short_string(&into.name)?;
        amqp::bind_pattern(&self.channel, queue, name.clone(), "".into()).await
    }

    /// Empties a queue that is not bound.
    async fn move_all(&self, from: &Queue, exchange: &ShortString) -> Result<(), BusError> {
        while self.move_waiting(from, exchange).await? > 0 {}
        Ok(())
    }

    /// Moves the messages that are in a queue now, and returns how many there were. The count comes
    /// from fetching the first message, because a declaration reports 0 for a queue without a
    /// leader.
    async fn move_waiting(&self, from: &Queue, exchange: &ShortString) -> Result<u32, BusError> {
        let name = short_string(&from.name)?;
        let get = || {
            self.channel
                .basic_get(name.clone(), BasicGetOptions::default())
        };
        let Some(first) = get().await? else {
            return Ok(0);
        };
        let mut left = first.message_count;
        let waiting = left + 1;
        self.forward([first.delivery].into_iter(), exchange).await?;
        let mut batch_size = 1;
        while left > 0 {
            // The messages of an interrupted batch count towards the old delivery limit. Batches
            // start small, so that attempts which keep failing do not return the same messages each
            // time.
            batch_size = (2 * batch_size).min(MAX_BATCH).min(left);
            let batch = try_join_all((0..batch_size).map(|_| get())).await?;
            let deliveries = batch.into_iter().flatten().map(|message| message.delivery);
            self.forward(deliveries, exchange).await?;
            left -= batch_size;
        }
        Ok(waiting)
    }

    /// Publishes copies of the messages, and acknowledges the originals when the copies are
    /// confirmed.
    async fn forward(
        &self,
        batch: impl Iterator<Item = Delivery>,
        exchange: &ShortString,
    ) -> Result<(), BusError> {
        let mut last_tag = None;
        let mut confirms = Vec::new();
        for delivery in batch {
            last_tag = last_tag.max(Some(delivery.delivery_tag));
            confirms.push(self.publish_copy(delivery, exchange).await?);
        }
        for confirmation in try_join_all(confirms).await? {
            match confirmation {
                Confirmation::Ack(None) => {}
                // The queue is full, and cannot be read until the rebuild ends. Dropping the
                // message is safe: whoever publishes to a queue that refuses keeps each message
                // until it has a receipt.
                Confirmation::Nack(None) if self.queue.rejects_when_full => {}
                _ => {
                    let name = &self.queue.name;
                    return Err(BusError(cause!(
                        "broker-refused-in-rebuild",
                        "the broker refused a message while the queue {queue} was rebuilt",
                        queue = name
                    )));
                }
            }
        }
        if let Some(tag) = last_tag {
            self.channel
                .basic_ack(tag, BasicAckOptions { multiple: true })
                .await?;
        }
        self.connection.deadlines.record_progress();
        Ok(())
    }

    async fn publish_copy(
        &self,
        delivery: Delivery,
        exchange: &ShortString,
    ) -> Result<PublisherConfirm, BusError> {
        let expiration = delivery.properties.expiration().clone();
        let mut frame = amqp::frame(delivery);
        // The message's signature covers the name of its original exchange, so that name must
        // travel with it.
        frame
            .headers
            .insert(amqp::ORIGINAL_EXCHANGE.into(), frame.exchange.name().into());
        let options = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
        let mut properties = amqp::properties(&frame)?;
        if let Some(expiration) = expiration {
            properties = properties.with_expiration(expiration);
        }
        let routing_key = short_string(&frame.routing_key)?;
        Ok(self
            .channel
            .basic_publish(
                exchange.clone(),
                routing_key,
                options,
                &frame.body,
                properties,
            )
            .await?)
    }
}
