//! Frames, queues and errors in AMQP's terms.

use std::collections::BTreeMap;

use lapin::{
    BasicProperties, Channel, Connection, ErrorKind, ExchangeKind, PublisherConfirm,
    options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    types::{AMQPValue, FieldTable, ShortString},
};
use towpath_wire::{Binding, Cause, Exchange, Frame, Queue, cause};

use crate::Error;

pub(super) const PERSISTENT: u8 = 2;
/// The argument for how often a quorum queue delivers a message before it drops it. RabbitMQ 4 has 20 as its default.
pub(super) const DELIVERY_LIMIT: &str = "x-delivery-limit";
/// A limit that is never reached. RabbitMQ 4 takes -1 for no limit, but RabbitMQ 3 then drops a message at its first return.
pub(super) const MAX_DELIVERIES: AMQPValue = AMQPValue::LongLongInt(i32::MAX as i64);
/// On a message that was moved from one queue to another, this header names the exchange that it was sent to.
pub(super) const ORIGINAL_EXCHANGE: &str = "x-towpath-exchange";

pub(super) fn short_string(text: &str) -> Result<ShortString, Error> {
    ShortString::try_new(text).map_err(|_| {
        Error(cause!(
            "amqp-name-too-long",
            "{text} is longer than AMQP's 255 bytes",
            text = format!("{text:?}")
        ))
    })
}

/// Whether the broker has closed the channel with this code.
pub(super) fn has_code(error: &lapin::Error, code: AMQPSoftError) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal) if *refusal.kind() == AMQPErrorKind::Soft(code))
}

/// What a passive declaration has told.
#[derive(PartialEq)]
pub(super) enum AmqpPresence {
    Present,
    Missing,
    /// RabbitMQ 4.2.6 and 4.3.0 tell only a login with the `configure` permission. A login without it could not make
    /// what is missing either. So the caller goes on, and the first use fails if the queue or exchange is not there.
    Unknown,
}

impl AmqpPresence {
    /// The broker has closed the channel unless the answer is `Present`.
    pub(super) fn of<T>(passive_declaration: lapin::Result<T>) -> Result<Self, Error> {
        match passive_declaration {
            Ok(_) => Ok(Self::Present),
            Err(error) if has_code(&error, AMQPSoftError::NOTFOUND) => Ok(Self::Missing),
            Err(error) if has_code(&error, AMQPSoftError::ACCESSREFUSED) => Ok(Self::Unknown),
            Err(error) => Err(error.into()),
        }
    }
}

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

/// Opens a channel, and makes those of the exchanges that are missing. It looks before it declares, because a login of
/// least privilege may use an exchange but not declare it.
pub(super) async fn channel_with_exchanges(
    connection: &Connection,
    names: &[&str],
) -> Result<Channel, Error> {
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

/// Makes the queue if need be, without its bindings.
pub(super) async fn declare(
    channel: &Channel,
    queue: &Queue,
    kind: AmqpQueueType,
) -> Result<(), Error> {
    let (options, arguments) = declaration(queue, kind);
    channel
        .queue_declare(short_string(&queue.name)?, options, arguments)
        .await?;
    Ok(())
}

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
    if let Some(unused) = queue.abandoned_after {
        arguments.insert(
            "x-expires".into(),
            AMQPValue::LongLongInt(unused.as_millis() as i64),
        );
    }
    if queue.refuses {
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

pub(super) async fn bind(channel: &Channel, queue: &Queue) -> Result<(), Error> {
    let name = short_string(&queue.name)?;
    for binding in &queue.bindings {
        let (exchange, pattern) = (
            binding.exchange.name().into(),
            short_string(&binding.pattern)?,
        );
        channel
            .queue_bind(
                name.clone(),
                exchange,
                pattern,
                Default::default(),
                FieldTable::default(),
            )
            .await?;
    }
    Ok(())
}

pub(super) async fn unbind(channel: &Channel, queue: &str, binding: &Binding) -> Result<(), Error> {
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

pub(super) async fn publish(
    channel: &Channel,
    frame: &Frame,
    login: Option<&str>,
    mandatory: bool,
) -> Result<PublisherConfirm, Error> {
    let mut properties = properties(frame)?;
    if let Some(login) = login {
        properties = properties.with_user_id(short_string(login)?);
    }
    let (exchange, key) = (frame.exchange.name().into(), short_string(&frame.key)?);
    let options = BasicPublishOptions {
        mandatory,
        ..Default::default()
    };
    Ok(channel
        .basic_publish(exchange, key, options, &frame.body, properties)
        .await?)
}

pub(super) fn properties(frame: &Frame) -> Result<BasicProperties, Error> {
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
    Ok(match frame.expires {
        Some(expires) => properties.with_expiration(expires.as_millis().to_string().into()),
        None => properties,
    })
}

pub(super) fn frame(delivery: lapin::message::Delivery) -> Frame {
    let headers = delivery.properties.headers().iter().flatten();
    let texts = headers
        .filter_map(|(name, value)| Some((name.to_string(), value.as_long_string()?.to_string())));
    let mut headers = BTreeMap::from_iter(texts);
    let known = |name: &str| {
        Exchange::ALL
            .into_iter()
            .find(|exchange| exchange.name() == name)
    };
    let original = headers
        .remove(ORIGINAL_EXCHANGE)
        .and_then(|name| known(&name));
    Frame {
        // A shovel may bring a message in by another exchange; its key still says what it is.
        exchange: known(delivery.exchange.as_str())
            .or(original)
            .unwrap_or(Exchange::Data),
        key: delivery.routing_key.to_string(),
        headers,
        body: delivery.data.into(),
        expires: None,
    }
}

impl From<lapin::Error> for Error {
    fn from(error: lapin::Error) -> Self {
        Self(match error.kind() {
            ErrorKind::ProtocolError(refusal) => {
                let said = refusal.get_message().as_str();
                match refusal.kind() {
                    AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) if said.contains("Login") => {
                        cause!(
                            "broker-login-refused",
                            "the broker refused the login (ACCESS_REFUSED); check the user name and password"
                        )
                    }
                    AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
                        cause!(
                            "broker-virtual-host",
                            "{said}; check the virtual host at the end of the URL, where / is written %2f",
                            said
                        )
                    }
                    AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED)
                        if said.contains("inequivalent") =>
                    {
                        cause!(
                            "broker-queue-type",
                            "{said}; if `queue_type` was changed, delete that queue and Towpath makes it anew",
                            said
                        )
                    }
                    AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR) => {
                        cause!(
                            "broker-internal-error",
                            "the broker says: {said}; see its log",
                            said
                        )
                    }
                    _ => cause!("broker-says", "the broker says: {said}", said),
                }
            }
            ErrorKind::IOError(cause) if cause.to_string().contains("certificate") => {
                cause!(
                    "broker-certificate-untrusted",
                    "the broker's certificate is not accepted ({why}); name its authority in `ca_file`",
                    why = Cause::from(cause.as_ref())
                )
            }
            ErrorKind::IOError(cause) => {
                cause!(
                    "broker-unreachable",
                    "cannot reach the broker: {why}; check its address, and that it is running",
                    why = Cause::from(cause.as_ref())
                )
            }
            ErrorKind::ParsingError(_) | ErrorKind::InvalidProtocolVersion(_) => {
                cause!(
                    "broker-not-amqp",
                    "what answers there is not plain AMQP; check the port, and amqp:// against amqps://"
                )
            }
            _ => {
                cause!(
                    "broker-connection-failed",
                    "the connection to the broker failed: {why}",
                    why = error
                )
            }
        })
    }
}
