//! One suite of cases for every implementation of the bus.
//!
//! Each case runs on the embedded bus, and on RabbitMQ with classic and with quorum queues. The
//! RabbitMQ cases are ignored unless `tests/run` provides a broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use towpath_bus::{
    Delivery, DeliveryStream, EmbeddedBus, PublishOutcome, RabbitBus, RabbitOptions, SharedBus,
};
use towpath_wire::{Exchange, Frame, MAX_MESSAGE_BYTES, Queue};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A bus, and a prefix for routing keys and queue names that no other test uses.
struct BusFixture {
    bus: SharedBus,
    prefix: String,
}

impl BusFixture {
    fn new(bus: SharedBus) -> Self {
        Self {
            bus,
            prefix: uuid::Uuid::new_v4().simple().to_string(),
        }
    }

    async fn rabbit(quorum: bool) -> Self {
        let url = std::env::var("TOWPATH_TEST_AMQP").expect("tests/run sets TOWPATH_TEST_AMQP");
        let options = RabbitOptions {
            brokers: vec![url.parse().unwrap()],
            quorum,
            trusted_certificates: None,
            certificate: None,
            node: "test".into(),
            is_external: false,
        };
        let fixture = Self::new(Arc::new(RabbitBus::start(options)));
        tokio::time::timeout(TIMEOUT, fixture.bus.connected())
            .await
            .expect("a connection");
        fixture
    }

    fn queue(&self, name: &str, patterns: &[&str]) -> Queue {
        let bindings = patterns
            .iter()
            .map(|pattern| (Exchange::Data, format!("{}.{pattern}", self.prefix)));
        Queue::new(format!("Q.{}.{name}", self.prefix), bindings)
    }

    /// A frame whose body is its key without the prefix.
    fn frame(&self, key: &str) -> Frame {
        let body = key.to_owned().into();
        let key = format!("{}.{key}", self.prefix);
        Frame {
            exchange: Exchange::Data,
            routing_key: key,
            headers: BTreeMap::new(),
            body,
            expires_after: None,
        }
    }

    async fn send(&self, keys: &[&str]) {
        let frames = Vec::from_iter(keys.iter().map(|key| self.frame(key)));
        self.bus.publish(&frames).await.unwrap();
    }

    async fn read(&self, queue: &Queue) -> DeliveryStream {
        self.bus.consume(queue).await.unwrap()
    }
}

async fn next(deliveries: &mut DeliveryStream) -> Delivery {
    tokio::time::timeout(TIMEOUT, deliveries.next())
        .await
        .expect("a delivery in time")
        .expect("an open stream")
}

/// Acknowledges messages up to the one that says "end", and returns the bodies before it.
async fn until_end(deliveries: &mut DeliveryStream) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        let Delivery { frame, ack } = next(deliveries).await;
        ack.done();
        match String::from_utf8(frame.body.into()).unwrap() {
            body if body == "end" => return bodies,
            body => bodies.push(body),
        }
    }
}

async fn topics_route_by_star_and_hash(fixture: BusFixture) {
    let mut one = fixture.read(&fixture.queue("one", &["a.*", "end"])).await;
    let mut any = fixture
        .read(&fixture.queue("any", &["a.#", "#.c", "end"]))
        .await;
    fixture
        .send(&["a", "a.b", "a.b.c", "b.c", "b", "温.c", "end"])
        .await;
    assert_eq!(until_end(&mut one).await, ["a.b"]);
    assert_eq!(
        until_end(&mut any).await,
        ["a", "a.b", "a.b.c", "b.c", "温.c"]
    );
}

async fn exchanges_are_separate(fixture: BusFixture) {
    let mut deliveries = fixture.read(&fixture.queue("q", &["#"])).await;
    fixture
        .bus
        .publish(&[Frame {
            exchange: Exchange::Status,
            ..fixture.frame("status")
        }])
        .await
        .unwrap();
    fixture.send(&["data", "end"]).await;
    assert_eq!(until_end(&mut deliveries).await, ["data"]);
}

async fn the_largest_frame_arrives_as_sent(fixture: BusFixture) {
    let mut deliveries = fixture.read(&fixture.queue("q", &["#"])).await;
    let body = (0..MAX_MESSAGE_BYTES).map(|n| (n % 251) as u8).collect();
    let frame = Frame {
        body,
        headers: [("note".into(), "温".into())].into(),
        ..fixture.frame("big")
    };
    fixture
        .bus
        .publish(std::slice::from_ref(&frame))
        .await
        .unwrap();
    assert!(next(&mut deliveries).await.frame == frame);
}

