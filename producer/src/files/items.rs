//! Journal entries as subscribers are told them.

use std::{
    io::Read,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use towpath_disk::Tree;
use towpath_wire::{Change, Hash, INLINE_LIMIT, Item, Put};

use super::{FolderShare, journal::Entry};

impl FolderShare {
    /// Without its content.
    pub(super) fn item(&self, entry: &Entry) -> Item {
        let url = self.server.as_ref().map(|server| format!("{}{}", server.url, self.ticket(&entry.hash)));
        let put = entry.live.then(|| Change::Put(Put { version: entry.version(), url, content: None }));
        Item { seq: entry.seq, path: entry.path.clone(), change: put.unwrap_or(Change::Remove) }
    }

    /// Adds the content of each small file that is `wanted`. One that has changed since it was
    /// journalled goes without; its next version is on the way.
    pub(super) async fn with_content(self: &Arc<Self>, items: Vec<(Item, bool)>) -> Vec<Item> {
        let wanted =
            items.iter().filter(|(_, wanted)| *wanted).map(|(item, _)| item.clone()).collect::<Vec<_>>();
        let mut contents = match wanted.is_empty() {
            true => Vec::new(),
            false => {
                let read =
                    self.in_tree(move |_, tree| wanted.iter().map(|item| content(tree, item)).collect());
                read.await.unwrap_or_default()
            }
        }
        .into_iter();
        let filled = items.into_iter().map(|(mut item, wanted)| {
            if let (Some(content), Change::Put(put)) =
                (wanted.then(|| contents.next()).flatten(), &mut item.change)
            {
                self.sent_bytes
                    .fetch_add(content.as_ref().map_or(0, |content| content.len() as u64), Relaxed);
                put.content = content;
            }
            item
        });
        filled.collect()
    }
}

/// How many bytes the entry's content would add to a message, if it is small enough to ride in one.
pub(super) fn inline_weight(entry: &Entry) -> Option<usize> {
    (entry.live && entry.stat.stamp.size <= INLINE_LIMIT).then_some(entry.stat.stamp.size as usize / 3 * 4)
}

fn content(tree: &mut Tree, item: &Item) -> Option<Bytes> {
    let version = item.version()?;
    let mut content = vec![0; version.size as usize];
    tree.open_file(&item.path).ok()?.0.read_exact(&mut content).ok()?;
    (Hash::of(&content) == version.hash).then(|| content.into())
}
