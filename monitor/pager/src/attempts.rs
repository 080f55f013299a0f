//! The record of each try at sending a page.

use std::{collections::HashSet, ops::Range, time::Duration};

use anyhow::Result;
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use sqlx::{Row, sqlite::SqliteRow};
use towpath_config::{ChannelName, Language, Quota, WEB};
use towpath_node::every;
use towpath_store::{Batch, Query, Store, json_rows, now};
use towpath_wire::{Cause, cause::beside};

use crate::{Page, Route};

const DAY_MS: i64 = 86_400_000;
const RETENTION_MS: i64 = 400 * DAY_MS;

/// The stored outcome of a page that was not sent, since its news had gone the same way for somebody else.
/// Only the contact's organisation is shown it, as one that was sent. It counts for no quota.
const SHARED: &str = "shared";

#[derive(Clone)]
pub struct Attempts(pub(crate) Store);

#[derive(Debug, Clone, Serialize)]
pub struct Attempt {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub channel: String,
    pub recipient: String,
    pub contact: Option<String>,
    /// The contact's, if it has one.
    pub organisation: Option<String>,
    pub outcome: Outcome,
    #[serde(flatten, with = "beside::Error")]
    pub error: Option<Cause>,
    pub text: String,
    pub alerts: Vec<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The provider took it. That does not prove that it was read.
    Sent,
    Retrying,
    /// It goes by the channel's fallback instead.
    FellBack,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        ["sent", "retrying", "fell_back", "failed"][self as usize]
    }
}

fn recipient(route: &Route) -> String {
    route.to.clone().unwrap_or_default()
}

pub(crate) fn record(
    batch: &mut Batch,
    page: &Page,
    language: Language,
    text: &str,
    outcome: Outcome,
    error: Option<&Cause>,
) {
    batch.push(insertion(page, language, text, outcome.name(), error));
    if outcome == Outcome::Sent {
        let query = sqlx::query("DELETE FROM unreached WHERE channel = ? AND recipient = ?");
        batch.push(
            query
                .bind(page.route.channel.to_string())
                .bind(recipient(&page.route)),
        );
    }
}

pub(crate) fn record_shared(batch: &mut Batch, page: &Page, language: Language, text: &str) {
    batch.push(insertion(page, language, text, SHARED, None));
}

fn insertion(
    page: &Page,
    language: Language,
    text: &str,
    outcome: &'static str,
    error: Option<&Cause>,
) -> Query {
    let sql =
        "INSERT INTO page_attempts (channel, recipient, at, contact, outcome, error, error_coded, text, alerts, news, organisation)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let attempt = sqlx::query(sql)
        .bind(page.route.channel.to_string())
        .bind(recipient(&page.route));
    let attempt = attempt
        .bind(now())
        .bind(page.route.contact.clone())
        .bind(outcome);
    let attempt = attempt
        .bind(error.map(Cause::to_string))
        .bind(error.and_then(Cause::stored_code));
    let attempt = attempt.bind(text.to_owned());
    let alerts = json_rows(page.news.iter().filter_map(|news| news.alert));
    let news = json_rows(page.news.iter().map(|news| news.id(language)));
    attempt
        .bind(alerts)
        .bind(news)
        .bind(page.route.organisation.clone())
}

pub(crate) fn note_unreached(route: &Route, error: &Cause) -> Query {
    let query = sqlx::query(
        "REPLACE INTO unreached (channel, recipient, at, error, error_coded) VALUES (?, ?, ?, ?, ?)",
    );
    let query = query
        .bind(route.channel.to_string())
        .bind(recipient(route))
        .bind(now());
    query.bind(error.to_string()).bind(error.stored_code())
}

pub(crate) fn forget_unreached(channel: &ChannelName) -> Query {
    sqlx::query("DELETE FROM unreached WHERE channel = ?").bind(channel.to_string())
}

impl Attempts {
    /// Those about an alert that opened at `since`, oldest first. An organisation gets those to its own contacts.
    pub async fn of_alert(
        &self,
        organisation: Option<&str>,
        alert: i64,
        since: DateTime<Utc>,
    ) -> Result<Vec<Attempt>> {
        let sql = "SELECT * FROM page_attempts WHERE (?1 IS NULL AND outcome != 'shared' OR organisation = ?1) AND at >= ?2
            AND ?3 IN (SELECT value FROM jsonb_each(alerts)) ORDER BY at, id LIMIT 500";
        let query = sqlx::query(sql)
            .bind(organisation)
            .bind(since.timestamp_millis())
            .bind(alert);
        query
            .fetch_all(self.0.reader())
            .await?
            .iter()
            .map(read)
            .collect()
    }

    /// Those by any channel but the console, newest first. An organisation gets those to its own contacts.
    pub async fn latest(
        &self,
        organisation: Option<&str>,
        ids: Range<i64>,
        limit: u32,
    ) -> Result<Vec<Attempt>> {
        let sql = match organisation {
            Some(_) => {
                "SELECT * FROM page_attempts WHERE organisation = ? AND id >= ? AND id < ? AND channel != ?
                ORDER BY id DESC LIMIT ?"
            }
            None => {
                "SELECT * FROM page_attempts WHERE ? IS NULL AND id >= ? AND id < ? AND channel != ? AND outcome != 'shared'
                ORDER BY id DESC LIMIT ?"
            }
        };
        let query = sqlx::query(sql)
            .bind(organisation)
            .bind(ids.start)
            .bind(ids.end)
            .bind(WEB)
            .bind(limit);
        query
            .fetch_all(self.0.reader())
            .await?
            .iter()
            .map(read)
            .collect()
    }

