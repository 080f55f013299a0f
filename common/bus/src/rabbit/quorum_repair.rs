//! Replaces a new quorum queue that a crash of the broker has broken.
//!
//! If RabbitMQ dies while it makes a quorum queue, or in the seconds after that, the queue can come back without a
//! leader and never elect one. It can be declared and bound, but takes no message and gives none. The only cure is to
//! delete it. To a client it looks just like a queue whose cluster has lost its majority for a while, and that one
//! holds messages and must stay.
//!
//! So a queue has a mark on the broker for as long as it is new, and only a marked queue is ever deleted for not
//! answering. The mark is an exchange with the queue's name, since that needs no further permission.

use std::{sync::Arc, time::Duration};

use lapin::{
    Channel, ErrorKind, ExchangeKind,
    options::{
        BasicGetOptions, ExchangeBindOptions, ExchangeDeclareOptions, ExchangeDeleteOptions,
        QueueDeclareOptions,
    },
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, sleep, timeout};
use towpath_wire::Queue;
use uuid::Uuid;

use super::{
    amqp::{self, AmqpQueueType},
    connection::BrokerConnection,
};
use crate::Error;

/// How long a queue keeps its mark. RabbitMQ 3.10 takes up to 3 s to write a new queue's name to its disk.
const MARKER_LIFETIME: Duration = Duration::from_secs(15);
/// How long a marked queue has to answer. An election takes a second or two.
const LEADER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

enum QueueActivity {
    Missing,
    /// It reports no message and no reader, as a queue without a leader does too.
    Idle,
    InUse,
}

/// Makes the queue, without bindings, if it is missing or broken.
pub(super) async fn create_or_repair(
    link: &Arc<BrokerConnection>,
    queue: &Queue,
) -> Result<(), Error> {
    let name = amqp::short_string(&queue.name)?;
    let was_marked = has_bound_exchange(link, &name).await?;
    let must_make = match activity(link, &name).await? {
        QueueActivity::Missing => true,
        QueueActivity::Idle if was_marked && !has_leader(link, &name).await? => {
            tracing::warn!("the new queue {name} has no leader on the broker, so it is made anew");
            let channel = link.channel().await?;
            channel
                .queue_delete(name.clone(), Default::default())
                .await?;
            channel.close(200, "done".into()).await?;
            true
        }
        QueueActivity::Idle | QueueActivity::InUse => false,
    };
    if must_make || was_marked {
        let channel = link.channel().await?;
        let key = set_marker(&channel, &name).await?;
        if must_make {
            amqp::declare(&channel, queue, AmqpQueueType::Quorum).await?;
        }
        channel.close(200, "done".into()).await?;
        tokio::spawn(remove_marker_later(link.clone(), name, key));
    }
    Ok(())
}

/// Replaces any earlier mark. The exchange is bound to itself, and goes when that binding does. Returns the binding's
/// key, which is unique, so that the end of an earlier mark's time cannot remove this one.
async fn set_marker(channel: &Channel, name: &ShortString) -> Result<ShortString, Error> {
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

/// Removes the mark. Succeeds if there is none.
pub(super) async fn remove_marker(channel: &Channel, name: ShortString) -> Result<(), Error> {
    Ok(channel.exchange_delete(name, Default::default()).await?)
}

/// Leaves the mark if the connection is lost meanwhile, since the broker may have crashed. The next reader finds it.
async fn remove_marker_later(
    link: Arc<BrokerConnection>,
    name: ShortString,
    key: ShortString,
) -> Result<(), Error> {
    tokio::select! {
        () = link.lost() => return Ok(()),
        () = sleep(MARKER_LIFETIME) => {}
    }
    link.call_with_permit(async {
        let channel = link.channel().await?;
        channel
            .exchange_unbind(
                name.clone(),
                name,
                key,
                Default::default(),
                FieldTable::default(),
            )
            .await?;
        Ok(channel.close(200, "done".into()).await?)
    })
    .await
}

/// Whether there is an exchange of this name with a binding, such as a mark. Tries to delete the exchange on condition
/// that it is unused. A passive declaration would put an error in the broker's log whenever there is none.
pub(super) async fn has_bound_exchange(
    link: &BrokerConnection,
    name: &ShortString,
) -> Result<bool, Error> {
    let channel = link.channel().await?;
    let if_unused = ExchangeDeleteOptions {
        if_unused: true,
        ..Default::default()
    };
    match channel.exchange_delete(name.clone(), if_unused).await {
        Ok(()) => {
            channel.close(200, "done".into()).await?;
            Ok(false)
        }
        Err(error) if amqp::has_code(&error, AMQPSoftError::PRECONDITIONFAILED) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

async fn activity(link: &BrokerConnection, name: &ShortString) -> Result<QueueActivity, Error> {
    let channel = link.channel().await?;
    let passive = QueueDeclareOptions {
        passive: true,
        ..Default::default()
    };
    match channel
        .queue_declare(name.clone(), passive, FieldTable::default())
        .await
    {
        Ok(queue) => {
            channel.close(200, "done".into()).await?;
            let is_idle = queue.message_count() == 0 && queue.consumer_count() == 0;
            Ok(if is_idle {
                QueueActivity::Idle
            } else {
                QueueActivity::InUse
            })
        }
        // A queue that is out of reach also gives NOT_FOUND, with a different text. It must not be marked.
        Err(error) if error.to_string().contains("NOT_FOUND - no queue") => {
            Ok(QueueActivity::Missing)
        }
        Err(error) => Err(error.into()),
    }
}

/// A sound queue fails a request at once while it elects a leader, so one failure proves nothing.
async fn has_leader(link: &BrokerConnection, name: &ShortString) -> Result<bool, Error> {
    let began = Instant::now();
    while !leader_responds(link, name).await? {
        if began.elapsed() >= LEADER_TIMEOUT {
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}

/// Asks for a message, which only a leader answers. If one has just come, it goes back unacknowledged. This takes a
/// connection of its own, because the broker ends the connection on which such a request fails.
async fn leader_responds(link: &BrokerConnection, name: &ShortString) -> Result<bool, Error> {
    let connection = link.open_extra_connection("probing").await?;
    let channel = connection.create_channel().await?;
    match timeout(
        LEADER_TIMEOUT,
        channel.basic_get(name.clone(), BasicGetOptions::default()),
    )
    .await
    {
        Ok(Ok(_)) => {
            connection.close(200, "done".into()).await?;
            Ok(true)
        }
        Ok(Err(error)) if is_internal(&error) => Ok(false),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Ok(false),
    }
}

fn is_internal(error: &lapin::Error) -> bool {
    let code = AMQPErrorKind::Hard(AMQPHardError::INTERNALERROR);
    matches!(error.kind(), ErrorKind::ProtocolError(refusal) if *refusal.kind() == code)
}
