//! One subscription: reads its queue, and hands each message to the feed of its share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use towpath_config::{Destination, MAX_FOLLOWED, Start, Subscription};
use towpath_node::{Incoming, Node, Scope, commands::Replies, lock};
use towpath_store::now;
use towpath_wire::{
    Body, Head, Kind, Notice, Queue, Rows, ShareId, cause,
    command::Reply,
    status::{SubscriptionState, SubscriptionStatus},
};

use crate::{
    desired::DesiredSubscription,
    feed::{self, RunningFeed},
    files,
    link::RateLimiter,
    malformed::MalformedParking,
    retire,
    tables::{self, ConnectionPool},
};

pub(crate) struct Subscriber {
    pub(crate) settings: Arc<Subscription>,
    pub(crate) queue: Queue,
    /// The shares that it matches, and lacks the approval for.
    unapproved: BTreeSet<ShareId>,
    common: SubscriptionContext,
    /// Its feeds of rows share these connections.
    pool: Arc<ConnectionPool>,
    feeds: Mutex<BTreeMap<ShareId, Arc<dyn RunningFeed>>>,
    /// Held while a feed is looked for and started.
    starting: tokio::sync::Mutex<()>,
    /// The last share that was not followed for lack of room.
    over_limit: Mutex<Option<ShareId>>,
}

/// What the feeds of one subscription have in common.
#[derive(Clone)]
pub(crate) struct SubscriptionContext {
    pub(crate) node: Arc<Node>,
    pub(crate) scope: Scope,
    pub(crate) settings: Arc<Subscription>,
    /// By `start`, files from before this are not wanted.
    pub(crate) since: Option<DateTime<Utc>>,
    pub(crate) link: Arc<RateLimiter>,
    pub(crate) malformed: Arc<MalformedParking>,
    pub(crate) neighbours: Arc<files::FolderWriters>,
}

