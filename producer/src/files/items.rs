//! Journal entries as subscribers are told them.

use std::{
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use towpath_disk::Tree;
use towpath_node::blocking;
use towpath_wire::{Change, Hash, Item, Notice, Put};

use super::{FolderShare, delays::DELAY_THRESHOLD, journal::ListedChange};

impl FolderShare {
    pub(super) fn notice(&self, items: Vec<Item>) -> Notice {
        Notice {
            share: self.id.share.clone(),
            epoch: self.journal.epoch.clone(),
            root: self.settings.path.display().to_string(),
            pin: self.server().and_then(|server| server.pin.clone()),
            offer: None,
            items: items.into(),
        }
    }

    /// Without its content.
    pub(super) fn item(&self, change: &ListedChange) -> Item {
        let ListedChange {
            entry,
            follows,
            initial,
            trail,
            copy,
            ..
        } = change;
        let put = entry.live.then(|| Put {
            version: entry.version(),
            url: self
                .server()
                .map(|server| format!("{}{}", server.url, self.ticket(&entry.hash))),
            content: None,
            held: copy.is_some(),
            former: !change.current,
            follows: *follows,
            initial: *initial,
            growing: entry.growing,
            appended: change.appended,
            age: Some(change.age()).filter(|age| *age >= DELAY_THRESHOLD.as_secs()),
            trail: trail.clone(),
            priority: self.settings.priority.of(&entry.path),
        });
        Item {
            seq: entry.seq,
            path: entry.path.clone(),
            change: put.map_or(Change::Remove, Change::Put),
        }
    }

    /// With the content of each small file that `inline` accepts. One that has changed since it
    /// was journalled goes without; its next version is on the way.
    pub(super) async fn items(
        self: &Arc<Self>,
        changes: Vec<ListedChange>,
        inline: impl Fn(&ListedChange) -> bool,
    ) -> Vec<Item> {
        let mut items: Vec<Item> = changes.iter().map(|change| self.item(change)).collect();
        let wanted = changes
            .into_iter()
            .enumerate()
            .filter(|(_, change)| change.inline_weight().is_some() && inline(change));
        let (share, wanted) = (self.clone(), Vec::from_iter(wanted));
        if wanted.is_empty() {
            return items;
        }
        blocking(move || {
            // Any folder will do, since the hash shows whether the bytes are right.
            let mut tree = Tree::open(&share.settings.path).ok();
            for (place, change) in wanted {
                if let Change::Put(put) = &mut items[place].change {
                    put.content = share.small_content(tree.as_mut(), &change);
                }
            }
            items
        })
        .await
    }

    fn small_content(
        &self,
        tree: Option<&mut Tree>,
        ListedChange { entry, copy, .. }: &ListedChange,
    ) -> Option<Bytes> {
        let file = match (copy, self.formers.copy_of(&entry.hash)) {
            (Some(copy), _) => Arc::new(self.spool.read(copy).ok()?.0),
            (None, Some((file, _))) => file,
            (None, None) => Arc::new(tree?.open_file(&entry.path).ok()?.0),
        };
        let mut content = vec![0; entry.stat.stamp.size as usize];
        file.read_exact_at(&mut content, 0)
            .ok()
            .filter(|()| Hash::of(&content) == entry.hash)?;
        self.sent_bytes.fetch_add(content.len() as u64, Relaxed);
        Some(content.into())
    }
}