    /// The console's own pages, newest first: the id of each, and those of the alerts that it was about.
    pub async fn of_web(&self, after: i64, limit: u32) -> Result<Vec<(i64, Vec<i64>)>> {
        let sql = "SELECT id, alerts FROM page_attempts WHERE id > ? AND channel = ? AND outcome != 'shared' ORDER BY id DESC LIMIT ?";
        let query = sqlx::query_as(sql).bind(after).bind(WEB).bind(limit);
        let rows: Vec<(i64, String)> = query.fetch_all(self.0.reader()).await?;
        rows.into_iter()
            .map(|(id, alerts)| Ok((id, serde_json::from_str(&alerts)?)))
            .collect()
    }

    /// The ids of the news that has lately gone this way.
    pub(crate) async fn recently_sent(&self, route: &Route) -> Result<HashSet<String>> {
        let sql = "SELECT value FROM page_attempts, jsonb_each(news)
            WHERE channel = ? AND recipient = ? AND at > ? AND outcome = 'sent'";
        let query = sqlx::query_scalar(sql)
            .bind(route.channel.as_str())
            .bind(recipient(route));
        Ok(query
            .bind(now() - DAY_MS)
            .fetch_all(self.0.reader())
            .await?
            .into_iter()
            .collect())
    }

    /// The ids of the news that the record shows as lately gone this way to the route's own contact.
    pub(crate) async fn recently_sent_to_contact(&self, route: &Route) -> Result<HashSet<String>> {
        let sql = "SELECT value FROM page_attempts, jsonb_each(news)
            WHERE channel = ? AND recipient = ? AND at > ? AND outcome IN ('sent', 'shared')
                AND organisation IS ? AND contact IS ?";
        let query = sqlx::query_scalar(sql)
            .bind(route.channel.as_str())
            .bind(recipient(route));
        let query = query
            .bind(now() - DAY_MS)
            .bind(&route.organisation)
            .bind(&route.contact);
        Ok(query
            .fetch_all(self.0.reader())
            .await?
            .into_iter()
            .collect())
    }

    /// The alerts of which this route's fallback was the last to tell. A node's own outage counts as alert 0.
    pub(crate) async fn alerts_sent_by_fallback(&self, route: &Route) -> Result<HashSet<i64>> {
        let sql = "SELECT CAST(value AS INTEGER) FROM page_attempts AS attempt, jsonb_each(news)
            WHERE channel = ? AND recipient = ? AND at > ? AND outcome IN ('sent', 'fell_back') AND value NOT LIKE '% Test %'
            GROUP BY 1 HAVING max(attempt.id) = max(attempt.id) FILTER (WHERE outcome = 'fell_back')";
        let query = sqlx::query_scalar(sql)
            .bind(route.channel.as_str())
            .bind(recipient(route));
        Ok(query
            .bind(now() - 30 * DAY_MS)
            .fetch_all(self.0.reader())
            .await?
            .into_iter()
            .collect())
    }

    /// How long the next page must wait for the quota.
    pub(crate) async fn quota_delay(
        &self,
        route: &Route,
        quota: Quota,
    ) -> Result<Option<Duration>> {
        let sql = "SELECT at FROM page_attempts WHERE channel = ? AND recipient = ? AND at BETWEEN ? AND ?
            AND outcome = 'sent' ORDER BY at DESC LIMIT 1 OFFSET ?";
        let (now, query) = (
            now(),
            sqlx::query_scalar(sql)
                .bind(route.channel.as_str())
                .bind(recipient(route)),
        );
        let start = now - quota.per.as_millis() as i64;
        let oldest: Option<i64> = query
            .bind(start)
            .bind(now)
            .bind(quota.pages - 1)
            .fetch_optional(self.0.reader())
            .await?;
        Ok(oldest.map(|at| Duration::from_millis(at.abs_diff(start))))
    }

    /// A recipient may have been removed since, so a failure counts for a day.
    pub(crate) async fn unreached(&self) -> Result<Vec<(String, String, Cause)>> {
        let sql = "SELECT channel, recipient, error, error_coded FROM unreached WHERE at > ? ORDER BY channel, recipient LIMIT 20";
        let rows = sqlx::query_as(sql)
            .bind(now() - DAY_MS)
            .fetch_all(self.0.reader())
            .await?;
        let read = |(channel, recipient, error, coded)| {
            (channel, recipient, Cause::restored(error, coded))
        };
        Ok(rows.into_iter().map(read).collect())
    }

    pub(crate) async fn trim_daily(self) -> Result<()> {
        let mut days = every(Duration::from_millis(DAY_MS as u64), DateTime::UNIX_EPOCH);
        while days.next().await.is_some() {
            let tables = [
                "DELETE FROM page_attempts WHERE at < ?",
                "DELETE FROM unreached WHERE at < ?",
            ];
            self.0
                .commit(tables.map(|sql| sqlx::query(sql).bind(now() - RETENTION_MS)))
                .await?;
        }
        Ok(())
    }
}

fn read(row: &SqliteRow) -> Result<Attempt> {
    Ok(Attempt {
        id: row.try_get("id")?,
        at: towpath_store::time(row.try_get("at")?),
        channel: row.try_get("channel")?,
        recipient: row.try_get("recipient")?,
        contact: row.try_get("contact")?,
        organisation: row.try_get("organisation")?,
        outcome: match row.try_get("outcome")? {
            SHARED => Outcome::Sent,
            name => serde_json::from_value(name.into())?,
        },
        error: Cause::restored_if_any(row.try_get("error")?, row.try_get("error_coded")?),
        text: row.try_get("text")?,
        alerts: serde_json::from_str(row.try_get("alerts")?)?,
    })
}
