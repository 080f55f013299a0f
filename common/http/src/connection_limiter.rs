//! Limits how many connections a listener serves at once. The command socket uses this too.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towpath_platform::process::open_files_limit;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;

/// How long a peer has for a TLS handshake, for the head of a request, or for a command.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

const MAX_CONNECTIONS: u64 = 2048;
/// This many further connections are accepted only to be told why they are refused. Any beyond those
/// are closed at once.
const MAX_REFUSED: usize = 32;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct ConnectionLimiter {
    /// What the listener serves, for the log.
    service: Arc<str>,
    limit: usize,
    served: Arc<Semaphore>,
    refused: Arc<Semaphore>,
    warned_at: Arc<Mutex<Option<Instant>>>,
}

/// A connection counts against the limit for as long as it holds its permit.
#[derive(Clone)]
pub struct ConnectionPermit {
    /// If this is set, the connection must be told so and then closed.
    pub refusal: Option<String>,
    _slot: Arc<OwnedSemaphorePermit>,
}

impl ConnectionLimiter {
    pub fn new(service: &str) -> Self {
        // A download holds a file open too, and the node's own work must not run out of descriptors.
        let limit = MAX_CONNECTIONS.min(open_files_limit() / 8) as usize;
        Self {
            service: service.into(),
            limit,
            served: Arc::new(Semaphore::new(limit)),
            refused: Arc::new(Semaphore::new(MAX_REFUSED)),
            warned_at: Arc::default(),
        }
    }

    /// Counts a new connection. Returns `None` if the connection must be closed at once.
    pub fn admit(&self) -> Option<ConnectionPermit> {
        if let Ok(slot) = self.served.clone().try_acquire_owned() {
            return Some(ConnectionPermit {
                refusal: None,
                _slot: slot.into(),
            });
        }
        self.warn_now_and_then();
        let slot = self.refused.clone().try_acquire_owned().ok()?;
        let why = format!(
            "the node has {} connections, which is the limit; try again later",
            self.limit
        );
        Some(ConnectionPermit {
            refusal: Some(why),
            _slot: slot.into(),
        })
    }

    fn warn_now_and_then(&self) {
        let mut warned_at = lock(&self.warned_at);
        if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!(
                "serving {}: more than {} connections at once are refused",
                self.service,
                self.limit
            );
        }
    }
}
