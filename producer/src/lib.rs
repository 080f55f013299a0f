//! The role that publishes shares: it journals what changes, announces it, and serves the bytes.
//!
//! It never waits for a subscriber. Whatever one misses, it asks the journal for.

mod files;
mod subscribers;

use std::sync::{Arc, Once};

use anyhow::Result;
use async_trait::async_trait;
use towpath_config::{Config, Share};
use towpath_node::{Fleet, Node, Role, commands::Replies};
use towpath_wire::{
    Body, Digest, List, Message, Read, Refusal,
    command::{Command, Reply},
    status::Status,
};

use files::FolderShare;

type Shares = Arc<Fleet<Share, FolderShare>>;

pub struct Producer {
    node: Arc<Node>,
    shares: Shares,
    hears_subscribers: Once,
}

impl Producer {
    pub async fn open(node: &Arc<Node>) -> Result<Self> {
        node.store.migrate("producer", &[include_str!("../migrations/1_journal.sql")]).await?;
        Ok(Self {
            node: node.clone(),
            shares: Arc::new(Fleet::new(&node.scope)),
            hears_subscribers: Once::new(),
        })
    }
}

#[async_trait]
impl Role for Producer {
    async fn configure(&self, config: &Config) -> Result<()> {
        // The port is opened first, since that is the step that a reload can fail at.
        let endpoint = match config.shares.iter().all(|share| share.via_broker) {
            true => None,
            false => Some(self.node.listener.serve(|| files::routes(self.shares.clone())).await?),
        };
        if !config.shares.is_empty() {
            self.hears_subscribers.call_once(|| subscribers::listen(&self.node, &self.shares));
        }
        let desired = config.shares.iter().map(|share| (share.name.to_string(), share.clone())).collect();
        self.shares
            .reconcile(desired, |share, scope| FolderShare::start(&self.node, share, endpoint, scope))
            .await
    }

    async fn report(&self, status: &mut Status) -> Result<()> {
        for share in self.shares.members() {
            status.shares.push(share.status().await?);
        }
        Ok(())
    }

    async fn command(&self, command: &Command, replies: &Replies) -> Result<()> {
        let reply = match command {
            Command::Accept { share: name } => match self.shares.get(name.as_str()) {
                Some(share) => Reply::Changed(share.accept().await?.into()),
                None => Reply::Mistaken(format!("this node has no share named {name}")),
            },
            Command::Forget { share: id, group: Some(group) } => {
                match self.shares.get(id.share.as_str()).filter(|_| id.source == self.node.name) {
                    Some(share) if share.groups.forget(group).await? => Reply::Changed(1),
                    _ => Reply::Mistaken(format!(
                        "this node has no group {group} of {id}; see `towpath status` at the producer"
                    )),
                }
            }
            _ => return Ok(()),
        };
        replies.send(reply).await
    }

    async fn answer(&self, request: &Message) -> Option<Result<Body>> {
        let (Body::List(List { share: name, .. })
        | Body::Digest(Digest { share: name, .. })
        | Body::Read(Read { share: name, .. })) = &request.body
        else {
            return None;
        };
        let Some(share) = self.shares.get(name.as_str()) else {
            let (reason, gone) = (
                format!("it has no share named {name}; check `from`"),
                matches!(request.body, Body::List(_)),
            );
            return Some(Ok(Body::Refusal(Refusal { reason, gone })));
        };
        match &request.body {
            Body::List(list) => Some(share.page(&request.source, list).await.map(Body::Page)),
            Body::Digest(digest) => Some(share.digests(digest).await.map(Body::Digests)),
            Body::Read(read) => Some(share.packet(read).await),
            _ => None,
        }
    }
}
