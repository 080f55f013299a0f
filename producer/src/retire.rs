//! Clears up after shares that have left the config.
//!
//! All stays for as long as a silent subscriber is remembered, so a share that comes back goes on where it was.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;
use towpath_node::blocking;
use towpath_store::{json_rows, now};
use towpath_wire::cause;

use crate::{Producer, RETENTION, files};

const CLEANUP_INTERVAL: Duration = Duration::from_secs(3600);

impl Producer {
    pub(crate) async fn forget_retired(self) -> Result<()> {
        loop {
            self.sweep().await?;
            let _ = timeout(CLEANUP_INTERVAL, self.reconfigured.notified()).await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        let (_steady, store) = (self.configuring.lock().await, &self.node.store);
        let (now, horizon) = (now(), now() - RETENTION.as_millis() as i64);
        let marks = [
            (
                "UPDATE shares SET ended_at = iif(name IN (SELECT value FROM jsonb_each(?)), NULL, coalesce(ended_at, ?))",
                self.shares.folders.names(),
            ),
            (
                "UPDATE table_shares SET ended_at = iif(name IN (SELECT value FROM jsonb_each(?)), NULL, coalesce(ended_at, ?))",
                self.shares.tables.names(),
            ),
        ];
        store
            .commit(marks.map(|(sql, running)| sqlx::query(sql).bind(json_rows(running)).bind(now)))
            .await?;

        // The copies go first, since only a share's row leads to them.
        let old = sqlx::query_scalar("SELECT name FROM shares WHERE ended_at < ?").bind(horizon);
        let (old, state_dir): (Vec<String>, _) = (
            old.fetch_all(store.reader()).await?,
            self.node.state_dir.clone(),
        );
        let removal = blocking(move || {
            old.iter()
                .try_for_each(|share| files::remove_spool(&state_dir, share))
        });
        removal
            .await
            .with_context(|| cause!("cannot-clear-spool", "cannot clear the spool"))?;
        let deletes = [
            "DELETE FROM held_files WHERE share IN (SELECT id FROM shares WHERE ended_at < ?)",
            "DELETE FROM shared_files WHERE share IN (SELECT id FROM shares WHERE ended_at < ?)",
            "DELETE FROM epochs WHERE share IN (SELECT id FROM shares WHERE ended_at < ?)",
            "DELETE FROM groups WHERE share IN (SELECT name FROM shares WHERE ended_at < ?)",
            "DELETE FROM shares WHERE ended_at < ?",
            "DELETE FROM table_shares WHERE ended_at < ?",
            "DELETE FROM subscribers WHERE seen_at < ? AND share NOT IN (SELECT name FROM shares UNION SELECT name FROM table_shares)",
        ];
        store
            .commit(deletes.map(|sql| sqlx::query(sql).bind(horizon)))
            .await
            .map(drop)
    }
}
