//! Answers a subscriber that asks what it has missed, or whether both sides agree.

use std::sync::Arc;

use anyhow::{Result, bail};
use towpath_wire::{
    Buckets, Digest, Digests, Items, List, Name, Overdue, Page, Position, RelPath, Selector, cause,
};

use super::{FolderShare, delays::DELAY_THRESHOLD, journal::ListedChange};
use crate::subscribers;

/// A page ends at about this many bytes, at this many items, or when it has passed over this many entries.
const PAGE_BYTES: usize = 768 << 10;
const PAGE_ITEMS: usize = 1000;
const PAGE_ENTRIES: usize = 100_000;
const STEP: u32 = 250;

impl FolderShare {
    pub(crate) async fn page(self: &Arc<Self>, asker: &Name, list: &List) -> Result<Page> {
        let (selector, journal) = (Selector::new(list.filter.clone())?, &self.journal);
        let follows_growing = list.growing == Some(true);
        let condition = self.condition();
        let (whole, end) = (condition.is_complete(), journal.end());
        let mut page = Page {
            share: list.share.clone(),
            reset: false,
            next: Position {
                epoch: journal.epoch.clone(),
                seq: end,
                began: end,
            },
            more: false,
            head: end,
            whole: false,
            server: self.server().map(|server| server.url.clone()),
            pin: self.server().and_then(|server| server.pin.clone()),
            holds: self.settings.hold.is_some(),
            outstanding: None,
            overdue: condition.delays.oldest(&selector, follows_growing),
            items: Items::default(),
        };
        if let Some(attendance) = &list.member {
            page.outstanding = Some(
                self.groups
                    .renew_member(journal, asker, attendance, selector)
                    .await?,
            );
            return Ok(page);
        }
        if let Some(subscription) = list.collector.as_ref().filter(|_| page.holds) {
            subscribers::register_collector(
                &self.node.store,
                &list.share,
                asker,
                subscription,
                &list.filter,
            )
            .await?;
        }

        let known = match &list.after {
            Some(position) if journal.can_resume_from(position, list.heard).await? => {
                Some(position)
            }
            _ => None,
        };
        let (after, began) = known.map_or((0, end), |position| (position.seq, position.began));
        let upto = list
            .upto
            .filter(|_| known.is_some_and(|position| position.epoch == journal.epoch));
        let wanted = |ListedChange { entry, current, .. }: &ListedChange| {
            ((entry.live && *current) || entry.seq > began)
                && (*current || list.collector.is_some())
                && (!entry.growing || list.growing.is_some())
                && list
                    .buckets
                    .as_ref()
                    .is_none_or(|buckets| buckets.contains(&Buckets::of(&entry.path)))
                && selector.selects(&entry.path)
        };
        let (changes, seq, more) = self
            .gather(after, upto.unwrap_or(u64::MAX), list.content, wanted)
            .await?;
        let seq = if more {
            seq
        } else {
            seq.max(end.min(upto.unwrap_or(end)))
        };
        let heard = if known.is_some() { list.heard } else { 0 };
        let untold = self
            .oldest_untold(seq.max(heard).max(began), &selector, follows_growing)
            .await?;
        // A file that is left out of the list for growing must not be taken for gone.
        let whole = whole
            && upto.is_none()
            && (more || list.growing.is_some() || !journal.has_growing().await?);
        Ok(Page {
            overdue: page
                .overdue
                .take()
                .into_iter()
                .chain(untold)
                .max_by_key(|overdue| overdue.seconds),
            reset: list.after.is_some() && known.is_none(),
            next: Position {
                seq,
                began,
                ..page.next
            },
            more,
            head: end.max(seq),
            whole,
            items: self.items(changes, |_| list.content).await.into(),
            ..page
        })
    }

    /// The first change after `seq` that a subscriber wants, if word of it is long on its way.
    async fn oldest_untold(
        &self,
        seq: u64,
        selector: &Selector,
        follows_growing: bool,
    ) -> Result<Option<Overdue>> {
        if seq >= self.journal.end() {
            return Ok(None);
        }
        let is_wanted = |ListedChange { entry, .. }: &ListedChange| {
            (follows_growing || !entry.growing) && selector.selects(&entry.path)
        };
        let first = self
            .journal
            .changes_after(seq, STEP)
            .await?
            .into_iter()
            .find(is_wanted);
        Ok(first
            .filter(|change| change.age() >= DELAY_THRESHOLD.as_secs())
            .map(|change| Overdue {
                what: change.entry.path.to_string().into(),
                why: cause!(
                    "change-on-its-way",
                    "has changed, and word of that is on its way"
                ),
                seconds: change.age(),
                is_growing: false,
            }))
    }

    /// One page's worth of the `wanted` changes after `seq`, the `seq` reached, and whether there are more.
    async fn gather(
        &self,
        mut seq: u64,
        upto: u64,
        content: bool,
        wanted: impl Fn(&ListedChange) -> bool,
    ) -> Result<(Vec<ListedChange>, u64, bool)> {
        let (mut gathered, mut weight, mut passed) = (Vec::new(), 0, 0);
        loop {
            let changes = self.journal.changes_after(seq, STEP).await?;
            let is_last = changes.len() < STEP as usize;
            for change in changes {
                let is_full =
                    weight >= PAGE_BYTES || gathered.len() >= PAGE_ITEMS || passed >= PAGE_ENTRIES;
                if change.entry.seq > upto || is_full {
                    return Ok((gathered, seq, change.entry.seq <= upto));
                }
                (seq, passed) = (change.entry.seq, passed + 1);
                if wanted(&change) {
                    weight += self.item(&change).weight()
                        + change.inline_weight().filter(|_| content).unwrap_or(0);
                    gathered.push(change);
                }
            }
            if is_last {
                return Ok((gathered, seq, false));
            }
        }
    }

    pub(crate) async fn digests(self: &Arc<Self>, digest: &Digest) -> Result<Digests> {
        if let Some(why) = self.condition().halted {
            bail!(cause!(
                "share-halted-because",
                "the share is halted: {why}",
                why
            ));
        }
        let selector = Selector::new(digest.filter.clone())?;
        let mut digests = Digests {
            share: digest.share.clone(),
            files: 0,
            buckets: Buckets::default(),
            inspection: None,
        };
        if let Some(request) = &digest.inspect {
            return Ok(Digests {
                inspection: Some(self.inspect(request, selector)?),
                ..digests
            });
        }
        let mut after = None;
        while let entries @ [.., last] = &self
            .journal
            .files_below(&RelPath::root(), after.as_ref(), 2000)
            .await?[..]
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
