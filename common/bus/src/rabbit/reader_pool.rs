//! Spreads the readers of queues over as many AMQP connections as they need.
//!
//! Each reader has a channel of its own, and a broker limits the channels of one connection, by
//! default to 2,047.

use std::sync::Arc;

use lapin::{Channel, Connection};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use towpath_wire::cause;

use crate::BusError;

/// How many of a connection's channels one kind of work may hold. The rest are for short calls, and
/// for channels that are still closing.
pub(super) fn channel_budget(connection: &Connection) -> usize {
    (usize::from(connection.configuration().channel_max()) / 2).max(1)
}

/// A channel for one reader. Its slot on the connection is free again when this is dropped.
pub(super) struct ReaderChannel {
    pub(super) channel: Channel,
    _slot: Option<OwnedSemaphorePermit>,
}

/// Wraps a channel that was opened outside the pool, and so has no slot.
impl From<Channel> for ReaderChannel {
    fn from(channel: Channel) -> Self {
        Self {
            channel,
            _slot: None,
        }
    }
}

/// A connection, with one permit for each further reader that it has room for.
struct ReaderConnection {
    connection: Arc<Connection>,
    slots: Arc<Semaphore>,
}

/// The connections on which queues are read. The pool grows, and never shrinks.
pub(super) struct ReaderPool {
    connections: std::sync::Mutex<Vec<ReaderConnection>>,
    /// Held while a slot is found, so that many readers at once open only the connections they
    /// need.
    allocating: Mutex<()>,
}

impl ReaderPool {
    pub(super) fn new(first: Arc<Connection>) -> Self {
        let pool = Self {
            connections: Default::default(),
            allocating: Mutex::default(),
        };
        pool.add(first);
        pool
    }

    fn connections(&self) -> std::sync::MutexGuard<'_, Vec<ReaderConnection>> {
        towpath_runtime::lock(&self.connections)
    }

    fn add(&self, connection: Arc<Connection>) {
        let slots = Arc::new(Semaphore::new(channel_budget(&connection)));
        self.connections()
            .push(ReaderConnection { connection, slots });
    }

    fn free_slot(&self) -> Option<(Arc<Connection>, OwnedSemaphorePermit)> {
        let connections = self.connections();
        connections.iter().find_map(|pooled| {
            let slot = pooled.slots.clone().try_acquire_owned().ok()?;
            Some((pooled.connection.clone(), slot))
        })
    }

    /// Opens a channel for a reader. `connect` is awaited only if every connection is full.
    pub(super) async fn channel(
        &self,
        connect: impl Future<Output = Result<Connection, BusError>>,
    ) -> Result<ReaderChannel, BusError> {
        let allocating = self.allocating.lock().await;
        let mut found = self.free_slot();
        if found.is_none() {
            let refused = |why: BusError| {
                BusError(cause!(
                    "broker-needs-connection",
                    "so many queues need one more connection to the broker: {why}",
                    why
                ))
            };
            self.add(Arc::new(connect.await.map_err(refused)?));
            found = self.free_slot();
        }
        drop(allocating);
        let (connection, slot) = found.expect("a new connection has a free place");
        Ok(ReaderChannel {
            channel: connection.create_channel().await?,
            _slot: Some(slot),
        })
    }

    pub(super) fn all_connections(&self) -> Vec<Arc<Connection>> {
        self.connections()
            .iter()
            .map(|pooled| pooled.connection.clone())
            .collect()
    }

    pub(super) fn are_connected(&self) -> bool {
        self.connections()
            .iter()
            .all(|pooled| pooled.connection.status().connected())
    }
}
