//! Turns the journal's changes into notices.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::watch;
use towpath_node::{Node, crash};
use towpath_wire::{Body, Head, Item, Kind, topic};

use super::FolderShare;
use crate::announce::NoticeJournal;

/// Changes that are published, and confirmed, together.
const ROUND: u32 = 500;
/// Items are packed into one message up to about this many bytes. A subscriber may hold 64 of them.
const MESSAGE: usize = 192 << 10;

#[async_trait]
impl NoticeJournal for FolderShare {
    fn node(&self) -> &Node {
        &self.node
    }

    fn watch_end(&self) -> watch::Receiver<u64> {
        self.journal.watch_end()
    }

    fn published(&self) -> u64 {
        self.journal.published()
    }

    fn head(&self, seq: u64) -> Head {
        let (share, epoch) = (self.id.share.clone(), self.journal.epoch.clone());
        let condition = self.condition();
        Head {
            share,
            of: Kind::Files,
            epoch,
            seq,
            halted: condition.halted,
            delayed: !condition.delays.is_empty(),
        }
    }

    async fn announce_next(self: Arc<Self>) -> Result<()> {
        let (journal, end) = (&self.journal, self.journal.end());
        let changes = journal.changes_after(journal.published(), ROUND).await?;
        let last = changes.last().map_or(end, |change| change.entry.seq);
        // Subscribers have a renamed file already.
        let mut items = self
            .items(changes, |change| {
                !change.entry.renamed && !change.entry.growing
            })
            .await;
        // A notice tells of finished files. Those who follow growing ones ask for them after the next head.
        items.retain(|item| !item.put().is_some_and(|put| put.growing));
        let notices = pack(&self.id.to_string(), items)
            .into_iter()
            .map(|items| Body::Files(self.notice(items)));
        self.node.post.announce(notices).await?;
        crash::point("published");
        journal.set_published(last);
        Ok(())
    }

    async fn save_published(&self) -> Result<()> {
        self.journal.save_published().await
    }
}

/// Groups items by routing key into messages. Those with removals come last.
fn pack(share: &str, items: Vec<Item>) -> Vec<Vec<Item>> {
    let mut messages: Vec<(usize, Vec<Item>)> = Vec::new();
    let mut open = HashMap::new();
    for item in items {
        let place = open
            .entry((topic::key(share, &item.path), item.put().is_some()))
            .or_insert(messages.len());
        if messages
            .get(*place)
            .is_none_or(|(weight, _)| *weight >= MESSAGE)
        {
            *place = messages.len();
            messages.push(Default::default());
        }
        messages[*place].0 += item.weight();
        messages[*place].1.push(item);
    }
    messages.sort_by_key(|(_, items)| items[0].put().is_none());
    messages.into_iter().map(|(_, items)| items).collect()
}
