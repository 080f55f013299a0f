//! The bus on RabbitMQ.

mod amqp;
mod call_deadlines;
mod certificate;
mod connection;
mod external;
mod permission_check;
mod quorum_rebuild;
mod quorum_repair;
mod reader_pool;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, future};
use lapin::{
    Channel, Confirmation,
    options::{
        BasicAckOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions,
        QueueDeclareOptions,
    },
    types::ShortString,
};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use towpath_wire::{Binding, Exchange, Frame, Queue, cause, status::BrokerStatus};
use url::Url;

use crate::{Ack, Bus, Deliveries, Delivery, Error, Fate};
use amqp::AmqpQueueType;
pub use certificate::ClientCertificate;
use connection::{BrokerConnection, ConnectionState};
pub use external::Guest;
pub use permission_check::{Operation, try_operations};
use reader_pool::ReaderChannel;

#[derive(Clone)]
pub struct RabbitOptions {
    /// Tried in order. They must be nodes of one cluster.
    pub brokers: Vec<Url>,
    pub quorum: bool,
    /// PEM certificates to trust besides the system's.
    pub trust: Option<String>,
    /// Shown to a broker that asks for one. It is also the login where a URL has no password.
    pub certificate: Option<ClientCertificate>,
    /// Whose connections they are.
    pub node: String,
    /// Whether it is a [`Guest`].
    pub is_guest: bool,
}

/// Connects in the background, and again whenever the connection is lost.
pub struct Rabbit {
    state: watch::Receiver<ConnectionState>,
    quorum: bool,
    _reconnect_task: AbortOnDropHandle<()>,
}

impl Rabbit {
    pub fn start(options: RabbitOptions) -> Self {
        let (sender, state) = watch::channel(ConnectionState::connecting(&options));
        let quorum = options.quorum;
        Self {
            state,
            quorum,
            _reconnect_task: AbortOnDropHandle::new(tokio::spawn(connection::keep_connected(
                options, sender,
            ))),
        }
    }

    /// Logs in to each broker and sends a message that no node reads, and tells how that went.
    pub async fn probe(options: &RabbitOptions) -> Vec<BrokerStatus> {
        let probes = options.brokers.iter().map(async |url| {
            let problem = probe_broker(url, options).await.err().map(|error| error.0);
            BrokerStatus {
                address: connection::display_address(url),
                connected: problem.is_none(),
                problem,
            }
        });
        future::join_all(probes).await
    }

    fn connection(&self) -> Result<Arc<BrokerConnection>, Error> {
        self.state.borrow().connection.clone()
    }
}

async fn probe_broker(url: &Url, options: &RabbitOptions) -> Result<(), Error> {
    let link = BrokerConnection::open(url, options).await?;
    let (key, headers, body) = (
        format!("{}.check", options.node),
        Default::default(),
        Default::default(),
    );
    let frame = Frame {
        exchange: Exchange::Status,
        key,
        headers,
        body,
        expires: Some(Duration::ZERO),
    };
    let confirmed = async {
        Ok(amqp::publish(
            &link.publisher().await?,
            &frame,
            link.login.as_deref(),
            false,
        )
        .await?
        .await
        .map(drop)?)
    };
    let confirmed = tokio::time::timeout(Duration::from_secs(10), confirmed).await;
    confirmed.unwrap_or_else(|_| {
        Err(Error(cause!(
            "broker-takes-nothing",
            "the broker takes no messages; see its alarms"
        )))
    })
}

async fn publish_confirmed(
    link: &BrokerConnection,
    channel: &Channel,
    frames: &[Frame],
    mandatory: bool,
) -> Result<Vec<Confirmation>, Error> {
    let _sending = link
        .deadlines
        .track_in_flight(frames.iter().map(|frame| frame.body.len()).sum());
    let mut confirms = Vec::with_capacity(frames.len());
    for frame in frames {
        confirms.push(amqp::publish(channel, frame, link.login.as_deref(), mandatory).await?);
    }
    Ok(future::try_join_all(confirms).await?)
}

async fn consume(
    link: &BrokerConnection,
    reader: ReaderChannel,
    queue: ShortString,
    prefetch: u16,
) -> Result<Deliveries, Error> {
    let channel = reader.channel.clone();
    // The channel stays open until the stream is dropped and its last delivery is settled. This comes first, since
    // lapin itself would keep the channel, and take messages on it, if the caller gave up during `basic_consume`.
    let (settle, mut settled) = mpsc::unbounded_channel::<(lapin::Acker, bool)>();
    tokio::spawn(async move {
        while let Some((acker, handled)) = settled.recv().await {
            // These fail only when the channel is gone, and then the broker requeues by itself.
            let _ = match handled {
                true => acker.ack(BasicAckOptions::default()).await,
                // From RabbitMQ 4.3 on, a reject counts towards a delivery limit, and a nack does not.
                false => {
                    acker
                        .nack(BasicNackOptions {
                            requeue: true,
                            multiple: false,
                        })
                        .await
                }
            };
        }
        let _ = reader.channel.close(200, "done".into()).await;
        drop(reader);
    });
    channel
        .basic_qos(prefetch, BasicQosOptions::default())
        .await?;
    let consumer = channel
        .basic_consume(
            queue,
            "".into(),
            BasicConsumeOptions::default(),
            Default::default(),
        )
        .await?;
    let deadlines = link.deadlines.clone();
    let deliveries = consumer.scan((), move |(), delivery| {
        deadlines.record_progress();
        future::ready(delivery.ok().map(|delivery| {
            let (acker, settle) = (delivery.acker.clone(), settle.clone());
            let ack = Ack::new(move |handled| drop(settle.send((acker, handled))));
            Delivery {
                frame: amqp::frame(delivery),
                ack,
            }
        }))
    });
    Ok(deliveries.take_until(link.lost()).boxed())
}

