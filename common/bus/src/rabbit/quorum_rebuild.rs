//! Rebuilds a quorum queue that was declared without a delivery limit, and keeps its messages.
//!
//! RabbitMQ 4 gives such a queue a limit of 20, and drops a message that has been returned more often. A queue's
//! arguments cannot be changed. So one holding queue takes over its bindings, another takes its messages, and it is
//! made anew and filled from both. At every moment some queue is bound, and a message leaves one queue only when the
//! next has confirmed it. Some may arrive twice.
//!
//! A node may not publish under other nodes' routing keys on Towpath's exchanges. So the messages move through two
//! exchanges of the node's own, one for the way out and one for the way back. The first also shows that a rebuild has
//! begun, and the node finishes that before it next reads the queue.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use lapin::{
    Channel, Confirmation, ExchangeKind, PublisherConfirm,
    message::Delivery,
    options::{
        BasicAckOptions, BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions,
        ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions,
    },
    protocol::AMQPSoftError,
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, sleep};
use towpath_wire::{Hash, Queue, cause};

use super::{
    amqp::{self, AmqpQueueType, short_string},
    connection::BrokerConnection,
    quorum_repair,
};
use crate::Error;

/// How many messages are moved with one wait for the broker.
const MAX_BATCH: u32 = 64;
/// How often at most the messages that have come meanwhile are moved before the new queue is bound. New messages
/// overtake those that are left then.
const MAX_CATCH_UP_ROUNDS: usize = 5;
/// A reader that stays this long after a rebuild has taken its lock is another node's.
const READER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Declares a quorum queue, and rebuilds it if it has the broker's delivery limit. A queue that another node is reading
/// stays as it is, until a reader finds itself alone.
pub(super) async fn remove_delivery_limit(
    link: &Arc<BrokerConnection>,
    queue: &Queue,
) -> Result<(), Error> {
    let holding = holding_name(link, queue);
    let is_limited = has_delivery_limit(link, queue).await?;
    let must_begin = is_limited && !has_readers(link, queue).await?;
    if !must_begin && !quorum_repair::has_bound_exchange(link, &short_string(&holding)?).await? {
        return Ok(());
    }
    // The broker ends a connection on which a queue without a leader is asked for a message.
    let connection = link.open_extra_connection("rebuilding a queue").await?;
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    let backlog = holding_queue(queue, holding.clone());
    let arrivals = holding_queue(queue, format!("{holding}.arrivals"));
    let rebuild = QueueRebuild {
        link,
        channel,
        queue,
        backlog,
        arrivals,
    };
    rebuild.begin().await?;
    let stays_limited = is_limited && !wait_for_no_readers(link, queue).await?;
    // Another member of its group may have replaced the queue during that wait.
    if !stays_limited && has_delivery_limit(link, queue).await? {
        rebuild.empty_and_delete().await?;
        quorum_repair::create_or_repair(link, queue).await?;
    }
    rebuild.refill().await?;
    match stays_limited {
        true => {
            tracing::info!(
                "the queue {} keeps its delivery limit while another node reads it",
                queue.name
            )
        }
        false => tracing::info!(
            "the queue {} is rebuilt without a delivery limit",
            queue.name
        ),
    }
    Ok(connection.close(200, "done".into()).await?)
}

/// Whether the queue differs from a new one in its delivery limit alone. Any other difference is an error.
/// RabbitMQ 3.10 has no default limit, and does not compare that argument.
pub(super) async fn has_delivery_limit(
    link: &BrokerConnection,
    queue: &Queue,
) -> Result<bool, Error> {
    let mut channel = link.channel().await?;
    let (options, arguments) = amqp::declaration(queue, AmqpQueueType::Quorum);
    let has_limit = match channel
        .queue_declare(short_string(&queue.name)?, options, arguments)
        .await
    {
        Ok(_) => false,
        Err(error) if amqp::has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => {
            channel = link.channel().await?;
            amqp::declare(&channel, queue, AmqpQueueType::LimitedQuorum).await?;
            true
        }
        Err(error) => return Err(error.into()),
    };
    channel.close(200, "done".into()).await?;
    Ok(has_limit)
}

async fn has_readers(link: &BrokerConnection, queue: &Queue) -> Result<bool, Error> {
    let channel = link.channel().await?;
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    let found = channel
        .queue_declare(short_string(&queue.name)?, passive, FieldTable::default())
        .await?;
    channel.close(200, "done".into()).await?;
    Ok(found.consumer_count() > 0)
}

