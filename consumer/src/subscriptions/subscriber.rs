//! One running subscription: reads its queue, and passes each message to the feed of its share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use towpath_config::{MAX_FOLLOWED_SHARES, StartFrom, SubscriptionConfig};
use towpath_messaging::{Incoming, QueueEvent, QueueReader};
use towpath_node::Node;
use towpath_node::commands::ReplySender;
use towpath_runtime::time::{sleep, timeout};
use towpath_runtime::{Reconciler, Scope, lock};
use towpath_wire::command::CommandReply;
use towpath_wire::status::{SubscriptionState, SubscriptionStatus};
use towpath_wire::{Body, Name, Notice, Queue, RowNotice, ShareHead, ShareId, ShareKind, cause};

use super::desired::DesiredSubscription;
use super::inherit::inherit_feeds;
use super::{feeds, queue};
use crate::driver::FeedDriver;
use crate::feed::context::SubscriptionContext;
use crate::notices;
use crate::notices::capabilities::SourceCapabilities;
use crate::sink::folder::neighbours::FolderWriters;
use crate::state::feed_record::feed_jobs;

/// How long a busy member of a group holds an offer, before it leaves that to the other members.
const OFFER_TIMEOUT: Duration = Duration::from_millis(500);

/// The node's running subscriptions, by id.
pub(crate) type RunningSubscribers = Arc<Reconciler<DesiredSubscription, Subscriber>>;

pub(crate) struct Subscriber {
    pub(crate) settings: Arc<SubscriptionConfig>,
    pub(crate) queue: Queue,
    /// The shares that it matches, and that this node lacks the approval for.
    unapproved: BTreeSet<ShareId>,
    context: SubscriptionContext,
    feeds: Mutex<BTreeMap<ShareId, Arc<FeedDriver>>>,
    /// Held while a feed is looked up and started, so that no share gets two.
    starting: tokio::sync::Mutex<()>,
    /// The last share that was not followed because of [`MAX_FOLLOWED_SHARES`].
    over_limit: Mutex<Option<ShareId>>,
}

impl Subscriber {
    /// Starts the subscription's tasks in `scope`. `in_use` has the ids of all subscriptions.
    pub(crate) async fn start(
        node: &Arc<Node>,
        desired: DesiredSubscription,
        in_use: &[String],
        folder_writers: &Arc<FolderWriters>,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        let settings = Arc::new(desired.settings);
        inherit_feeds(node, &settings, in_use).await?;
        let queue = settings.queue(&node.name);
        let began_at = queue::register(&node.store, &queue).await?;
        let since = match settings
            .folder_destination()
            .map_or(StartFrom::All, |into| into.start)
        {
            StartFrom::All => None,
            StartFrom::Now => Some(began_at),
            StartFrom::Last(age) => Some(began_at - age),
        };
        let source = notices::capabilities_of(&settings);
        let subscriber = Arc::new(Self {
            context: SubscriptionContext::start(
                node,
                &scope,
                &settings,
                source,
                since,
                folder_writers,
            ),
            settings,
            queue,
            unapproved: desired.unapproved,
            feeds: Mutex::default(),
            starting: Default::default(),
            over_limit: Mutex::default(),
        });
        subscriber.resume_feeds().await?;
        // Any other source of notices makes its own connection.
        if subscriber.source().is_towpath {
            let task = cause!(
                "task-reading-queue",
                "reading the queue of {subscription}",
                subscription = subscriber.settings.id()
            );
            scope.supervise(task, &subscriber, Self::read_queue);
        }
        Ok(subscriber)
    }

