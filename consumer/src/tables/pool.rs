//! The connections that a subscription's feeds share, so that a thousand sources need only a few.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::sync::{Mutex as AsyncMutex, Semaphore, SemaphorePermit};
use towpath_config::DatabaseUrl;
use towpath_node::lock;
use towpath_sql::{Access, Database};
use towpath_wire::cause;

const SIZE: usize = 4;
/// A firewall forgets a connection that has been silent for long, and tells neither end.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct ConnectionPool {
    places: Semaphore,
    idle: Mutex<Vec<(Database, Instant)>>,
    /// Two feeds must not make one table at once.
    pub(super) preparing: AsyncMutex<()>,
}

/// If it is dropped and not released, its connection is closed, and with that any transaction.
pub(super) struct PooledConnection<'a> {
    pub(super) db: Database,
    pool: &'a ConnectionPool,
    _place: SemaphorePermit<'a>,
}

impl Default for ConnectionPool {
    fn default() -> Self {
        Self {
            places: Semaphore::new(SIZE),
            idle: Mutex::default(),
            preparing: AsyncMutex::default(),
        }
    }
}

impl ConnectionPool {
    pub(super) async fn lease(&self, url: &DatabaseUrl) -> Result<PooledConnection<'_>> {
        let _place = self.places.acquire().await?;
        lock(&self.idle).retain(|(db, since)| since.elapsed() < IDLE_TIMEOUT && !db.is_stale());
        let idle = lock(&self.idle).pop();
        let db = match idle {
            Some((db, _)) => db,
            None => Database::open(url.with_password(), Access::Write)
                .await
                .with_context(|| cause!("cannot-open", "cannot open {path}", path = url))?,
        };
        Ok(PooledConnection {
            db,
            pool: self,
            _place,
        })
    }

    /// What has broken one connection has likely broken all.
    pub(super) fn clear(&self) {
        lock(&self.idle).clear();
    }
}

impl PooledConnection<'_> {
    pub(super) fn release(self) {
        lock(&self.pool.idle).push((self.db, Instant::now()));
    }
}
