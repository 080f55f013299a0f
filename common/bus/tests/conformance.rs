//! One suite for every bus. `tests/run` provides the RabbitMQ.

use std::{collections::BTreeMap, sync::Arc, task::Poll, time::Duration};

use futures_util::StreamExt;
use towpath_bus::{Deliveries, Delivery, Embedded, Fate, Rabbit, RabbitOptions, SharedBus};
use towpath_wire::{Exchange, Frame, MAX_MESSAGE, Queue};

const DEADLINE: Duration = Duration::from_secs(60);

/// A bus, and a first routing word that no other test uses.
struct Bench {
    bus: SharedBus,
    word: String,
}

impl Bench {
    fn on(bus: SharedBus) -> Self {
        Self {
            bus,
            word: uuid::Uuid::new_v4().simple().to_string(),
        }
    }

    async fn rabbit(quorum: bool) -> Self {
        let url = std::env::var("TOWPATH_TEST_AMQP").expect("tests/run sets TOWPATH_TEST_AMQP");
        let options = RabbitOptions {
            brokers: vec![url.parse().unwrap()],
            quorum,
            trust: None,
            certificate: None,
            node: "test".into(),
            is_guest: false,
        };
        let bench = Self::on(Arc::new(Rabbit::start(options)));
        tokio::time::timeout(DEADLINE, bench.bus.connected())
            .await
            .expect("a connection");
        bench
    }

    fn queue(&self, name: &str, patterns: &[&str]) -> Queue {
        let bindings = patterns
            .iter()
            .map(|pattern| (Exchange::Data, format!("{}.{pattern}", self.word)));
        Queue::new(format!("Q.{}.{name}", self.word), bindings)
    }

    fn frame(&self, key: &str) -> Frame {
        let (body, key) = (key.to_owned().into(), format!("{}.{key}", self.word));
        Frame {
            exchange: Exchange::Data,
            key,
            headers: BTreeMap::new(),
            body,
            expires: None,
        }
    }

    async fn send(&self, keys: &[&str]) {
        self.bus
            .publish(&keys.iter().map(|key| self.frame(key)).collect::<Vec<_>>())
            .await
            .unwrap();
    }

    async fn read(&self, queue: &Queue) -> Deliveries {
        self.bus.consume(queue).await.unwrap()
    }
}

async fn next(deliveries: &mut Deliveries) -> Delivery {
    tokio::time::timeout(DEADLINE, deliveries.next())
        .await
        .expect("a delivery in time")
        .expect("an open stream")
}

