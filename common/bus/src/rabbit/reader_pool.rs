//! Room for any number of readers.
//!
//! Each reader has a channel of its own, and a broker allows a connection only so many: 2,047 by default. So readers
//! are spread over as many connections as they need.

use std::sync::Arc;

use lapin::{Channel, Connection};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use towpath_wire::cause;

use crate::Error;

/// How many of a connection's channels one kind of work may hold. The rest are for short calls, and for channels
/// that are still closing.
pub(super) fn channel_budget(connection: &Connection) -> usize {
    (usize::from(connection.configuration().channel_max()) / 2).max(1)
}

/// A channel for one reader. Its place on the connection is free again when this is dropped.
pub(super) struct ReaderChannel {
    pub(super) channel: Channel,
    _slot: Option<OwnedSemaphorePermit>,
}

impl From<Channel> for ReaderChannel {
    fn from(channel: Channel) -> Self {
        Self {
            channel,
            _slot: None,
        }
    }
}

pub(super) struct ReaderPool {
    /// Each connection, with its free places.
    connections: std::sync::Mutex<Vec<(Arc<Connection>, Arc<Semaphore>)>>,
    /// Held while a place is sought, so that a crowd of readers opens only the connections that it needs.
    allocating: Mutex<()>,
}

impl ReaderPool {
    pub(super) fn new(first: Arc<Connection>) -> Self {
        let readers = Self {
            connections: Default::default(),
            allocating: Mutex::default(),
        };
        readers.add(first);
        readers
    }

    fn connections(&self) -> std::sync::MutexGuard<'_, Vec<(Arc<Connection>, Arc<Semaphore>)>> {
        self.connections
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn add(&self, connection: Arc<Connection>) {
        let places = Arc::new(Semaphore::new(channel_budget(&connection)));
        self.connections().push((connection, places));
    }

    fn free_slot(&self) -> Option<(Arc<Connection>, OwnedSemaphorePermit)> {
        let connections = self.connections();
        connections.iter().find_map(|(connection, places)| {
            Some((connection.clone(), places.clone().try_acquire_owned().ok()?))
        })
    }

    /// `connect` is awaited only if every connection is full.
    pub(super) async fn channel(
        &self,
        connect: impl Future<Output = Result<Connection, Error>>,
    ) -> Result<ReaderChannel, Error> {
        let seeking = self.allocating.lock().await;
        let mut found = self.free_slot();
        if found.is_none() {
            let refused = |why: Error| {
                Error(cause!(
                    "broker-needs-connection",
                    "so many queues need one more connection to the broker: {why}",
                    why
                ))
            };
            self.add(Arc::new(connect.await.map_err(refused)?));
            found = self.free_slot();
        }
        drop(seeking);
        let (connection, place) = found.expect("a new connection has a free place");
        Ok(ReaderChannel {
            channel: connection.create_channel().await?,
            _slot: Some(place),
        })
    }

    pub(super) fn all_connections(&self) -> Vec<Arc<Connection>> {
        self.connections()
            .iter()
            .map(|(connection, _)| connection.clone())
            .collect()
    }

    pub(super) fn are_connected(&self) -> bool {
        self.connections()
            .iter()
            .all(|(connection, _)| connection.status().connected())
    }
}
