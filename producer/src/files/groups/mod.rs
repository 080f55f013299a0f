//! Groups: nodes that divide a share's files among themselves.
//!
//! A group's backlog stays in the journal. The producer offers a few files at a time in the group's
//! queue. It offers a file again if no receipt comes and no member reports that it is working on
//! it.
//!
//! - [`WorkGroups`] has all groups of a share, and stores them.
//! - `group` is one group: what it wants, and how far it has been offered.
//! - `leases` tracks the files that are offered and not finished.
//! - `offers` is the task that publishes the offers.

mod group;
mod leases;
pub(super) mod offers;

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use group::{GroupCheckpoint, WorkGroup};
use sqlx::Row;
use tokio::sync::Notify;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_store::{Batch, Store, now};
use towpath_wire::status::GroupStatus;
use towpath_wire::{Epoch, LeaseRenewal, Name, Receipts, RelPath, Selector, cause};

use super::journal::FileJournal;

const MAX_GROUPS: usize = 256;

/// All groups of one share.
pub(crate) struct WorkGroups {
    store: Store,
    share: Name,
    epoch: Epoch,
    by_name: Mutex<BTreeMap<Name, WorkGroup>>,
    /// Wakes the offer task after a member's request or receipt.
    changed: Notify,
    /// Held during a save, so that an older state never overwrites a newer one.
    save_lock: tokio::sync::Mutex<()>,
}

impl WorkGroups {
    pub(super) async fn load(store: &Store, share: &Name, epoch: &Epoch) -> Result<Self> {
        let rows = sqlx::query("SELECT name, standing, seen_at FROM groups WHERE share = ?")
            .bind(share.as_str())
            .fetch_all(store.reader())
            .await?;
        let mut by_name = BTreeMap::new();
        for row in rows {
            let name = row.try_get::<&str, _>("name")?.parse()?;
            let checkpoint = serde_json::from_str(row.try_get("standing")?)?;
            by_name.insert(name, WorkGroup::new(checkpoint, row.try_get("seen_at")?)?);
        }
        Ok(Self {
            store: store.clone(),
            share: share.clone(),
            epoch: epoch.clone(),
            by_name: Mutex::new(by_name),
            changed: Notify::new(),
            save_lock: Default::default(),
        })
    }

    /// Renews a member's lease, and creates its group if that is new. Returns the group's backlog.
    pub(super) async fn renew_member(
        &self,
        journal: &FileJournal,
        member: &Name,
        renewal: &LeaseRenewal,
        selector: Selector,
    ) -> Result<u64> {
        let name = &renewal.group;
        let (offered, outstanding) = {
            let mut groups = lock(&self.by_name);
            ensure!(
                groups.len() < MAX_GROUPS || groups.contains_key(name),
                cause!(
                    "too-many-groups",
                    "the share has {limit} groups, which is the limit",
                    limit = MAX_GROUPS
                )
            );
            let first_checkpoint = GroupCheckpoint::new(renewal, &selector, journal.end());
            let new_group = WorkGroup::new(first_checkpoint, now())?;
            let group = groups.entry(name.clone()).or_insert(new_group);
            group.renew_member(member, renewal, selector)?;
            (group.checkpoint.offered, group.outstanding_count())
        };
        self.changed.notify_one();
        Ok(outstanding + journal.count_after(offered).await?)
    }

    pub(super) fn apply_receipts(&self, member: &Name, receipts: &Receipts) {
        let mut groups = lock(&self.by_name);
        let Some(group) = receipts
            .group
            .as_ref()
            .and_then(|name| groups.get_mut(name))
        else {
            return;
        };
        let is_this_epoch = receipts.epoch.as_ref() == Some(&self.epoch);
        for receipt in receipts.items.iter() {
            group
                .leases
                .apply_receipt(member, receipt, is_this_epoch, Instant::now());
        }
        self.changed.notify_one();
    }

    /// Returns whether any group has yet to finish this change.
    pub(super) fn need(&self, seq: u64, path: &RelPath) -> bool {
        lock(&self.by_name)
            .values()
            .any(|group| group.needs(seq, path))
    }

    /// Commits the checkpoint of each group that has changed since it was last saved.
    pub(crate) async fn save(&self) -> Result<()> {
        let _guard = self.save_lock.lock().await;
        let sql = "INSERT OR REPLACE INTO groups (share, name, standing, seen_at)
            VALUES (?, ?, ?, ?)";
        let mut batch = Batch::default();
        let mut saved = Vec::new();
        for (name, group) in lock(&self.by_name).iter_mut() {
            let snapshot = group.snapshot();
            if group.saved.as_ref() == Some(&snapshot) {
                continue;
            }
            let upsert = sqlx::query(sql)
                .bind(self.share.to_string())
                .bind(name.to_string())
                .bind(serde_json::to_string(&group.checkpoint)?)
                .bind(group.seen_at);
            batch.push(upsert);
            saved.push((name.clone(), snapshot));
        }
        self.store.commit(batch).await?;
        for (name, snapshot) in saved {
            self.with_group(&name, |group| group.saved = Some(snapshot));
        }
        Ok(())
    }

    /// Deletes a group. Returns whether it existed.
    pub(crate) async fn forget(&self, name: &Name) -> Result<bool> {
        let existed = lock(&self.by_name).remove(name).is_some();
        let delete = sqlx::query("DELETE FROM groups WHERE share = ? AND name = ?")
            .bind(self.share.to_string())
            .bind(name.to_string());
        self.store.commit([delete]).await?;
        Ok(existed)
    }

    /// Deletes the groups of which no member has been seen since `cutoff`.
    pub(super) async fn forget_silent(&self, cutoff: i64) -> Result<()> {
        lock(&self.by_name).retain(|_, group| group.seen_at >= cutoff);
        let delete = sqlx::query("DELETE FROM groups WHERE share = ? AND seen_at < ?")
            .bind(self.share.to_string())
            .bind(cutoff);
        self.store.commit([delete]).await?;
        Ok(())
    }

    pub(super) async fn status(&self, journal: &FileJournal) -> Result<Vec<GroupStatus>> {
        // The lock must be released before the journal is queried.
        let mut groups = Vec::new();
        for (name, group) in lock(&self.by_name).iter() {
            let status = GroupStatus {
                name: name.clone(),
                members: group.leases.members(Instant::now()),
                backlog: group.outstanding_count(),
            };
            groups.push((status, group.checkpoint.offered));
        }
        let mut statuses = Vec::new();
        for (mut status, offered) in groups {
            status.backlog += journal.count_after(offered).await?;
            statuses.push(status);
        }
        Ok(statuses)
    }

    fn names(&self) -> Vec<Name> {
        lock(&self.by_name).keys().cloned().collect()
    }

    /// Runs `work` under the lock. Returns `None` if the group has been forgotten.
    fn with_group<T>(&self, name: &Name, work: impl FnOnce(&mut WorkGroup) -> T) -> Option<T> {
        lock(&self.by_name).get_mut(name).map(work)
    }
}
