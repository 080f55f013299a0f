//! What an operator can do with parked jobs, whoever owns them.

use anyhow::Result;
use towpath_wire::command::Parked;

use crate::{Store, json_rows, now};

impl Store {
    /// Up to a thousand parked jobs whose ids follow `after`.
    pub async fn parked(&self, after: i64) -> Result<Vec<Parked>> {
        let sql = "SELECT id, owner, label, reason, attempts, due_at FROM jobs WHERE parked AND id > ?
            ORDER BY id LIMIT 1000";
        let rows = sqlx::query_as(sql).bind(after).fetch_all(self.reader()).await?;
        let parked = rows.into_iter().map(|(id, owner, item, reason, attempts, since)| {
            let since = crate::time(since);
            Parked { id, owner, item, reason, attempts, since }
        });
        Ok(parked.collect())
    }

    /// Those of `ids` that are not the id of a parked job.
    pub async fn not_parked(&self, ids: &[i64]) -> Result<Vec<i64>> {
        let sql = "SELECT value FROM jsonb_each(?) WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE parked AND jobs.id = value)";
        Ok(sqlx::query_scalar(sql).bind(json_rows(ids)).fetch_all(self.reader()).await?)
    }

    /// Gives these parked jobs, or all, a new start and a new deadline.
    pub async fn retry_parked(&self, ids: Option<&[i64]>) -> Result<u64> {
        let sql = "UPDATE jobs SET parked = 0, attempts = 0, failing_since = NULL, reason = NULL, due_at = ?2
            WHERE parked AND (?1 IS NULL OR id IN (SELECT value FROM jsonb_each(?1)))";
        let changed = self.commit([sqlx::query(sql).bind(ids.map(json_rows)).bind(now())]).await?;
        self.wakers.wake_all();
        Ok(changed)
    }

    pub async fn drop_parked(&self, ids: Option<&[i64]>) -> Result<u64> {
        let sql =
            "DELETE FROM jobs WHERE parked AND (?1 IS NULL OR id IN (SELECT value FROM jsonb_each(?1)))";
        self.commit([sqlx::query(sql).bind(ids.map(json_rows))]).await
    }
}
