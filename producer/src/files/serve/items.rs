//! Turns the journal's changes into the items that notices, offers and pages carry.

use std::sync::Arc;

use towpath_fs::Tree;
use towpath_runtime::blocking;
use towpath_wire::{Change, Item, Notice, Put};

use super::content::ContentStore;
use super::urls::DownloadUrls;
use crate::files::delays::DELAY_THRESHOLD;
use crate::files::journal::entry::ListedChange;
use crate::files::root::ShareRoot;

/// Builds items, each with a download URL or with its content inline.
pub(crate) struct ItemBuilder {
    root: Arc<ShareRoot>,
    pub(crate) urls: DownloadUrls,
    pub(crate) contents: Arc<ContentStore>,
}

impl ItemBuilder {
    pub(in crate::files) fn new(
        root: Arc<ShareRoot>,
        urls: DownloadUrls,
        contents: Arc<ContentStore>,
    ) -> Self {
        Self {
            root,
            urls,
            contents,
        }
    }

    /// Wraps items in a notice of this share.
    pub(crate) fn notice(&self, items: Vec<Item>) -> Notice {
        Notice {
            share: self.root.id.share.clone(),
            epoch: self.root.journal.epoch.clone(),
            root: self.root.config.path.display().to_string(),
            pin: self.urls.server().and_then(|server| server.pin.clone()),
            offer: None,
            items: items.into(),
        }
    }

    pub(super) fn without_content(&self, change: &ListedChange) -> Item {
        let entry = &change.entry;
        let put = entry.live.then(|| Put {
            version: entry.version(),
            url: self.urls.url(&entry.hash),
            content: None,
            held: change.copy.is_some(),
            superseded: !change.is_current,
            previous_seq: change.previous_held_seq,
            initial: change.is_initial,
            growing: entry.growing,
            appended: change.is_appended,
            age_seconds: Some(change.age_seconds()).filter(|age| *age >= DELAY_THRESHOLD.as_secs()),
            relay_path: change.trail.clone(),
            priority: self.root.config.priority.of(&entry.path),
        });
        Item {
            seq: entry.seq,
            path: entry.path.clone(),
            change: put.map_or(Change::Remove, Change::Put),
        }
    }

    /// Builds the items, with the content of each small file that `may_inline` accepts. A file that
    /// has changed since it was journalled goes without content; its next version will follow.
    pub(crate) async fn with_content(
        &self,
        changes: Vec<ListedChange>,
        may_inline: impl Fn(&ListedChange) -> bool,
    ) -> Vec<Item> {
        let mut items: Vec<Item> = changes
            .iter()
            .map(|change| self.without_content(change))
            .collect();
        let to_inline: Vec<_> = changes
            .into_iter()
            .enumerate()
            .filter(|(_, change)| change.inline_weight().is_some() && may_inline(change))
            .collect();
        if to_inline.is_empty() {
            return items;
        }
        let root = self.root.clone();
        let contents = self.contents.clone();
        blocking(move || {
            // The folder's identity is not checked, because the hash shows whether bytes are right.
            let mut tree = Tree::open(&root.config.path).ok();
            for (index, change) in to_inline {
                if let Change::Put(put) = &mut items[index].change {
                    put.content = contents.read_inline(tree.as_mut(), &change);
                }
            }
            items
        })
        .await
    }
}
