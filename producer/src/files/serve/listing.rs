//! Lists the changes after a subscriber's offset, a page at a time. This is how a subscriber makes
//! its first copy, and how it catches up on notices that it has missed.

use std::sync::Arc;

use anyhow::Result;
use towpath_wire::{
    DigestBuckets, ItemList, JournalOffset, JournalPage, ListRequest, Name, OverdueItem, Selector,
    cause,
};

use super::items::ItemBuilder;
use crate::files::delays::DELAY_THRESHOLD;
use crate::files::groups::WorkGroups;
use crate::files::health::FolderHealthCell;
use crate::files::journal::entry::ListedChange;
use crate::files::root::ShareRoot;
use crate::subscribers::SubscriberKey;

/// A page ends at about this size.
const MAX_PAGE_BYTES: usize = 768 << 10;
const MAX_PAGE_ITEMS: usize = 1000;
/// A page also ends when this many journal entries were read for it, however few were wanted.
const MAX_ENTRIES_READ: usize = 100_000;
const ENTRIES_PER_QUERY: u32 = 250;

/// Responds to the `list` requests of one share.
pub(crate) struct JournalLister {
    pub(in crate::files) root: Arc<ShareRoot>,
    pub(in crate::files) items: Arc<ItemBuilder>,
    pub(in crate::files) health: Arc<FolderHealthCell>,
    pub(in crate::files) groups: Arc<WorkGroups>,
}

/// The changes that fill one page.
struct PageChanges {
    changes: Vec<ListedChange>,
    /// The `seq` of the last entry that was read, wanted or not.
    last_seq: u64,
    has_more: bool,
}

impl JournalLister {
    /// Returns the next page. A group's member gets no items, because its request only renews its
    /// lease.
    pub(crate) async fn page(&self, sender: &Name, request: &ListRequest) -> Result<JournalPage> {
        let selector = Selector::new(request.filter.clone())?;
        // The health is read before the journal's end, so that a complete scan lies before it.
        let health = self.health.get();
        let mut page = self.empty_page(request);
        page.overdue = health.delays.oldest(&selector, follows_growing(request));

        if let Some(renewal) = &request.member {
            let backlog = self
                .groups
                .renew_member(&self.root.journal, sender, renewal, selector)
                .await?;
            page.outstanding = Some(backlog);
            return Ok(page);
        }
        if page.holds_versions
            && let Some(subscription) = &request.collector
        {
            let subscriber = SubscriberKey {
                share: &request.share,
                node: sender,
                subscription,
            };
            subscriber
                .register_collector(&self.root.node.store, &request.filter)
                .await?;
        }
        self.fill_page(&mut page, request, &selector, health.is_complete())
            .await?;
        Ok(page)
    }

    /// Builds a page without items, at the journal's present end.
    fn empty_page(&self, request: &ListRequest) -> JournalPage {
        let end = self.root.journal.end();
        let server = self.items.urls.server();
        JournalPage {
            share: request.share.clone(),
            reset: false,
            next: JournalOffset {
                epoch: self.root.journal.epoch.clone(),
                seq: end,
                listing_start_seq: end,
            },
            has_more: false,
            head: end,
            scan_complete: false,
            base_url: server.map(|server| server.url.clone()),
            pin: server.and_then(|server| server.pin.clone()),
            holds_versions: self.root.config.hold.is_some(),
            outstanding: None,
            overdue: None,
            items: ItemList::default(),
        }
    }

