//! The record of every attempt to send a page.
//!
//! The console shows this record. The send queue also reads it, to keep to quotas and to avoid
//! sending the same news twice.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_config::{ChannelName, Language, PageQuota, WEB_CHANNEL};
use towpath_store::{Batch, Store, StoreQuery, json_rows, now};
use towpath_wire::Cause;
use towpath_wire::cause::beside;

use crate::page::{Page, PageRoute};

const DAY_MS: i64 = 86_400_000;
const RETENTION_MS: i64 = 400 * DAY_MS;

/// The stored outcome of a page that was not sent, because its news had already gone to the same
/// chat or phone for somebody else. Only the contact's organisation sees such a row, as a page that
/// was sent. It counts for no quota.
const SHARED: &str = "shared";

/// Reads the record of attempts.
#[derive(Clone)]
pub struct AttemptLog(pub(crate) Store);

/// One attempt to send a page.
#[derive(Debug, Clone, Serialize)]
pub struct PageAttempt {
    pub id: i64,
    pub at: DateTime<Utc>,
    pub channel: String,
    pub recipient: String,
    pub contact: Option<String>,
    /// The organisation of the contact, if it has one.
    pub organisation: Option<String>,
    pub outcome: AttemptOutcome,
    #[serde(flatten, with = "beside::Error")]
    pub error: Option<Cause>,
    pub text: String,
    /// The ids of the alerts that the page was about.
    pub alerts: Vec<i64>,
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptOutcome {
    /// The provider accepted the page. That does not prove that anyone has read it.
    Sent,
    /// The attempt failed, and the same channel will be tried again.
    Retrying,
    /// The attempt failed, and the page goes by the channel's fallback instead.
    FellBack,
    /// The attempt failed, and none will follow.
    Failed,
}

impl AttemptOutcome {
    /// The outcome as it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sent => "sent",
            Self::Retrying => "retrying",
            Self::FellBack => "fell_back",
            Self::Failed => "failed",
        }
    }
}

/// A recipient that a channel has lately failed to reach.
pub(crate) struct UnreachedRecipient {
    pub(crate) channel: String,
    pub(crate) recipient: String,
    pub(crate) error: Cause,
}

/// The recipient as it is stored: empty for a channel that posts to a fixed place.
fn recipient(route: &PageRoute) -> String {
    route.to.clone().unwrap_or_default()
}

/// Records an attempt. A success also clears the recipient's mark as unreached.
pub(crate) fn record(
    batch: &mut Batch,
    page: &Page,
    language: Language,
    text: &str,
    outcome: AttemptOutcome,
    error: Option<&Cause>,
) {
    batch.push(insertion(page, language, text, outcome.name(), error));
    if outcome == AttemptOutcome::Sent {
        let query = sqlx::query("DELETE FROM unreached WHERE channel = ? AND recipient = ?");
        batch.push(
            query
                .bind(page.route.channel.to_string())
                .bind(recipient(&page.route)),
        );
    }
}

/// Records a page with the outcome [`SHARED`].
pub(crate) fn record_shared(batch: &mut Batch, page: &Page, language: Language, text: &str) {
    batch.push(insertion(page, language, text, SHARED, None));
}

fn insertion(
    page: &Page,
    language: Language,
    text: &str,
    outcome: &'static str,
    error: Option<&Cause>,
) -> StoreQuery {
    let sql =
        "INSERT INTO page_attempts (channel, recipient, at, contact, outcome, error, error_coded, text, alerts, news, organisation)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let alerts = json_rows(page.news.iter().filter_map(|news| news.alert));
    let news = json_rows(page.news.iter().map(|news| news.id(language)));
    sqlx::query(sql)
        .bind(page.route.channel.to_string())
        .bind(recipient(&page.route))
        .bind(now())
        .bind(page.route.contact.clone())
        .bind(outcome)
        .bind(error.map(Cause::to_string))
        .bind(error.and_then(Cause::stored_code))
        .bind(text.to_owned())
        .bind(alerts)
        .bind(news)
        .bind(page.route.organisation.clone())
}

