//! Puts offers into the groups' queues.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;
use towpath_node::{crash, lock};
use towpath_wire::{Body, Name, Notice, Offer};

use super::WorkGroup;
use crate::files::{FolderShare, journal::ListedChange};

/// Changes that are gone through in one turn.
const STEP: u32 = 256;
/// With their content, this many small files still fit a message.
const MAX_FILES_PER_OFFER: usize = 16;

pub(crate) async fn offer(share: Arc<FolderShare>) -> Result<()> {
    let (groups, mut end) = (&share.groups, share.journal.watch_end());
    loop {
        share.node.post.bus().connected().await;
        end.mark_unchanged();
        let (names, mut offers, mut more) = (
            Vec::from_iter(lock(&groups.all).keys().cloned()),
            Vec::new(),
            false,
        );
        for name in &names {
            let (changes, has_more) = choose(&share, name).await?;
            offers.extend(pack(&share, name, changes).await);
            more |= has_more;
        }
        // Saved first, an offer that a crash cuts short lapses, where it would else be made twice.
        groups.save().await?;
        if !offers.is_empty() {
            crash::point("leased");
            if let Err(error) = share.node.post.announce(offers).await {
                share.node.post.unless_disconnected(error).await?;
            }
        }
        if !more {
            tokio::select! {
                () = groups.changed.notified() => {}
                _ = end.changed(), if !names.is_empty() => {}
                () = sleep(Duration::from_millis(500)), if !names.is_empty() => {}
            }
        }
    }
}

impl FolderShare {
    fn with_group<T>(&self, name: &Name, work: impl FnOnce(&mut WorkGroup) -> T) -> Option<T> {
        lock(&self.groups.all).get_mut(name).map(work)
    }
}

/// Leases what has lapsed and what is new. Returns that, and whether there is more to go through.
async fn choose(share: &FolderShare, name: &Name) -> Result<(Vec<ListedChange>, bool)> {
    let (now, mut chosen) = (Instant::now(), Vec::new());
    let state = share.with_group(name, |group| {
        (
            group.leases.expired(now),
            group.leases.capacity(now),
            group.checkpoint.offered,
        )
    });
    let (lapsed, mut room, offered) = state.unwrap_or_default();
    for seq in lapsed {
        // If the journal has lost it, a later change of its path has taken its place.
        let change = share
            .journal
            .changes_after(seq - 1, 1)
            .await?
            .pop()
            .filter(|change| change.entry.seq == seq);
        share.with_group(name, |group| {
            match change.filter(|change| group.leases.is_outstanding(seq) && group.wants(change)) {
                Some(change) => {
                    group.leases.offer(seq, now);
                    chosen.push(change);
                }
                None => group.leases.end(seq),
            }
        });
    }
    if room == 0 || offered >= share.journal.end() {
        return Ok((chosen, false));
    }
    let changes = share.journal.changes_after(offered, STEP).await?;
    let more = changes.len() == STEP as usize;
    share.with_group(name, |group| {
        for change in changes {
            if room == 0 {
                break;
            }
            group.checkpoint.offered = change.entry.seq;
            if group.wants(&change) {
                group.leases.offer(change.entry.seq, now);
                chosen.push(change);
                room -= 1;
            }
        }
    });
    Ok((chosen, more && room > 0))
}

impl WorkGroup {
    fn wants(
        &self,
        ListedChange {
            entry,
            current,
            initial,
            ..
        }: &ListedChange,
    ) -> bool {
        let was_there = entry.seq <= self.checkpoint.began;
        let too_old = self
            .checkpoint
            .since
            .is_some_and(|since| (was_there || *initial) && entry.stat.stamp.modified() < since);
        entry.live
            && !entry.growing
            && (*current || !was_there)
            && !too_old
            && self.selector.selects(&entry.path)
    }
}

/// Several offers for each member, so that the work spreads evenly.
async fn pack(share: &Arc<FolderShare>, name: &Name, changes: Vec<ListedChange>) -> Vec<Body> {
    let terms = share.with_group(name, |group| {
        (
            group.checkpoint.lease_ms,
            group.leases.members(Instant::now()).len(),
        )
    });
    let ((lease_ms, members), items) = (
        terms.unwrap_or_default(),
        share.items(changes, |_| true).await,
    );
    let offer = Some(Offer {
        group: name.clone(),
        lease_ms,
    });
    let each = (items.len() / (4 * members.max(1))).clamp(1, MAX_FILES_PER_OFFER);
    items
        .chunks(each)
        .map(|items| {
            Body::Files(Notice {
                offer: offer.clone(),
                ..share.notice(items.to_vec())
            })
        })
        .collect()
}
