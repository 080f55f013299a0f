//! Whoever runs the broker: an AMQP client that hears every message on every exchange, and can send any again.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use lapin::{BasicProperties, Channel, Connection};
use tokio::runtime::Runtime;

use super::eventually;
use super::spy::listen;

#[derive(Clone, Debug)]
pub(crate) struct Heard {
    pub(crate) exchange: String,
    pub(crate) key: String,
    pub(crate) properties: BasicProperties,
    pub(crate) body: Vec<u8>,
}

pub(crate) struct Tap {
    heard: Arc<Mutex<Vec<Heard>>>,
    channel: Channel,
    _connection: Connection,
    runtime: Runtime,
}

impl Tap {
    pub(crate) fn start(broker: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let all = [
            "towpath.data",
            "towpath.mail",
            "towpath.status",
            "towpath.control",
        ]
        .map(|one| (one, "#".into()));
        let (connection, channel, mut deliveries) = runtime.block_on(async {
            let connection = Connection::connect(broker, Default::default())
                .await
                .unwrap();
            let channel = connection.create_channel().await.unwrap();
            channel.confirm_select(Default::default()).await.unwrap();
            let deliveries = listen(&channel, &all, true).await;
            (connection, channel, deliveries)
        });
        let heard = Arc::<Mutex<Vec<Heard>>>::default();
        let record = heard.clone();
        runtime.spawn(async move {
            while let Some(Ok(one)) = deliveries.next().await {
                let (exchange, key) = (one.exchange.to_string(), one.routing_key.to_string());
                record.lock().unwrap().push(Heard {
                    exchange,
                    key,
                    properties: one.properties,
                    body: one.data,
                });
            }
        });
        Self {
            heard,
            channel,
            _connection: connection,
            runtime,
        }
    }

    /// All that it has heard, and all that the broker had by the time of this call.
    pub(crate) fn all(&self) -> Vec<Heard> {
        let key = format!("tap.{}", fastrand::u64(..));
        let (exchange, properties, body) = ("towpath.data".into(), Default::default(), Vec::new());
        self.send(&Heard {
            exchange,
            key: key.clone(),
            properties,
            body,
        });
        eventually("its own message", || {
            let heard = self.heard.lock().unwrap();
            heard
                .iter()
                .any(|one| one.key == key)
                .then(|| heard.clone())
                .ok_or("not yet")
        })
    }

    /// Those of the words that stand in any key, header or body.
    pub(crate) fn overheard<'a>(&self, words: &[&'a str]) -> Vec<&'a str> {
        let text = |one: &Heard| {
            format!(
                "{} {:?} {}\n",
                one.key,
                one.properties,
                String::from_utf8_lossy(&one.body)
            )
        };
        let all = String::from_iter(self.all().iter().map(text));
        words
            .iter()
            .copied()
            .filter(|word| all.contains(word))
            .collect()
    }

    pub(crate) fn send(
        &self,
        Heard {
            exchange,
            key,
            properties,
            body,
        }: &Heard,
    ) {
        let (exchange, key) = (exchange.as_str().into(), key.as_str().into());
        let publish =
            self.channel
                .basic_publish(exchange, key, Default::default(), body, properties.clone());
        self.runtime
            .block_on(async { publish.await.unwrap().await.unwrap() });
    }
}

/// Why the broker refuses this login to publish with a key, or to read a queue. It is empty if it does not.
pub(crate) fn refusal(login: &str, publish: Option<(&str, &str)>, read: Option<&str>) -> String {
    let attempt = async {
        let connection = Connection::connect(login, Default::default())
            .await
            .unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        if let Some((exchange, key)) = publish {
            channel
                .basic_publish(
                    exchange.into(),
                    key.into(),
                    Default::default(),
                    b"{}",
                    Default::default(),
                )
                .await?
                .await?;
        }
        if let Some(queue) = read {
            channel.basic_get(queue.into(), Default::default()).await?;
        }
        lapin::Result::Ok(())
    };
    Runtime::new()
        .unwrap()
        .block_on(attempt)
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}
