//! The `subscribers` table: who subscribes to each share, and how far each subscriber has come.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sqlx::Row;
use towpath_node::Node;
use towpath_store::{Batch, Store, StoreQuery, now};
use towpath_wire::status::SubscriberStatus;
use towpath_wire::trust::MembershipState;
use towpath_wire::{CollectedChanges, Epoch, Filter, Name, SubscriberProgress};

use crate::state::to_sql_integer;

/// Identifies one row of the table: one subscription of one node to one share.
pub(crate) struct SubscriberKey<'a> {
    pub(crate) share: &'a Name,
    pub(crate) node: &'a Name,
    pub(crate) subscription: &'a str,
}

/// What is stored of a collector, which is a subscription for which `hold` keeps versions.
pub(crate) struct CollectorRecord {
    pub(crate) filter: Filter,
    /// The epoch to which the numbers in `collected` belong.
    pub(crate) epoch: Option<Epoch>,
    pub(crate) collected: CollectedChanges,
}

impl SubscriberKey<'_> {
    /// Registers a collector. Call this before listing any file to it, so that all versions from
    /// then on are held for it.
    pub(crate) async fn register_collector(&self, store: &Store, filter: &Filter) -> Result<()> {
        let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, filter,
            collected) VALUES (?1, ?2, ?3, ?4, ?5, '{\"upto\":0}') ON CONFLICT DO UPDATE
            SET filter = ?5, collected = excluded.collected, awaited_until = NULL
            WHERE filter IS NOT ?5 OR collected IS NULL OR awaited_until IS NOT NULL";
        let filter = serde_json::to_string(filter)?;
        let insert = self.query(sql).bind(now()).bind(filter);
        store.commit([insert]).await?;
        Ok(())
    }

    /// Registers a subscriber of rows. Call this before it reads any row, so that the journal is
    /// kept for it from `seq` on.
    pub(crate) async fn register_row_subscriber(&self, store: &Store, seq: u64) -> Result<()> {
        let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, seq)
            VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
        let insert = self.query(sql).bind(now()).bind(to_sql_integer(seq));
        store.commit([insert]).await?;
        Ok(())
    }

    /// Returns the statement that stores a progress report. A report with no backlog and nothing
    /// parked clears the last failure.
    pub(crate) fn save_progress(&self, progress: &SubscriberProgress) -> StoreQuery {
        let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, epoch, seq,
                backlog, parked, collected)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
            ON CONFLICT DO UPDATE SET seen_at = ?4, epoch = ?5, seq = ?6,
                backlog = ?7, parked = ?8, collected = ?9, awaited_until = NULL,
                last_failure = iif(?7 > 0 OR ?8 > 0, last_failure, NULL)";
        let offset = progress.checkpoint.as_ref();
        let collected = progress
            .collected
            .as_ref()
            .and_then(|collected| serde_json::to_string(collected).ok());
        self.query(sql)
            .bind(now())
            .bind(offset.map(|offset| offset.epoch.to_string()))
            .bind(offset.map_or(0, |offset| to_sql_integer(offset.seq)))
            .bind(to_sql_integer(progress.backlog))
            .bind(to_sql_integer(progress.parked))
            .bind(collected)
    }

    /// Returns the statement that stores the subscriber's latest failure, for `status`.
    pub(crate) fn save_failure(&self, failure: String) -> StoreQuery {
        let sql = "INSERT INTO subscribers (share, node, subscription, seen_at, last_failure)
            VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET last_failure = ?5";
        self.query(sql).bind(now()).bind(failure)
    }

    /// Returns the statement that hides an ended subscription from `status`, while versions are
    /// still held for it during `hold_time`.
    pub(crate) fn await_return(&self, hold_time: Duration) -> StoreQuery {
        let sql = "UPDATE subscribers SET awaited_until = ?4
            WHERE share = ?1 AND node = ?2 AND subscription = ?3";
        let millis = to_sql_integer(hold_time.as_secs()).saturating_mul(1000);
        self.query(sql).bind(now().saturating_add(millis))
    }

    pub(crate) fn delete(&self) -> StoreQuery {
        self.query("DELETE FROM subscribers WHERE share = ? AND node = ? AND subscription = ?")
    }

    /// Starts a query whose first three parameters are this key.
    fn query(&self, sql: &'static str) -> StoreQuery {
        sqlx::query(sql)
            .bind(self.share.to_string())
            .bind(self.node.to_string())
            .bind(format!("{:.200}", self.subscription))
    }
}