    /// Adds the changes after the request's offset. If the journal cannot resume from there, the
    /// listing starts again from the beginning.
    async fn fill_page(
        &self,
        page: &mut JournalPage,
        request: &ListRequest,
        selector: &Selector,
        is_folder_complete: bool,
    ) -> Result<()> {
        let journal = &self.root.journal;
        let end = page.head;
        let offset = match &request.after {
            Some(offset)
                if journal
                    .can_resume_from(offset, request.highest_seen_seq)
                    .await? =>
            {
                Some(offset)
            }
            _ => None,
        };
        let after = offset.map_or(0, |offset| offset.seq);
        let listing_start = offset.map_or(end, |offset| offset.listing_start_seq);
        let is_same_epoch = offset.is_some_and(|offset| offset.epoch == journal.epoch);
        let limit = request.max_seq.filter(|_| is_same_epoch);

        let is_wanted = |change: &ListedChange| is_listed(change, request, selector, listing_start);
        let PageChanges {
            changes,
            last_seq,
            has_more,
        } = self
            .read_changes(
                after,
                limit.unwrap_or(u64::MAX),
                request.inline_content,
                is_wanted,
            )
            .await?;
        let next_seq = if has_more {
            last_seq
        } else {
            last_seq.max(end.min(limit.unwrap_or(end)))
        };

        let highest_noticed = if offset.is_some() {
            request.highest_seen_seq
        } else {
            0
        };
        let known_seq = next_seq.max(highest_noticed).max(listing_start);
        let undelivered = self
            .oldest_undelivered(known_seq, selector, follows_growing(request))
            .await?;
        page.overdue = page
            .overdue
            .take()
            .into_iter()
            .chain(undelivered)
            .max_by_key(|overdue| overdue.seconds);

        // A subscriber removes what a whole listing lacks. A file that is omitted only because it
        // is growing must not be removed.
        page.scan_complete = is_folder_complete
            && limit.is_none()
            && (has_more || request.growing.is_some() || !journal.has_growing().await?);
        page.reset = request.after.is_some() && offset.is_none();
        page.next.seq = next_seq;
        page.next.listing_start_seq = listing_start;
        page.has_more = has_more;
        page.head = end.max(next_seq);
        page.items = self
            .items
            .with_content(changes, |_| request.inline_content)
            .await
            .into();
        Ok(())
    }

    /// Reads the wanted changes after `after` and up to `limit`, until a page is full.
    async fn read_changes(
        &self,
        after: u64,
        limit: u64,
        with_content: bool,
        is_wanted: impl Fn(&ListedChange) -> bool,
    ) -> Result<PageChanges> {
        let mut page = PageChanges {
            changes: Vec::new(),
            last_seq: after,
            has_more: false,
        };
        let mut bytes = 0;
        let mut entries_read = 0;
        loop {
            let changes = self
                .root
                .journal
                .changes_after(page.last_seq, ENTRIES_PER_QUERY)
                .await?;
            let is_last_query = changes.len() < ENTRIES_PER_QUERY as usize;
            for change in changes {
                if change.entry.seq > limit {
                    return Ok(page);
                }
                if bytes >= MAX_PAGE_BYTES
                    || page.changes.len() >= MAX_PAGE_ITEMS
                    || entries_read >= MAX_ENTRIES_READ
                {
                    page.has_more = true;
                    return Ok(page);
                }
                page.last_seq = change.entry.seq;
                entries_read += 1;
                if is_wanted(&change) {
                    bytes += self.items.without_content(&change).max_encoded_size();
                    if with_content {
                        bytes += change.inline_weight().unwrap_or(0);
                    }
                    page.changes.push(change);
                }
            }
            if is_last_query {
                return Ok(page);
            }
        }
    }

    /// Returns the first change after `seq` that a subscriber wants, if its notice should have
    /// arrived long ago.
    async fn oldest_undelivered(
        &self,
        seq: u64,
        selector: &Selector,
        follows_growing: bool,
    ) -> Result<Option<OverdueItem>> {
        let journal = &self.root.journal;
        if seq >= journal.end() {
            return Ok(None);
        }
        let changes = journal.changes_after(seq, ENTRIES_PER_QUERY).await?;
        let first = changes.into_iter().find(|change| {
            (follows_growing || !change.entry.growing) && selector.selects(&change.entry.path)
        });
        let late = first.filter(|change| change.age_seconds() >= DELAY_THRESHOLD.as_secs());
        Ok(late.map(|change| OverdueItem {
            what: change.entry.path.to_string().into(),
            why: cause!(
                "change-on-its-way",
                "has changed, and word of that is on its way"
            ),
            seconds: change.age_seconds(),
            is_growing: false,
        }))
    }
}

fn follows_growing(request: &ListRequest) -> bool {
    request.growing == Some(true)
}

/// Decides whether a change belongs in a listing that began when the journal ended at
/// `listing_start`.
fn is_listed(
    change: &ListedChange,
    request: &ListRequest,
    selector: &Selector,
    listing_start: u64,
) -> bool {
    let entry = &change.entry;
    // Of the time before the listing, only the files that still exist are of interest.
    let is_relevant = (entry.live && change.is_current) || entry.seq > listing_start;
    // Replaced versions go only to collectors, and growing ones only to those who know of them.
    let is_usable = (change.is_current || request.collector.is_some())
        && (!entry.growing || request.growing.is_some());
    let is_in_buckets = || {
        request
            .buckets
            .as_ref()
            .is_none_or(|buckets| buckets.contains(&DigestBuckets::bucket_of(&entry.path)))
    };
    is_relevant && is_usable && is_in_buckets() && selector.selects(&entry.path)
}
