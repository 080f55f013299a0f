//! Creates quorum queues, and replaces a new one that a crash of the broker has broken.
//!
//! If RabbitMQ dies while it creates a quorum queue, or in the seconds after that, the queue can
//! come back without a leader and never elect one. It can be declared and bound, but accepts no
//! message and delivers none. The only cure is to delete it. But to a client it looks just like a
//! queue whose cluster has lost its majority for a while, and such a queue holds messages and must
//! stay.
//!
//! So a queue has a *marker* on the broker for as long as it is new, and only a marked queue is
//! ever deleted for not answering. The marker is an exchange with the queue's name, since that
//! needs no further permission.

use std::sync::Arc;
use std::time::Duration;

use lapin::options::{
    BasicGetOptions, ExchangeBindOptions, ExchangeDeclareOptions, ExchangeDeleteOptions,
};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, ErrorKind, ExchangeKind};
use towpath_runtime::time::{Instant, sleep, timeout};
use towpath_wire::Queue;
use uuid::Uuid;

use super::amqp::{self, AmqpQueueType};
use super::connection::BrokerConnection;
use crate::BusError;

/// How long a queue keeps its marker. RabbitMQ 3.10 takes up to 3 s to write a new queue's name to
/// its disk.
const MARKER_LIFETIME: Duration = Duration::from_secs(15);
/// How long a marked queue has to answer. An election takes a second or two.
const LEADER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

enum QueueActivity {
    Missing,
    /// The queue reports no message and no reader, which is also what a queue without a leader
    /// does.
    Idle,
    InUse,
}

/// Creates the queue, without bindings, if it is missing or broken.
pub(super) async fn create_or_repair(
    connection: &Arc<BrokerConnection>,
    queue: &Queue,
) -> Result<(), BusError> {
    let name = amqp::short_string(&queue.name)?;
    let was_marked = has_bound_exchange(connection, &name).await?;
    let must_create = match activity(connection, &name).await? {
        QueueActivity::Missing => true,
        QueueActivity::Idle if was_marked && !has_leader(connection, &name).await? => {
            tracing::warn!("the new queue {name} has no leader on the broker, so it is made anew");
            let channel = connection.channel().await?;
            channel
                .queue_delete(name.clone(), Default::default())
                .await?;
            amqp::close(&channel).await?;
            true
        }
        QueueActivity::Idle | QueueActivity::InUse => false,
    };
    if must_create || was_marked {
        let channel = connection.channel().await?;
        let key = set_marker(&channel, &name).await?;
        if must_create {
            amqp::declare(&channel, queue, AmqpQueueType::Quorum).await?;
        }
        amqp::close(&channel).await?;
        tokio::spawn(remove_marker_later(connection.clone(), name, key));
    }
    Ok(())
}

/// Marks a queue as new, replacing any earlier marker. The exchange is bound to itself, and the
/// broker deletes it together with that binding. Returns the binding's key, which is unique, so
/// that the timer of an earlier marker cannot remove this one.
async fn set_marker(channel: &Channel, name: &ShortString) -> Result<ShortString, BusError> {
    remove_marker(channel, name.clone()).await?;
    let options = ExchangeDeclareOptions {
        durable: true,
        internal: true,
        auto_delete: true,
        ..Default::default()
    };
    channel
        .exchange_declare(
            name.clone(),
            ExchangeKind::Fanout,
            options,
            FieldTable::default(),
        )
        .await?;
    let key = amqp::short_string(&Uuid::new_v4().to_string())?;
    let options = ExchangeBindOptions::default();
    channel
        .exchange_bind(
            name.clone(),
            name.clone(),
            key.clone(),
            options,
            FieldTable::default(),
        )
        .await?;
    Ok(key)
}

/// Removes a queue's marker. Succeeds if there is none.
pub(super) async fn remove_marker(channel: &Channel, name: ShortString) -> Result<(), BusError> {
    Ok(channel.exchange_delete(name, Default::default()).await?)
}

/// Removes the marker when the queue is no longer new. If the connection is lost before that, the
/// broker may have crashed, so the marker stays for the next reader to find.
async fn remove_marker_later(
    connection: Arc<BrokerConnection>,
    name: ShortString,
    key: ShortString,
) -> Result<(), BusError> {
    tokio::select! {
        () = connection.lost() => return Ok(()),
        () = sleep(MARKER_LIFETIME) => {}
    }
    let unbinding = async {
        let channel = connection.channel().await?;
        channel
            .exchange_unbind(
                name.clone(),
                name,
                key,
                Default::default(),
                FieldTable::default(),
            )
            .await?;
        amqp::close(&channel).await
    };
    connection.call_with_permit(unbinding).await
}

/// Whether an exchange of this name exists and has a binding, as a marker does. The test is an
/// attempt to delete the exchange if it is unused. A passive declaration would put an error in the
/// broker's log whenever the exchange is missing.
pub(super) async fn has_bound_exchange(
    connection: &BrokerConnection,
    name: &ShortString,
) -> Result<bool, BusError> {
    let channel = connection.channel().await?;
    let if_unused = ExchangeDeleteOptions {
        if_unused: true,
        ..Default::default()
    };
    match channel.exchange_delete(name.clone(), if_unused).await {
        Ok(()) => {
            amqp::close(&channel).await?;
            Ok(false)
        }
        Err(error) if amqp::has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

async fn activity(
    connection: &BrokerConnection,
    name: &ShortString,
) -> Result<QueueActivity, BusError> {
    let channel = connection.channel().await?;
    match amqp::inspect_queue(&channel, name.clone()).await {
        Ok(queue) => {
            amqp::close(&channel).await?;
            let is_idle = queue.message_count() == 0 && queue.consumer_count() == 0;
            Ok(if is_idle {
                QueueActivity::Idle
            } else {
                QueueActivity::InUse
            })
        }
        // A queue that is out of reach also gives NOT_FOUND, with a different text. It must not be
        // marked.
        Err(error) if error.to_string().contains("NOT_FOUND - no queue") => {
            Ok(QueueActivity::Missing)
        }
        Err(error) => Err(error.into()),
    }
}

/// Asks repeatedly, because even a healthy queue fails a request at once while it elects a leader.
async fn has_leader(connection: &BrokerConnection, name: &ShortString) -> Result<bool, BusError> {
    let began = Instant::now();
    while !leader_responds(connection, name).await? {
        if began.elapsed() >= LEADER_TIMEOUT {
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}

/// Requests a message, which only a leader can answer. A message that has just arrived goes back
/// unacknowledged. This needs its own connection, because the broker closes the connection on which
/// such a request fails.
async fn leader_responds(
    connection: &BrokerConnection,
    name: &ShortString,
) -> Result<bool, BusError> {
    let extra = connection.open_extra_connection("probing").await?;
    let channel = extra.create_channel().await?;
    let request = channel.basic_get(name.clone(), BasicGetOptions::default());
    match timeout(LEADER_TIMEOUT, request).await {
        Ok(Ok(_)) => {
            amqp::close_connection(&extra).await?;
            Ok(true)
        }
        Ok(Err(error)) if is_internal_error(&error) => Ok(false),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Ok(false),
    }
}

fn is_internal_error(error: &lapin::Error) -> bool {
    let code = AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR);
    matches!(error.kind(), ErrorKind::ProtocolError(refusal) if *refusal.kind() == code)
}
