//! The SQL with which an operator lists, retries and drops parked jobs, whoever owns them.
//!
//! A job is parked when it has failed for good. It stays in the table, and is not run again unless
//! it is retried.

use anyhow::Result;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqlitePool};
use towpath_wire::Cause;
use towpath_wire::command::ParkedItem;

use crate::{StoreQuery, datetime_from_millis, json_rows, now};

/// A parked job that an operator retries or drops.
pub struct ParkedJob {
    pub id: i64,
    pub owner: String,
    /// JSON, whose meaning only the job's owner knows.
    pub payload: String,
}

/// A page of parked jobs, described for the operator.
pub(crate) async fn list(reader: &SqlitePool, after: i64) -> Result<Vec<ParkedItem>> {
    let sql = "SELECT id, owner, label, reason, reason_coded, attempts, due_at FROM jobs
        WHERE parked AND id > ? ORDER BY id LIMIT 1000";
    let rows = sqlx::query(sql).bind(after).fetch_all(reader).await?;
    let read = |row: &SqliteRow| {
        Ok(ParkedItem {
            id: row.try_get("id")?,
            owner: row.try_get("owner")?,
            item: row.try_get("label")?,
            reason: Cause::from_stored(row.try_get("reason")?, row.try_get("reason_coded")?),
            attempts: row.try_get("attempts")?,
            // For a parked job, `due_at` is when it was parked.
            since: datetime_from_millis(row.try_get("due_at")?),
        })
    };
    rows.iter().map(read).collect()
}

pub(crate) async fn unknown_ids(reader: &SqlitePool, ids: &[i64]) -> Result<Vec<i64>> {
    let sql = "SELECT value FROM jsonb_each(?)
        WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE parked AND jobs.id = value)";
    let query = sqlx::query_scalar(sql).bind(json_rows(ids));
    Ok(query.fetch_all(reader).await?)
}

/// A page of the parked jobs with these ids, or of all parked jobs.
pub(crate) async fn page(
    reader: &SqlitePool,
    ids: Option<&[i64]>,
    after: i64,
) -> Result<Vec<ParkedJob>> {
    let sql = "SELECT id, owner, payload FROM jobs
        WHERE parked AND id > ?2 AND (?1 IS NULL OR id IN (SELECT value FROM jsonb_each(?1)))
        ORDER BY id LIMIT 5000";
    let query = sqlx::query(sql).bind(ids.map(json_rows)).bind(after);
    let read = |row: &SqliteRow| {
        Ok(ParkedJob {
            id: row.try_get("id")?,
            owner: row.try_get("owner")?,
            payload: row.try_get("payload")?,
        })
    };
    query.fetch_all(reader).await?.iter().map(read).collect()
}

pub(crate) fn retry(jobs: &[ParkedJob]) -> StoreQuery {
    let sql = "UPDATE jobs
        SET parked = 0, attempts = 0, failing_since = NULL, reason = NULL, due_at = ?2
        WHERE parked AND id IN (SELECT value FROM jsonb_each(?1))";
    let ids = json_rows(jobs.iter().map(|job| job.id));
    sqlx::query(sql).bind(ids).bind(now())
}

pub(crate) fn delete(jobs: &[ParkedJob]) -> StoreQuery {
    let sql = "DELETE FROM jobs WHERE parked AND id IN (SELECT value FROM jsonb_each(?))";
    sqlx::query(sql).bind(json_rows(jobs.iter().map(|job| job.id)))
}
