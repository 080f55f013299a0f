//! A client for another system's broker, such as Sarracenia's, whose exchanges and message formats
//! are not Towpath's.

use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::options::QueueDeclareOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation};
use towpath_runtime::time::timeout;

use super::amqp::{self, AmqpPresence, short_string};
use super::bus::RabbitBus;
use super::connection::BrokerConnection;
use super::consume::consume;
use super::options::RabbitOptions;
use super::reconnect::connect_to_any;
use crate::{Bus, BusError, DeliveryStream, PublishOutcome};

const PREFETCH: u16 = 64;
/// How long [`ExternalBroker::connected`] waits.
const CONNECTED_TIMEOUT: Duration = Duration::from_secs(1);

/// An external broker. This client reconnects as [`RabbitBus`] does, but declares none of Towpath's
/// exchanges.
pub struct ExternalBroker(RabbitBus);

impl ExternalBroker {
    /// Starts to connect, and returns at once. `options` must mark the broker as external.
    pub fn start(options: RabbitOptions) -> Self {
        Self(RabbitBus::start(options))
    }

    /// Tests the login, and that the exchange exists if one is given.
    pub async fn probe(options: RabbitOptions, exchange: Option<&str>) -> Result<(), BusError> {
        let (_, connection) = connect_to_any(&options).await?;
        let Some(exchange) = exchange else {
            return Ok(());
        };
        let channel = connection.channel().await?;
        match amqp::declare_exchange(&channel, short_string(exchange)?, true).await {
            // This login may not ask. See `AmqpPresence::Unknown`.
            Err(error) if amqp::has_code(&error, AMQPSoftError::ACCESSREFUSED) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Waits up to a second for a connection, and then fails with the reason why there is none.
    pub async fn connected(&self) -> Result<(), BusError> {
        let _ = timeout(CONNECTED_TIMEOUT, self.0.connected()).await;
        self.0.connection().map(drop)
    }

    /// Like [`Bus::consume`]. An existing queue is used as it is. A new one is deleted by the
    /// broker when it has had no reader for `unused_timeout`.
    pub async fn consume(
        &self,
        exchange: &str,
        topics: &[String],
        queue: &str,
        unused_timeout: Duration,
    ) -> Result<DeliveryStream, BusError> {
        let connection = self.0.connection()?;
        let name = short_string(queue)?;
        let starting = async {
            let mut channel = connection.channel().await?;
            match AmqpPresence::of(amqp::inspect_queue(&channel, name.clone()).await)? {
                AmqpPresence::Present => {}
                AmqpPresence::Missing => {
                    channel = declare_queue(&connection, &name, unused_timeout).await?
                }
                AmqpPresence::Unknown => channel = connection.channel().await?,
            }
            for topic in topics {
                amqp::bind_pattern(
                    &channel,
                    name.clone(),
                    short_string(exchange)?,
                    short_string(topic)?,
                )
                .await?;
            }
            consume(&connection, channel.into(), name, PREFETCH).await
        };
        connection.call(starting).await
    }

    /// Like [`Bus::publish`], for pairs of a routing key and a JSON body. Declares the exchange if
    /// it is missing. The messages count as refused if any queue has refused any of them.
    pub async fn publish(
        &self,
        exchange: &str,
        messages: &[(String, Vec<u8>)],
    ) -> Result<PublishOutcome, BusError> {
        let connection = self.0.connection()?;
        let publishing = async {
            let bytes = messages.iter().map(|(_, body)| body.len()).sum();
            let _in_flight = connection.deadlines.track_in_flight(bytes);
            let channel = match connection.take_idle_publisher().await {
                Some(channel) => channel,
                None => connection.new_publisher_to(&[exchange]).await?,
            };
            let confirmations = publish_json(&channel, exchange, messages).await?;
            if !confirmations.iter().all(Confirmation::is_ack) {
                return Ok(PublishOutcome::Refused);
            }
            connection.return_publisher(channel).await;
            Ok(PublishOutcome::Accepted)
        };
        connection.call(publishing).await
    }
}

async fn publish_json(
    channel: &Channel,
    exchange: &str,
    messages: &[(String, Vec<u8>)],
) -> Result<Vec<Confirmation>, BusError> {
    let properties = BasicProperties::default()
        .with_delivery_mode(amqp::PERSISTENT)
        .with_content_type("application/json".into());
    let mut confirms = Vec::new();
    for (key, body) in messages {
        let exchange = short_string(exchange)?;
        let key = short_string(key)?;
        let publishing =
            channel.basic_publish(exchange, key, Default::default(), body, properties.clone());
        confirms.push(publishing.await?);
    }
    Ok(try_join_all(confirms).await?)
}

/// Declares a queue of the broker's default type, and returns an open channel. A quorum queue needs
/// a delivery limit that is never reached, and a classic queue refuses that argument. So the first
/// attempt has it, and the second does not.
async fn declare_queue(
    connection: &BrokerConnection,
    name: &ShortString,
    unused_timeout: Duration,
) -> Result<Channel, BusError> {
    let expires = AMQPValue::LongLongInt(unused_timeout.as_millis() as i64);
    let mut for_classic = FieldTable::default();
    for_classic.insert("x-expires".into(), expires);
    let mut for_quorum = for_classic.clone();
    for_quorum.insert(amqp::DELIVERY_LIMIT.into(), amqp::MAX_DELIVERIES);

    let durable = QueueDeclareOptions::durable();
    let channel = connection.channel().await?;
    match channel
        .queue_declare(name.clone(), durable, for_quorum)
        .await
    {
        Ok(_) => Ok(channel),
        Err(error) if amqp::has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => {
            let channel = connection.channel().await?;
            channel
                .queue_declare(name.clone(), durable, for_classic)
                .await?;
            Ok(channel)
        }
        Err(error) => Err(error.into()),
    }
}