async fn order_is_kept(fixture: BusFixture) {
    let mut deliveries = fixture.read(&fixture.queue("q", &["#"])).await;
    let keys: Vec<_> = (0..500).map(|n| n.to_string()).collect();
    let mut sent = Vec::from_iter(keys.iter().map(String::as_str));
    sent.push("end");
    fixture.send(&sent).await;
    assert_eq!(until_end(&mut deliveries).await, keys);
}

async fn only_a_forgotten_delivery_comes_back(fixture: BusFixture) {
    let mut deliveries = fixture
        .read(&Queue {
            prefetch: 1,
            ..fixture.queue("q", &["#"])
        })
        .await;
    fixture.send(&["handled", "forgotten"]).await;
    next(&mut deliveries).await.ack.done();
    drop(next(&mut deliveries).await);
    let again = next(&mut deliveries).await;
    assert_eq!(again.frame.body, "forgotten");
    again.ack.done();
    fixture.send(&["end"]).await;
    assert!(until_end(&mut deliveries).await.is_empty());
}

async fn a_queue_outlives_its_reader(fixture: BusFixture) {
    let queue = fixture.queue("q", &["#"]);
    drop(fixture.read(&queue).await);
    fixture.send(&["kept"]).await;
    assert_eq!(
        next(&mut fixture.read(&queue).await).await.frame.body,
        "kept"
    );
}

async fn a_busy_reader_leaves_the_rest_to_another(fixture: BusFixture) {
    let queue = Queue {
        prefetch: 1,
        ..fixture.queue("q", &["#"])
    };
    let mut busy = fixture.read(&queue).await;
    fixture.send(&["first", "second", "third", "end"]).await;
    let held = next(&mut busy).await;
    assert_eq!(held.frame.body, "first");
    assert_eq!(
        until_end(&mut fixture.read(&queue).await).await,
        ["second", "third"]
    );
}

async fn a_full_queue_drops_its_oldest(fixture: BusFixture) {
    let by_count = Queue {
        max_messages: 3,
        prefetch: 1,
        ..fixture.queue("count", &["#"])
    };
    let by_bytes = Queue {
        max_bytes: 5,
        prefetch: 1,
        ..fixture.queue("bytes", &["#"])
    };
    let mut readers = [fixture.read(&by_count).await, fixture.read(&by_bytes).await];
    fixture.send(&["held"]).await;
    let held = [next(&mut readers[0]).await, next(&mut readers[1]).await];
    fixture.send(&["1", "2", "3", "4", "5", "end"]).await;
    for (held, reader) in held.into_iter().zip(&mut readers) {
        held.ack.done();
        assert_eq!(until_end(reader).await, ["4", "5"]);
    }
}

async fn a_message_that_may_expire_arrives_before_then(fixture: BusFixture) {
    let mut deliveries = fixture.read(&fixture.queue("q", &["#"])).await;
    let fresh = Frame {
        expires_after: Some(TIMEOUT),
        ..fixture.frame("fresh")
    };
    fixture
        .bus
        .publish(&[fresh, fixture.frame("end")])
        .await
        .unwrap();
    assert_eq!(until_end(&mut deliveries).await, ["fresh"]);
}

async fn readers_are_counted(fixture: BusFixture) {
    let queue = fixture.queue("q", &["#"]);
    assert!(fixture.bus.reader_count(&queue.name).await.is_err());
    let _first = fixture.read(&queue).await;
    let _second = fixture.read(&queue).await;
    assert_eq!(fixture.bus.reader_count(&queue.name).await, Ok(2));
}

async fn deleting_a_queue_ends_its_stream_and_its_messages(fixture: BusFixture) {
    let queue = Queue {
        prefetch: 1,
        ..fixture.queue("q", &["#"])
    };
    let mut deliveries = fixture.read(&queue).await;
    fixture.send(&["held", "lost"]).await;
    let _held = next(&mut deliveries).await;
    fixture.bus.delete(&queue.name).await.unwrap();
    assert!(
        tokio::time::timeout(TIMEOUT, deliveries.next())
            .await
            .unwrap()
            .is_none()
    );
    fixture.bus.delete(&queue.name).await.unwrap();

    fixture.send(&["unrouted"]).await;
    let mut deliveries = fixture.read(&queue).await;
    fixture.send(&["end"]).await;
    assert!(until_end(&mut deliveries).await.is_empty());
}

