//! The task that leases files to groups, and publishes the offers in the groups' queues.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_runtime::time::{Instant, sleep_until};
use towpath_runtime::{Periodic, crash};
use towpath_wire::{Body, GroupOffer, Name, Notice};

use super::WorkGroups;
use crate::files::journal::entry::ListedChange;
use crate::files::root::ShareRoot;
use crate::files::serve::items::ItemBuilder;

/// How many new changes are considered for one group in one pass.
const CHANGES_PER_PASS: u32 = 256;
/// This many small files still fit into one message with their content.
const MAX_FILES_PER_OFFER: usize = 16;
/// How often leases are checked for expiry while nothing else happens.
const EXPIRY_SCHEDULE: Periodic = Periodic::every(Duration::from_millis(500));

#[derive(Clone)]
pub(in crate::files) struct OfferPublisher {
    pub(in crate::files) root: Arc<ShareRoot>,
    pub(in crate::files) items: Arc<ItemBuilder>,
    pub(in crate::files) groups: Arc<WorkGroups>,
}

impl OfferPublisher {
    pub(in crate::files) async fn run(self) -> Result<()> {
        let messenger = &self.root.node.messenger;
        let mut end = self.root.journal.watch_end();
        loop {
            messenger.bus().connected().await;
            let began = Instant::now();
            end.mark_unchanged();
            let names = self.groups.names();
            let mut offers = Vec::new();
            let mut has_more = false;
            for name in &names {
                let mut leased = Vec::new();
                has_more |= self.lease_files(name, &mut leased).await?;
                offers.extend(self.build_offers(name, leased).await);
            }
            // The leases are saved first. After a crash here, they expire and the files are offered
            // again. In the other order, a file could be on offer twice at once.
            self.groups.save().await?;
            if !offers.is_empty() {
                crash::point("leased");
                if let Err(error) = messenger.announce(offers).await {
                    messenger.unless_disconnected(error).await?;
                }
            }
            if !has_more {
                tokio::select! {
                    () = self.groups.changed.notified() => {}
                    _ = end.changed(), if !names.is_empty() => {}
                    () = sleep_until(EXPIRY_SCHEDULE.next_run(began)), if !names.is_empty() => {}
                }
            }
        }
    }

    /// Leases the expired files and then new ones, and adds them to `leased`. Returns whether
    /// another pass could lease more at once.
    async fn lease_files(&self, name: &Name, leased: &mut Vec<ListedChange>) -> Result<bool> {
        let now = Instant::now();
        let Some(state) = self.groups.with_group(name, |group| LeaseState {
            expired: group.leases.expired(now),
            capacity: group.leases.capacity(now),
            offered: group.checkpoint.offered,
        }) else {
            return Ok(false);
        };
        for seq in state.expired {
            leased.extend(self.lease_again(name, seq, now).await?);
        }

        let journal = &self.root.journal;
        let mut capacity = state.capacity;
        if capacity == 0 || state.offered >= journal.end() {
            return Ok(false);
        }
        let changes = journal
            .changes_after(state.offered, CHANGES_PER_PASS)
            .await?;
        let has_more = changes.len() == CHANGES_PER_PASS as usize;
        self.groups.with_group(name, |group| {
            for change in changes {
                if capacity == 0 {
                    break;
                }
                group.checkpoint.offered = change.entry.seq;
                if group.wants(&change) {
                    group.leases.offer(change.entry.seq, now);
                    leased.push(change);
                    capacity -= 1;
                }
            }
        });
        Ok(has_more && capacity > 0)
    }

    /// Renews an expired lease and returns its change, or ends the lease if that is no longer
    /// wanted.
    async fn lease_again(
        &self,
        name: &Name,
        seq: u64,
        now: Instant,
    ) -> Result<Option<ListedChange>> {
        // If the journal no longer has this `seq`, a later change of its path has replaced it.
        let next = self.root.journal.changes_after(seq - 1, 1).await?.pop();
        let change = next.filter(|change| change.entry.seq == seq);
        let leased = self.groups.with_group(name, |group| {
            let change =
                change.filter(|change| group.leases.is_outstanding(seq) && group.wants(change));
            if change.is_some() {
                group.leases.offer(seq, now);
            } else {
                group.leases.end(seq);
            }
            change
        });
        Ok(leased.flatten())
    }

    /// Divides the files into about four offers for each member, so that the work spreads evenly.
    async fn build_offers(&self, name: &Name, changes: Vec<ListedChange>) -> Vec<Body> {
        let terms = self.groups.with_group(name, |group| {
            let members = group.leases.members(Instant::now()).len();
            (group.checkpoint.lease_ms, members)
        });
        let (lease_ms, members) = terms.unwrap_or_default();
        let items = self.items.with_content(changes, |_| true).await;
        let files_per_offer = (items.len() / (4 * members.max(1))).clamp(1, MAX_FILES_PER_OFFER);
        let offer = GroupOffer {
            group: name.clone(),
            lease_ms,
        };
        items
            .chunks(files_per_offer)
            .map(|items| {
                Body::Files(Notice {
                    offer: Some(offer.clone()),
                    ..self.items.notice(items.to_vec())
                })
            })
            .collect()
    }
}

/// A group's leases at the start of a pass.
struct LeaseState {
    expired: Vec<u64>,
    /// How many more files may be offered.
    capacity: usize,
    /// Every change up to this `seq` has been offered.
    offered: u64,
}
