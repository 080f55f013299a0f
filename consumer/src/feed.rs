//! A feed is one subscription's work on one share. This is what feeds of files and of rows have in common.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use chrono::DateTime;
use futures_util::Stream;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::Row;
use towpath_bus::Ack;
use towpath_node::{blocking, commands::Replies, every};
use towpath_store::{Backlog, Batch, Jobs, Query, Store, now};
use towpath_wire::{
    Body, Cause, ShareId, cause, command::Verification, status::SubscriptionStatus,
};

use crate::{moves::FeedDestination, subscription::SubscriptionContext};

#[async_trait]
pub(crate) trait RunningFeed: Send + Sync {
    /// Takes a notice or a head of its share.
    async fn deliver(&self, body: Body, ack: Ack);

    /// Asks the producer for whatever it may have missed.
    async fn catch_up(&self);

    /// Stops expecting the share, until it is heard of again.
    async fn retire(&self);

    fn is_retired(&self) -> bool;

    /// How many of a group's offers it is working on.
    async fn offers_in_progress(&self) -> Result<usize> {
        Ok(0)
    }

    async fn verify_on_request(
        self: Arc<Self>,
        repair: bool,
        replies: &Replies,
    ) -> Result<Verification>;

    async fn status(&self) -> Result<SubscriptionStatus>;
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

/// A feed's row in the node's state.
pub(crate) struct FeedRecord {
    store: Store,
    pub(crate) id: i64,
    pub(crate) created_at: i64,
}

impl FeedRecord {
    /// What is recorded concerns one folder or database, so a feed that has another starts afresh.
    pub(crate) async fn open(common: &SubscriptionContext, share: &ShareId) -> Result<Self> {
        let store = &common.node.store;
        let subscription = common.settings.id();
        let place = FeedDestination::of(&common.node.state_dir, &common.settings, share);
        let name = place.name.as_bytes().to_vec();
        let from_state = place
            .from_state
            .as_ref()
            .map(|way| way.as_os_str().as_bytes().to_vec());
        let find = || {
            let sql = "SELECT id, created_at, place, place_from_state FROM feeds WHERE subscription = ? AND share = ?";
            sqlx::query_as::<_, (i64, i64, Vec<u8>, Option<Vec<u8>>)>(sql)
                .bind(&subscription)
                .bind(share.to_string())
        };
        if let Some((id, _, name, from_state)) = find().fetch_optional(store.reader()).await? {
            let from_state = from_state.map(|way| OsString::from_vec(way).into());
            let former = FeedDestination {
                name: OsString::from_vec(name),
                from_state,
            };
            let state_dir = common.node.state_dir.clone();
            let settings = common.settings.clone();
            if !blocking(move || place.continues(&former, &state_dir, &settings)).await {
                forget(store, id, &subscription, share).await?;
            }
        }
        let create = sqlx::query(
            "INSERT INTO feeds (subscription, share, place, place_from_state, created_at) VALUES (?1, ?2, ?3, ?4, ?5)
            ON CONFLICT DO UPDATE SET ended_at = NULL, place = ?3, place_from_state = ?4",
        );
        let create = create
            .bind(subscription.clone())
            .bind(share.to_string())
            .bind(name)
            .bind(from_state);
        store.commit([create.bind(now())]).await?;
        let (id, created_at, ..) = find().fetch_one(store.reader()).await?;
        Ok(Self {
            store: store.clone(),
            id,
            created_at,
        })
    }

    pub(crate) async fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read("SELECT standing FROM feeds WHERE id = ?").await
    }

    pub(crate) fn set_checkpoint(&self, standing: &impl Serialize) -> Result<Query> {
        self.write("UPDATE feeds SET standing = ?2 WHERE id = ?1", standing)
    }

    pub(crate) async fn verification(&self) -> Result<Option<Verification>> {
        self.read("SELECT verification FROM feeds WHERE id = ?")
            .await
    }

    pub(crate) async fn save_verification(&self, verification: &Verification) -> Result<()> {
        self.store
            .commit([self.write(
                "UPDATE feeds SET verification = ?2 WHERE id = ?1",
                verification,
            )?])
            .await
            .map(drop)
    }

