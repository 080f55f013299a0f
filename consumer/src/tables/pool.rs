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
const MOST_IDLE: Duration = Duration::from_secs(60);

pub(crate) struct Pool {
    places: Semaphore,
    idle: Mutex<Vec<(Database, Instant)>>,
    /// Two feeds must not make one table at once.
    pub(super) preparing: AsyncMutex<()>,
}

/// If it is dropped and not released, its connection is closed, and with that any transaction.
pub(super) struct Lease<'a> {
    pub(super) db: Database,
    pool: &'a Pool,
    _place: SemaphorePermit<'a>,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            places: Semaphore::new(SIZE),
            idle: Mutex::default(),
            preparing: AsyncMutex::default(),
        }
    }
}

impl Pool {
    pub(super) async fn lease(&self, url: &DatabaseUrl) -> Result<Lease<'_>> {
        let _place = self.places.acquire().await?;
        lock(&self.idle).retain(|(db, since)| since.elapsed() < MOST_IDLE && !db.is_stale());
        let idle = lock(&self.idle).pop();
        let db = match idle {
            Some((db, _)) => db,
            None => Database::open(url.with_password(), Access::Write)
                .await
                .with_context(|| cause!("cannot-open", "cannot open {path}", path = url))?,
        };
        Ok(Lease {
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

impl Lease<'_> {
    pub(super) fn release(self) {
        lock(&self.pool.idle).push((self.db, Instant::now()));
    }
}