/// An attempt that was cut short while it held messages counts as a reader, until the queue has learnt of its end.
async fn wait_for_no_readers(link: &BrokerConnection, queue: &Queue) -> Result<bool, Error> {
    let began = Instant::now();
    while has_readers(link, queue).await? {
        if began.elapsed() >= READER_TIMEOUT {
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}

/// Every login of a node may use the names that start like its queue of requests.
pub(super) fn holding_name(link: &BrokerConnection, queue: &Queue) -> String {
    format!(
        "Q.control.{}._holding.{}",
        link.node(),
        Hash::of(queue.name.as_bytes()).short()
    )
}

/// It is a classic queue, and has more room than the quorum queue, which may be a little over its own limits.
fn holding_queue(queue: &Queue, name: String) -> Queue {
    Queue {
        name,
        max_messages: queue.max_messages.saturating_mul(2),
        max_bytes: queue.max_bytes.saturating_mul(2),
        ..queue.clone()
    }
}

/// Each step can be repeated, so a rebuild that was cut short starts again from the first.
struct QueueRebuild<'a> {
    link: &'a BrokerConnection,
    channel: Channel,
    queue: &'a Queue,
    /// Holds the messages that were in the queue. The exchange into it has the same name.
    backlog: Queue,
    /// Holds the messages that come during the rebuild.
    arrivals: Queue,
}

impl QueueRebuild<'_> {
    /// Fails while the broker still has the connection of an earlier attempt. That one may hold messages
    /// unacknowledged, and their queue would look empty.
    async fn begin(&self) -> Result<(), Error> {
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

    async fn empty_and_delete(&self) -> Result<(), Error> {
        self.move_bindings(self.queue, &self.arrivals).await?;
        self.move_all(self.queue, &short_string(&self.backlog.name)?)
            .await?;
        self.channel
            .queue_delete(short_string(&self.queue.name)?, Default::default())
            .await?;
        Ok(())
    }

    async fn refill(&self) -> Result<(), Error> {
        let way_back = short_string(&format!("{}.back", self.backlog.name))?;
        self.declare_exchange(&way_back, self.queue).await?;
        self.move_all(&self.backlog, &way_back).await?;
        self.catch_up(&way_back).await?;
        self.move_bindings(&self.arrivals, self.queue).await?;
        self.move_all(&self.arrivals, &way_back).await?;
        self.channel
            .exchange_delete(way_back, Default::default())
            .await?;
        // The broker may be late to return what an earlier attempt held. Then this fails, and the next attempt moves it.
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

    /// Moves the arrivals for as long as there are fewer each time. Where they come faster than they are moved, every
    /// further round would only fill their queue.
    async fn catch_up(&self, exchange: &ShortString) -> Result<(), Error> {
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

    async fn move_bindings(&self, from: &Queue, to: &Queue) -> Result<(), Error> {
        amqp::bind(&self.channel, to).await?;
        for binding in &from.bindings {
            amqp::unbind(&self.channel, &from.name, binding).await?;
        }
        Ok(())
    }

    /// Makes an exchange that leads into one queue, and is deleted with that queue.
    async fn declare_exchange(&self, name: &ShortString, into: &Queue) -> Result<(), Error> {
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
        Ok(self
            .channel
            .queue_bind(
                queue,
                name.clone(),
                "".into(),
                Default::default(),
                FieldTable::default(),
            )
            .await?)
    }

    /// Empties a queue that is not bound.
    async fn move_all(&self, from: &Queue, exchange: &ShortString) -> Result<(), Error> {
        while self.move_waiting(from, exchange).await? > 0 {}
        Ok(())
    }

    /// Moves the messages that are in a queue now, and returns how many there were. It asks for a message to learn
    /// that, because a declaration counts 0 for a queue without a leader.
    async fn move_waiting(&self, from: &Queue, exchange: &ShortString) -> Result<u32, Error> {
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
            // A batch that is cut short counts towards the old limit. Batches start small, so that attempts
            // which keep failing do not return the same messages each time.
            batch_size = (2 * batch_size).min(MAX_BATCH).min(left);
            let batch = try_join_all((0..batch_size).map(|_| get())).await?;
            self.forward(
                batch.into_iter().flatten().map(|message| message.delivery),
                exchange,
            )
            .await?;
            left -= batch_size;
        }
        Ok(waiting)
    }

    async fn forward(
        &self,
        batch: impl Iterator<Item = Delivery>,
        exchange: &ShortString,
    ) -> Result<(), Error> {
        let mut last_tag = None;
        let mut confirms = Vec::new();
        for delivery in batch {
            last_tag = last_tag.max(Some(delivery.delivery_tag));
            confirms.push(self.publish_copy(delivery, exchange).await?);
        }
        for confirmation in try_join_all(confirms).await? {
            match confirmation {
                Confirmation::Ack(None) => {}
                // The queue is full, and cannot be read until this ends. Whoever sends into a queue that refuses
                // keeps each message until it has a receipt.
                Confirmation::Nack(None) if self.queue.refuses => {}
                _ => {
                    let name = &self.queue.name;
                    return Err(Error(cause!(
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
        self.link.deadlines.record_progress();
        Ok(())
    }

    async fn publish_copy(
        &self,
        delivery: Delivery,
        exchange: &ShortString,
    ) -> Result<PublisherConfirm, Error> {
        let expiration = delivery.properties.expiration().as_ref();
        let expires = expiration
            .and_then(|text| text.as_str().parse().ok())
            .map(Duration::from_millis);
        let mut frame = amqp::frame(delivery);
        frame.expires = expires;
        // A message's signature covers the name of its exchange.
        frame
            .headers
            .insert(amqp::ORIGINAL_EXCHANGE.into(), frame.exchange.name().into());
        let options = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
        let key = short_string(&frame.key)?;
        Ok(self
            .channel
            .basic_publish(
                exchange.clone(),
                key,
                options,
                &frame.body,
                amqp::properties(&frame)?,
            )
            .await?)
    }
}
