//! The bus: topic exchanges and bounded queues, on RabbitMQ or in memory.
//!
//! A bus carries [`Frame`]s, and knows nothing about their contents.
//!
//! # Invariants
//!
//! - A publish succeeds only when the broker has confirmed it.
//! - A delivery that is not acknowledged comes back.
//! - No error holds a password.
//!
//! # Where to start
//!
//! The trait [`Bus`], below, is the contract. `embedded` implements it in memory and is the short
//! one to read. `rabbit` implements it on RabbitMQ, and also has the client for other systems'
//! brokers. `tests/conformance.rs` runs the same cases against both implementations.

mod ack;
mod embedded;
mod rabbit;

use std::sync::Arc;

pub use ack::Ack;
use async_trait::async_trait;
pub use embedded::EmbeddedBus;
use futures_util::stream::BoxStream;
pub use rabbit::{
    BrokerOperation, ClientCertificate, ExternalBroker, RabbitBus, RabbitOptions, check_permissions,
};
use towpath_wire::status::BrokerStatus;
use towpath_wire::{Binding, Cause, Frame, Queue};

/// A message broker. If the broker is connected and does not answer, a call fails after about half
/// a minute, and [`Bus::status`] reports that.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Publishes frames in order. Succeeds when every queue that is bound to a frame's key has
    /// accepted it, even if there is no such queue.
    ///
    /// After an error, any number of the frames may have been delivered. The call fails while the
    /// broker is away, and waits while the broker is overloaded.
    async fn publish(&self, frames: &[Frame]) -> Result<(), BusError>;

    /// Like [`Self::publish`], for frames that are each meant for one queue. Returns the outcome of
    /// each frame, so a queue that is full or missing is not an error.
    async fn publish_each(&self, frames: &[Frame]) -> Result<Vec<PublishOutcome>, BusError>;

    /// Creates and binds the queue if need be, and reads it. A message can come twice. The stream
    /// ends when the connection is lost or the queue is deleted, and the caller then calls again.
    async fn consume(&self, queue: &Queue) -> Result<DeliveryStream, BusError>;

    /// Removes a binding that an earlier call of [`Self::consume`] made.
    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<(), BusError>;

    /// Deletes a queue with all its messages. Succeeds if the queue does not exist.
    async fn delete(&self, queue: &str) -> Result<(), BusError>;

    /// Counts the readers of a queue. Fails if the queue does not exist, or if the count cannot be
    /// trusted yet.
    async fn reader_count(&self, queue: &str) -> Result<u32, BusError>;

    /// Waits until there is a connection, so that the next call has a chance to succeed.
    async fn connected(&self);

    /// The state of the connection, for `towpath status`.
    fn status(&self) -> BrokerStatus;
}

pub type SharedBus = Arc<dyn Bus>;

/// What the broker did with one published frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublishOutcome {
    /// A queue has accepted the frame.
    Accepted,
    /// No queue is bound to the frame's key.
    Unrouted,
    /// The frame's queue is full.
    Refused,
}

/// The messages of one queue, as they arrive.
pub type DeliveryStream = BoxStream<'static, Delivery>;

/// A received message, and the means to acknowledge it.
pub struct Delivery {
    pub frame: Frame,
    pub ack: Ack,
}

/// Why a call to the bus failed, in plain words and with a remedy where one is known.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BusError(Cause);