/// Marks a recipient as unreached, which the node's status then shows as a problem.
pub(crate) fn note_unreached(route: &PageRoute, error: &Cause) -> StoreQuery {
    let query = sqlx::query(
        "REPLACE INTO unreached (channel, recipient, at, error, error_coded) VALUES (?, ?, ?, ?, ?)",
    );
    let query = query
        .bind(route.channel.to_string())
        .bind(recipient(route))
        .bind(now());
    query.bind(error.to_string()).bind(error.stored_code())
}

/// Clears the marks of all recipients of a channel.
pub(crate) fn forget_unreached(channel: &ChannelName) -> StoreQuery {
    sqlx::query("DELETE FROM unreached WHERE channel = ?").bind(channel.to_string())
}

impl AttemptLog {
    /// The attempts about an alert that opened at `since`, oldest first. With an `organisation`,
    /// only the attempts to its own contacts.
    pub async fn of_alert(
        &self,
        organisation: Option<&str>,
        alert: i64,
        since: DateTime<Utc>,
    ) -> Result<Vec<PageAttempt>> {
        let sql = "SELECT * FROM page_attempts WHERE (?1 IS NULL AND outcome != 'shared' OR organisation = ?1) AND at >= ?2
            AND ?3 IN (SELECT value FROM jsonb_each(alerts)) ORDER BY at, id LIMIT 500";
        let query = sqlx::query(sql)
            .bind(organisation)
            .bind(since.timestamp_millis())
            .bind(alert);
        let rows = query.fetch_all(self.0.reader()).await?;
        rows.iter().map(read_attempt).collect()
    }

    /// The attempts by all channels except the console, newest first. With an `organisation`, only
    /// the attempts to its own contacts.
    pub async fn latest(
        &self,
        organisation: Option<&str>,
        ids: Range<i64>,
        limit: u32,
    ) -> Result<Vec<PageAttempt>> {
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
            .bind(WEB_CHANNEL)
            .bind(limit);
        let rows = query.fetch_all(self.0.reader()).await?;
        rows.iter().map(read_attempt).collect()
    }

    /// The pages to the console, newest first: each attempt's id, and the ids of its alerts.
    pub async fn console_pages(&self, after: i64, limit: u32) -> Result<Vec<(i64, Vec<i64>)>> {
        let sql = "SELECT id, alerts FROM page_attempts WHERE id > ? AND channel = ? AND outcome != 'shared' ORDER BY id DESC LIMIT ?";
        let query = sqlx::query_as(sql)
            .bind(after)
            .bind(WEB_CHANNEL)
            .bind(limit);
        let rows: Vec<(i64, String)> = query.fetch_all(self.0.reader()).await?;
        rows.into_iter()
            .map(|(id, alerts)| Ok((id, serde_json::from_str(&alerts)?)))
            .collect()
    }

    /// The ids of the news that was sent to this route's channel and recipient in the last day.
    pub(crate) async fn recently_sent(&self, route: &PageRoute) -> Result<HashSet<String>> {
        let sql = "SELECT value FROM page_attempts, jsonb_each(news)
            WHERE channel = ? AND recipient = ? AND at > ? AND outcome = 'sent'";
        let query = sqlx::query_scalar(sql)
            .bind(route.channel.as_str())
            .bind(recipient(route));
        let ids = query
            .bind(now() - DAY_MS)
            .fetch_all(self.0.reader())
            .await?;
        Ok(HashSet::from_iter(ids))
    }

    /// Like [`Self::recently_sent`], but only the news that the record shows as sent to this
    /// route's own contact.
    pub(crate) async fn recently_sent_to_contact(
        &self,
        route: &PageRoute,
    ) -> Result<HashSet<String>> {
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
        Ok(HashSet::from_iter(query.fetch_all(self.0.reader()).await?))
    }

