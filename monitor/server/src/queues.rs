//! Reads the monitor's three queues: health for the alerts, records for the ledger, and enquiries
//! from nodes.

use std::future::ready;

use anyhow::Result;
use chrono::Utc;
use futures_util::StreamExt;
use futures_util::future::join_all;
use towpath_bus::Ack;
use towpath_messaging::Incoming;
use towpath_runtime::crash;
use towpath_wire::{Binding, Body, ClockReading, Exchange, Message, Queue, RequestRefusal};

use crate::services::MonitorServices;
use crate::{Monitor, directory};

const QUEUE_COUNT: u8 = 3;

/// Waits until every queue has got a reader.
pub(crate) async fn wait_until_all_are_read(services: &MonitorServices) {
    let mut started = services.started_readers.subscribe();
    let _ = started.wait_for(|&count| count == QUEUE_COUNT).await;
}

/// Gives the nodes' health reports and heartbeats to the alerts.
pub(crate) async fn read_health_queue(monitor: Monitor) -> Result<()> {
    let queue = Queue::alerts(&monitor.node.name);
    let handle = |messages| async {
        monitor.alerts.receive_health(messages).await?;
        crash::point("health-heard");
        Ok(())
    };
    read_queue(&monitor, &queue, || ready(Ok(())), handle).await
}

/// Records the messages of the nodes' outboxes in the ledger.
pub(crate) async fn read_ledger_queue(monitor: Monitor) -> Result<()> {
    let queue = Queue::ledger(&monitor.node.name);
    let prepare = || prepare_ledger(&monitor, &queue);
    let handle = |messages| record_in_ledger(&monitor, messages);
    read_queue(&monitor, &queue, prepare, handle).await
}

async fn prepare_ledger(monitor: &Monitor, queue: &Queue) -> Result<()> {
    let post = &monitor.node.messenger;
    post.bus().connected().await;
    // Release 0.1 bound the queue to progress messages, and the broker keeps that binding. Those
    // messages would fill the queue while the monitor is down.
    let progress = Binding {
        exchange: Exchange::Status,
        pattern: "*.progress.*.*".into(),
    };
    if let Err(error) = post.bus().unbind(&queue.name, &progress).await {
        post.unless_disconnected(error.into()).await?;
    }
    monitor.ledger.resume().await?;
    monitor.update_awaited_nodes().await
}

async fn record_in_ledger(monitor: &Monitor, messages: Vec<Message>) -> Result<()> {
    let node = &monitor.node;
    let registry = monitor.directory.settled_registry().await;
    let directory = node.trust.view();
    let locale = monitor.pager.locale(None);
    let horizon = Utc::now() - monitor.alerts.settings().monitor_config.keep_for;
    let resend_requests = monitor
        .ledger
        .record(messages, &node.name, &directory, &registry, locale, horizon)
        .await?;
    crash::point("ledger-written");
    // A request that is lost is made again when the node next announces the head of its outbox.
    for (recipient, request) in resend_requests {
        node.messenger
            .send_best_effort(&recipient, Body::ResendRequest(request));
    }
    monitor.update_awaited_nodes().await
}

/// Answers the nodes' requests: to join, to register, to search the catalogue, and for the time.
pub(crate) async fn read_enquiries_queue(monitor: Monitor) -> Result<()> {
    let queue = Queue::monitor_requests(&monitor.node.name);
    let handle = |requests: Vec<Message>| async {
        let answers = requests
            .into_iter()
            .map(|request| answer_enquiry(&monitor, request));
        join_all(answers).await;
        Ok(())
    };
    read_queue(&monitor, &queue, || ready(Ok(())), handle).await
}

async fn answer_enquiry(services: &MonitorServices, request: Message) {
    let answer = match directory::answer_node_request(&services.directory, &request).await {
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
    let mut is_first_connection = true;
    loop {
        prepare().await?;
        let deliveries = services.node.messenger.listen(queue).await?;
        let mut batches = deliveries.ready_chunks(queue.prefetch.into());
        if is_first_connection {
            is_first_connection = false;
            services
                .started_readers
                .send_modify(|count| *count = count.saturating_add(1));
        }
        while let Some(batch) = batches.next().await {
            let mut messages = Vec::new();
            let mut acks = Vec::new();
            for Incoming {
                frame,
                message,
                ack,
            } in batch
            {
                match message {
                    Ok(message) => messages.push(message),
                    Err(why) => {
                        tracing::warn!("{} was ignored: {why}", frame.routing_key.escape_debug())
                    }
                }
                acks.push(ack);
            }
            handle(messages).await?;
            acks.into_iter().for_each(Ack::done);
        }
        services.alerts.reset_read_position().await;
    }
}
