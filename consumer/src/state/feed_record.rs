//! The `feeds` table, which has one row for each feed of files or of rows.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row;
use towpath_config::SubscriptionConfig;
use towpath_platform::paths;
use towpath_runtime::blocking;
use towpath_store::{Batch, JobTable, Store, StoreQuery, now};
use towpath_wire::ShareId;
use towpath_wire::command::Verification;

use super::destination::FeedDestination;

/// A feed's row, which holds its checkpoint, its intent and its last verification as JSON.
#[derive(Clone)]
pub(crate) struct FeedRecord {
    store: Store,
    pub(crate) id: i64,
    pub(crate) created_at: i64,
}

impl FeedRecord {
    /// Finds or creates the row. A feed's state describes one folder or database, so a feed whose
    /// destination has changed loses its state and starts afresh.
    ///
    /// That needs a source that `has_listing`. Without one, nothing is announced twice, so a fresh
    /// start would gain nothing, and would lose the files that the feed has yet to fetch.
    pub(crate) async fn open(
        store: &Store,
        state_dir: &Path,
        settings: &Arc<SubscriptionConfig>,
        share: &ShareId,
        has_listing: bool,
    ) -> Result<Self> {
        let subscription = settings.id();
        let destination = FeedDestination::of(state_dir, settings, share);
        let name = paths::to_bytes(&destination.name).to_vec();
        let from_state = destination
            .from_state
            .as_ref()
            .map(|path| paths::to_bytes(path).to_vec());
        let find = || {
            let sql = "SELECT id, created_at, place, place_from_state FROM feeds WHERE subscription = ? AND share = ?";
            sqlx::query(sql).bind(&subscription).bind(share.to_string())
        };
        if has_listing && let Some(row) = find().fetch_optional(store.reader()).await? {
            let previous_from_state: Option<Vec<u8>> = row.try_get("place_from_state")?;
            let previous = FeedDestination {
                name: paths::from_bytes(row.try_get("place")?).into(),
                from_state: previous_from_state.map(|path| paths::from_bytes(&path).into()),
            };
            let state_dir = state_dir.to_owned();
            let settings = settings.clone();
            if !blocking(move || destination.continues(&previous, &state_dir, &settings)).await {
                forget_feed(store, row.try_get("id")?, &subscription, share).await?;
            }
        }
        let sql = "INSERT INTO feeds (subscription, share, place, place_from_state, created_at) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT DO UPDATE SET ended_at = NULL, place = ?3, place_from_state = ?4";
        let upsert = sqlx::query(sql)
            .bind(subscription.clone())
            .bind(share.to_string())
            .bind(name)
            .bind(from_state)
            .bind(now());
        store.commit([upsert]).await?;
        let row = find().fetch_one(store.reader()).await?;
        Ok(Self {
            store: store.clone(),
            id: row.try_get("id")?,
            created_at: row.try_get("created_at")?,
        })
    }

    pub(crate) async fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read_json("SELECT standing FROM feeds WHERE id = ?")
            .await
    }

    pub(crate) fn set_checkpoint(&self, checkpoint: &impl Serialize) -> Result<StoreQuery> {
        self.write_json("UPDATE feeds SET standing = ?2 WHERE id = ?1", checkpoint)
    }

    /// Commits the checkpoint on its own.
    pub(crate) async fn save_checkpoint(&self, checkpoint: &impl Serialize) -> Result<()> {
        self.store
            .commit([self.set_checkpoint(checkpoint)?])
            .await?;
        Ok(())
    }

    /// What the feed was about to write in its destination. Recovery after a crash starts here.
    pub(crate) async fn intent<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read_json("SELECT intent FROM feeds WHERE id = ?")
            .await
    }

    pub(crate) fn set_intent(&self, intent: &impl Serialize) -> Result<StoreQuery> {
        self.write_json("UPDATE feeds SET intent = ?2 WHERE id = ?1", intent)
    }

    /// The result of the last verification.
    pub(crate) async fn verification(&self) -> Result<Option<Verification>> {
        self.read_json("SELECT verification FROM feeds WHERE id = ?")
            .await
    }

    pub(crate) async fn save_verification(&self, verification: &Verification) -> Result<()> {
        let sql = "UPDATE feeds SET verification = ?2 WHERE id = ?1";
        self.store
            .commit([self.write_json(sql, verification)?])
            .await?;
        Ok(())
    }

    /// When the last verification was made, or else when the feed was first started.
    pub(crate) async fn verified_at(&self) -> Result<DateTime<Utc>> {
        let verified_at = self.verification().await?.map(|last| last.at);
        let created_at = DateTime::from_timestamp_millis(self.created_at);
        Ok(verified_at.or(created_at).unwrap_or_default())
    }

    async fn read_json<T: DeserializeOwned>(&self, sql: &'static str) -> Result<Option<T>> {
        let row = sqlx::query(sql)
            .bind(self.id)
            .fetch_one(self.store.reader())
            .await?;
        let json: Option<String> = row.try_get(0)?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    fn write_json(&self, sql: &'static str, value: &impl Serialize) -> Result<StoreQuery> {
        Ok(sqlx::query(sql)
            .bind(self.id)
            .bind(serde_json::to_string(value)?))
    }
}

