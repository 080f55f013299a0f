//! The consumer as a role of a node: keeps the right subscriptions running, and answers commands.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::{Config, OfferConfig, SubscriptionConfig};
use towpath_node::commands::ReplySender;
use towpath_node::{Node, Role};
use towpath_runtime::{Periodic, Reconciler, lock};
use towpath_store::{Batch, ParkedJob};
use towpath_wire::command::Command;
use towpath_wire::status::{Status, SubscriptionState};
use towpath_wire::{ReceiptOutcome, cause};

use crate::sink::folder::neighbours::FolderWriters;
use crate::state;
use crate::subscriptions::desired::{self, DesiredSubscription};
use crate::subscriptions::subscriber::{RunningSubscribers, Subscriber};
use crate::subscriptions::{commands, parked, retire};

/// When the feeds that ended long ago are forgotten. Each change of the config does that too.
const FORGETTING: Periodic = Periodic::DAILY.delayed();

/// Runs all subscriptions of a node.
#[derive(Clone)]
pub struct Consumer {
    node: Arc<Node>,
    subscribers: RunningSubscribers,
    folder_writers: Arc<FolderWriters>,
    /// This lock is also held while the set of running subscriptions is changed.
    configured: Arc<tokio::sync::Mutex<ConfiguredSubscriptions>>,
    /// By id, including those that may not run.
    desired: Arc<Mutex<BTreeMap<String, DesiredSubscription>>>,
}

/// What the node's config says.
#[derive(Default)]
struct ConfiguredSubscriptions {
    subscriptions: Vec<SubscriptionConfig>,
    /// The destinations into which the console may subscribe this node.
    offers: Vec<OfferConfig>,
    /// The first config has been applied, and the role's own tasks are running.
    tasks_started: bool,
}

impl Consumer {
    /// Brings the consumer's tables up to date. No subscription runs before [`Role::configure`].
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        state::migrate(&node.store).await?;
        Ok(Self {
            node: node.clone(),
            subscribers: Arc::new(Reconciler::new(&node.scope)),
            folder_writers: Arc::default(),
            configured: Arc::default(),
            desired: Arc::default(),
        })
    }

    /// Starts, restarts and stops subscriptions, to match the config and the current approvals.
    async fn reconcile(&self, configured: &ConfiguredSubscriptions) -> Result<()> {
        let desired = desired::desired_subscriptions(
            &configured.subscriptions,
            &configured.offers,
            &self.node.trust.view(),
            &self.node.name,
        );
        let before = lock(&self.desired).clone();
        if desired == before && configured.tasks_started {
            return Ok(());
        }
        let ids = Vec::from_iter(desired.keys().cloned());
        let to_run = desired
            .clone()
            .into_iter()
            .filter(|(_, subscription)| subscription.may_run())
            .collect();
        self.subscribers
            .reconcile(to_run, |subscription, scope| {
                Subscriber::start(&self.node, subscription, &ids, &self.folder_writers, scope)
            })
            .await?;
        for (id, subscription) in &desired {
            let (Some(earlier), Some(subscriber)) = (before.get(id), self.subscribers.get(id))
            else {
                continue;
            };
            for approved in earlier.unapproved.difference(&subscription.unapproved) {
                subscriber.verify_after_approval(approved.clone());
            }
        }
        *lock(&self.desired) = desired;
        retire::retire_unused(&self.node, &self.subscribers).await
    }

    async fn follow_approvals(self) -> Result<()> {
        let mut views = self.node.trust.directory.watch();
        loop {
            self.reconcile(&*self.configured.lock().await).await?;
            views.changed().await?;
        }
    }

    async fn forget_retired(self) -> Result<()> {
        let _no_reconciling = self.configured.lock().await;
        retire::retire_feeds(&self.node, &self.subscribers).await
    }
}

#[async_trait]
impl Role for Consumer {
    async fn configure(&self, config: &Config) -> Result<()> {
        let mut configured = self.configured.lock().await;
        configured.subscriptions = config.subscriptions.clone();
        configured.offers = config.offers.clone();
        self.reconcile(&configured).await?;
        if !configured.tasks_started {
            configured.tasks_started = true;
            let scope = &self.node.scope;
            let task = cause!("task-following-approvals", "following approvals");
            scope.supervise(task, self, Self::follow_approvals);
            let task = cause!(
                "task-forgetting-subscriptions",
                "forgetting old subscriptions"
            );
            scope.repeat(task, FORGETTING, self, Self::forget_retired);
        }
        Ok(())
    }

    async fn report_status(&self, status: &mut Status) -> Result<()> {
        let desired = lock(&self.desired).clone();
        let view = self.node.trust.view();
        for (id, subscription) in desired {
            let mut feeds = subscription.unapproved_statuses(&view, &self.node.name);
            if let Some(subscriber) = self.subscribers.get(&id) {
                subscriber.add_statuses(&mut feeds).await?;
            }
            if let Some(stall) = self.subscribers.scope(&id).and_then(|scope| scope.stall()) {
                for feed in &mut feeds {
                    feed.state = SubscriptionState::Halted;
                    feed.problems.push(stall.clone());
                }
            }
            status.subscriptions.extend(feeds);
        }
        for feed in &mut status.subscriptions {
            desired::mark_if_withdrawn(feed, &view);
        }
        Ok(())
    }

    async fn add_parked_receipts(
        &self,
        jobs: &[ParkedJob],
        outcome: ReceiptOutcome,
        batch: &mut Batch,
    ) -> Result<()> {
        parked::add_receipts(&self.node.store, &self.subscribers, jobs, outcome, batch).await
    }

    async fn execute_command(&self, command: &Command, replies: &ReplySender) -> Result<()> {
        match command {
            Command::Verify {
                subscription,
                repair,
            } => {
                commands::verify(&self.subscribers, subscription.as_deref(), *repair, replies).await
            }
            Command::Forget { share, group: None } => {
                commands::forget(&self.subscribers, share, replies).await
            }
            _ => Ok(()),
        }
    }
}