    /// The alerts whose latest page for this route went by the fallback, within 30 days. A node's
    /// page about its own broker outage counts as alert 0.
    pub(crate) async fn alerts_sent_by_fallback(&self, route: &PageRoute) -> Result<HashSet<i64>> {
        let sql = "SELECT CAST(value AS INTEGER) FROM page_attempts AS attempt, jsonb_each(news)
            WHERE channel = ? AND recipient = ? AND at > ? AND outcome IN ('sent', 'fell_back') AND value NOT LIKE '% Test %'
            GROUP BY 1 HAVING max(attempt.id) = max(attempt.id) FILTER (WHERE outcome = 'fell_back')";
        let query = sqlx::query_scalar(sql)
            .bind(route.channel.as_str())
            .bind(recipient(route));
        let alerts = query
            .bind(now() - 30 * DAY_MS)
            .fetch_all(self.0.reader())
            .await?;
        Ok(HashSet::from_iter(alerts))
    }

    /// How long the next page must wait to stay within `quota`, or `None` if it can go now.
    pub(crate) async fn quota_delay(
        &self,
        route: &PageRoute,
        quota: PageQuota,
    ) -> Result<Option<Duration>> {
        let sql = "SELECT at FROM page_attempts WHERE channel = ? AND recipient = ? AND at BETWEEN ? AND ?
            AND outcome = 'sent' ORDER BY at DESC LIMIT 1 OFFSET ?";
        let now = now();
        let start = now - quota.per.as_millis() as i64;
        let query = sqlx::query_scalar(sql)
            .bind(route.channel.as_str())
            .bind(recipient(route))
            .bind(start)
            .bind(now)
            .bind(quota.pages - 1);
        // If the quota is used up, there is room again when this page leaves the period.
        let oldest: Option<i64> = query.fetch_optional(self.0.reader()).await?;
        Ok(oldest.map(|at| Duration::from_millis(at.abs_diff(start))))
    }

    /// The recipients that could not be reached. A failure counts for only a day, since the
    /// recipient may have been removed since.
    pub(crate) async fn unreached(&self) -> Result<Vec<UnreachedRecipient>> {
        let sql = "SELECT channel, recipient, error, error_coded FROM unreached WHERE at > ? ORDER BY channel, recipient LIMIT 20";
        let query = sqlx::query(sql).bind(now() - DAY_MS);
        let rows = query.fetch_all(self.0.reader()).await?;
        rows.iter().map(read_unreached).collect()
    }

    /// Deletes the records that are past their retention.
    pub(crate) async fn delete_expired(self) -> Result<()> {
        let statements = [
            "DELETE FROM page_attempts WHERE at < ?",
            "DELETE FROM unreached WHERE at < ?",
        ];
        let horizon = now() - RETENTION_MS;
        self.0
            .commit(statements.map(|sql| sqlx::query(sql).bind(horizon)))
            .await?;
        Ok(())
    }
}

fn read_unreached(row: &SqliteRow) -> Result<UnreachedRecipient> {
    Ok(UnreachedRecipient {
        channel: row.try_get("channel")?,
        recipient: row.try_get("recipient")?,
        error: Cause::from_stored(row.try_get("error")?, row.try_get("error_coded")?),
    })
}

fn read_attempt(row: &SqliteRow) -> Result<PageAttempt> {
    Ok(PageAttempt {
        id: row.try_get("id")?,
        at: towpath_store::datetime_from_millis(row.try_get("at")?),
        channel: row.try_get("channel")?,
        recipient: row.try_get("recipient")?,
        contact: row.try_get("contact")?,
        organisation: row.try_get("organisation")?,
        outcome: match row.try_get("outcome")? {
            SHARED => AttemptOutcome::Sent,
            name => serde_json::from_value(name.into())?,
        },
        error: Cause::from_optional_stored(row.try_get("error")?, row.try_get("error_coded")?),
        text: row.try_get("text")?,
        alerts: serde_json::from_str(row.try_get("alerts")?)?,
    })
}
