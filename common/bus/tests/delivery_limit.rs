//! Tests that no message is lost to the delivery limit of RabbitMQ 4.
//!
//! That version drops a message which a quorum queue has delivered 20 times, unless the queue has
//! another limit. New queues must be declared with one, and old ones rebuilt.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ExchangeKind};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};
use towpath_bus::{Bus, Delivery, DeliveryStream, ExternalBroker, RabbitBus, RabbitOptions};
use towpath_wire::{Exchange, Frame, Hash, Queue};

const TIMEOUT: Duration = Duration::from_secs(180);
/// Enough messages for several of the largest batches in which a rebuild moves them.
const BACKLOG: usize = 300;

/// A private RabbitMQ 4, whose queues are quorum queues unless they name a type.
struct Rabbit4Broker {
    folder: TempDir,
    url: String,
}

impl Rabbit4Broker {
    fn start() -> Self {
        let mut broker = Self {
            folder: tempfile::tempdir().unwrap(),
            url: String::new(),
        };
        broker.url = broker
            .script("start-4", &["default_queue_type = quorum"])
            .trim()
            .to_owned();
        broker
    }

    /// Runs `tests/rabbitmq` for this broker, and returns its output.
    fn script(&self, action: &str, arguments: &[&str]) -> String {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/rabbitmq"));
        let output = script
            .arg(action)
            .arg(self.folder.path())
            .args(arguments)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn options(&self, is_guest: bool) -> RabbitOptions {
        let brokers = vec![self.url.parse().unwrap()];
        RabbitOptions {
            brokers,
            quorum: true,
            trusted_certificates: None,
            certificate: None,
            node: "test".into(),
            is_external: is_guest,
        }
    }

    async fn bus(&self) -> RabbitBus {
        let bus = RabbitBus::start(self.options(false));
        bus.connected().await;
        bus
    }

    /// Declares and binds the queue as release 0.1.0 did, without a delivery limit of its own.
    /// Returns the plain client's channel that did so.
    async fn declare_limited(&self, queue: &Queue) -> Channel {
        let connection = Connection::connect(&self.url, Default::default())
            .await
            .unwrap();
        let channel = connection.create_channel().await.unwrap();
        let mut arguments = FieldTable::default();
        arguments.insert(
            "x-queue-type".into(),
            AMQPValue::LongString("quorum".into()),
        );
        arguments.insert("x-max-length".into(), AMQPValue::LongLongInt(50_000));
        arguments.insert(
            "x-max-length-bytes".into(),
            AMQPValue::LongLongInt(256 << 20),
        );
        arguments.insert("x-expires".into(), AMQPValue::LongLongInt(30 * 86_400_000));
        let name = || queue.name.as_str().into();
        channel
            .queue_declare(name(), QueueDeclareOptions::durable(), arguments)
            .await
            .unwrap();
        let key = queue.bindings[0].pattern.as_str().into();
        let bind = channel.queue_bind(
            name(),
            "towpath.status".into(),
            key,
            Default::default(),
            Default::default(),
        );
        bind.await.unwrap();
        channel
    }
}

impl Drop for Rabbit4Broker {
    fn drop(&mut self) {
        self.script("stop", &[]);
    }
}

fn queue(word: &str) -> Queue {
    Queue::new(format!("Q.{word}"), [(Exchange::Status, word.to_owned())])
}

fn frame(word: &str, body: impl ToString) -> Frame {
    let headers = BTreeMap::from([("note".into(), "温".into())]);
    Frame {
        exchange: Exchange::Status,
        routing_key: word.into(),
        headers,
        body: body.to_string().into(),
        expires_after: None,
    }
}

async fn next(deliveries: &mut DeliveryStream) -> Delivery {
    deliveries.next().await.expect("an open stream")
}

/// Publishes a message, drops it unacknowledged 50 times, and expects it to come back each time.
async fn assert_a_message_outlasts_many_returns(
    bus: &RabbitBus,
    word: &str,
    deliveries: &mut DeliveryStream,
) {
    bus.publish(&[frame(word, "returned")]).await.unwrap();
    for _ in 0..50 {
        assert_eq!(next(deliveries).await.frame.body, "returned");
    }
    next(deliveries).await.ack.done();
}

async fn new_queues_keep_a_returned_message(broker: &Rabbit4Broker) {
    let bus = broker.bus().await;
    let mut deliveries = bus.consume(&queue("new")).await.unwrap();
    assert_a_message_outlasts_many_returns(&bus, "new", &mut deliveries).await;

    let guest = ExternalBroker::start(broker.options(true));
    while guest.connected().await.is_err() {}
    let mut deliveries = guest
        .consume("towpath.status", &["feed".into()], "q_feed", TIMEOUT)
        .await
        .unwrap();
    assert_a_message_outlasts_many_returns(&bus, "feed", &mut deliveries).await;
}

async fn a_limited_queue_is_rebuilt_in_order_once_nobody_else_reads_it(broker: &Rabbit4Broker) {
    let bus = broker.bus().await;
    let queue = queue("shared");
    let channel = broker.declare_limited(&queue).await;
    let other = channel.basic_consume(
        "Q.shared".into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    let other = other.await.unwrap();
    let own = bus.consume(&queue).await.unwrap();
    assert_eq!(bus.reader_count(&queue.name).await, Ok(2));
    drop((own, other));
    while bus.reader_count(&queue.name).await != Ok(0) {}

    let backlog = Vec::from_iter((0..BACKLOG).map(|number| frame("shared", number)));
    bus.publish(&backlog).await.unwrap();
    let mut deliveries = bus.consume(&queue).await.unwrap();
    for sent in backlog {
        let delivery = next(&mut deliveries).await;
        assert_eq!(delivery.frame, sent);
        delivery.ack.done();
    }
    assert_a_message_outlasts_many_returns(&bus, "shared", &mut deliveries).await;
}

/// The broker counts a connection that holds a message as a reader, also for a moment after that
/// connection has ended.
async fn a_rebuild_does_not_take_its_last_attempt_for_another_reader(broker: &Rabbit4Broker) {
    let bus = broker.bus().await;
    let queue = queue("resumed");
    let last_attempt = broker.declare_limited(&queue).await;
    bus.publish(&[frame("resumed", "held")]).await.unwrap();
    last_attempt
        .basic_get("Q.resumed".into(), Default::default())
        .await
        .unwrap()
        .expect("a message");

    // A bound exchange of this name shows that a rebuild has begun.
    let holding = format!("Q.control.test._holding.{}", Hash::of(b"Q.resumed").short());
    let name = || holding.as_str().into();
    let options = ExchangeDeclareOptions {
        durable: true,
        auto_delete: true,
        ..Default::default()
    };
    last_attempt
        .exchange_declare(name(), ExchangeKind::Fanout, options, Default::default())
        .await
        .unwrap();
    let bind = last_attempt.exchange_bind(
        "amq.fanout".into(),
        name(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    bind.await.unwrap();

    let ending = async {
        while bus.reader_count(&holding).await.is_err() {
            sleep(Duration::from_millis(200)).await;
        }
        last_attempt.close(200, "done".into()).await.unwrap();
    };
    let (mut deliveries, ()) = tokio::join!(async { bus.consume(&queue).await.unwrap() }, ending);
    let held = next(&mut deliveries).await;
    assert_eq!(held.frame.body, "held");
    held.ack.done();
    assert_a_message_outlasts_many_returns(&bus, "resumed", &mut deliveries).await;
}

/// Each attempt is given a little longer than the one before, while messages keep coming.
async fn a_rebuild_that_is_interrupted_again_and_again_loses_nothing(broker: &Rabbit4Broker) {
    let sender = broker.bus().await;
    let queue = queue("busy");
    broker.declare_limited(&queue).await;
    sender
        .publish(&Vec::from_iter(
            (0..BACKLOG).map(|number| frame("busy", number)),
        ))
        .await
        .unwrap();
    let is_rebuilt = AtomicBool::new(false);
    let sending = async {
        let mut count = BACKLOG;
        while !is_rebuilt.load(Ordering::Relaxed) {
            let began = Instant::now();
            // The broker refuses a message for a queue that is being deleted, and a node then sends
            // it again.
            if sender.publish(&[frame("busy", count)]).await.is_ok() {
                count += 1;
            }
            // The pause keeps the sender slower than the rebuild on any machine. Otherwise each
            // attempt would have more to move than the one before.
            sleep(began.elapsed().min(Duration::from_millis(100)) * 9).await;
        }
        count
    };
    let reader = broker.bus().await;
    let rebuilding = async {
        let mut allowed = Duration::from_millis(5);
        loop {
            match timeout(allowed, reader.consume(&queue)).await {
                Ok(Ok(deliveries)) => {
                    is_rebuilt.store(true, Ordering::Relaxed);
                    return deliveries;
                }
                // The attempt before may still have the lock, or have taken the connection down
                // with it.
                Ok(Err(error)) => {
                    eprintln!("{error}");
                    reader.connected().await;
                }
                Err(_) => allowed = allowed.mul_f32(1.1),
            }
        }
    };
    let (count, mut deliveries) = tokio::join!(sending, rebuilding);

    sender.publish(&[frame("busy", "end")]).await.unwrap();
    let mut missing = HashSet::<String>::from_iter((0..count).map(|number| number.to_string()));
    loop {
        let Delivery { frame, ack } = next(&mut deliveries).await;
        ack.done();
        if frame.body == "end" {
            break;
        }
        missing.remove(std::str::from_utf8(&frame.body).unwrap());
    }
    assert_eq!(missing, HashSet::new());
    assert_a_message_outlasts_many_returns(&sender, "busy", &mut deliveries).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ 4: run tests/run"]
async fn rabbitmq_4_drops_no_message_for_being_delivered_often() {
    let broker = Rabbit4Broker::start();
    timeout(TIMEOUT, new_queues_keep_a_returned_message(&broker))
        .await
        .expect("new queues");
    let rebuilt = a_limited_queue_is_rebuilt_in_order_once_nobody_else_reads_it(&broker);
    timeout(TIMEOUT, rebuilt).await.expect("a limited queue");
    let resumed = a_rebuild_does_not_take_its_last_attempt_for_another_reader(&broker);
    timeout(TIMEOUT, resumed).await.expect("a resumed rebuild");
    let interrupted = a_rebuild_that_is_interrupted_again_and_again_loses_nothing(&broker);
    timeout(TIMEOUT, interrupted)
        .await
        .expect("an interrupted rebuild");
    assert!(
        !broker
            .script("ctl", &["list_queues", "name"])
            .contains("_holding")
    );
}
