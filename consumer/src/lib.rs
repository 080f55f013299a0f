//! The role that follows shares and saves them.
//!
//! A subscription reads one queue and has a feed for each share that it matches. All that is
//! particular to one share happens in its feed.

mod desired;
mod differences;
mod feed;
mod files;
mod guard;
mod line;
mod link;
mod malformed;
mod moves;
mod packets;
mod parked;
mod receipts;
mod retire;
mod subscription;
mod tables;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use chrono::Utc;
use futures_util::StreamExt;
use towpath_config::{Config, Offer, Subscription};
use towpath_node::{Fleet, Node, Role, commands::Replies, every, lock};
use towpath_store::{Batch, ParkedJob};
use towpath_wire::{
    Outcome, cause,
    command::{Command, Reply},
    status::Status,
};

use desired::DesiredSubscription;
use subscription::Subscriber;

type RunningSubscribers = Arc<Fleet<DesiredSubscription, Subscriber>>;

#[derive(Clone)]
pub struct Consumer {
    node: Arc<Node>,
    subscribers: RunningSubscribers,
    neighbours: Arc<files::FolderWriters>,
    /// Held while what runs is changed.
    configured: Arc<tokio::sync::Mutex<ConfiguredSubscriptions>>,
    /// By id, those that may not run included.
    desired: Arc<Mutex<BTreeMap<String, DesiredSubscription>>>,
}

/// What the config says.
#[derive(Default)]
struct ConfiguredSubscriptions {
    subscriptions: Vec<Subscription>,
    offers: Vec<Offer>,
    tasks_started: bool,
}

impl Consumer {
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        let migrations = [
            include_str!("../migrations/1_feeds.sql"),
            include_str!("../migrations/2_destinations.sql"),
            include_str!("../migrations/3_sr3_history.sql"),
        ];
        node.store.migrate("consumer", &migrations).await?;
        Ok(Self {
            node: node.clone(),
            subscribers: Arc::new(Fleet::new(&node.scope)),
            neighbours: Arc::default(),
            configured: Arc::default(),
            desired: Arc::default(),
        })
    }

    async fn reconcile(&self, wishes: &mut ConfiguredSubscriptions) -> Result<()> {
        let all = desired::desired_subscriptions(
            &wishes.subscriptions,
            &wishes.offers,
            &self.node.trust.view(),
            &self.node.name,
        );
        let before = lock(&self.desired).clone();
        if all == before && wishes.tasks_started {
            return Ok(());
        }
        let ids = Vec::from_iter(all.keys().cloned());
        let running = all
            .clone()
            .into_iter()
            .filter(|(_, one)| one.may_run())
            .collect();
        self.subscribers
            .reconcile(running, |one, scope| {
                Subscriber::start(&self.node, one, &ids, &self.neighbours, scope)
            })
            .await?;
        for (id, now) in &all {
            let approved = before
                .get(id)
                .into_iter()
                .flat_map(|then| then.unapproved.difference(&now.unapproved));
            self.subscribers.get(id).inspect(|subscriber| {
                approved.for_each(|share| subscriber.verify_after_approval(share.clone()))
            });
        }
        *lock(&self.desired) = all;
        retire::retire_unused(&self.node, &self.subscribers).await
    }

    async fn follow_approvals(self) -> Result<()> {
        let mut views = self.node.trust.watch();
        loop {
            self.reconcile(&mut *self.configured.lock().await).await?;
            views.changed().await?;
        }
    }

    async fn forget_retired(self) -> Result<()> {
        let mut days = every(Duration::from_secs(86_400), Utc::now());
        while days.next().await.is_some() {
            let _steady = self.configured.lock().await;
            retire::retire_feeds(&self.node, &self.subscribers).await?;
        }
        Ok(())
    }

    /// Those that a command names. `None`, and a reply that says so, if there are none.
    async fn named(
        &self,
        name: Option<&str>,
        replies: &Replies,
    ) -> Result<Option<Vec<Arc<Subscriber>>>> {
        let all = self.subscribers.members();
        let is_named =
            |subscriber: &&Arc<Subscriber>| name.is_none_or(|name| subscriber.is_named(name));
        let named: Vec<_> = all.iter().filter(is_named).cloned().collect();
        if !named.is_empty() {
            return Ok(Some(named));
        }
        let why = match all
            .iter()
            .map(|subscriber| subscriber.settings.id())
            .collect::<Vec<_>>()
            .join(", ")
        {
            none if none.is_empty() => {
                cause!(
                    "no-running-subscription",
                    "this node has no subscription that runs; see `towpath status`, or run this on the subscriber's side"
                )
            }
            names => cause!(
                "no-such-subscription",
                "this node has no subscription {name}; it has {names}",
                name = format!("{:?}", name.unwrap_or_default()),
                names
            ),
        };
        replies.send(Reply::Mistaken(why)).await.map(|()| None)
    }
}