/// A row of `feeds`, for code that goes through all feeds, running or not.
pub(crate) struct StoredFeed {
    pub(crate) id: i64,
    pub(crate) subscription: String,
    pub(crate) share: String,
    /// The bytes of [`FeedDestination::name`].
    pub(crate) destination: Vec<u8>,
    pub(crate) created_at: i64,
    /// When its subscription left the config.
    pub(crate) ended_at: Option<i64>,
}

impl StoredFeed {
    /// Reads every feed, oldest first.
    pub(crate) async fn all(store: &Store) -> Result<Vec<Self>> {
        let sql =
            "SELECT id, subscription, share, place, created_at, ended_at FROM feeds ORDER BY id";
        let mut feeds = Vec::new();
        for row in sqlx::query(sql).fetch_all(store.reader()).await? {
            feeds.push(Self {
                id: row.try_get("id")?,
                subscription: row.try_get("subscription")?,
                share: row.try_get("share")?,
                destination: row.try_get("place")?,
                created_at: row.try_get("created_at")?,
                ended_at: row.try_get("ended_at")?,
            });
        }
        Ok(feeds)
    }
}

/// The subscription and share of each feed that has not left the config.
pub(crate) async fn active_feeds(store: &Store) -> Result<Vec<(String, ShareId)>> {
    let sql = "SELECT subscription, share FROM feeds WHERE ended_at IS NULL";
    let feeds: Vec<(String, String)> = sqlx::query_as(sql).fetch_all(store.reader()).await?;
    feeds
        .into_iter()
        .map(|(subscription, share)| Ok((subscription, share.parse()?)))
        .collect()
}

/// What logs and `towpath parked list` call a feed.
pub(crate) fn feed_name(subscription: &str, share: &ShareId) -> String {
    let share = share.to_string();
    if share == subscription {
        share
    } else {
        format!("{subscription}/{share}")
    }
}

/// A feed's two sets of jobs: that of its files or rows, and that of its calls of `on_saved`.
pub(crate) fn feed_jobs<T: Serialize + DeserializeOwned>(
    store: &Store,
    subscription: &str,
    share: &ShareId,
) -> [JobTable<T>; 2] {
    job_owners(subscription, share).map(|owner| JobTable::new(store, owner))
}

/// The owners under which the job table has the two sets of [`feed_jobs`].
pub(crate) fn job_owners(subscription: &str, share: &ShareId) -> [String; 2] {
    ["", " (on_saved)"].map(|suffix| feed_name(subscription, share) + suffix)
}

/// Gives a feed that is not running, with its jobs, to another subscription.
pub(crate) async fn transfer_feed(
    store: &Store,
    id: i64,
    from: &str,
    to: &str,
    share: &ShareId,
) -> Result<()> {
    let sql = "UPDATE feeds SET subscription = ? WHERE id = ?";
    let mut batch = Batch::from([sqlx::query(sql).bind(to.to_owned()).bind(id)]);
    let old_jobs = feed_jobs::<()>(store, from, share);
    let new_jobs = feed_jobs(store, to, share);
    for (old, new) in old_jobs.iter().zip(&new_jobs) {
        old.transfer_to(&mut batch, new);
    }
    store.commit(batch).await?;
    Ok(())
}

/// Removes all state of a feed that is not running. What the feed has saved stays as it is.
pub(crate) async fn forget_feed(
    store: &Store,
    id: i64,
    subscription: &str,
    share: &ShareId,
) -> Result<()> {
    let deletes = [
        "DELETE FROM feeds WHERE id = ?",
        "DELETE FROM saved_files WHERE feed = ?",
        "DELETE FROM linked_files WHERE feed = ?",
        "DELETE FROM sr3_history WHERE feed = ?",
    ];
    let mut batch = Batch::from(deletes.map(|sql| sqlx::query(sql).bind(id)));
    for jobs in feed_jobs::<()>(store, subscription, share) {
        jobs.clear(&mut batch);
    }
    store.commit(batch).await?;
    Ok(())
}
