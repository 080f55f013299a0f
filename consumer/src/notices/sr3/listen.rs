//! Reads the feed's queue on Sarracenia's broker, and connects again whenever that fails.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use towpath_bus::Delivery;
use towpath_config::Sr3FeedConfig;
use towpath_runtime::jitter;
use towpath_runtime::time::sleep;
use towpath_wire::{Cause, cause};

use crate::feed::session::ProducerSession;

const MAX_NOTICES_PER_ROUND: usize = 64;
const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// The deliveries, in groups. The first poll starts a task that reads the queue, so that the next
/// group is gathered during a round. While the queue cannot be read, `towpath status` shows why.
pub(crate) fn deliveries(
    session: Arc<ProducerSession>,
    settings: Sr3FeedConfig,
) -> BoxStream<'static, Vec<Delivery>> {
    let connecting = cause!("sr3-connecting", "it is connecting to its broker");
    session.set_unanswered(Some(connecting));
    let starting = async move {
        let (sender, receiver) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(listen(session, settings, sender)));
        stream::unfold((receiver, task), async |(mut receiver, task)| {
            let group = receiver.recv().await?;
            Some((group, (receiver, task)))
        })
    };
    stream::once(starting).flatten().boxed()
}

async fn listen(
    session: Arc<ProducerSession>,
    settings: Sr3FeedConfig,
    run_loop: mpsc::Sender<Vec<Delivery>>,
) -> Infallible {
    let exchange = &settings.exchange;
    let broker = session.node.connect_external_broker(&exchange.broker);
    let queue = settings.queue(&session.node.name, &session.subscription.id());
    loop {
        let consuming = async {
            broker.connected().await?;
            broker
                .consume(
                    &exchange.name,
                    &settings.topics,
                    &queue,
                    settings.queue_expires,
                )
                .await
        };
        let why = match consuming.await {
            Ok(deliveries) => {
                session.set_unanswered(None);
                let mut groups = deliveries.ready_chunks(MAX_NOTICES_PER_ROUND);
                while let Some(group) = groups.next().await {
                    run_loop.send(group).await.ok();
                }
                cause!("queue-closed", "its queue was closed")
            }
            Err(error) => Cause::from_display(&error),
        };
        session.note_unanswered(cause!(
            "cannot-follow-exchange",
            "cannot follow the exchange {exchange}: {why}",
            exchange = exchange.name,
            why
        ));
        sleep(jitter(RECONNECT_DELAY)).await;
    }
}
