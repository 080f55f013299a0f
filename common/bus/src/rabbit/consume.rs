//! Reads a RabbitMQ queue as a stream of deliveries, and sends their acknowledgements.

use futures_util::{StreamExt, future};
use lapin::Acker;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions};
use lapin::types::ShortString;
use tokio::sync::mpsc;

use super::amqp;
use super::connection::BrokerConnection;
use super::reader_pool::ReaderChannel;
use crate::{Ack, BusError, Delivery, DeliveryStream};

/// Starts to read a queue that exists. At most `prefetch` deliveries are unacknowledged at once.
/// The channel stays open until the stream and the last of its [`Ack`]s are dropped.
pub(super) async fn consume(
    connection: &BrokerConnection,
    reader: ReaderChannel,
    queue: ShortString,
    prefetch: u16,
) -> Result<DeliveryStream, BusError> {
    let channel = reader.channel.clone();
    // The task that closes the channel must start first. If the caller were cancelled during
    // `basic_consume`, lapin would keep the channel open and go on taking messages on it.
    let (ack_sender, acks) = mpsc::unbounded_channel();
    tokio::spawn(send_acks_then_close(reader, acks));

    channel
        .basic_qos(prefetch, BasicQosOptions::default())
        .await?;
    let options = BasicConsumeOptions::default();
    let consumer = channel
        .basic_consume(queue, "".into(), options, Default::default())
        .await?;
    let deadlines = connection.deadlines.clone();
    // `scan` ends the stream at the first error.
    let deliveries = consumer.scan((), move |(), result| {
        deadlines.record_progress();
        future::ready(result.ok().map(|delivery| {
            let acker = delivery.acker.clone();
            let ack_sender = ack_sender.clone();
            let ack = Ack::new(move |is_handled| {
                let _ = ack_sender.send((acker, is_handled));
            });
            Delivery {
                frame: amqp::frame(delivery),
                ack,
            }
        }))
    });
    Ok(deliveries.take_until(connection.lost()).boxed())
}

/// Acknowledges each delivery that was handled, and returns each other one to its queue.
async fn send_acks_then_close(
    reader: ReaderChannel,
    mut acks: mpsc::UnboundedReceiver<(Acker, bool)>,
) {
    while let Some((acker, is_handled)) = acks.recv().await {
        // These calls fail only when the channel is gone, and then the broker requeues by itself.
        if is_handled {
            let _ = acker.ack(BasicAckOptions::default()).await;
        } else {
            // From RabbitMQ 4.3 on, a reject counts towards a delivery limit, and a nack does not.
            let requeue = BasicNackOptions {
                requeue: true,
                multiple: false,
            };
            let _ = acker.nack(requeue).await;
        }
    }
    let _ = amqp::close(&reader.channel).await;
    // Only now is the channel's slot on its connection free again.
    drop(reader);
}
