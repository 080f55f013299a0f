//! Reads the feed's queue on Sarracenia's broker, and connects again whenever that fails.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use towpath_bus::Delivery;
use towpath_config::Sr3FeedConfig;
use towpath_runtime::jitter;
use towpath_runtime::time::sleep;
use towpath_wire::{Cause, cause};

use crate::feed::session::ProducerSession;

const MAX_NOTICES_PER_ROUND: usize = 64;
const RECONNECT_DELAY: Duration = Duration::from_secs(2);

/// Sends the deliveries on in groups. While it cannot read, `towpath status` shows why.
pub(crate) async fn listen(
    session: &ProducerSession,
    settings: &Sr3FeedConfig,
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
