//! Translates frames and queues to and from AMQP, and wraps the AMQP calls that several modules
//! use.
//!
//! RabbitMQ closes a channel whenever a request on it fails. So code that expects a failure opens a
//! new channel afterwards.

use std::collections::BTreeMap;

use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, ErrorKind, ExchangeKind, PublisherConfirm};
use towpath_runtime::time;
use towpath_wire::{Binding, Exchange, Frame, Queue, cause};

use crate::BusError;

/// The delivery mode of a message that the broker writes to its disk.
pub(super) const PERSISTENT: u8 = 2;
/// The reply code for closing a channel or a connection normally.
const REPLY_SUCCESS: u16 = 200;
/// The queue argument for how often a quorum queue delivers a message before it drops it. The
/// default of RabbitMQ 4 is 20.
pub(super) const DELIVERY_LIMIT: &str = "x-delivery-limit";
/// A limit that is never reached. RabbitMQ 4 takes -1 for no limit, but RabbitMQ 3 then drops a
/// message at its first return.
pub(super) const MAX_DELIVERIES: AMQPValue = AMQPValue::LongLongInt(i32::MAX as i64);
/// On a message that was moved from one queue to another, this header names the exchange that it
/// was sent to.
pub(super) const ORIGINAL_EXCHANGE: &str = "x-towpath-exchange";

/// Converts a name or a routing key to the AMQP type, which holds up to 255 bytes.
pub(super) fn short_string(text: &str) -> Result<ShortString, BusError> {
    ShortString::try_new(text).map_err(|_| {
        BusError(cause!(
            "amqp-name-too-long",
            "{text} is longer than AMQP's 255 bytes",
            text = format!("{text:?}")
        ))
    })
}

/// Whether the broker has closed the channel with this code.
pub(super) fn has_code(error: &lapin::Error, code: AMQPSoftError) -> bool {
    let expected = AMQPErrorKind::Soft(code);
    matches!(error.kind(), ErrorKind::ProtocolError(refusal) if *refusal.kind() == expected)
}

/// Whether a queue or an exchange exists, according to a passive declaration.
#[derive(PartialEq)]
pub(super) enum AmqpPresence {
    Present,
    Missing,
    /// The broker refused to say. RabbitMQ 4.2.6 and 4.3.0 answer only a login with the `configure`
    /// permission. A login without it could not create what is missing either. So the caller goes
    /// on, and the first use fails if the queue or exchange is not there.
    Unknown,
}

impl AmqpPresence {
    /// Interprets the result. Unless it is `Present`, the broker has closed the channel.
    pub(super) fn of<T>(passive_declaration: lapin::Result<T>) -> Result<Self, BusError> {
        match passive_declaration {
            Ok(_) => Ok(Self::Present),
            Err(error) if has_code(&error, AMQPSoftError::NOTFOUND) => Ok(Self::Missing),
            Err(error) if has_code(&error, AMQPSoftError::ACCESSREFUSED) => Ok(Self::Unknown),
            Err(error) => Err(error.into()),
        }
    }
}

/// Declares a durable topic exchange. With `passive`, this only checks that it exists.
pub(super) async fn declare_exchange(
    channel: &Channel,
    name: ShortString,
    passive: bool,
) -> lapin::Result<()> {
    let options = ExchangeDeclareOptions {
        durable: true,
        passive,
        ..Default::default()
    };
    channel
        .exchange_declare(name, ExchangeKind::Topic, options, FieldTable::default())
        .await
}

/// Opens a channel, and declares those of the exchanges that are missing. Each is checked first,
/// because a login of least privilege may use an exchange but not declare it.
pub(super) async fn channel_with_exchanges(
    connection: &Connection,
    names: &[&str],
) -> Result<Channel, BusError> {
    let mut channel = connection.create_channel().await?;
    for name in names {
        let presence =
            AmqpPresence::of(declare_exchange(&channel, short_string(name)?, true).await)?;
        if presence != AmqpPresence::Present {
            channel = connection.create_channel().await?;
        }
        match presence {
            AmqpPresence::Present => {}
            AmqpPresence::Missing => declare_exchange(&channel, short_string(name)?, false).await?,
            // Each further refusal would be one more error in the broker's log.
            AmqpPresence::Unknown => break,
        }
    }
    Ok(channel)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AmqpQueueType {
    Classic,
    Quorum,
    /// A quorum queue that has the broker's default delivery limit.
    LimitedQuorum,
}

/// Creates the queue if it is missing, without its bindings. Fails if it exists with other
/// arguments.
pub(super) async fn declare(
    channel: &Channel,
    queue: &Queue,
    kind: AmqpQueueType,
) -> Result<(), BusError> {
    let (options, arguments) = declaration(queue, kind);
    channel
        .queue_declare(short_string(&queue.name)?, options, arguments)
        .await?;
    Ok(())
}

/// The options and arguments that declare a queue.
pub(super) fn declaration(queue: &Queue, kind: AmqpQueueType) -> (QueueDeclareOptions, FieldTable) {
    let type_name = if kind == AmqpQueueType::Classic {
        "classic"
    } else {
        "quorum"
    };
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString(type_name.into()),
    );
    arguments.insert(
        "x-max-length".into(),
        AMQPValue::LongLongInt(queue.max_messages.into()),
    );
    arguments.insert(
        "x-max-length-bytes".into(),
        AMQPValue::LongLongInt(queue.max_bytes.into()),
    );
    if kind == AmqpQueueType::Quorum {
        arguments.insert(DELIVERY_LIMIT.into(), MAX_DELIVERIES);
    }
    if let Some(unused) = queue.unused_timeout {
        arguments.insert(
            "x-expires".into(),
            AMQPValue::LongLongInt(unused.as_millis() as i64),
        );
    }
    if queue.rejects_when_full {
        arguments.insert(
            "x-overflow".into(),
            AMQPValue::LongString("reject-publish".into()),
        );
    }
    let options = QueueDeclareOptions {
        durable: !queue.temporary,
        exclusive: queue.temporary,
        auto_delete: queue.temporary,
        ..Default::default()
    };
    (options, arguments)
}