async fn each_published_frame_gets_its_own_outcome(fixture: BusFixture) {
    let queue = Queue {
        rejects_when_full: true,
        max_messages: 3,
        ..fixture.queue("q", &["a", "end"])
    };
    drop(fixture.read(&queue).await);
    while fixture.bus.reader_count(&queue.name).await.unwrap() > 0 {}
    let publish_each = async |keys: &[&str]| {
        fixture
            .bus
            .publish_each(&Vec::from_iter(keys.iter().map(|key| fixture.frame(key))))
            .await
            .unwrap()
    };
    assert_eq!(
        publish_each(&["a", "b", "end", "b"]).await,
        [
            PublishOutcome::Accepted,
            PublishOutcome::Unrouted,
            PublishOutcome::Accepted,
            PublishOutcome::Unrouted
        ]
    );
    // A quorum queue may accept a few messages beyond its limit.
    let mut taken = 0;
    while publish_each(&["a"]).await == [PublishOutcome::Accepted] {
        taken += 1;
        assert!(taken < 1000, "it never refuses");
    }
    assert_eq!(until_end(&mut fixture.read(&queue).await).await, ["a"]);
    fixture
        .bus
        .unbind(&queue.name, &queue.bindings[0])
        .await
        .unwrap();
    assert_eq!(publish_each(&["a"]).await, [PublishOutcome::Unrouted]);
}

/// This case is for RabbitMQ alone, since no queue of the embedded bus outlives its node.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_removes_an_abandoned_queue_but_not_one_that_is_read_or_lasting() {
    for quorum in [false, true] {
        let fixture = BusFixture::rabbit(quorum).await;
        let briefly = Some(Duration::from_secs(1));
        let queue = |name, abandoned_after| Queue {
            unused_timeout: abandoned_after,
            ..fixture.queue(name, &[name])
        };
        let read = queue("read", briefly);
        let lasting = queue("lasting", None);
        let abandoned = queue("abandoned", briefly);
        let _reader = fixture.read(&read).await;
        drop(fixture.read(&lasting).await);
        drop(fixture.read(&abandoned).await);
        let removal = async {
            while fixture.bus.reader_count(&abandoned.name).await.is_ok() {
                // Each request counts as a use of the queue, so the pause must be longer than its
                // timeout.
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, removal)
            .await
            .expect("its removal");
        let outcomes = fixture
            .bus
            .publish_each(&["read", "lasting", "abandoned"].map(|key| fixture.frame(key)))
            .await;
        assert_eq!(
            outcomes.unwrap(),
            [
                PublishOutcome::Accepted,
                PublishOutcome::Accepted,
                PublishOutcome::Unrouted
            ]
        );
    }
}

/// Makes three tests of each case: embedded, classic and quorum.
macro_rules! conformance {
    ($($case:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                let bus = std::sync::Arc::new(super::EmbeddedBus::default());
                super::$case(super::BusFixture::new(bus)).await;
            })*
        }
        conformance!(@rabbit classic false $($case)*);
        conformance!(@rabbit quorum true $($case)*);
    };
    (@rabbit $module:ident $quorum:literal $($case:ident)*) => {
        mod $module {
            $(#[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs RabbitMQ: run tests/run"]
            async fn $case() {
                super::$case(super::BusFixture::rabbit($quorum).await).await;
            })*
        }
    };
}

conformance!(
    topics_route_by_star_and_hash,
    exchanges_are_separate,
    readers_are_counted,
    the_largest_frame_arrives_as_sent,
    order_is_kept,
    only_a_forgotten_delivery_comes_back,
    a_queue_outlives_its_reader,
    a_busy_reader_leaves_the_rest_to_another,
    a_full_queue_drops_its_oldest,
    each_published_frame_gets_its_own_outcome,
    a_message_that_may_expire_arrives_before_then,
    deleting_a_queue_ends_its_stream_and_its_messages,
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_reader_that_is_cancelled_while_it_starts_takes_no_messages() {
    let fixture = BusFixture::rabbit(false).await;
    let queue = fixture.queue("q", &["#"]);
    // Each attempt is cancelled after one more of the broker's answers than the attempt before.
    for answers in 0.. {
        let mut starting = fixture.bus.consume(&queue);
        let mut polls = 0;
        let attempt = std::future::poll_fn(|context| {
            polls += 1;
            match starting.as_mut().poll(context) {
                Poll::Pending if polls <= answers => Poll::Pending,
                progress => Poll::Ready(progress.is_ready()),
            }
        });
        if attempt.await {
            break;
        }
    }
    let no_reader = async { while fixture.bus.reader_count(&queue.name).await != Ok(0) {} };
    tokio::time::timeout(TIMEOUT, no_reader)
        .await
        .expect("no reader left");
}
