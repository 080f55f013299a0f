//! The bus: topic exchanges and bounded queues, on RabbitMQ or in memory.
//!
//! A bus carries [`Frame`]s and knows nothing of what they say. `tests/conformance.rs` holds both
//! implementations to the promises made on [`Bus`].

mod embedded;
mod rabbit;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use towpath_wire::{Binding, Cause, Frame, Queue, status::BrokerStatus};

pub use embedded::Embedded;
pub use rabbit::{ClientCertificate, Guest, Operation, Rabbit, RabbitOptions, try_operations};

/// A call to a broker that is connected and does not answer fails after half a minute, and [`Bus::status`] says so.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Succeeds when every queue that is bound to a frame's key has taken it, even if none is.
    /// Frames keep their order. After an error, any number of them may have been delivered.
    /// While the broker is away this fails; while it is overloaded this waits.
    async fn publish(&self, frames: &[Frame]) -> Result<(), Error>;

    /// Like [`Self::publish`], for frames that are each meant for one queue. It tells what became of each.
    async fn hand_over(&self, frames: &[Frame]) -> Result<Vec<Fate>, Error>;

    /// Makes and binds the queue if need be, and reads it. The stream ends when the connection is
    /// lost or the queue is deleted; the caller then calls this again. A message can come twice.
    async fn consume(&self, queue: &Queue) -> Result<Deliveries, Error>;

    /// Takes away a binding that an earlier reader made.
    async fn unbind(&self, queue: &str, binding: &Binding) -> Result<(), Error>;

    /// Removes a queue with all that it holds. That it does not exist is no error.
    async fn delete(&self, queue: &str) -> Result<(), Error>;

    /// How many are reading a queue that exists.
    async fn readers(&self, queue: &str) -> Result<u32, Error>;

    /// Waits until the next call has a chance to succeed.
    async fn connected(&self);

    fn status(&self) -> BrokerStatus;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Taken,
    /// No queue is bound to its key.
    Unrouted,
    /// Its queue is full.
    Refused,
}

pub type SharedBus = Arc<dyn Bus>;
pub type Deliveries = BoxStream<'static, Delivery>;

/// The cause in plain words, with a remedy where one is known. It never holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(Cause);

pub struct Delivery {
    pub frame: Frame,
    pub ack: Ack,
}

/// The duty to say that a message was handled. If it is dropped, the message comes again.
#[must_use]
pub struct Ack(Option<Box<dyn FnOnce(bool) + Send + Sync>>);

impl Ack {
    fn new(settle: impl FnOnce(bool) + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(settle)))
    }

    /// Has `then` called if the message is handled.
    pub fn and_then(self, then: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self::new(|handled| {
            if handled {
                then();
                self.done();
            }
        })
    }

    pub fn done(mut self) {
        if let Some(settle) = self.0.take() {
            settle(true);
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        if let Some(settle) = self.0.take() {
            settle(false);
        }
    }
}
