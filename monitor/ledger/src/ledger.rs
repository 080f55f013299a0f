//! The handle through which the console and the alerts use the ledger. Its records can be read only
//! through a view, which takes an access scope.

use std::sync::Mutex;

use anyhow::Result;
use chrono::{DateTime, Utc};
use towpath_access::AccessScope;
use towpath_config::DatabaseUrl;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::{Cause, Name};

use crate::db::{LedgerDb, Sql, sql};
use crate::exceptions;
use crate::intake::awaited;
use crate::intake::resend::ResendTracker;
use crate::read::LedgerView;
use crate::store::LedgerStore;
use crate::verifications::{self, VerificationTask};

/// The monitor's record of transfers, letters, failures and health. Any number of tasks may
/// share it.
pub struct Ledger {
    pub(crate) store: LedgerStore,
    /// When the monitor sent the last of its own heartbeats that has been recorded.
    pub(crate) last_heartbeat_at: Mutex<Option<DateTime<Utc>>>,
    pub(crate) resend: Mutex<ResendTracker>,
}

impl Ledger {
    /// Makes a ledger without connecting to its database. So the monitor starts, and pages people,
    /// even while that database is down.
    pub(crate) fn new(url: &DatabaseUrl) -> Result<Self> {
        Ok(Self {
            store: LedgerStore::new(url)?,
            last_heartbeat_at: Mutex::default(),
            resend: Mutex::new(ResendTracker::new(DateTime::UNIX_EPOCH, Instant::now())),
        })
    }

    /// Returns the part of the ledger that `scope` may see.
    pub fn view<'a>(&'a self, scope: &'a AccessScope) -> LedgerView<'a> {
        LedgerView::new(&self.store, scope)
    }

    /// Returns when the ledger's tables were first made.
    pub async fn created_at(&self) -> Result<DateTime<Utc>> {
        self.store.created_at().await
    }

    /// Returns a time such that everything in the ledger's queue at that time has been recorded. It
    /// is `None` until the monitor's first heartbeat has come back through the queue.
    pub fn recorded_until(&self) -> Option<DateTime<Utc>> {
        *lock(&self.last_heartbeat_at)
    }

    /// Returns whether more of the past work of any of these nodes is about to be recorded.
    pub async fn is_catching_up(&self, nodes: &[&Name]) -> Result<bool> {
        let now = Instant::now();
        let may_be_behind = |node: &&Name| lock(&self.resend).is_catching_up(node, now);
        let candidates = Vec::from_iter(nodes.iter().copied().filter(may_be_behind));
        if candidates.is_empty() {
            return Ok(false);
        }
        // Only a node that has an outbox can send anything again.
        let with_outbox =
            sql!("SELECT 1 FROM outbox_offsets WHERE node IN").append([Sql::list(candidates)]);
        let db = self.store.db().await?;
        Ok(db.number(with_outbox).await?.is_some())
    }

    /// Notes on these exceptions which account ordered their retry.
    pub async fn record_retry(&self, ids: &[String], by: &str) -> Result<()> {
        let db = self.store.db().await?;
        db.commit(exceptions::mark_retried(ids, by)).await
    }

    /// Records a verification that was ordered in the console as running. The node's report will
    /// name the same `ticket`.
    pub async fn begin_verification(
        &self,
        ticket: &str,
        task: &VerificationTask<'_>,
        at: DateTime<Utc>,
    ) -> Result<()> {
        let db = self.store.db().await?;
        db.commit(verifications::insert_running(ticket, task, at))
            .await
    }

    /// Records that an ordered verification will have no result.
    pub async fn fail_verification(&self, ticket: &str, cause: &Cause) -> Result<()> {
        let db = self.store.db().await?;
        db.commit(vec![verifications::mark_failed(ticket, cause)])
            .await
    }

    /// Stops waiting for nodes that are gone for good. What the ledger was still to get from them
    /// becomes a gap.
    pub async fn stop_waiting_for(&self, nodes: &[Name]) -> Result<()> {
        let db = self.store.db().await?;
        awaited::stop_waiting_for(db, nodes, self.store.created_at().await?).await
    }
}

/// Checks that the ledger's database can be reached, for `towpath check`. It does not create a
/// SQLite file that is missing.
pub async fn check_ledger(url: &DatabaseUrl) -> Result<()> {
    if url.file().is_some_and(|file| !file.exists()) {
        return Ok(());
    }
    LedgerDb::new(url)?.number(sql!("SELECT 1")).await?;
    Ok(())
}
