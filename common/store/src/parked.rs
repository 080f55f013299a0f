//! What an operator can do with parked jobs, whoever owns them.

use anyhow::Result;
use towpath_wire::{Cause, command::Parked};

use crate::{Batch, Query, Store, json_rows, now};

/// A parked job that an operator retries or drops.
pub struct ParkedJob {
    pub id: i64,
    pub owner: String,
    /// JSON, which only its owner can read.
    pub payload: String,
}

impl Store {
    /// Up to a thousand parked jobs whose ids follow `after`.
    pub async fn parked(&self, after: i64) -> Result<Vec<Parked>> {
        let sql = "SELECT id, owner, label, reason, reason_coded, attempts, due_at FROM jobs WHERE parked AND id > ?
            ORDER BY id LIMIT 1000";
        let rows = sqlx::query_as(sql)
            .bind(after)
            .fetch_all(self.reader())
            .await?;
        let parked = rows
            .into_iter()
            .map(|(id, owner, item, reason, coded, attempts, since)| {
                let reason = Cause::restored(reason, coded);
                let since = crate::time(since);
                Parked {
                    id,
                    owner,
                    item,
                    reason,
                    attempts,
                    since,
                }
            });
        Ok(parked.collect())
    }

    /// Those of `ids` that are not the id of a parked job.
    pub async fn not_parked(&self, ids: &[i64]) -> Result<Vec<i64>> {
        let sql = "SELECT value FROM jsonb_each(?) WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE parked AND jobs.id = value)";
        Ok(sqlx::query_scalar(sql)
            .bind(json_rows(ids))
            .fetch_all(self.reader())
            .await?)
    }

    /// Gives these parked jobs, or all, a new start and a new deadline. `note` adds what is to be committed with that.
    pub async fn retry_parked<F: Future<Output = Result<Batch>>>(
        &self,
        ids: Option<&[i64]>,
        note: impl Fn(Vec<ParkedJob>) -> F,
    ) -> Result<u64> {
        let sql = "UPDATE jobs SET parked = 0, attempts = 0, failing_since = NULL, reason = NULL, due_at = ?2
            WHERE parked AND id IN (SELECT value FROM jsonb_each(?1))";
        let changed = self
            .change_parked(ids, note, |ids| sqlx::query(sql).bind(ids).bind(now()))
            .await;
        self.wakers.wake_all();
        changed
    }

    /// Removes these parked jobs, or all. `note` adds what is to be committed with that.
    pub async fn drop_parked<F: Future<Output = Result<Batch>>>(
        &self,
        ids: Option<&[i64]>,
        note: impl Fn(Vec<ParkedJob>) -> F,
    ) -> Result<u64> {
        let sql = "DELETE FROM jobs WHERE parked AND id IN (SELECT value FROM jsonb_each(?))";
        self.change_parked(ids, note, |ids| sqlx::query(sql).bind(ids))
            .await
    }

    /// Changes some at a time. `change` is given their ids as JSON.
    async fn change_parked<F: Future<Output = Result<Batch>>>(
        &self,
        ids: Option<&[i64]>,
        note: impl Fn(Vec<ParkedJob>) -> F,
        change: impl Fn(String) -> Query,
    ) -> Result<u64> {
        let find = "SELECT id, owner, payload FROM jobs
            WHERE parked AND id > ?2 AND (?1 IS NULL OR id IN (SELECT value FROM jsonb_each(?1))) ORDER BY id LIMIT 5000";
        let mut after = 0;
        let mut count = 0;
        loop {
            let page = sqlx::query_as(find).bind(ids.map(json_rows)).bind(after);
            let rows = page.fetch_all(self.reader()).await?.into_iter();
            let jobs =
                Vec::from_iter(rows.map(|(id, owner, payload)| ParkedJob { id, owner, payload }));
            let Some(last) = jobs.last() else {
                return Ok(count);
            };
            after = last.id;
            count += jobs.len() as u64;
            let change = change(json_rows(jobs.iter().map(|job| job.id)));
            let mut batch = note(jobs).await?;
            batch.push(change);
            self.commit(batch).await?;
        }
    }
}
