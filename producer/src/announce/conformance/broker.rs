//! A broker in memory, for either protocol, that lets the test respond to each publish of notices.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use towpath_bus::{Bus, BusError, DeliveryStream, EmbeddedBus, PublishOutcome};
use towpath_wire::status::BrokerStatus;
use towpath_wire::{Binding, Body, Frame, Queue, sr3};

use crate::announce::sr3::Sr3Broker;

/// All other messages and calls go straight to an embedded bus.
#[derive(Clone)]
pub(super) struct HoldingBroker {
    bus: Arc<EmbeddedBus>,
    publishes: mpsc::UnboundedSender<HeldPublish>,
}

/// A publish whose announcer is waiting for the broker's response.
pub(super) struct HeldPublish {
    paths: Vec<String>,
    is_confirmed: oneshot::Sender<bool>,
}

impl HeldPublish {
    /// Lets the publish succeed, and returns the paths that it has announced.
    pub(super) fn confirm(self) -> Vec<String> {
        self.is_confirmed.send(true).unwrap();
        self.paths
    }

    pub(super) fn fail(self) {
        self.is_confirmed.send(false).unwrap();
    }
}

impl HoldingBroker {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<HeldPublish>) {
        let (publishes, held) = mpsc::unbounded_channel();
        let bus = Arc::default();
        (Self { bus, publishes }, held)
    }

    /// Waits for the test's response, unless the publish announces no path.
    async fn hold(&self, paths: Vec<String>) -> Result<(), BusError> {
        if paths.is_empty() {
            return Ok(());
        }
        let (is_confirmed, response) = oneshot::channel();
        let _ = self.publishes.send(HeldPublish {
            paths,
            is_confirmed,
        });
        if response.await == Ok(true) {
            return Ok(());
        }
        // Only a bus can make a `BusError`, and any will do.
        Err(self.bus.reader_count("missing").await.unwrap_err())
    }
}

#[async_trait]
impl Sr3Broker for HoldingBroker {
    async fn connected(&self) -> Result<()> {
        Ok(())
    }

    async fn publish(&self, _: &str, notices: &[(String, Vec<u8>)]) -> Result<PublishOutcome> {
        let paths = notices
            .iter()
            .map(|(_, body)| sr3::decode(body).unwrap().path.to_string());
        self.hold(paths.collect()).await?;
        Ok(PublishOutcome::Accepted)
    }
}

#[async_trait]
impl Bus for HoldingBroker {
    async fn publish(&self, frames: &[Frame]) -> Result<(), BusError> {
        let mut paths = Vec::new();
        for frame in frames {
            if let Body::Files(notice) = towpath_wire::decode(frame).unwrap().body {
                paths.extend(notice.items.valid.iter().map(|item| item.path.to_string()));
            }
        }
        self.hold(paths).await?;
        self.bus.publish(frames).await
    }

    async fn publish_each(&self, frames: &[Frame]) -> Result<Vec<PublishOutcome>, BusError> {
        self.bus.publish_each(frames).await
    }

    async fn consume(&self, queue: &Queue) -> Result<DeliveryStream, BusError> {
        self.bus.consume(queue).await
    }

    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<(), BusError> {
        self.bus.unbind(queue, binding).await
    }

    async fn delete(&self, queue: &str) -> Result<(), BusError> {
        self.bus.delete(queue).await
    }

    async fn reader_count(&self, queue: &str) -> Result<u32, BusError> {
        self.bus.reader_count(queue).await
    }

    async fn connected(&self) {}

    fn status(&self) -> BrokerStatus {
        self.bus.status()
    }
}
