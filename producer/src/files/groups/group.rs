//! One group: which files it wants, and how far the journal has been offered to it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_runtime::time::Instant;
use towpath_store::now;
use towpath_wire::{Filter, LeaseRenewal, Name, RelPath, Selector, cause};

use super::leases::GroupLeases;
use crate::files::journal::entry::ListedChange;

const MIN_LEASE_MS: u32 = 2000;
const MAX_LEASE_MS: u32 = 3_600_000;
const MILLIS_PER_DAY: i64 = 86_400_000;

pub(super) struct WorkGroup {
    pub(super) checkpoint: GroupCheckpoint,
    selector: Selector,
    pub(super) leases: GroupLeases,
    /// When a member last sent a request, in milliseconds since 1970.
    pub(super) seen_at: i64,
    /// What was last committed.
    pub(super) saved: Option<GroupSnapshot>,
}

/// What is kept of a group across restarts. It is stored as JSON.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct GroupCheckpoint {
    filter: Filter,
    pub(super) lease_ms: u32,
    /// Of the files that existed before the group, those modified before this time are not wanted.
    since: Option<DateTime<Utc>>,
    /// The journal's end when the group was created.
    #[serde(rename = "began")]
    created_at_seq: u64,
    /// Every change up to this `seq` has been offered.
    pub(super) offered: u64,
    /// The offered changes that are not finished.
    #[serde(rename = "out")]
    outstanding: BTreeSet<u64>,
}

/// The values whose change makes a save necessary. An idle group is so written only once a day.
#[derive(PartialEq)]
pub(super) struct GroupSnapshot {
    checkpoint: GroupCheckpoint,
    seen_on_day: i64,
}

impl GroupCheckpoint {
    /// The checkpoint of a group that its first member has just created.
    pub(super) fn new(renewal: &LeaseRenewal, selector: &Selector, journal_end: u64) -> Self {
        Self {
            filter: selector.filter().clone(),
            lease_ms: lease_ms(renewal),
            since: renewal.since,
            created_at_seq: journal_end,
            offered: 0,
            outstanding: BTreeSet::new(),
        }
    }
}

impl WorkGroup {
    pub(super) fn new(checkpoint: GroupCheckpoint, seen_at: i64) -> Result<Self> {
        let term = Duration::from_millis(checkpoint.lease_ms.into());
        Ok(Self {
            selector: Selector::new(checkpoint.filter.clone())?,
            leases: GroupLeases::new(term, &checkpoint.outstanding, Instant::now()),
            checkpoint,
            seen_at,
            saved: None,
        })
    }

    /// Renews a member's lease. Only a member that is alone in the group may change its settings.
    pub(super) fn renew_member(
        &mut self,
        member: &Name,
        renewal: &LeaseRenewal,
        selector: Selector,
    ) -> Result<()> {
        let lease_ms = lease_ms(renewal);
        if self.checkpoint.filter != *selector.filter() || self.checkpoint.lease_ms != lease_ms {
            let members = self.leases.members(Instant::now());
            if let Some(other) = members.into_iter().find(|other| other != member) {
                bail!(cause!(
                    "group-settings-differ",
                    "{member} is in group {group} with other topics, patterns or `lease`; \
                     give all members the same",
                    member = other,
                    group = renewal.group
                ));
            }
            self.checkpoint.filter = selector.filter().clone();
            self.checkpoint.lease_ms = lease_ms;
            self.selector = selector;
            self.leases.term = Duration::from_millis(lease_ms.into());
        }
        self.leases
            .renew(member, &renewal.in_progress, Instant::now());
        self.seen_at = now();
        Ok(())
    }

    /// Returns whether a change is to be offered to this group.
    pub(super) fn wants(&self, change: &ListedChange) -> bool {
        let entry = &change.entry;
        let predates_group = entry.seq <= self.checkpoint.created_at_seq;
        let is_too_old = (predates_group || change.is_initial)
            && self
                .checkpoint
                .since
                .is_some_and(|since| entry.stat.stamp.modified() < since);
        let was_replaced_before_group = predates_group && !change.is_current;
        entry.live
            && !entry.growing
            && !was_replaced_before_group
            && !is_too_old
            && self.selector.selects(&entry.path)
    }

    /// Returns whether this group has yet to finish a change.
    pub(super) fn needs(&self, seq: u64, path: &RelPath) -> bool {
        self.leases.is_outstanding(seq)
            || (seq > self.checkpoint.offered && self.selector.selects(path))
    }

    pub(super) fn outstanding_count(&self) -> u64 {
        self.leases.outstanding().len() as u64
    }

    /// Brings the checkpoint up to date with the leases, and returns what a save would store.
    pub(super) fn snapshot(&mut self) -> GroupSnapshot {
        self.checkpoint.outstanding = self.leases.outstanding().collect();
        GroupSnapshot {
            checkpoint: self.checkpoint.clone(),
            seen_on_day: self.seen_at / MILLIS_PER_DAY,
        }
    }
}

fn lease_ms(renewal: &LeaseRenewal) -> u32 {
    renewal.lease_ms.clamp(MIN_LEASE_MS, MAX_LEASE_MS)
}