#[async_trait]
impl Role for Consumer {
    async fn configure(&self, config: &Config) -> Result<()> {
        let mut wishes = self.configured.lock().await;
        (wishes.subscriptions, wishes.offers) =
            (config.subscriptions.clone(), config.offers.clone());
        self.reconcile(&mut wishes).await?;
        if !std::mem::replace(&mut wishes.tasks_started, true) {
            self.node.scope.supervise(
                cause!("task-following-approvals", "following approvals"),
                self,
                Self::follow_approvals,
            );
            self.node.scope.supervise(
                cause!(
                    "task-forgetting-subscriptions",
                    "forgetting old subscriptions"
                ),
                self,
                Self::forget_retired,
            );
        }
        Ok(())
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        let (desired, view) = (lock(&self.desired).clone(), self.node.trust.view());
        for (id, desired) in desired {
            let mut feeds = match self.subscribers.get(&id) {
                Some(subscriber) => {
                    subscriber
                        .status(desired.statuses(&view, &self.node.name))
                        .await?
                }
                None => desired.statuses(&view, &self.node.name),
            };
            if let Some(stall) = self.subscribers.scope(&id).and_then(|scope| scope.stall()) {
                for feed in &mut feeds {
                    feed.state = towpath_wire::status::SubscriptionState::Halted;
                    feed.problems.push(stall.clone());
                }
            }
            status.subscriptions.extend(feeds);
        }
        status
            .subscriptions
            .iter_mut()
            .for_each(|one| desired::note_withdrawal(one, &view));
        Ok(())
    }

    async fn note_parked(
        &self,
        jobs: &[ParkedJob],
        outcome: Outcome,
        batch: &mut Batch,
    ) -> Result<()> {
        parked::add_receipts(&self.node.store, &self.subscribers, jobs, outcome, batch).await
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        match command {
            Command::Verify {
                subscription,
                repair,
            } => {
                let (name, share) = match subscription
                    .as_deref()
                    .and_then(|feed| feed.split_once('/'))
                {
                    Some((name, share)) => (Some(name), Some(share)),
                    None => (subscription.as_deref(), None),
                };
                let Some(mut named) = self.named(name, replies).await? else {
                    return Ok(());
                };
                // Several subscriptions may have one `from`, but a feed belongs to one of them.
                if share.is_some() && named.iter().any(|one| Some(&*one.settings.id()) == name) {
                    named.retain(|one| Some(&*one.settings.id()) == name);
                }
                named.retain(|subscriber| subscriber.settings.sr3.is_none());
                if named.is_empty() {
                    let why = cause!(
                        "sr3-cannot-verify",
                        "a Sarracenia feed has no list to compare with; `towpath status` shows what has failed"
                    );
                    return replies.send(Reply::Mistaken(why)).await;
                }
                for subscriber in named {
                    subscriber.verify(share, *repair, replies).await?;
                }
            }
            Command::Forget { share, group: None } => {
                let mut count = 0;
                for subscriber in self.subscribers.members() {
                    count += u64::from(subscriber.retire(share).await);
                }
                let none = || {
                    Reply::Mistaken(
                        format!("no subscription with * has found {share}; see `towpath status`")
                            .into(),
                    )
                };
                replies
                    .send(if count > 0 {
                        Reply::Changed(count)
                    } else {
                        none()
                    })
                    .await?;
            }
            _ => {}
        }
        Ok(())
    }
}
