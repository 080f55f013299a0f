//! Answers a subscriber that asks what it has missed, or whether both sides agree.

use std::sync::Arc;

use anyhow::{Result, bail};
use towpath_wire::{Buckets, Digest, Digests, List, Page, Position, RelPath, Selector};

use super::{FolderShare, items::inline_weight, journal::Entry};

/// A page ends at about this many bytes, or when it has passed over this many entries.
const PAGE_BYTES: usize = 768 << 10;
const PAGE_ENTRIES: usize = 100_000;
const STEP: u32 = 250;

impl FolderShare {
    pub(crate) async fn page(self: &Arc<Self>, list: &List) -> Result<Page> {
        let (selector, journal) = (Selector::new(list.filter.clone())?, &self.journal);
        let (whole, end) = (self.condition().is_whole(), journal.end());
        let known = match &list.after {
            Some(position) if journal.knows(position, list.heard).await? => Some(position),
            _ => None,
        };
        let (mut seq, began) = known.map_or((0, end), |position| (position.seq, position.began));
        let upto = list.upto.filter(|_| known.is_some_and(|position| position.epoch == journal.epoch));
        let wanted = |entry: &Entry| {
            (entry.live || entry.seq > began)
                && list.buckets.as_ref().is_none_or(|buckets| buckets.contains(&Buckets::of(&entry.path)))
                && selector.selects(&entry.path)
        };

        let (mut items, mut weight, mut passed) = (Vec::new(), 0, 0);
        let more = 'page: loop {
            let entries = journal.after(seq, STEP).await?;
            for entry in &entries {
                if upto.is_some_and(|upto| entry.seq > upto) {
                    break 'page false;
                }
                if weight >= PAGE_BYTES || passed >= PAGE_ENTRIES {
                    break 'page true;
                }
                (seq, passed) = (entry.seq, passed + 1);
                if wanted(entry) {
                    let (item, inline) = (self.item(entry), inline_weight(entry).filter(|_| list.content));
                    weight += item.weight() + inline.unwrap_or(0);
                    items.push((item, inline.is_some()));
                }
            }
            if entries.len() < STEP as usize {
                break false;
            }
        };
        if !more {
            seq = seq.max(end.min(upto.unwrap_or(end)));
        }
        Ok(Page {
            share: list.share.clone(),
            reset: list.after.is_some() && known.is_none(),
            next: Position { epoch: journal.epoch.clone(), seq, began },
            more,
            head: end.max(seq),
            whole: whole && upto.is_none(),
            server: self.server.as_ref().map(|server| server.url.clone()),
            pin: self.server.as_ref().and_then(|server| server.pin.clone()),
            items: self.with_content(items).await.into(),
        })
    }

    pub(crate) async fn digests(self: &Arc<Self>, digest: &Digest) -> Result<Digests> {
        if let Some(why) = self.condition().halted {
            bail!("the share is halted: {why}");
        }
        let selector = Selector::new(digest.filter.clone())?;
        let (mut digests, mut after) =
            (Digests { share: digest.share.clone(), files: 0, buckets: Buckets::default() }, None);
        while let entries @ [.., last] =
            &self.journal.below(&RelPath::root(), after.as_ref(), 2000).await?[..]
        {
            for entry in entries.iter().filter(|entry| selector.selects(&entry.path)) {
                digests.files += 1;
                digests.buckets.add(&entry.path, &entry.hash);
            }
            after = Some(last.path.clone());
        }
        Ok(digests)
    }
}
