//! An AMQP client that shares no code with Towpath. It listens in on one producer, and can speak in its name.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::eventually;

pub(crate) struct Spy {
    source: String,
    /// Each item of each message, with the message's `kind`, `source` and routing `key` added.
    /// A batch of rows is there as a whole.
    seen: Arc<Mutex<Vec<Value>>>,
    channel: Channel,
    connection: Connection,
    runtime: Runtime,
}

impl Spy {
    pub(crate) fn start(broker: &str, source: String) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let seen = Arc::<Mutex<Vec<Value>>>::default();
        let bindings = [
            ("towpath.data", format!("{source}.#")),
            ("towpath.status", format!("*.receipt.{source}.*")),
        ];
        let (connection, channel, mut deliveries) = runtime.block_on(async {
            let connection = Connection::connect(broker, Default::default())
                .await
                .unwrap();
            let channel = connection.create_channel().await.unwrap();
            channel.confirm_select(Default::default()).await.unwrap();
            let deliveries = listen(&channel, &bindings, true).await;
            (connection, channel, deliveries)
        });
        let record = seen.clone();
        runtime.spawn(async move {
            while let Some(Ok(delivery)) = deliveries.next().await {
                let message: Value = serde_json::from_slice(&delivery.data).unwrap_or_default();
                let batch = (message["kind"] == "rows").then(|| vec![message.clone()]);
                for mut item in message["items"]
                    .as_array()
                    .cloned()
                    .or(batch)
                    .unwrap_or_default()
                {
                    for field in ["kind", "source", "epoch", "pin"] {
                        item[field] = message[field].clone();
                    }
                    item["key"] = delivery.routing_key.as_str().into();
                    record.lock().unwrap().push(item);
                }
            }
        });
        Self {
            source,
            seen,
            channel,
            connection,
            runtime,
        }
    }

    /// The items seen so far that have all the fields of `pattern`.
    pub(crate) fn all(&self, pattern: Value) -> Vec<Value> {
        let matches = |item: &&Value| {
            pattern
                .as_object()
                .unwrap()
                .iter()
                .all(|(field, value)| item[field] == *value)
        };
        self.seen
            .lock()
            .unwrap()
            .iter()
            .filter(matches)
            .cloned()
            .collect()
    }

    /// Waits for at least `count` such items.
    #[track_caller]
    pub(crate) fn wait_for(&self, count: usize, pattern: Value) -> Vec<Value> {
        eventually(&format!("{count} of {pattern}"), || {
            let last = || {
                Vec::from_iter(
                    self.all(json!({}))
                        .into_iter()
                        .rev()
                        .take(10)
                        .map(|item| format!("{item:.300}", item = item.to_string())),
                )
            };
            Some(self.all(pattern.clone()))
                .filter(|found| found.len() >= count)
                .ok_or_else(last)
        })
    }

    #[track_caller]
    pub(crate) fn notice(&self, path: &str) -> Value {
        self.wait_for(1, json!({ "kind": "files", "path": path }))
            .remove(0)
    }

    #[track_caller]
    pub(crate) fn receipt(&self, path: &str, outcome: &str) -> Value {
        self.wait_for(1, json!({ "outcome": outcome, "path": path }))
            .remove(0)
    }

    /// Publishes on the share's own routing key.
    pub(crate) fn publish(&self, body: impl ToString) {
        self.publish_many(1, body);
    }

    pub(crate) fn publish_many(&self, count: usize, body: impl ToString) {
        self.send(
            "towpath.data",
            &format!("{}.grid", self.source),
            count,
            &body.to_string(),
        );
    }

    /// Publishes a status message in the name of the first word of `key`.
    pub(crate) fn report(&self, key: &str, mut message: Value) {
        (message["v"], message["source"]) = (1.into(), key.split('.').next().into());
        self.send("towpath.status", key, 1, &message.to_string());
    }

    /// Takes all that waits in a queue, and publishes again what `keep` leaves of each body.
    pub(crate) fn meddle(&self, queue: &str, mut keep: impl FnMut(usize, &mut Vec<u8>) -> bool) {
        self.runtime.block_on(async {
            let (mut all, no_ack) = (Vec::new(), BasicGetOptions { no_ack: true });
            while let Some(message) = self.channel.basic_get(queue.into(), no_ack).await.unwrap() {
                all.push(message.delivery);
            }
            for (place, mut one) in all.into_iter().enumerate() {
                if keep(place, &mut one.data) {
                    let publish = self.channel.basic_publish(
                        one.exchange,
                        one.routing_key,
                        Default::default(),
                        &one.data,
                        one.properties,
                    );
                    publish.await.unwrap().await.unwrap();
                }
            }
        });
    }

    /// The bodies that wait in a queue. They stay there.
    pub(crate) fn peek(&self, queue: &str) -> String {
        self.runtime.block_on(async {
            let (channel, mut bodies) = (
                self.connection.create_channel().await.unwrap(),
                String::new(),
            );
            while let Some(message) = channel
                .basic_get(queue.into(), Default::default())
                .await
                .unwrap()
            {
                bodies += &String::from_utf8_lossy(&message.delivery.data);
            }
            channel.close(200, "done".into()).await.unwrap();
            bodies
        })
    }

    pub(crate) fn send(&self, exchange: &str, key: &str, count: usize, body: &str) {
        self.runtime.block_on(async {
            let mut confirms = Vec::new();
            for _ in 0..count {
                let (exchange, key) = (exchange.into(), key.into());
                let publish = self.channel.basic_publish(
                    exchange,
                    key,
                    Default::default(),
                    body.as_bytes(),
                    BasicProperties::default(),
                );
                confirms.push(publish.await.unwrap());
            }
            futures_util::future::try_join_all(confirms).await.unwrap();
        });
    }

    /// Publishes a notice as the producer would.
    pub(crate) fn announce(&self, epoch: &Value, items: Value) {
        self.publish(json!({ "v": 1, "kind": "files", "source": self.source, "share": "grid", "epoch": epoch, "items": items }));
    }

    /// Keeps the share's notices from a queue for as long as `meanwhile` runs. Its consumer notices nothing.
    pub(crate) fn unbind(&self, queue: &str, meanwhile: impl FnOnce()) {
        self.without_binding(
            queue,
            "towpath.data",
            &format!("{}.grid.#", self.source),
            meanwhile,
        );
    }

    /// Removes one binding of a queue for as long as `meanwhile` runs.
    pub(crate) fn without_binding(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        meanwhile: impl FnOnce(),
    ) {
        let none = FieldTable::default;
        let unbind = self
            .channel
            .queue_unbind(queue.into(), exchange.into(), key.into(), none());
        self.runtime.block_on(unbind).unwrap();
        meanwhile();
        let bind = self.channel.queue_bind(
            queue.into(),
            exchange.into(),
            key.into(),
            Default::default(),
            none(),
        );
        self.runtime.block_on(bind).unwrap();
    }

    /// Makes a queue that refuses these messages until it is purged, and returns its name.
    pub(crate) fn full_queue(&self, exchange: &str, key: &str) -> String {
        let (queue, mut limits) = (format!("full.{}", self.source), FieldTable::default());
        limits.insert("x-max-length".into(), 1.into());
        limits.insert(
            "x-overflow".into(),
            AMQPValue::LongString("reject-publish".into()),
        );
        let declare =
            self.channel
                .queue_declare((*queue).into(), QueueDeclareOptions::exclusive(), limits);
        self.runtime.block_on(declare).unwrap();
        self.send("", &queue, 1, "filling");
        let (exchange, key) = (exchange.into(), key.into());
        let bind = self.channel.queue_bind(
            (*queue).into(),
            exchange,
            key,
            Default::default(),
            Default::default(),
        );
        self.runtime.block_on(bind).unwrap();
        queue
    }

    /// Makes a queue of this name that nobody else can use.
    pub(crate) fn occupy(&self, queue: &str) {
        let declare = self.channel.queue_declare(
            queue.into(),
            QueueDeclareOptions::exclusive(),
            Default::default(),
        );
        self.runtime.block_on(declare).unwrap();
    }

    pub(crate) fn purge(&self, queue: &str) -> u32 {
        self.runtime
            .block_on(self.channel.queue_purge(queue.into(), Default::default()))
            .unwrap()
    }

    pub(crate) fn delete(&self, queue: &str) {
        self.runtime
            .block_on(self.channel.queue_delete(queue.into(), Default::default()))
            .unwrap();
    }

    pub(crate) fn has_exchange(&self, exchange: &str) -> bool {
        self.runtime.block_on(async {
            let channel = self.connection.create_channel().await.unwrap();
            let passive = ExchangeDeclareOptions {
                passive: true,
                ..Default::default()
            };
            let found = channel.exchange_declare(
                exchange.into(),
                ExchangeKind::Fanout,
                passive,
                FieldTable::default(),
            );
            found.await.is_ok() && channel.close(200, "done".into()).await.is_ok()
        })
    }

    /// How many messages wait in a queue. `None` if there is no such queue.
    pub(crate) fn depth(&self, queue: &str) -> Option<u32> {
        self.runtime.block_on(async {
            let (channel, passive) = (
                self.connection.create_channel().await.unwrap(),
                QueueDeclareOptions {
                    passive: true,
                    ..Default::default()
                },
            );
            let depth = channel
                .queue_declare(queue.into(), passive, FieldTable::default())
                .await
                .ok()?
                .message_count();
            channel.close(200, "done".into()).await.unwrap();
            Some(depth)
        })
    }

    /// Takes a message and never acknowledges it. Returns when the broker has lost patience with that.
    pub(crate) fn outlast_the_ack_timeout(&self) {
        let channel = self
            .runtime
            .block_on(self.connection.create_channel())
            .unwrap();
        let _deliveries = self.runtime.block_on(listen(
            &channel,
            &[("towpath.data", format!("{}.#", self.source))],
            false,
        ));
        self.publish(json!({ "v": 1, "kind": "of-a-later-release", "source": self.source }));
        super::until("the broker to close the channel", || {
            !channel.status().connected()
        });
    }
}

pub(super) async fn listen(
    channel: &Channel,
    bindings: &[(&str, String)],
    no_ack: bool,
) -> lapin::Consumer {
    let exclusive = QueueDeclareOptions {
        exclusive: true,
        ..Default::default()
    };
    let queue = channel
        .queue_declare("".into(), exclusive, FieldTable::default())
        .await
        .unwrap()
        .name()
        .clone();
    for (exchange, pattern) in bindings {
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        channel
            .exchange_declare(
                (*exchange).into(),
                ExchangeKind::Topic,
                durable,
                FieldTable::default(),
            )
            .await
            .unwrap();
        let bind = channel.queue_bind(
            queue.clone(),
            (*exchange).into(),
            pattern.as_str().into(),
            Default::default(),
            FieldTable::default(),
        );
        bind.await.unwrap();
    }
    let options = BasicConsumeOptions {
        no_ack,
        ..Default::default()
    };
    channel
        .basic_consume(queue, "".into(), options, FieldTable::default())
        .await
        .unwrap()
}
