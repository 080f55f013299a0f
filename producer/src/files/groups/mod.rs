//! Groups: nodes that divide a share's files among themselves.
//!
//! A group's backlog stays in the journal. The producer offers a few files at a time into the
//! group's queue, and offers again what gets no receipt and what no member says it is working on.

mod leases;
mod offering;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use towpath_node::lock;
use towpath_store::{Batch, Store, now};
use towpath_wire::{
    Attendance, Epoch, Filter, Name, Receipts, RelPath, Selector, cause, status::GroupStatus,
};

use super::journal::FileJournal;
use leases::GroupLeases;
pub(super) use offering::offer;

const MAX_GROUPS: usize = 256;

pub(crate) struct WorkGroups {
    store: Store,
    share: Name,
    epoch: Epoch,
    all: Mutex<BTreeMap<Name, WorkGroup>>,
    changed: Notify,
    saving: tokio::sync::Mutex<()>,
}

struct WorkGroup {
    checkpoint: GroupCheckpoint,
    selector: Selector,
    leases: GroupLeases,
    seen_at: i64,
    /// What the state has, and the day on which the group was last seen by then.
    saved: Option<(GroupCheckpoint, i64)>,
}

/// What is kept of a group across restarts.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct GroupCheckpoint {
    filter: Filter,
    lease_ms: u32,
    /// Of the files up to `began`, those from before this are not wanted.
    since: Option<DateTime<Utc>>,
    began: u64,
    /// Everything up to here has been offered.
    offered: u64,
    /// Those of them that are not finished.
    out: BTreeSet<u64>,
}

impl WorkGroup {
    fn new(standing: GroupCheckpoint, seen_at: i64) -> Result<Self> {
        let leases = GroupLeases::new(
            Duration::from_millis(standing.lease_ms.into()),
            &standing.out,
            Instant::now(),
        );
        Ok(Self {
            selector: Selector::new(standing.filter.clone())?,
            leases,
            checkpoint: standing,
            seen_at,
            saved: None,
        })
    }
}

impl WorkGroups {
    pub(super) async fn load(store: &Store, share: &Name, epoch: &Epoch) -> Result<Self> {
        let rows = sqlx::query_as("SELECT name, standing, seen_at FROM groups WHERE share = ?")
            .bind(share.as_str());
        let rows: Vec<(String, String, i64)> = rows.fetch_all(store.reader()).await?;
        let all = rows.into_iter().map(|(name, standing, seen_at)| {
            Ok((
                name.parse()?,
                WorkGroup::new(serde_json::from_str(&standing)?, seen_at)?,
            ))
        });
        let all = Mutex::new(all.collect::<Result<_>>()?);
        Ok(Self {
            store: store.clone(),
            share: share.clone(),
            epoch: epoch.clone(),
            all,
            changed: Notify::new(),
            saving: Default::default(),
        })
    }

    /// Renews a member's lease, and founds the group if it is new. Returns the group's backlog.
    pub(super) async fn renew_member(
        &self,
        journal: &FileJournal,
        member: &Name,
        attendance: &Attendance,
        selector: Selector,
    ) -> Result<u64> {
        let (name, lease_ms) = (
            &attendance.group,
            attendance.lease_ms.clamp(2000, 3_600_000),
        );
        let (offered, out) = {
            let mut all = lock(&self.all);
            ensure!(
                all.len() < MAX_GROUPS || all.contains_key(name),
                cause!(
                    "too-many-groups",
                    "the share has {limit} groups, which is the limit",
                    limit = MAX_GROUPS
                )
            );
            let (filter, since, began) =
                (selector.filter().clone(), attendance.since, journal.end());
            let founding = GroupCheckpoint {
                filter: filter.clone(),
                lease_ms,
                since,
                began,
                offered: 0,
                out: BTreeSet::new(),
            };
            let group = all
                .entry(name.clone())
                .or_insert(WorkGroup::new(founding, now())?);
            if (&group.checkpoint.filter, group.checkpoint.lease_ms) != (&filter, lease_ms) {
                let other = group
                    .leases
                    .members(Instant::now())
                    .into_iter()
                    .find(|other| other != member);
                if let Some(other) = other {
                    anyhow::bail!(cause!(
                        "group-settings-differ",
                        "{member} is in group {group} with other topics, patterns or `lease`; give all members the same",
                        member = other,
                        group = name
                    ));
                }
                (
                    group.checkpoint.filter,
                    group.checkpoint.lease_ms,
                    group.selector,
                ) = (filter, lease_ms, selector);
                group.leases.term = Duration::from_millis(lease_ms.into());
            }
            group
                .leases
                .renew(member, &attendance.working, Instant::now());
            group.seen_at = now();
            (
                group.checkpoint.offered,
                group.leases.outstanding().len() as u64,
            )
        };
        self.changed.notify_one();
        Ok(out + journal.count_after(offered).await?)
    }

