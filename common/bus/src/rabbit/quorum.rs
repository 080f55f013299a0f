//! Makes quorum queues so that a crash of the broker cannot leave one broken.
//!
//! If RabbitMQ dies while it makes a quorum queue, that queue comes back without a leader and never elects one. It
//! can be declared and bound, but takes no message and gives none. The only cure is to delete it. To a client it looks
//! just like a queue whose cluster has lost its majority for a while, and that one holds messages and must stay.
//!
//! So a mark on the broker says that a queue is being made. It is removed before the queue is bound, which means that
//! a marked queue is empty. The mark is an exchange with the queue's name, since that needs no further permission.

use std::time::Duration;

use lapin::{
    Channel, ErrorKind, ExchangeKind,
    options::{ExchangeDeclareOptions, ExchangeDeleteOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::ShortString,
};
use towpath_wire::Queue;

use super::{amqp, link::Link};
use crate::Error;

/// The members of a group share a queue, so a mark may be that of one who is at work. It gets this long to finish.
const TIME_TO_MAKE: Duration = Duration::from_secs(5);

/// Makes the queue, without bindings, if it is missing or was left half made.
pub(super) async fn make(link: &Link, queue: &Queue) -> Result<(), Error> {
    let name = amqp::short(&queue.name)?;
    let mut is_half_made = is_marked(link, &name).await?;
    if is_half_made {
        tokio::time::sleep(TIME_TO_MAKE).await;
        is_half_made = is_marked(link, &name).await?;
    }
    if !is_half_made && exists(link, &name).await? {
        return Ok(());
    }
    let channel = link.channel().await?;
    if is_half_made {
        tracing::warn!("the making of the queue {name} was cut short, so it is made anew");
        channel.queue_delete(name.clone(), Default::default()).await?;
    }
    mark(&channel, &name).await?;
    amqp::declare(&channel, queue, true).await?;
    unmark(&channel, name).await?;
    Ok(channel.close(200, "done".into()).await?)
}

/// The exchange is bound to itself, so that it counts as in use.
async fn mark(channel: &Channel, name: &ShortString) -> Result<(), Error> {
    let options = ExchangeDeclareOptions { durable: true, internal: true, ..Default::default() };
    channel.exchange_declare(name.clone(), ExchangeKind::Fanout, options, Default::default()).await?;
    let (options, arguments) = Default::default();
    Ok(channel.exchange_bind(name.clone(), name.clone(), "".into(), options, arguments).await?)
}

/// That there is no mark is no error.
pub(super) async fn unmark(channel: &Channel, name: ShortString) -> Result<(), Error> {
    Ok(channel.exchange_delete(name, Default::default()).await?)
}

/// It asks to delete the exchange unless that is in use. A passive declaration would tell the same, but would put an
/// error in the broker's log for every sound queue.
async fn is_marked(link: &Link, name: &ShortString) -> Result<bool, Error> {
    let channel = link.channel().await?;
    let if_unused = ExchangeDeleteOptions { if_unused: true, ..Default::default() };
    match channel.exchange_delete(name.clone(), if_unused).await {
        Ok(()) => Ok(channel.close(200, "done".into()).await.map(|()| false)?),
        Err(error) if says(&error, AMQPSoftError::PRECONDITIONFAILED, "in use") => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// A queue that is out of reach is NOT_FOUND too, in other words. That is an error here, since it must not be marked.
async fn exists(link: &Link, name: &ShortString) -> Result<bool, Error> {
    let channel = link.channel().await?;
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    match channel.queue_declare(name.clone(), passive, Default::default()).await {
        Ok(_) => Ok(channel.close(200, "done".into()).await.map(|()| true)?),
        Err(error) if says(&error, AMQPSoftError::NOTFOUND, "no queue") => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn says(error: &lapin::Error, code: AMQPSoftError, words: &str) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal)
        if *refusal.kind() == AMQPErrorKind::Soft(code) && refusal.get_message().as_str().contains(words))
}
