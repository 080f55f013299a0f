//! Reads the monitor's three queues: health for the alerts, records for the ledger, and enquiries
//! from nodes.

use std::future::ready;
use std::sync::Arc;

use anyhow::Result;
use chrono::Utc;
use futures_util::future::join_all;
use towpath_bus::Ack;
use towpath_messaging::{Incoming, IncomingBatch, QueueEvent, QueueReader};
use towpath_registry::answer_node_request;
use towpath_runtime::crash;
use towpath_wire::{Binding, Body, ClockReading, Exchange, Message, Queue, RequestRefusal};

use crate::awaited_nodes;
use crate::services::MonitorServices;

const QUEUE_COUNT: u8 = 3;

/// Waits until every queue has got a reader.
pub(crate) async fn wait_until_all_are_read(services: &MonitorServices) {
    let mut started = services.started_readers.subscribe();
    let _ = started.wait_for(|&count| count == QUEUE_COUNT).await;
}

/// Gives the nodes' health reports and heartbeats to the alerts.
pub(crate) async fn read_health_queue(services: Arc<MonitorServices>) -> Result<()> {
    let queue = Queue::alerts(&services.node.name);
    let handle = |messages| async {
        services.alerts.receive_health(messages).await?;
        crash::point("health-heard");
        Ok(())
    };
    read_queue(&services, &queue, || ready(Ok(())), handle).await
}

/// Records the messages of the nodes' outboxes in the ledger.
pub(crate) async fn read_ledger_queue(services: Arc<MonitorServices>) -> Result<()> {
    let queue = Queue::ledger(&services.node.name);
    let prepare = || prepare_ledger(&services, &queue);
    let handle = |messages| record_in_ledger(&services, messages);
    read_queue(&services, &queue, prepare, handle).await
}

async fn prepare_ledger(services: &MonitorServices, queue: &Queue) -> Result<()> {
    let messenger = &services.node.messenger;
    messenger.bus().connected().await;
    // Release 0.1 bound the queue to progress messages, and the broker keeps that binding. Those
    // messages would fill the queue while the monitor is down.
    let progress = Binding {
        exchange: Exchange::Status,
        pattern: "*.progress.*.*".into(),
    };
    if let Err(error) = messenger.bus().unbind(&queue.name, &progress).await {
        messenger.unless_disconnected(error.into()).await?;
    }
    services.ledger_writer.resume().await?;
    awaited_nodes::update(services).await
}

async fn record_in_ledger(services: &MonitorServices, messages: Vec<Message>) -> Result<()> {
    let node = &services.node;
    let registry = services.registry.settled_registry().await;
    let directory = node.trust.view();
    let locale = services.pager.locale(None);
    let horizon = Utc::now() - services.alerts.settings().monitor_config.keep_for;
    let resend_requests = services
        .ledger_writer
        .record(messages, &node.name, &directory, &registry, locale, horizon)
        .await?;
    crash::point("ledger-written");
    // A request that is lost is made again when the node next announces the head of its outbox.
    for (recipient, request) in resend_requests {
        node.messenger
            .send_best_effort(&recipient, Body::ResendRequest(request));
    }
    awaited_nodes::update(services).await
}

/// Answers the nodes' requests: to join, to register, to search the catalogue, and for the time.
pub(crate) async fn read_enquiries_queue(services: Arc<MonitorServices>) -> Result<()> {
    let queue = Queue::monitor_requests(&services.node.name);
    let handle = |requests: Vec<Message>| async {
        let answers = requests
            .into_iter()
            .map(|request| answer_enquiry(&services, request));
        join_all(answers).await;
        Ok(())
    };
    read_queue(&services, &queue, || ready(Ok(())), handle).await
}

async fn answer_enquiry(services: &MonitorServices, request: Message) {
    let answer = match answer_node_request(&services.registry, &request).await {
        Some(Ok(answer)) => answer,
        Some(Err(error)) => Body::Refusal(RequestRefusal {
            reason: error.into(),
            gone: false,
        }),
        None => Body::Clock(ClockReading { now: Utc::now() }),
    };
    // A node that gets no answer repeats its request.
    let _ = services.node.messenger.reply(&request, answer).await;
}

/// Reads a queue in batches, across reconnections, until an error occurs.
///
/// `prepare` runs before the first batch of each connection. A batch is acknowledged only after
/// `handle` has succeeded. A message that cannot be opened is logged, and acknowledged too.
async fn read_queue<P, H>(
    services: &MonitorServices,
    queue: &Queue,
    prepare: impl Fn() -> P,
    handle: impl Fn(Vec<Message>) -> H,
) -> Result<()>
where
    P: Future<Output = Result<()>>,
    H: Future<Output = Result<()>>,
{
    let mut reader = QueueReader::new(
        &services.node.messenger,
        queue.clone(),
        queue.prefetch.into(),
    );
    let mut is_first_connection = true;
    prepare().await?;
    loop {
        match reader.next().await? {
            QueueEvent::Opened if is_first_connection => {
                is_first_connection = false;
                services
                    .started_readers
                    .send_modify(|count| *count = count.saturating_add(1));
            }
            QueueEvent::Opened => {}
            QueueEvent::Batch(batch) => {
                let (messages, acks) = split_batch(batch);
                handle(messages).await?;
                acks.into_iter().for_each(Ack::done);
            }
            QueueEvent::Closed => {
                services.alerts.reset_read_position().await;
                prepare().await?;
            }
        }
    }
}

/// Returns the messages that could be opened, and the acknowledgements of the whole batch.
fn split_batch(batch: IncomingBatch) -> (Vec<Message>, Vec<Ack>) {
    let mut messages = Vec::new();
    let mut acks = Vec::new();
    for Incoming {
        frame,
        message,
        ack,
    } in batch.0
    {
        match message {
            Ok(message) => messages.push(message),
            Err(why) => tracing::warn!("{} was ignored: {why}", frame.routing_key.escape_debug()),
        }
        acks.push(ack);
    }
    (messages, acks)
}
