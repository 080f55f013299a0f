//! The role that follows shares and saves them.
//!
//! A subscription reads one queue and has a feed for each share that it matches. All that is
//! particular to one share happens in its feed.

mod feed;
mod files;
mod line;
mod link;
mod malformed;
mod packets;
mod receipts;
mod retire;
mod subscription;
mod tables;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::{Config, Subscription};
use towpath_node::{Fleet, Node, Role, commands::Replies};
use towpath_wire::{
    command::{Command, Reply},
    status::Status,
};

use subscription::Subscriber;

type Subscribers = Arc<Fleet<Subscription, Subscriber>>;

pub struct Consumer {
    node: Arc<Node>,
    subscribers: Subscribers,
}

impl Consumer {
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        node.store.migrate("consumer", &[include_str!("../migrations/1_feeds.sql")]).await?;
        Ok(Self { node: node.clone(), subscribers: Arc::new(Fleet::new(&node.scope)) })
    }

    /// Those that a command names. `None`, and a reply that says so, if there are none.
    async fn named(&self, name: Option<&str>, replies: &Replies) -> Result<Option<Vec<Arc<Subscriber>>>> {
        let all = self.subscribers.members();
        let is_named = |subscriber: &&Arc<Subscriber>| name.is_none_or(|name| subscriber.is_named(name));
        let named: Vec<_> = all.iter().filter(is_named).cloned().collect();
        if !named.is_empty() {
            return Ok(Some(named));
        }
        let why = match all.iter().map(|subscriber| subscriber.settings.id()).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => {
                "this node has no subscription; run this on the subscriber's side".to_owned()
            }
            names => format!("this node has no subscription {:?}; it has {names}", name.unwrap_or_default()),
        };
        replies.send(Reply::Mistaken(why)).await.map(|()| None)
    }
}

/// The one list of the subscriptions that should be running, by id.
fn desired(config: &Config) -> BTreeMap<String, Subscription> {
    config.subscriptions.iter().map(|subscription| (subscription.id(), subscription.clone())).collect()
}

#[async_trait]
impl Role for Consumer {
    async fn configure(&self, config: &Config) -> Result<()> {
        let desired = desired(config);
        let ids = Vec::from_iter(desired.keys().cloned());
        self.subscribers
            .reconcile(desired, |settings, scope| Subscriber::start(&self.node, settings, &ids, scope))
            .await?;
        retire::the_rest(&self.node, &self.subscribers).await
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        for subscriber in self.subscribers.members() {
            status.subscriptions.extend(subscriber.status().await?);
        }
        Ok(())
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        match command {
            Command::Verify { subscription, repair } => {
                for subscriber in self.named(subscription.as_deref(), replies).await?.unwrap_or_default() {
                    subscriber.verify(*repair, replies).await?;
                }
            }
            Command::Forget { share, group: None } => {
                let mut count = 0;
                for subscriber in self.subscribers.members() {
                    count += u64::from(subscriber.retire(share).await);
                }
                let none = || {
                    Reply::Mistaken(format!("no subscription with * has found {share}; see `towpath status`"))
                };
                replies.send(if count > 0 { Reply::Changed(count) } else { none() }).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