    /// Ticks whenever a verification is due.
    pub(crate) async fn verification_ticks(
        &self,
        period: Duration,
    ) -> Result<impl Stream<Item = ()> + Send + Unpin + use<>> {
        let last = self.verification().await?.map(|last| last.at);
        Ok(every(
            period,
            last.or(DateTime::from_timestamp_millis(self.created_at))
                .unwrap_or_default(),
        ))
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, sql: &'static str) -> Result<Option<T>> {
        let json: Option<String> = sqlx::query(sql)
            .bind(self.id)
            .fetch_one(self.store.reader())
            .await?
            .try_get(0)?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(crate) fn write(&self, sql: &'static str, value: &impl Serialize) -> Result<Query> {
        Ok(sqlx::query(sql)
            .bind(self.id)
            .bind(serde_json::to_string(value)?))
    }
}

/// What logs and `parked list` call a feed.
pub(crate) fn feed_name(subscription: &str, share: &ShareId) -> String {
    match share.to_string() {
        share if share == subscription => share,
        share => format!("{subscription}/{share}"),
    }
}

/// The owners of its files or rows, and of its calls of `on_saved`.
pub(crate) fn owners<T: Serialize + DeserializeOwned>(
    store: &Store,
    subscription: &str,
    share: &ShareId,
) -> [Jobs<T>; 2] {
    job_owners(subscription, share).map(|owner| Jobs::new(store, owner))
}

pub(crate) fn job_owners(subscription: &str, share: &ShareId) -> [String; 2] {
    ["", " (on_saved)"].map(|kind| feed_name(subscription, share) + kind)
}

/// Gives a feed that is not running to another subscription.
pub(crate) async fn rename(
    store: &Store,
    id: i64,
    from: &str,
    to: &str,
    share: &ShareId,
) -> Result<()> {
    let mut batch = Batch::from([
        sqlx::query("UPDATE feeds SET subscription = ? WHERE id = ?")
            .bind(to.to_owned())
            .bind(id),
    ]);
    for (former, heir) in owners::<()>(store, from, share)
        .iter()
        .zip(&owners(store, to, share))
    {
        former.hand_over(&mut batch, heir);
    }
    store.commit(batch).await.map(drop)
}

/// Removes all state of a feed that no longer runs. What it has saved stays as it is.
pub(crate) async fn forget(
    store: &Store,
    id: i64,
    subscription: &str,
    share: &ShareId,
) -> Result<()> {
    let tables = [
        "DELETE FROM feeds WHERE id = ?",
        "DELETE FROM saved_files WHERE feed = ?",
        "DELETE FROM linked_files WHERE feed = ?",
        "DELETE FROM sr3_history WHERE feed = ?",
    ];
    let mut batch = Batch::from(tables.map(|sql| sqlx::query(sql).bind(id)));
    owners::<()>(store, subscription, share)
        .iter()
        .for_each(|jobs| jobs.clear(&mut batch));
    store.commit(batch).await.map(drop)
}

/// What `status` says of failing jobs, and of differences that were left.
pub(crate) async fn job_problems<T: Serialize + DeserializeOwned>(
    owners: &[&Jobs<T>],
    backlog: &Backlog,
    verified: Option<&Verification>,
) -> Result<Vec<Cause>> {
    let (mut retried, mut parked) = (None, None);
    for jobs in owners {
        (retried, parked) = (
            retried.or(jobs.last_failure(false).await?),
            parked.or(jobs.last_failure(true).await?),
        );
    }
    let problems = [
        retried.map(|(item, why)| {
            cause!(
                "items-retrying",
                "{count} being retried, such as {item}: {why}",
                count = backlog.failing,
                item,
                why
            )
        }),
        parked.map(|(item, why)| {
            cause!(
                "items-parked",
                "{count} parked, such as {item}: {why}; see `towpath parked list`",
                count = backlog.parked,
                item,
                why
            )
        }),
        (verified.filter(|check| check.remaining > 0)).map(|check| {
            cause!(
                "verification-left-differences",
                "the last verification left {count} different; run `towpath verify --repair`",
                count = check.remaining
            )
        }),
    ];
    Ok(problems.into_iter().flatten().collect())
}
