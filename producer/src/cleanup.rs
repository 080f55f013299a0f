//! Deletes the state of shares that have left the config.
//!
//! The state stays for as long as a silent subscriber is remembered. A share that returns within
//! that time continues where it stopped.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, MutexGuard, Notify};
use towpath_runtime::{Periodic, blocking};
use towpath_store::{json_rows, now};
use towpath_wire::cause;

use crate::files::hold::spool::remove_spool;
use crate::shares::RunningShares;
use crate::state::retention_cutoff;

const CLEANUP_SCHEDULE: Periodic = Periodic::HOURLY;

/// The task that cleans up every hour, and after each reload of the config.
pub(crate) struct RemovedShareCleaner {
    shares: RunningShares,
    /// Held during a cleanup, and while shares are stopped and started.
    lock: Mutex<()>,
    wakeup: Notify,
}

impl RemovedShareCleaner {
    pub(crate) fn new(shares: RunningShares) -> Self {
        Self {
            shares,
            lock: Mutex::default(),
            wakeup: Notify::new(),
        }
    }

    /// Prevents cleanups until the guard is dropped, so that a restarting share is not mistaken for
    /// a removed one.
    pub(crate) async fn pause(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().await
    }

    /// Schedules a cleanup at once.
    pub(crate) fn wake(&self) {
        self.wakeup.notify_one();
    }

    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        let cleaner = self.clone();
        let scheduled = CLEANUP_SCHEDULE.run(move || cleaner.clone().clean_up());
        tokio::try_join!(scheduled, self.clean_up_when_woken())?;
        Ok(())
    }

    async fn clean_up_when_woken(self: Arc<Self>) -> Result<()> {
        loop {
            self.wakeup.notified().await;
            self.clone().clean_up().await?;
        }
    }

    async fn clean_up(self: Arc<Self>) -> Result<()> {
        let _guard = self.lock.lock().await;
        let cutoff = retention_cutoff();
        self.update_end_times().await?;
        // The spools go first, because only a share's row leads to its spool.
        self.remove_spools(cutoff).await?;
        self.delete_rows(cutoff).await
    }

    /// Sets `ended_at` for shares that have just stopped running, and clears it for running ones.
    async fn update_end_times(&self) -> Result<()> {
        let now = now();
        let folders_sql = "UPDATE shares
            SET ended_at = iif(name IN (SELECT value FROM jsonb_each(?)), NULL,
            coalesce(ended_at, ?))";
        let tables_sql = "UPDATE table_shares
            SET ended_at = iif(name IN (SELECT value FROM jsonb_each(?)), NULL,
            coalesce(ended_at, ?))";
        let folders = json_rows(self.shares.folders.names());
        let tables = json_rows(self.shares.tables.names());
        let updates = [
            sqlx::query(folders_sql).bind(folders).bind(now),
            sqlx::query(tables_sql).bind(tables).bind(now),
        ];
        self.shares.node.store.commit(updates).await?;
        Ok(())
    }

    async fn remove_spools(&self, cutoff: i64) -> Result<()> {
        let node = &self.shares.node;
        let expired: Vec<String> = sqlx::query_scalar("SELECT name FROM shares WHERE ended_at < ?")
            .bind(cutoff)
            .fetch_all(node.store.reader())
            .await?;
        let state_dir = node.state_dir.clone();
        let remove = move || {
            expired
                .iter()
                .try_for_each(|share| remove_spool(&state_dir, share))
        };
        blocking(remove)
            .await
            .with_context(|| cause!("cannot-clear-spool", "cannot clear the spool"))
    }

    async fn delete_rows(&self, cutoff: i64) -> Result<()> {
        let deletes = [
            "DELETE FROM held_files
             WHERE share IN (SELECT id FROM shares WHERE ended_at < ?)",
            "DELETE FROM shared_files
             WHERE share IN (SELECT id FROM shares WHERE ended_at < ?)",
            "DELETE FROM epochs WHERE share IN (SELECT id FROM shares WHERE ended_at < ?)",
            "DELETE FROM groups WHERE share IN (SELECT name FROM shares WHERE ended_at < ?)",
            "DELETE FROM shares WHERE ended_at < ?",
            "DELETE FROM table_shares WHERE ended_at < ?",
            "DELETE FROM subscribers
             WHERE seen_at < ?
                 AND share NOT IN
                 (SELECT name FROM shares UNION SELECT name FROM table_shares)",
        ];
        let deletes = deletes.map(|sql| sqlx::query(sql).bind(cutoff));
        self.shares.node.store.commit(deletes).await?;
        Ok(())
    }
}