#[async_trait]
impl Bus for Rabbit {
    async fn publish(&self, frames: &[Frame]) -> Result<(), Error> {
        let link = self.connection()?;
        link.call(async {
            let confirmations =
                publish_confirmed(&link, &link.publisher().await?, frames, false).await?;
            if confirmations.iter().all(Confirmation::is_ack) {
                return Ok(());
            }
            link.replace_publisher().await;
            Err(Error(cause!(
                "broker-refused-message",
                "the broker refused a message"
            )))
        })
        .await
    }

    async fn hand_over(&self, frames: &[Frame]) -> Result<Vec<Fate>, Error> {
        let link = self.connection()?;
        link.call(async {
            // lapin gives a returned message to whichever confirm on its channel comes next. So only its key
            // tells whose it is, and the channel must not be shared meanwhile.
            let _turn = link.publisher_permits.acquire().await;
            let channel = link.borrow_publisher().await?;
            let confirmations = publish_confirmed(&link, &channel, frames, true).await?;
            let acks = Vec::from_iter(confirmations.iter().map(Confirmation::is_ack));
            // See `replace_publisher`.
            link.idle_publishers
                .lock()
                .await
                .extend((!acks.contains(&false)).then_some(channel));
            let returned = confirmations
                .into_iter()
                .filter_map(Confirmation::take_message);
            let unrouted: HashSet<_> = returned
                .map(|message| message.routing_key.to_string())
                .collect();
            let fate = |(frame, is_ack): (&Frame, bool)| match is_ack {
                _ if unrouted.contains(&frame.key) => Fate::Unrouted,
                true => Fate::Taken,
                false => Fate::Refused,
            };
            Ok(frames.iter().zip(acks).map(fate).collect())
        })
        .await
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<(), Error> {
        let link = self.connection()?;
        link.call_with_permit(async {
            let channel = link.channel().await?;
            amqp::unbind(&channel, queue, binding).await?;
            Ok(channel.close(200, "done".into()).await?)
        })
        .await
    }

    async fn consume(&self, queue: &Queue) -> Result<Deliveries, Error> {
        let link = self.connection()?;
        link.call_with_permit(async {
            let is_quorum = self.quorum && !queue.temporary;
            if is_quorum {
                quorum_repair::create_or_repair(&link, queue).await?;
                quorum_rebuild::remove_delivery_limit(&link, queue).await?;
            }
            // A temporary queue belongs to the connection that made it, so all of them are on one.
            let reader = if queue.temporary {
                link.channel().await?.into()
            } else {
                link.reader_channel().await?
            };
            if !is_quorum {
                amqp::declare(&reader.channel, queue, AmqpQueueType::Classic).await?;
            }
            amqp::bind(&reader.channel, queue).await?;
            consume(
                &link,
                reader,
                amqp::short_string(&queue.name)?,
                queue.prefetch,
            )
            .await
        })
        .await
    }

    async fn delete(&self, queue: &str) -> Result<(), Error> {
        let link = self.connection()?;
        link.call_with_permit(async {
            let channel = link.channel().await?;
            channel
                .queue_delete(amqp::short_string(queue)?, Default::default())
                .await?;
            if self.quorum {
                quorum_repair::remove_marker(&channel, amqp::short_string(queue)?).await?;
            }
            Ok(channel.close(200, "done".into()).await?)
        })
        .await
    }

    async fn readers(&self, queue: &str) -> Result<u32, Error> {
        let link = self.connection()?;
        if tokio::time::Instant::now() < link.stale_readers_until {
            return Err(Error(cause!(
                "broker-has-old-connection",
                "the broker may not have noticed yet that the last connection is gone"
            )));
        }
        link.call_with_permit(async {
            let (channel, passive) = (
                link.channel().await?,
                QueueDeclareOptions {
                    passive: true,
                    ..Default::default()
                },
            );
            let found = channel
                .queue_declare(amqp::short_string(queue)?, passive, Default::default())
                .await?;
            channel.close(200, "done".into()).await?;
            Ok(found.consumer_count())
        })
        .await
    }

    async fn connected(&self) {
        // The sender lives as long as `self` does.
        let _ = self
            .state
            .clone()
            .wait_for(|state| state.connection.is_ok())
            .await;
    }

    fn status(&self) -> BrokerStatus {
        let state = self.state.borrow();
        let problem = match &state.connection {
            Ok(link) if link.is_blocked() => Some(cause!(
                "broker-blocked",
                "the broker has stopped taking messages: it is low on memory or disk; see its alarms"
            )),
            Ok(link) => link.deadlines.problem(),
            Err(error) => Some(error.0.clone()),
        };
        BrokerStatus {
            address: state.address.clone(),
            connected: state.connection.is_ok(),
            problem,
        }
    }
}
