//! A broker on which the exchanges and the messages are another system's.

use std::time::Duration;

use lapin::{
    BasicProperties, Channel, Confirmation,
    options::QueueDeclareOptions,
    protocol::AMQPSoftError,
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{
    Rabbit, RabbitOptions,
    amqp::{self, AmqpPresence, short_string},
    connection::BrokerConnection,
};
use crate::{Bus, Deliveries, Error, Fate};

const PREFETCH: u16 = 64;

/// Its options must say so. It keeps its connection as [`Rabbit`] does, and declares none of Towpath's exchanges.
pub struct Guest(Rabbit);

impl Guest {
    pub fn start(options: RabbitOptions) -> Self {
        Self(Rabbit::start(options))
    }

    /// Logs in, and looks for the exchange.
    pub async fn probe(options: RabbitOptions, exchange: Option<&str>) -> Result<(), Error> {
        let (_, link) = super::connection::connect_to_any(&options).await?;
        let Some(exchange) = exchange else {
            return Ok(());
        };
        match amqp::declare_exchange(&link.channel().await?, short_string(exchange)?, true).await {
            // See `Presence::Unknown`.
            Err(error) if amqp::has_code(&error, AMQPSoftError::ACCESSREFUSED) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Fails with the reason while there is no connection.
    pub async fn connected(&self) -> Result<(), Error> {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.0.connected()).await;
        self.0.connection().map(drop)
    }

    /// As [`Bus::consume`]. A queue that is there is taken as it is. A new one goes when it has been `unread` so long.
    pub async fn consume(
        &self,
        exchange: &str,
        topics: &[String],
        queue: &str,
        unread: Duration,
    ) -> Result<Deliveries, Error> {
        let (link, name) = (self.0.connection()?, short_string(queue)?);
        link.call(async {
            let mut channel = link.channel().await?;
            let passive = QueueDeclareOptions {
                passive: true,
                ..Default::default()
            };
            let presence = AmqpPresence::of(
                channel
                    .queue_declare(name.clone(), passive, FieldTable::default())
                    .await,
            )?;
            match presence {
                AmqpPresence::Present => {}
                AmqpPresence::Missing => channel = declare_queue(&link, &name, unread).await?,
                AmqpPresence::Unknown => channel = link.channel().await?,
            }
            for topic in topics {
                let (options, arguments) = Default::default();
                channel
                    .queue_bind(
                        name.clone(),
                        short_string(exchange)?,
                        short_string(topic)?,
                        options,
                        arguments,
                    )
                    .await?;
            }
            super::consume(&link, channel.into(), name, PREFETCH).await
        })
        .await
    }

    /// As [`Bus::publish`], for bodies of JSON with their routing keys. It makes the exchange if that is missing.
    /// They count as refused if any queue has refused any.
    pub async fn publish(
        &self,
        exchange: &str,
        messages: &[(String, Vec<u8>)],
    ) -> Result<Fate, Error> {
        let link = self.0.connection()?;
        link.call(async {
            let _sending = link
                .deadlines
                .track_in_flight(messages.iter().map(|(_, body)| body.len()).sum());
            let (channel, mut confirms) = (publisher(&link, exchange).await?, Vec::new());
            let properties = BasicProperties::default()
                .with_delivery_mode(amqp::PERSISTENT)
                .with_content_type("application/json".into());
            for (key, body) in messages {
                let (exchange, key) = (short_string(exchange)?, short_string(key)?);
                confirms.push(
                    channel
                        .basic_publish(exchange, key, Default::default(), body, properties.clone())
                        .await?,
                );
            }
            if !futures_util::future::try_join_all(confirms)
                .await?
                .iter()
                .all(Confirmation::is_ack)
            {
                return Ok(Fate::Refused);
            }
            link.idle_publishers.lock().await.push(channel);
            Ok(Fate::Taken)
        })
        .await
    }
}

async fn publisher(link: &BrokerConnection, exchange: &str) -> Result<Channel, Error> {
    match link.take_idle_publisher().await {
        Some(channel) => Ok(channel),
        None => link.new_publisher_to(&[exchange]).await,
    }
}

/// Makes a queue of the broker's default type, and returns an open channel. A quorum queue needs a delivery limit
/// that is never reached, and a classic one refuses that argument.
async fn declare_queue(
    link: &BrokerConnection,
    name: &ShortString,
    unread: Duration,
) -> Result<Channel, Error> {
    let mut for_classic = FieldTable::default();
    for_classic.insert(
        "x-expires".into(),
        AMQPValue::LongLongInt(unread.as_millis() as i64),
    );
    let mut for_quorum = for_classic.clone();
    for_quorum.insert(amqp::DELIVERY_LIMIT.into(), amqp::MAX_DELIVERIES);

    let mut channel = link.channel().await?;
    match channel
        .queue_declare(name.clone(), QueueDeclareOptions::durable(), for_quorum)
        .await
    {
        Ok(_) => {}
        Err(error) if amqp::has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => {
            channel = link.channel().await?;
            channel
                .queue_declare(name.clone(), QueueDeclareOptions::durable(), for_classic)
                .await?;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(channel)
}