impl Subscriber {
    /// `in_use` has the ids of all the node's subscriptions.
    pub(crate) async fn start(
        node: &Arc<Node>,
        DesiredSubscription {
            settings,
            unapproved: barred,
        }: DesiredSubscription,
        in_use: &[String],
        neighbours: &Arc<files::FolderWriters>,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        retire::inherit_feeds(node, &settings, in_use).await?;
        let (queue, settings, store) =
            (settings.queue(&node.name), Arc::new(settings), &node.store);
        let register = sqlx::query(
            "INSERT INTO queues (name, bindings, created_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        );
        store
            .commit([register
                .bind(queue.name.clone())
                .bind(bindings(&queue))
                .bind(now())])
            .await?;
        let created =
            sqlx::query_scalar("SELECT created_at FROM queues WHERE name = ?").bind(&queue.name);
        let created = towpath_store::time(created.fetch_one(store.reader()).await?);
        let common = SubscriptionContext {
            node: node.clone(),
            since: match settings.to_folder().map_or(Start::All, |into| into.start) {
                Start::All => None,
                Start::Now => Some(created),
                Start::Last(age) => Some(created - age),
            },
            link: Arc::new(RateLimiter::new(settings.bandwidth)),
            malformed: MalformedParking::start(node, settings.clone(), &scope),
            settings: settings.clone(),
            scope: scope.clone(),
            neighbours: neighbours.clone(),
        };
        let subscriber = Arc::new(Self {
            settings,
            queue,
            unapproved: barred,
            common,
            pool: Arc::default(),
            feeds: Mutex::default(),
            starting: Default::default(),
            over_limit: Mutex::default(),
        });

        subscriber.resume_feeds().await?;
        // A Sarracenia feed reads a queue of its own.
        if subscriber.settings.sr3.is_none() {
            scope.supervise(
                cause!(
                    "task-reading-queue",
                    "reading the queue of {subscription}",
                    subscription = subscriber.settings.id()
                ),
                &subscriber,
                Self::read,
            );
        }
        Ok(subscriber)
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.settings.id() == name || self.settings.from.to_string() == name
    }

    fn feeds(&self) -> Vec<Arc<dyn RunningFeed>> {
        lock(&self.feeds).values().cloned().collect()
    }

    /// Starts the feeds of an earlier run. That of a share that is gone waits until the share is heard of
    /// again, unless it has work left.
    async fn resume_feeds(&self) -> Result<()> {
        let store = &self.common.node.store;
        let id = self.settings.id();
        let sql =
            "SELECT share, coalesce(standing->>'retired', 0) FROM feeds WHERE subscription = ?";
        let known: Vec<(String, bool)> = sqlx::query_as(sql)
            .bind(&id)
            .fetch_all(store.reader())
            .await?;
        let removes_files = self
            .settings
            .to_folder()
            .is_some_and(|into| into.keep_for.is_some());
        for (share, is_retired) in known {
            let Ok(share) = share.parse() else { continue };
            let [items, calls] = feed::owners::<()>(store, &id, &share);
            if self.wants(&share)
                && (!is_retired || removes_files || items.any().await? || calls.any().await?)
            {
                self.start_feed(share).await?;
            }
        }
        if let Some(share) = self.settings.from.exact() {
            self.feed(share).await?;
        }
        Ok(())
    }

    fn wants(&self, share: &ShareId) -> bool {
        self.settings.from.matches(share) && !self.unapproved.contains(share)
    }

    /// Starts it if need be. `None` for a share that is not to be followed.
    async fn feed(&self, share: ShareId) -> Result<Option<Arc<dyn RunningFeed>>> {
        let _alone = self.starting.lock().await;
        let running = lock(&self.feeds).get(&share).cloned();
        if running.is_some() || !self.wants(&share) {
            return Ok(running);
        }
        if self.expected_feeds().len() >= MAX_FOLLOWED {
            if lock(&self.over_limit).replace(share.clone()).is_none() {
                tracing::warn!(
                    "{} follows {MAX_FOLLOWED} shares, and has no room for {share}",
                    self.settings.id()
                );
            }
            return Ok(None);
        }
        *lock(&self.over_limit) = None;
        self.start_feed(share).await.map(Some)
    }

    async fn start_feed(&self, share: ShareId) -> Result<Arc<dyn RunningFeed>> {
        let feed: Arc<dyn RunningFeed> = match self.settings.into.clone() {
            Destination::Folder(into) => {
                files::FileFeed::start(self.common.clone(), into, share.clone()).await?
            }
            Destination::Tables(into) => {
                tables::RowFeed::start(self.common.clone(), into, self.pool.clone(), share.clone())
                    .await?
            }
        };
        lock(&self.feeds).insert(share, feed.clone());
        Ok(feed)
    }

    async fn read(self: Arc<Self>) -> Result<()> {
        loop {
            self.drop_stale_bindings().await?;
            let mut deliveries = self.common.node.post.listen(&self.queue).await?;
            // Whatever happened while the queue was not there to be read, an answer will tell.
            for feed in self.feeds() {
                feed.catch_up().await;
            }
            while let Some(delivery) = deliveries.next().await {
                // A busy member lets go of the queue, and of this offer, so that the others get them.
                if timeout(Duration::from_millis(500), self.wait_for_capacity())
                    .await
                    .is_err()
                {
                    break;
                }
                self.dispatch(delivery).await?;
            }
            drop(deliveries);
            self.wait_for_capacity().await?;
        }
    }

    /// Waits until a group's member has a hand free. Others take all that comes.
    async fn wait_for_capacity(&self) -> Result<()> {
        while let Some(into) = self
            .settings
            .to_folder()
            .filter(|into| into.group.is_some())
        {
            let mut working = 0;
            for feed in self.feeds() {
                working += feed.offers_in_progress().await?;
            }
            if working < into.parallel {
                break;
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// A queue's bindings cannot be listed, so it is made anew when the topics change.
    async fn drop_stale_bindings(&self) -> Result<()> {
        let (Node { store, post, .. }, name) = (&*self.common.node, &self.queue.name);
        let stored = sqlx::query_scalar("SELECT bindings FROM queues WHERE name = ?").bind(name);
        if stored.fetch_optional(store.reader()).await? != Some(bindings(&self.queue)) {
            post.bus().connected().await;
            post.bus().delete(name).await?;
            let update = sqlx::query("UPDATE queues SET bindings = ? WHERE name = ?");
            store
                .commit([update.bind(bindings(&self.queue)).bind(name.clone())])
                .await?;
        }
        Ok(())
    }

    async fn dispatch(
        &self,
        Incoming {
            frame,
            message,
            ack,
        }: Incoming,
    ) -> Result<()> {
        let message = match message {
            Ok(message) => message,
            Err(why) => {
                return self
                    .common
                    .malformed
                    .park_message(&frame, &why)
                    .await
                    .map(|()| ack.done());
            }
        };
        let share = match (&message.body, self.settings.kind()) {
            (Body::Files(Notice { share, .. }), Kind::Files)
            | (Body::Rows(Rows { share, .. }), Kind::Rows) => Some(share),
            (Body::Head(Head { share, of, .. }), kind) if *of == kind => Some(share),
            _ => None,
        };
        let feed = match share {
            Some(share) => {
                self.feed(ShareId {
                    source: message.source,
                    share: share.clone(),
                })
                .await?
            }
            None => None,
        };
        match feed {
            Some(feed) => feed.deliver(message.body, ack).await,
            None => ack.done(),
        }
        Ok(())
    }

    /// Returns whether the share is one that this subscription has found by a `*`.
    pub(crate) async fn retire(&self, share: &ShareId) -> bool {
        let found = lock(&self.feeds)
            .get(share)
            .cloned()
            .filter(|_| self.settings.from.exact().is_none());
        if let Some(feed) = &found {
            feed.retire().await;
        }
        found.is_some()
    }

    fn expected_feeds(&self) -> Vec<Arc<dyn RunningFeed>> {
        self.feeds()
            .into_iter()
            .filter(|feed| !feed.is_retired())
            .collect()
    }

    /// Compares one share, or all that are expected.
    pub(crate) async fn verify(
        &self,
        share: Option<&str>,
        repair: bool,
        replies: &Replies,
    ) -> Result<()> {
        let feeds = match share {
            None => self.expected_feeds(),
            Some(share) => {
                let feed = share
                    .parse()
                    .ok()
                    .and_then(|id: ShareId| lock(&self.feeds).get(&id).cloned());
                let Some(feed) = feed.filter(|feed| !feed.is_retired()) else {
                    let why = cause!(
                        "subscription-lacks-share",
                        "{subscription} has no share {share}; see `towpath status`",
                        subscription = self.settings.id(),
                        share = format!("{share:?}")
                    );
                    return replies.send(Reply::Mistaken(why)).await;
                };
                vec![feed]
            }
        };
        ensure!(
            !feeds.is_empty(),
            cause!(
                "subscription-heard-nothing",
                "{subscription} has heard of no share yet; see `towpath status`",
                subscription = self.settings.id()
            )
        );
        for feed in feeds {
            replies
                .send(Reply::Verified(
                    feed.verify_on_request(repair, replies).await?,
                ))
                .await?;
        }
        Ok(())
    }

    /// Follows a share that has just been approved, and compares what is here with it.
    pub(crate) fn verify_after_approval(self: &Arc<Self>, share: ShareId) {
        let (name, state) = (
            cause!(
                "task-verifying-approved",
                "verifying {share} after its approval",
                share
            ),
            (self.clone(), share),
        );
        self.common.scope.supervise(
            name,
            &state,
            async |(subscriber, share): (Arc<Self>, ShareId)| {
                let is_in_group = subscriber
                    .settings
                    .to_folder()
                    .is_some_and(|into| into.group.is_some());
                let Some(feed) = subscriber.feed(share).await?.filter(|_| !is_in_group) else {
                    return Ok(());
                };
                let (steps, _unread) = Replies::channel();
                // The feed's own status says why it cannot be done yet.
                while feed
                    .clone()
                    .verify_on_request(subscriber.settings.repair, &steps)
                    .await?
                    .error
                    .is_some()
                {
                    sleep(Duration::from_secs(10)).await;
                }
                Ok(())
            },
        );
    }

    /// One for each feed, after those that are given. What concerns the whole subscription is told with the first.
    pub(crate) async fn status(
        &self,
        mut statuses: Vec<SubscriptionStatus>,
    ) -> Result<Vec<SubscriptionStatus>> {
        for feed in self.expected_feeds() {
            statuses.push(feed.status().await?);
        }
        if statuses.is_empty() {
            statuses.push(SubscriptionStatus {
                name: self.settings.id(),
                from: self.settings.from.to_string(),
                of: self.settings.kind(),
                path: self.settings.place(None).display().to_string(),
                problems: vec![cause!(
                    "no-matching-share",
                    "no share that matches has been heard of; check `from`, and that its node runs"
                )],
                ..SubscriptionStatus::default()
            });
        }
        let is_full = statuses.len() >= MAX_FOLLOWED;
        let first = &mut statuses[0];
        if let Some(share) = lock(&self.over_limit).as_ref().filter(|_| is_full) {
            first.problems.push(cause!(
                "too-many-shares",
                "it follows {limit} shares, which is the limit, and leaves out others such as {share}; \
                split it, or run `towpath forget` for the shares that are gone",
                limit = MAX_FOLLOWED,
                share
            ));
        }
        if let Some((count, problem)) = self.common.malformed.problem().await? {
            first.parked += count;
            first.problems.push(problem);
            if first.state == SubscriptionState::InSync {
                first.state = SubscriptionState::Parked;
            }
        }
        Ok(statuses)
    }
}

fn bindings(queue: &Queue) -> String {
    towpath_store::json_rows(
        queue
            .bindings
            .iter()
            .map(|binding| (binding.exchange.name(), &binding.pattern)),
    )
}
