//! Implements [`Bus`] on RabbitMQ.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future;
use lapin::{Channel, Confirmation};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use towpath_runtime::time::{Instant, timeout};
use towpath_wire::status::BrokerStatus;
use towpath_wire::{Binding, Exchange, Frame, Queue, cause};
use url::Url;

use super::amqp::{self, AmqpQueueType, short_string};
use super::connection::{BrokerConnection, display_address};
use super::consume::consume;
use super::options::RabbitOptions;
use super::reconnect::{ConnectionState, keep_connected};
use super::{quorum_rebuild, quorum_repair};
use crate::{Bus, BusError, DeliveryStream, PublishOutcome};

/// How long [`RabbitBus::probe`] waits for its message to be confirmed.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// A [`Bus`] that connects to RabbitMQ in the background, and again whenever the connection is
/// lost.
pub struct RabbitBus {
    state: watch::Receiver<ConnectionState>,
    quorum: bool,
    _reconnect_task: AbortOnDropHandle<()>,
}

impl RabbitBus {
    /// Starts to connect, and returns at once. Calls fail until there is a connection.
    pub fn start(options: RabbitOptions) -> Self {
        let (sender, state) = watch::channel(ConnectionState::connecting(&options));
        let quorum = options.quorum;
        let reconnect_task = tokio::spawn(keep_connected(options, sender));
        Self {
            state,
            quorum,
            _reconnect_task: AbortOnDropHandle::new(reconnect_task),
        }
    }

    /// Tests each broker by logging in and publishing a message that no node reads.
    pub async fn probe(options: &RabbitOptions) -> Vec<BrokerStatus> {
        let probes = options.brokers.iter().map(async |url| {
            let problem = probe_broker(url, options).await.err().map(|error| error.0);
            BrokerStatus {
                address: display_address(url),
                connected: problem.is_none(),
                problem,
            }
        });
        future::join_all(probes).await
    }

    /// The present connection, or the reason why there is none.
    pub(super) fn connection(&self) -> Result<Arc<BrokerConnection>, BusError> {
        self.state.borrow().connection.clone()
    }
}

#[async_trait]
impl Bus for RabbitBus {
    async fn publish(&self, frames: &[Frame]) -> Result<(), BusError> {
        let connection = self.connection()?;
        let publishing = async {
            let channel = connection.publisher().await?;
            let confirmations = publish_confirmed(&connection, &channel, frames, false).await?;
            if confirmations.iter().all(Confirmation::is_ack) {
                return Ok(());
            }
            connection.replace_publisher().await;
            Err(BusError(cause!(
                "broker-refused-message",
                "the broker refused a message"
            )))
        };
        connection.call(publishing).await
    }

    async fn publish_each(&self, frames: &[Frame]) -> Result<Vec<PublishOutcome>, BusError> {
        let connection = self.connection()?;
        let publishing = async {
            // lapin attaches a returned message to whichever confirm on its channel comes next. So
            // only the routing key tells which frame it was, and the channel must not be shared.
            let _permit = connection.publisher_permits.acquire().await;
            let channel = connection.borrow_publisher().await?;
            let confirmations = publish_confirmed(&connection, &channel, frames, true).await?;
            // A channel that has had a refusal is not used again. See `replace_publisher`.
            if confirmations.iter().all(Confirmation::is_ack) {
                connection.return_publisher(channel).await;
            }
            Ok(outcomes(frames, confirmations))
        };
        connection.call(publishing).await
    }

