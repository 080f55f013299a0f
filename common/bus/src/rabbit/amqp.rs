//! Frames, queues and errors in AMQP's terms.

use lapin::{
    BasicProperties, Channel, ErrorKind, ExchangeKind, PublisherConfirm,
    options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    types::{AMQPValue, FieldTable, ShortString},
};
use towpath_wire::{Exchange, Frame, Queue};

use crate::Error;

pub(super) const PERSISTENT: u8 = 2;

pub(super) fn short(text: &str) -> Result<ShortString, Error> {
    ShortString::try_new(text).map_err(|_| Error(format!("{text:?} is longer than AMQP's 255 bytes")))
}

/// A passive declaration only looks, and closes the channel if one is missing.
pub(super) async fn declare_exchanges(channel: &Channel, passive: bool) -> Result<(), Error> {
    let durable = ExchangeDeclareOptions { durable: true, passive, ..Default::default() };
    for exchange in Exchange::ALL {
        channel
            .exchange_declare(exchange.name().into(), ExchangeKind::Topic, durable, FieldTable::default())
            .await?;
    }
    Ok(())
}

/// Makes the queue if need be, without its bindings.
pub(super) async fn declare(channel: &Channel, queue: &Queue, quorum: bool) -> Result<(), Error> {
    let kind = if quorum && !queue.temporary { "quorum" } else { "classic" };
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
    arguments.insert("x-max-length".into(), AMQPValue::LongLongInt(queue.max_messages.into()));
    arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(queue.max_bytes.into()));
    if let Some(unused) = queue.abandoned_after {
        arguments.insert("x-expires".into(), AMQPValue::LongLongInt(unused.as_millis() as i64));
    }
    if queue.refuses {
        arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    }
    let options = QueueDeclareOptions {
        durable: !queue.temporary,
        exclusive: queue.temporary,
        auto_delete: queue.temporary,
        ..Default::default()
    };
    channel.queue_declare(short(&queue.name)?, options, arguments).await?;
    Ok(())
}

pub(super) async fn bind(channel: &Channel, queue: &Queue) -> Result<(), Error> {
    let name = short(&queue.name)?;
    for binding in &queue.bindings {
        let (exchange, pattern) = (binding.exchange.name().into(), short(&binding.pattern)?);
        channel
            .queue_bind(name.clone(), exchange, pattern, Default::default(), FieldTable::default())
            .await?;
    }
    Ok(())
}

pub(super) async fn publish(
    channel: &Channel,
    frame: &Frame,
    login: &str,
    mandatory: bool,
) -> Result<PublisherConfirm, Error> {
    let mut headers = FieldTable::default();
    for (name, value) in &frame.headers {
        headers.insert(short(name)?, AMQPValue::LongString(value.as_str().into()));
    }
    let mut properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_content_type(frame.content_type().into())
        .with_user_id(short(login)?)
        .with_headers(headers);
    if let Some(expires) = frame.expires {
        properties = properties.with_expiration(expires.as_millis().to_string().into());
    }
    let (exchange, key) = (frame.exchange.name().into(), short(&frame.key)?);
    let options = BasicPublishOptions { mandatory, ..Default::default() };
    Ok(channel.basic_publish(exchange, key, options, &frame.body, properties).await?)
}

pub(super) fn frame(delivery: lapin::message::Delivery) -> Frame {
    let headers = delivery.properties.headers().iter().flatten();
    let texts =
        headers.filter_map(|(name, value)| Some((name.to_string(), value.as_long_string()?.to_string())));
    Frame {
        // A shovel may bring a message in by another exchange; its key still says what it is.
        exchange: Exchange::ALL
            .into_iter()
            .find(|known| known.name() == delivery.exchange.as_str())
            .unwrap_or(Exchange::Data),
        key: delivery.routing_key.to_string(),
        headers: texts.collect(),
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
                        "the broker refused the login (ACCESS_REFUSED); check the user name and password"
                            .into()
                    }
                    AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
                        format!(
                            "{said}; check the virtual host at the end of the URL, where / is written %2f"
                        )
                    }
                    AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED)
                        if said.contains("inequivalent") =>
                    {
                        format!(
                            "{said}; if `queue_type` was changed, delete that queue and Towpath makes it anew"
                        )
                    }
                    AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR) => {
                        format!("the broker says: {said}; see its log")
                    }
                    _ => format!("the broker says: {said}"),
                }
            }
            ErrorKind::IOError(cause) if cause.to_string().contains("certificate") => {
                format!("the broker's certificate is not accepted ({cause}); name its authority in `ca_file`")
            }
            ErrorKind::IOError(cause) => {
                format!("cannot reach the broker: {cause}; check its address, and that it is running")
            }
            ErrorKind::ParsingError(_) | ErrorKind::InvalidProtocolVersion(_) => {
                "what answers there is not plain AMQP; check the port, and amqp:// against amqps://".into()
            }
            _ => format!("the connection to the broker failed: {error}"),
        })
    }
}