/// Lists a share's subscribers for `status`. `epoch` and `end` say where the share's journal ends.
pub(crate) async fn statuses(
    store: &Store,
    share: &Name,
    epoch: &Epoch,
    end: u64,
) -> Result<Vec<SubscriberStatus>> {
    let sql = "SELECT *, epoch IS ?2 AND seq >= ?3 AND backlog = 0 AND parked = 0 AS in_sync
        FROM subscribers WHERE share = ?1 AND awaited_until IS NULL
        ORDER BY node, subscription";
    let query = sqlx::query(sql)
        .bind(share.as_str())
        .bind(epoch.as_str())
        .bind(end as i64);
    let rows = query.fetch_all(store.reader()).await?;
    let statuses = rows.iter().map(|row| {
        Ok(SubscriberStatus {
            node: row.try_get::<&str, _>("node")?.parse()?,
            subscription: row.try_get("subscription")?,
            seen_at: towpath_store::datetime_from_millis(row.try_get("seen_at")?),
            in_sync: row.try_get("in_sync")?,
            backlog: row.try_get("backlog")?,
            parked: row.try_get("parked")?,
            last_failure: row.try_get("last_failure")?,
        })
    });
    statuses.collect()
}

/// Lists the collectors for which a share holds versions now.
pub(crate) async fn collectors(store: &Store, share: &Name) -> Result<Vec<CollectorRecord>> {
    let sql = "SELECT coalesce(filter, '{}'), epoch, collected FROM subscribers
        WHERE share = ? AND collected IS NOT NULL
            AND (awaited_until IS NULL OR awaited_until > ?)";
    let rows = sqlx::query(sql)
        .bind(share.as_str())
        .bind(now())
        .fetch_all(store.reader())
        .await?;
    let mut collectors = Vec::new();
    for row in rows {
        let epoch: Option<&str> = row.try_get("epoch")?;
        collectors.push(CollectorRecord {
            filter: serde_json::from_str(row.try_get(0)?)?,
            epoch: epoch.map(str::parse).transpose()?,
            collected: serde_json::from_str(row.try_get("collected")?)?,
        });
    }
    Ok(collectors)
}

/// Returns the statement that forgets the subscribers that have been silent since `cutoff`.
pub(crate) fn forget_silent(share: &Name, cutoff: i64) -> StoreQuery {
    sqlx::query("DELETE FROM subscribers WHERE share = ? AND seen_at < ?")
        .bind(share.to_string())
        .bind(cutoff)
}

/// Forgets each subscriber that loses its access, whenever the directory changes. That releases the
/// versions and batches that were kept only for it.
///
/// A node that is merely disabled is kept, because it may come back for them.
pub(crate) async fn forget_revoked(node: Arc<Node>) -> Result<()> {
    let mut views = node.trust.directory.watch();
    loop {
        let known: Vec<(String, String)> =
            sqlx::query_as("SELECT DISTINCT share, node FROM subscribers")
                .fetch_all(node.store.reader())
                .await?;
        let mut batch = Batch::default();
        for (share, name) in known {
            let subscriber = name.parse()?;
            let view = node.trust.view();
            let member = view.directory.members.get(&subscriber);
            let is_disabled =
                member.is_some_and(|member| member.state == MembershipState::Disabled);
            if !is_disabled && !node.trust.admits(&share.parse()?, &subscriber) {
                let delete = sqlx::query("DELETE FROM subscribers WHERE share = ? AND node = ?");
                batch.push(delete.bind(share).bind(name));
            }
        }
        node.store.commit(batch).await?;
        views.changed().await?;
    }
}