/// The bodies that come before one that says "end".
async fn until_end(deliveries: &mut Deliveries) -> Vec<String> {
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

async fn topics_route_by_star_and_hash(bench: Bench) {
    let mut one = bench.read(&bench.queue("one", &["a.*", "end"])).await;
    let mut any = bench
        .read(&bench.queue("any", &["a.#", "#.c", "end"]))
        .await;
    bench
        .send(&["a", "a.b", "a.b.c", "b.c", "b", "温.c", "end"])
        .await;
    assert_eq!(until_end(&mut one).await, ["a.b"]);
    assert_eq!(
        until_end(&mut any).await,
        ["a", "a.b", "a.b.c", "b.c", "温.c"]
    );
}

async fn exchanges_are_apart(bench: Bench) {
    let mut deliveries = bench.read(&bench.queue("q", &["#"])).await;
    bench
        .bus
        .publish(&[Frame {
            exchange: Exchange::Status,
            ..bench.frame("status")
        }])
        .await
        .unwrap();
    bench.send(&["data", "end"]).await;
    assert_eq!(until_end(&mut deliveries).await, ["data"]);
}

async fn the_largest_frame_arrives_as_sent(bench: Bench) {
    let mut deliveries = bench.read(&bench.queue("q", &["#"])).await;
    let body = (0..MAX_MESSAGE).map(|n| (n % 251) as u8).collect();
    let frame = Frame {
        body,
        headers: [("note".into(), "温".into())].into(),
        ..bench.frame("big")
    };
    bench
        .bus
        .publish(std::slice::from_ref(&frame))
        .await
        .unwrap();
    assert!(next(&mut deliveries).await.frame == frame);
}

async fn order_is_kept(bench: Bench) {
    let mut deliveries = bench.read(&bench.queue("q", &["#"])).await;
    let keys: Vec<_> = (0..500).map(|n| n.to_string()).collect();
    bench
        .send(
            &keys
                .iter()
                .map(String::as_str)
                .chain(["end"])
                .collect::<Vec<_>>(),
        )
        .await;
    assert_eq!(until_end(&mut deliveries).await, keys);
}

async fn only_a_forgotten_delivery_comes_back(bench: Bench) {
    let mut deliveries = bench
        .read(&Queue {
            prefetch: 1,
            ..bench.queue("q", &["#"])
        })
        .await;
    bench.send(&["handled", "forgotten"]).await;
    next(&mut deliveries).await.ack.done();
    drop(next(&mut deliveries).await);
    let again = next(&mut deliveries).await;
    assert_eq!(again.frame.body, "forgotten");
    again.ack.done();
    bench.send(&["end"]).await;
    assert!(until_end(&mut deliveries).await.is_empty());
}

async fn a_queue_outlives_its_reader(bench: Bench) {
    let queue = bench.queue("q", &["#"]);
    drop(bench.read(&queue).await);
    bench.send(&["kept"]).await;
    assert_eq!(next(&mut bench.read(&queue).await).await.frame.body, "kept");
}

async fn a_busy_reader_leaves_the_rest_to_another(bench: Bench) {
    let queue = Queue {
        prefetch: 1,
        ..bench.queue("q", &["#"])
    };
    let mut busy = bench.read(&queue).await;
    bench.send(&["first", "second", "third", "end"]).await;
    let held = next(&mut busy).await;
    assert_eq!(held.frame.body, "first");
    assert_eq!(
        until_end(&mut bench.read(&queue).await).await,
        ["second", "third"]
    );
}

async fn a_full_queue_drops_its_oldest(bench: Bench) {
    let by_count = Queue {
        max_messages: 3,
        prefetch: 1,
        ..bench.queue("count", &["#"])
    };
    let by_bytes = Queue {
        max_bytes: 5,
        prefetch: 1,
        ..bench.queue("bytes", &["#"])
    };
    let mut readers = [bench.read(&by_count).await, bench.read(&by_bytes).await];
    bench.send(&["held"]).await;
    let held = [next(&mut readers[0]).await, next(&mut readers[1]).await];
    bench.send(&["1", "2", "3", "4", "5", "end"]).await;
    for (held, reader) in held.into_iter().zip(&mut readers) {
        held.ack.done();
        assert_eq!(until_end(reader).await, ["4", "5"]);
    }
}

async fn a_message_that_may_expire_arrives_before_then(bench: Bench) {
    let mut deliveries = bench.read(&bench.queue("q", &["#"])).await;
    let fresh = Frame {
        expires: Some(DEADLINE),
        ..bench.frame("fresh")
    };
    bench
        .bus
        .publish(&[fresh, bench.frame("end")])
        .await
        .unwrap();
    assert_eq!(until_end(&mut deliveries).await, ["fresh"]);
}

async fn readers_are_counted(bench: Bench) {
    let queue = bench.queue("q", &["#"]);
    assert!(bench.bus.readers(&queue.name).await.is_err());
    let _both = (bench.read(&queue).await, bench.read(&queue).await);
    assert_eq!(bench.bus.readers(&queue.name).await, Ok(2));
}

async fn deleting_a_queue_ends_its_stream_and_its_messages(bench: Bench) {
    let queue = Queue {
        prefetch: 1,
        ..bench.queue("q", &["#"])
    };
    let mut deliveries = bench.read(&queue).await;
    bench.send(&["held", "lost"]).await;
    let _held = next(&mut deliveries).await;
    bench.bus.delete(&queue.name).await.unwrap();
    assert!(
        tokio::time::timeout(DEADLINE, deliveries.next())
            .await
            .unwrap()
            .is_none()
    );
    bench.bus.delete(&queue.name).await.unwrap();

    bench.send(&["unrouted"]).await;
    let mut deliveries = bench.read(&queue).await;
    bench.send(&["end"]).await;
    assert!(until_end(&mut deliveries).await.is_empty());
}

async fn each_frame_that_is_handed_over_has_its_fate(bench: Bench) {
    let queue = Queue {
        refuses: true,
        max_messages: 3,
        ..bench.queue("q", &["a", "end"])
    };
    drop(bench.read(&queue).await);
    while bench.bus.readers(&queue.name).await.unwrap() > 0 {}
    let hand_over = async |keys: &[&str]| {
        bench
            .bus
            .hand_over(&Vec::from_iter(keys.iter().map(|key| bench.frame(key))))
            .await
            .unwrap()
    };
    assert_eq!(
        hand_over(&["a", "b", "end", "b"]).await,
        [Fate::Taken, Fate::Unrouted, Fate::Taken, Fate::Unrouted]
    );
    // A quorum queue may take a few too many.
    let mut taken = 0;
    while hand_over(&["a"]).await == [Fate::Taken] {
        taken += 1;
        assert!(taken < 1000, "it never refuses");
    }
    assert_eq!(until_end(&mut bench.read(&queue).await).await, ["a"]);
    bench
        .bus
        .unbind(&queue.name, &queue.bindings[0])
        .await
        .unwrap();
    assert_eq!(hand_over(&["a"]).await, [Fate::Unrouted]);
}

/// The embedded bus has no queue that outlives its node.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn rabbitmq_removes_an_abandoned_queue_but_not_one_that_is_read_or_lasting() {
    for quorum in [false, true] {
        let bench = Bench::rabbit(quorum).await;
        let briefly = Some(Duration::from_secs(1));
        let [read, lasting, abandoned] =
            [("read", briefly), ("lasting", None), ("abandoned", briefly)].map(
                |(name, abandoned_after)| Queue {
                    abandoned_after,
                    ..bench.queue(name, &[name])
                },
            );
        let _reader = bench.read(&read).await;
        drop((bench.read(&lasting).await, bench.read(&abandoned).await));
        let removal = async {
            while bench.bus.readers(&abandoned.name).await.is_ok() {
                // Asking counts as a use.
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::time::timeout(DEADLINE, removal)
            .await
            .expect("its removal");
        let fates = bench
            .bus
            .hand_over(&["read", "lasting", "abandoned"].map(|key| bench.frame(key)))
            .await;
        assert_eq!(fates.unwrap(), [Fate::Taken, Fate::Taken, Fate::Unrouted]);
    }
}

macro_rules! conformance {
    ($($case:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                super::$case(super::Bench::on(std::sync::Arc::new(super::Embedded::default()))).await;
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
                super::$case(super::Bench::rabbit($quorum).await).await;
            })*
        }
    };
}

conformance!(
    topics_route_by_star_and_hash,
    exchanges_are_apart,
    readers_are_counted,
    the_largest_frame_arrives_as_sent,
    order_is_kept,
    only_a_forgotten_delivery_comes_back,
    a_queue_outlives_its_reader,
    a_busy_reader_leaves_the_rest_to_another,
    a_full_queue_drops_its_oldest,
    each_frame_that_is_handed_over_has_its_fate,
    a_message_that_may_expire_arrives_before_then,
    deleting_a_queue_ends_its_stream_and_its_messages,
);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ: run tests/run"]
async fn a_reader_that_is_given_up_while_it_starts_takes_no_messages() {
    let bench = Bench::rabbit(false).await;
    let queue = bench.queue("q", &["#"]);
    // Each attempt is given up one answer of the broker later than the one before.
    for answers in 0.. {
        let mut starting = bench.bus.consume(&queue);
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
    let no_reader = async { while bench.bus.readers(&queue.name).await != Ok(0) {} };
    tokio::time::timeout(DEADLINE, no_reader)
        .await
        .expect("no reader left");
}