/// Adds all the bindings of the queue.
pub(super) async fn bind(channel: &Channel, queue: &Queue) -> Result<(), BusError> {
    let name = short_string(&queue.name)?;
    for binding in &queue.bindings {
        let exchange = binding.exchange.name().into();
        let pattern = short_string(&binding.pattern)?;
        bind_pattern(channel, name.clone(), exchange, pattern).await?;
    }
    Ok(())
}

pub(super) async fn bind_pattern(
    channel: &Channel,
    queue: ShortString,
    exchange: ShortString,
    pattern: ShortString,
) -> Result<(), BusError> {
    let arguments = FieldTable::default();
    channel
        .queue_bind(queue, exchange, pattern, Default::default(), arguments)
        .await?;
    Ok(())
}

/// Asks for a queue's counts of messages and readers, without creating the queue.
pub(super) async fn inspect_queue(
    channel: &Channel,
    name: ShortString,
) -> lapin::Result<lapin::Queue> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    channel
        .queue_declare(name, passive, FieldTable::default())
        .await
}

pub(super) async fn close(channel: &Channel) -> Result<(), BusError> {
    Ok(channel.close(REPLY_SUCCESS, "done".into()).await?)
}

pub(super) async fn close_connection(connection: &Connection) -> Result<(), BusError> {
    Ok(connection.close(REPLY_SUCCESS, "done".into()).await?)
}

pub(super) async fn unbind(
    channel: &Channel,
    queue: &str,
    binding: &Binding,
) -> Result<(), BusError> {
    let exchange = binding.exchange.name().into();
    Ok(channel
        .queue_unbind(
            short_string(queue)?,
            exchange,
            short_string(&binding.pattern)?,
            FieldTable::default(),
        )
        .await?)
}

/// Publishes a frame, and returns the future of its confirm. `login` goes into the message as its
/// user id, which the broker verifies.
pub(super) async fn publish(
    channel: &Channel,
    frame: &Frame,
    login: Option<&str>,
    mandatory: bool,
) -> Result<PublisherConfirm, BusError> {
    let mut properties = properties(frame)?;
    if let Some(login) = login {
        properties = properties.with_user_id(short_string(login)?);
    }
    let exchange = frame.exchange.name().into();
    let routing_key = short_string(&frame.routing_key)?;
    let options = BasicPublishOptions {
        mandatory,
        ..Default::default()
    };
    Ok(channel
        .basic_publish(exchange, routing_key, options, &frame.body, properties)
        .await?)
}

pub(super) fn properties(frame: &Frame) -> Result<BasicProperties, BusError> {
    let mut headers = FieldTable::default();
    for (name, value) in &frame.headers {
        headers.insert(
            short_string(name)?,
            AMQPValue::LongString(value.as_str().into()),
        );
    }
    let properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_content_type(frame.content_type().into())
        .with_headers(headers);
    Ok(match frame.expires_after {
        Some(lifetime) => {
            let millis = time::real(lifetime).as_millis();
            properties.with_expiration(millis.to_string().into())
        }
        None => properties,
    })
}

/// Converts a received message. Headers whose values are not text are dropped.
pub(super) fn frame(delivery: lapin::message::Delivery) -> Frame {
    let headers = delivery.properties.headers().iter().flatten();
    let texts = headers
        .filter_map(|(name, value)| Some((name.to_string(), value.as_long_string()?.to_string())));
    let mut headers = BTreeMap::from_iter(texts);
    let known_exchange = |name: &str| {
        Exchange::ALL
            .into_iter()
            .find(|exchange| exchange.name() == name)
    };
    let original = headers
        .remove(ORIGINAL_EXCHANGE)
        .and_then(|name| known_exchange(&name));
    Frame {
        // A shovel may bring a message in through an unknown exchange. Its routing key still says
        // what it is.
        exchange: known_exchange(delivery.exchange.as_str())
            .or(original)
            .unwrap_or(Exchange::Data),
        routing_key: delivery.routing_key.to_string(),
        headers,
        body: delivery.data.into(),
        expires_after: None,
    }
}