    async fn consume(&self, queue: &Queue) -> Result<DeliveryStream, BusError> {
        let connection = self.connection()?;
        let starting = async {
            let is_quorum = self.quorum && !queue.temporary;
            if is_quorum {
                quorum_repair::create_or_repair(&connection, queue).await?;
                quorum_rebuild::remove_delivery_limit(&connection, queue).await?;
            }
            // A temporary queue belongs to the AMQP connection that created it, so all of them are
            // read on the same one.
            let reader = if queue.temporary {
                connection.channel().await?.into()
            } else {
                connection.reader_channel().await?
            };
            if !is_quorum {
                amqp::declare(&reader.channel, queue, AmqpQueueType::Classic).await?;
            }
            amqp::bind(&reader.channel, queue).await?;
            consume(
                &connection,
                reader,
                short_string(&queue.name)?,
                queue.prefetch,
            )
            .await
        };
        connection.call_with_permit(starting).await
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<(), BusError> {
        let connection = self.connection()?;
        let unbinding = async {
            let channel = connection.channel().await?;
            amqp::unbind(&channel, queue, binding).await?;
            amqp::close(&channel).await
        };
        connection.call_with_permit(unbinding).await
    }

    async fn delete(&self, queue: &str) -> Result<(), BusError> {
        let connection = self.connection()?;
        let deleting = async {
            let channel = connection.channel().await?;
            channel
                .queue_delete(short_string(queue)?, Default::default())
                .await?;
            if self.quorum {
                quorum_repair::remove_marker(&channel, short_string(queue)?).await?;
            }
            amqp::close(&channel).await
        };
        connection.call_with_permit(deleting).await
    }

    async fn reader_count(&self, queue: &str) -> Result<u32, BusError> {
        let connection = self.connection()?;
        if Instant::now() < connection.stale_readers_until {
            return Err(BusError(cause!(
                "broker-has-old-connection",
                "the broker may not have noticed yet that the last connection is gone"
            )));
        }
        connection
            .call_with_permit(connection.reader_count(queue))
            .await
    }

    async fn connected(&self) {
        let mut state = self.state.clone();
        // This cannot fail, since the sender lives as long as `self` does.
        let _ = state.wait_for(|state| state.connection.is_ok()).await;
    }

    fn status(&self) -> BrokerStatus {
        let state = self.state.borrow();
        let problem = match &state.connection {
            Ok(connection) if connection.is_blocked() => Some(cause!(
                "broker-blocked",
                "the broker has stopped taking messages: it is low on memory or disk; see its alarms"
            )),
            Ok(connection) => connection.deadlines.problem(),
            Err(error) => Some(error.0.clone()),
        };
        BrokerStatus {
            address: state.address.clone(),
            connected: state.connection.is_ok(),
            problem,
        }
    }
}

/// Publishes all the frames, and then waits for all their confirms. With `mandatory`, the broker
/// returns each frame that no queue is bound for.
async fn publish_confirmed(
    connection: &BrokerConnection,
    channel: &Channel,
    frames: &[Frame],
    mandatory: bool,
) -> Result<Vec<Confirmation>, BusError> {
    let bytes = frames.iter().map(|frame| frame.body.len()).sum();
    let _in_flight = connection.deadlines.track_in_flight(bytes);
    let login = connection.login.as_deref();
    let mut confirms = Vec::with_capacity(frames.len());
    for frame in frames {
        confirms.push(amqp::publish(channel, frame, login, mandatory).await?);
    }
    Ok(future::try_join_all(confirms).await?)
}

/// Reads each frame's outcome from the confirms of a mandatory publish.
fn outcomes(frames: &[Frame], confirmations: Vec<Confirmation>) -> Vec<PublishOutcome> {
    let acks = Vec::from_iter(confirmations.iter().map(Confirmation::is_ack));
    let returned = confirmations
        .into_iter()
        .filter_map(Confirmation::take_message);
    let unrouted_keys: HashSet<_> = returned
        .map(|message| message.routing_key.to_string())
        .collect();
    let outcome = |(frame, is_ack): (&Frame, bool)| {
        if unrouted_keys.contains(&frame.routing_key) {
            PublishOutcome::Unrouted
        } else if is_ack {
            PublishOutcome::Accepted
        } else {
            PublishOutcome::Refused
        }
    };
    frames.iter().zip(acks).map(outcome).collect()
}

async fn probe_broker(url: &Url, options: &RabbitOptions) -> Result<(), BusError> {
    let connection = BrokerConnection::open(url, options).await?;
    let frame = Frame {
        exchange: Exchange::Status,
        routing_key: format!("{}.check", options.node),
        headers: Default::default(),
        body: Default::default(),
        expires_after: Some(Duration::ZERO),
    };
    let publishing = async {
        let channel = connection.publisher().await?;
        let confirm = amqp::publish(&channel, &frame, connection.login.as_deref(), false).await?;
        confirm.await?;
        Ok(())
    };
    match timeout(PROBE_TIMEOUT, publishing).await {
        Ok(result) => result,
        Err(_) => Err(BusError(cause!(
            "broker-takes-nothing",
            "the broker takes no messages; see its alarms"
        ))),
    }
}