    /// Whether a command means this subscription by `name`, which is its id or its `from`.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.settings.id() == name || self.settings.from.to_string() == name
    }

    pub(crate) fn source(&self) -> &SourceCapabilities {
        &self.context.source
    }

    fn wants(&self, share: &ShareId) -> bool {
        self.settings.from.matches(share) && !self.unapproved.contains(share)
    }

    fn is_in_group(&self) -> bool {
        self.settings
            .folder_destination()
            .is_some_and(|into| into.group.is_some())
    }

    fn running_feed(&self, share: &ShareId) -> Option<Arc<FeedDriver>> {
        lock(&self.feeds).get(share).cloned()
    }

    fn all_feeds(&self) -> Vec<Arc<FeedDriver>> {
        lock(&self.feeds).values().cloned().collect()
    }

    fn unretired_feeds(&self) -> Vec<Arc<FeedDriver>> {
        let mut feeds = self.all_feeds();
        feeds.retain(|feed| !feed.is_retired());
        feeds
    }

    /// Starts the feeds of an earlier run. A retired feed starts only if it has work left.
    /// Otherwise it waits for a message of its share.
    async fn resume_feeds(&self) -> Result<()> {
        let store = &self.context.node.store;
        let id = self.settings.id();
        let sql =
            "SELECT share, coalesce(standing->>'retired', 0) FROM feeds WHERE subscription = ?";
        let known: Vec<(String, bool)> = sqlx::query_as(sql)
            .bind(&id)
            .fetch_all(store.reader())
            .await?;
        let expires_files = self
            .settings
            .folder_destination()
            .is_some_and(|into| into.keep_for.is_some());
        for (share, is_retired) in known {
            let Ok(share) = share.parse() else { continue };
            if !self.wants(&share) {
                continue;
            }
            let [items, calls] = feed_jobs::<()>(store, &id, &share);
            if !is_retired || expires_files || items.has_jobs().await? || calls.has_jobs().await? {
                self.start_feed(share).await?;
            }
        }
        if let Some(share) = self.settings.from.exact() {
            self.find_or_start_feed(share).await?;
        }
        Ok(())
    }

    /// `None` for a share that is not to be followed.
    async fn find_or_start_feed(&self, share: ShareId) -> Result<Option<Arc<FeedDriver>>> {
        let _starting = self.starting.lock().await;
        let running = self.running_feed(&share);
        if running.is_some() || !self.wants(&share) {
            return Ok(running);
        }
        if self.unretired_feeds().len() >= MAX_FOLLOWED_SHARES {
            if lock(&self.over_limit).replace(share.clone()).is_none() {
                tracing::warn!(
                    "{} follows {MAX_FOLLOWED_SHARES} shares, and has no room for {share}",
                    self.settings.id()
                );
            }
            return Ok(None);
        }
        *lock(&self.over_limit) = None;
        self.start_feed(share).await.map(Some)
    }

    async fn start_feed(&self, share: ShareId) -> Result<Arc<FeedDriver>> {
        let feed = feeds::start(&self.context, &share).await?;
        lock(&self.feeds).insert(share, feed.clone());
        Ok(feed)
    }

    async fn read_queue(self: Arc<Self>) -> Result<()> {
        let node = &self.context.node;
        // Each feed makes its own batches. Here a member of a group must judge each offer alone.
        let mut reader = QueueReader::new(&node.messenger, self.queue.clone(), 1);
        loop {
            queue::delete_if_bindings_changed(node, &self.queue).await?;
            self.read_until_closed_or_busy(&mut reader).await?;
            reader.close();
            self.wait_for_capacity().await?;
        }
    }

    /// A busy member of a group stops reading, and leaves the last offer unacknowledged. So the
    /// broker gives the offers to the other members.
    async fn read_until_closed_or_busy(&self, reader: &mut QueueReader) -> Result<()> {
        loop {
            match reader.next().await? {
                QueueEvent::Opened => {
                    // Notices may have been lost while the queue did not exist or was not read.
                    for feed in self.all_feeds() {
                        feed.catch_up().await;
                    }
                }
                QueueEvent::Batch(batch) => {
                    for incoming in batch.0 {
                        let capacity = timeout(OFFER_TIMEOUT, self.wait_for_capacity()).await;
                        if capacity.is_err() {
                            return Ok(());
                        }
                        self.dispatch(incoming).await?;
                    }
                }
                QueueEvent::Closed => return Ok(()),
            }
        }
    }

    /// Waits until a member of a group works on fewer than `parallel` files. Any other subscription
    /// takes all that comes.
    async fn wait_for_capacity(&self) -> Result<()> {
        let Some(into) = self
            .settings
            .folder_destination()
            .filter(|into| into.group.is_some())
        else {
            return Ok(());
        };
        loop {
            let mut in_progress = 0;
            for feed in self.all_feeds() {
                in_progress += feed.offers_in_progress().await?;
            }
            if in_progress < into.parallel {
                return Ok(());
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn dispatch(&self, incoming: Incoming) -> Result<()> {
        let Incoming {
            frame,
            message,
            ack,
        } = incoming;
        let message = match message {
            Ok(message) => message,
            Err(why) => {
                self.context.malformed.park_message(&frame, &why).await?;
                ack.done();
                return Ok(());
            }
        };
        let feed = match share_of(&message.body, self.settings.kind()) {
            Some(share) => {
                let share = ShareId {
                    source: message.source,
                    share: share.clone(),
                };
                self.find_or_start_feed(share).await?
            }
            None => None,
        };
        match feed {
            Some(feed) => feed.deliver(message.body, ack).await,
            None => ack.done(),
        }
        Ok(())
    }

    /// Retires the share's feed, if this subscription has found it through a `*`. Returns whether
    /// it has.
    pub(crate) async fn retire(&self, share: &ShareId) -> bool {
        match self.running_feed(share) {
            Some(feed) if self.settings.from.exact().is_none() => {
                feed.retire().await;
                true
            }
            _ => false,
        }
    }

    /// Verifies one share, or all that are not retired, and sends each result as a reply.
    pub(crate) async fn verify(
        &self,
        share: Option<&str>,
        repair: bool,
        replies: &ReplySender,
    ) -> Result<()> {
        let feeds = match share {
            None => self.unretired_feeds(),
            Some(share) => {
                let feed = share.parse().ok().and_then(|id| self.running_feed(&id));
                let Some(feed) = feed.filter(|feed| !feed.is_retired()) else {
                    let why = cause!(
                        "subscription-lacks-share",
                        "{subscription} has no share {share}; see `towpath status`",
                        subscription = self.settings.id(),
                        share = format!("{share:?}")
                    );
                    return replies.send(CommandReply::UsageError(why)).await;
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
            let verification = feed.verify_on_request(repair, replies).await?;
            replies.send(CommandReply::Verified(verification)).await?;
        }
        Ok(())
    }

    /// Starts a task that follows a share which has just been approved, and verifies it.
    pub(crate) fn verify_after_approval(self: &Arc<Self>, share: ShareId) {
        let task = cause!(
            "task-verifying-approved",
            "verifying {share} after its approval",
            share
        );
        self.context
            .scope
            .supervise(task, &(self.clone(), share), |(subscriber, share)| {
                subscriber.follow_and_verify(share)
            });
    }

    async fn follow_and_verify(self: Arc<Self>, share: ShareId) -> Result<()> {
        let Some(feed) = self.find_or_start_feed(share).await? else {
            return Ok(());
        };
        if self.is_in_group() {
            return Ok(());
        }
        let (replies, _unread) = ReplySender::channel();
        // While the verification cannot be made, the feed's own status says why.
        while feed
            .verify_on_request(self.settings.repair, &replies)
            .await?
            .error
            .is_some()
        {
            sleep(Duration::from_secs(10)).await;
        }
        Ok(())
    }

    /// Adds a status for each feed. What concerns the whole subscription goes into the list's
    /// first.
    pub(crate) async fn add_statuses(&self, statuses: &mut Vec<SubscriptionStatus>) -> Result<()> {
        for feed in self.unretired_feeds() {
            statuses.push(feed.status().await?);
        }
        if statuses.is_empty() {
            statuses.push(self.status_without_feeds());
        }
        let is_full = statuses.len() >= MAX_FOLLOWED_SHARES;
        let first = &mut statuses[0];
        if is_full && let Some(share) = &*lock(&self.over_limit) {
            first.problems.push(cause!(
                "too-many-shares",
                "it follows {limit} shares, which is the limit, and leaves out others such as {share}; \
                split it, or run `towpath forget` for the shares that are gone",
                limit = MAX_FOLLOWED_SHARES,
                share
            ));
        }
        if let Some((count, problem)) = self.context.malformed.problem().await? {
            first.parked += count;
            first.problems.push(problem);
            if first.state == SubscriptionState::InSync {
                first.state = SubscriptionState::Parked;
            }
        }
        Ok(())
    }

    fn status_without_feeds(&self) -> SubscriptionStatus {
        let problem = cause!(
            "no-matching-share",
            "no share that matches has been heard of; check `from`, and that its node runs"
        );
        SubscriptionStatus {
            name: self.settings.id(),
            from: self.settings.from.to_string(),
            kind: self.settings.kind(),
            path: self.settings.location(None).display().to_string(),
            problems: vec![problem],
            ..SubscriptionStatus::default()
        }
    }
}

/// The share that a message is about, if it is a notice or a head of this kind of share.
fn share_of(body: &Body, kind: ShareKind) -> Option<&Name> {
    match body {
        Body::Files(Notice { share, .. }) if kind == ShareKind::Files => Some(share),
        Body::Rows(RowNotice { share, .. }) if kind == ShareKind::Rows => Some(share),
        Body::Head(ShareHead {
            share, kind: of, ..
        }) if *of == kind => Some(share),
        _ => None,
    }
}
