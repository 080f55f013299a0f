//! Turns the changes in a folder's journal into native notices.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::watch;
use towpath_runtime::crash;
use towpath_wire::{Body, Item, ShareHead, ShareKind, topic};

use super::NoticeJournal;
use crate::files::health::FolderHealthCell;
use crate::files::root::ShareRoot;
use crate::files::serve::items::ItemBuilder;

/// How many changes are published, and confirmed, together.
const CHANGES_PER_PUBLISH: u32 = 500;
/// A notice is full at about this size. A subscriber may have 64 notices in memory.
const MAX_NOTICE_BYTES: usize = 192 << 10;

/// The parts of a folder share from which its notices are made.
pub(crate) struct FileNotices {
    pub(crate) root: Arc<ShareRoot>,
    pub(crate) items: Arc<ItemBuilder>,
    pub(crate) health: Arc<FolderHealthCell>,
}

#[async_trait]
impl NoticeJournal for FileNotices {
    fn watch_end(&self) -> watch::Receiver<u64> {
        self.root.journal.watch_end()
    }

    fn published(&self) -> u64 {
        self.root.journal.published()
    }

    fn head(&self, seq: u64) -> ShareHead {
        let health = self.health.get();
        ShareHead {
            share: self.root.id.share.clone(),
            kind: ShareKind::Files,
            epoch: self.root.journal.epoch.clone(),
            seq,
            halted: health.halted,
            delayed: !health.delays.is_empty(),
        }
    }

    async fn publish_next(&self) -> Result<()> {
        let journal = &self.root.journal;
        let end = journal.end();
        let changes = journal
            .changes_after(journal.published(), CHANGES_PER_PUBLISH)
            .await?;
        let last_seq = changes.last().map_or(end, |change| change.entry.seq);
        // A renamed file goes without content, because subscribers have that already.
        let mut items = self
            .items
            .with_content(changes, |change| {
                !change.entry.renamed && !change.entry.growing
            })
            .await;
        // A notice has only finished files. Subscribers that follow growing files request those
        // after the next head.
        items.retain(|item| !item.put().is_some_and(|put| put.growing));

        let notices = pack(&self.root.id.to_string(), items)
            .into_iter()
            .map(|pack| Body::Files(self.items.notice(pack.items)));
        self.root.node.messenger.announce(notices).await?;
        crash::point("published");
        journal.set_published(last_seq);
        Ok(())
    }

    async fn save_published(&self) -> Result<()> {
        self.root.journal.save_published().await
    }
}

/// The items of one notice. They have one routing key, and are all puts or all removals.
#[derive(Default)]
struct ItemPack {
    items: Vec<Item>,
    bytes: usize,
}

/// Divides items into notices. Removals come last, so that a subscriber still has a renamed file
/// when it learns the new name.
fn pack(share: &str, items: Vec<Item>) -> Vec<ItemPack> {
    let mut packs: Vec<ItemPack> = Vec::new();
    let mut open_packs = HashMap::new();
    for item in items {
        let key = (topic::key(share, &item.path), item.put().is_some());
        let index = open_packs.entry(key).or_insert(packs.len());
        if packs
            .get(*index)
            .is_none_or(|pack| pack.bytes >= MAX_NOTICE_BYTES)
        {
            *index = packs.len();
            packs.push(ItemPack::default());
        }
        packs[*index].bytes += item.max_encoded_size();
        packs[*index].items.push(item);
    }
    packs.sort_by_key(|pack| pack.items[0].put().is_none());
    packs
}
