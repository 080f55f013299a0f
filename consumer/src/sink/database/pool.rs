//! The connections to a target database. A subscription's feeds share them, so that a thousand
//! sources need only a few.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Mutex as AsyncMutex, Semaphore, SemaphorePermit};
use towpath_config::TableDestinationConfig;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_sql::{Database, OpenMode, Watchdog};
use towpath_wire::cause;

const MAX_CONNECTIONS: usize = 4;
/// A firewall forgets a connection that has been silent for long, and informs neither end.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The connections of one subscription.
pub(crate) struct ConnectionPool {
    permits: Semaphore,
    /// Each with the time since which it has been idle.
    idle: Mutex<Vec<(Database, Instant)>>,
    /// Held while a feed prepares its tables, so that two feeds do not create one table at once.
    pub(crate) preparing: AsyncMutex<()>,
}

impl Default for ConnectionPool {
    fn default() -> Self {
        Self {
            permits: Semaphore::new(MAX_CONNECTIONS),
            idle: Mutex::default(),
            preparing: AsyncMutex::default(),
        }
    }
}

impl ConnectionPool {
    /// Closes the idle connections. What has broken one connection has probably broken all.
    pub(crate) fn clear(&self) {
        lock(&self.idle).clear();
    }

    fn take_idle(&self) -> Option<Database> {
        let mut idle = lock(&self.idle);
        idle.retain(|(db, since)| since.elapsed() < IDLE_TIMEOUT && !db.is_stale());
        idle.pop().map(|(db, _)| db)
    }
}

/// One feed's access to the pool.
pub(crate) struct TargetConnector {
    pub(crate) pool: Arc<ConnectionPool>,
    pub(crate) settings: Arc<TableDestinationConfig>,
    /// Watches the feed's calls, on whichever connection they are made.
    pub(crate) watchdog: Watchdog,
}

impl TargetConnector {
    pub(crate) fn new(pool: Arc<ConnectionPool>, settings: Arc<TableDestinationConfig>) -> Self {
        Self {
            pool,
            settings,
            watchdog: Watchdog::default(),
        }
    }

    /// Waits while all the pool's connections are in use.
    pub(crate) async fn connect(&self) -> Result<PooledConnection<'_>> {
        let url = &self.settings.database;
        let _permit = self.pool.permits.acquire().await?;
        let mut db = match self.pool.take_idle() {
            Some(db) => db,
            None => Database::open(url.with_password(), OpenMode::Write)
                .await
                .with_context(|| cause!("cannot-open", "cannot open {path}", path = url))?,
        };
        db.watch_with(&self.watchdog);
        Ok(PooledConnection {
            db,
            pool: &self.pool,
            _permit,
        })
    }
}

/// If this is dropped without [`Self::release`], the connection is closed. So after an error or a
/// cancellation, no open transaction goes back into the pool.
pub(crate) struct PooledConnection<'a> {
    pub(crate) db: Database,
    pool: &'a ConnectionPool,
    _permit: SemaphorePermit<'a>,
}

impl PooledConnection<'_> {
    pub(crate) fn release(self) {
        lock(&self.pool.idle).push((self.db, Instant::now()));
    }
}