    pub(crate) fn apply_receipts(&self, member: &Name, receipts: &Receipts) {
        let mut all = lock(&self.all);
        if let Some(group) = receipts.group.as_ref().and_then(|name| all.get_mut(name)) {
            let of_this_epoch = receipts.epoch.as_ref() == Some(&self.epoch);
            receipts.items.iter().for_each(|receipt| {
                group
                    .leases
                    .apply_receipt(member, receipt, of_this_epoch, Instant::now())
            });
            self.changed.notify_one();
        }
    }

    /// Whether any group has yet to finish this change.
    pub(super) fn need(&self, seq: u64, path: &RelPath) -> bool {
        let lacks = |group: &WorkGroup| {
            group.leases.is_outstanding(seq)
                || (seq > group.checkpoint.offered && group.selector.selects(path))
        };
        lock(&self.all).values().any(lacks)
    }

    pub(crate) async fn save(&self) -> Result<()> {
        let _in_order = self.saving.lock().await;
        let (mut batch, mut saved) = (Batch::default(), Vec::new());
        for (name, group) in lock(&self.all).iter_mut() {
            group.checkpoint.out = group.leases.outstanding().collect();
            let now = Some((group.checkpoint.clone(), group.seen_at / 86_400_000));
            if group.saved != now {
                let query = sqlx::query(
                    "INSERT OR REPLACE INTO groups (share, name, standing, seen_at) VALUES (?, ?, ?, ?)",
                );
                let query = query.bind(self.share.to_string()).bind(name.to_string());
                batch.push(
                    query
                        .bind(serde_json::to_string(&group.checkpoint)?)
                        .bind(group.seen_at),
                );
                saved.push((name.clone(), now));
            }
        }
        self.store.commit(batch).await?;
        for (name, now) in saved {
            lock(&self.all)
                .entry(name)
                .and_modify(|group| group.saved = now);
        }
        Ok(())
    }

    /// Returns whether there was such a group.
    pub(crate) async fn forget(&self, name: &Name) -> Result<bool> {
        let was_there = lock(&self.all).remove(name).is_some();
        let forget = sqlx::query("DELETE FROM groups WHERE share = ? AND name = ?");
        self.store
            .commit([forget.bind(self.share.to_string()).bind(name.to_string())])
            .await
            .map(|_| was_there)
    }

    pub(super) async fn forget_silent(&self, time: i64) -> Result<()> {
        lock(&self.all).retain(|_, group| group.seen_at >= time);
        let forget = sqlx::query("DELETE FROM groups WHERE share = ? AND seen_at < ?");
        self.store
            .commit([forget.bind(self.share.to_string()).bind(time)])
            .await
            .map(drop)
    }

    pub(super) async fn status(&self, journal: &FileJournal) -> Result<Vec<GroupStatus>> {
        let status = |(name, group): (&Name, &WorkGroup)| {
            let (members, backlog) = (
                group.leases.members(Instant::now()),
                group.leases.outstanding().len() as u64,
            );
            (
                GroupStatus {
                    name: name.clone(),
                    members,
                    backlog,
                },
                group.checkpoint.offered,
            )
        };
        let (mut statuses, known) = (
            Vec::new(),
            Vec::from_iter(lock(&self.all).iter().map(status)),
        );
        for (status, offered) in known {
            statuses.push(GroupStatus {
                backlog: status.backlog + journal.count_after(offered).await?,
                ..status
            });
        }
        Ok(statuses)
    }
}
