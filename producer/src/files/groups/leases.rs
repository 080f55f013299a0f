//! Tracks which files a group has been offered, and which leases have expired. This module reads no
//! clock and does no IO.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use towpath_runtime::time::Instant;
use towpath_wire::{Name, Receipt, ReceiptOutcome};

/// How many files may be outstanding for each member, not counting those that have failed.
const MAX_FILES_PER_MEMBER: usize = 64;
/// Failing files make room for others, until this many are outstanding in all.
const MAX_OUTSTANDING: usize = 10_000;
/// Keeps a declined file from being offered at full speed while only a broken member is free.
const REOFFER_DELAY: Duration = Duration::from_millis(500);

/// The leases of one group: of its members, and of the files that are offered and not finished.
pub(super) struct GroupLeases {
    /// How long a lease lasts without a renewal.
    pub(super) term: Duration,
    /// The members, each with the time at which its lease expires.
    members: BTreeMap<Name, Instant>,
    /// The unfinished files, by `seq`.
    outstanding: BTreeMap<u64, FileLease>,
}

struct FileLease {
    expires_at: Instant,
    /// The members that have failed with this file. The value is true if the member has parked it.
    failures: BTreeMap<Name, bool>,
    /// The file was offered in an earlier epoch too, so a receipt of that epoch can end the lease.
    is_inherited: bool,
}

impl GroupLeases {
    /// Restores the outstanding files. Members may have kept working on them while the producer was
    /// down, so each gets a full term.
    pub(super) fn new(term: Duration, outstanding: &BTreeSet<u64>, now: Instant) -> Self {
        let inherited = || FileLease {
            expires_at: now + term,
            failures: BTreeMap::new(),
            is_inherited: true,
        };
        Self {
            term,
            members: BTreeMap::new(),
            outstanding: outstanding.iter().map(|&seq| (seq, inherited())).collect(),
        }
    }

    /// Renews the lease of a member, and of the files that it is working on.
    pub(super) fn renew(&mut self, member: &Name, working: &[u64], now: Instant) {
        let expires_at = now + self.term;
        self.members.retain(|_, expires_at| *expires_at > now);
        self.members.insert(member.clone(), expires_at);
        for seq in working {
            if let Some(lease) = self.outstanding.get_mut(seq) {
                lease.expires_at = lease.expires_at.max(expires_at);
            }
        }
    }

    /// Returns the members whose lease has not expired.
    pub(super) fn members(&self, now: Instant) -> Vec<Name> {
        self.members
            .iter()
            .filter(|(_, expires_at)| **expires_at > now)
            .map(|(member, _)| member.clone())
            .collect()
    }

    /// Starts or restarts a file's lease. It lasts a quarter longer than the term, because an offer
    /// can be taken until its term ends, and the member then needs a moment to report that.
    pub(super) fn offer(&mut self, seq: u64, now: Instant) {
        let expires_at = now + self.term + self.term / 4;
        let lease = self.outstanding.entry(seq).or_insert(FileLease {
            expires_at,
            failures: BTreeMap::new(),
            is_inherited: false,
        });
        lease.expires_at = expires_at;
    }

    /// Ends a file's lease on success. A file that fails is abandoned only when every member has
    /// parked it.
    pub(super) fn apply_receipt(
        &mut self,
        member: &Name,
        receipt: &Receipt,
        is_this_epoch: bool,
        now: Instant,
    ) {
        let members = self.members(now);
        let Some(lease) = self.outstanding.get_mut(&receipt.seq) else {
            return;
        };
        if !is_this_epoch && !lease.is_inherited {
            return;
        }
        if matches!(
            receipt.outcome,
            ReceiptOutcome::Saved | ReceiptOutcome::Unchanged | ReceiptOutcome::Superseded
        ) {
            return self.end(receipt.seq);
        }
        let is_parked = matches!(
            receipt.outcome,
            ReceiptOutcome::Parked | ReceiptOutcome::Dropped
        );
        lease.failures.insert(member.clone(), is_parked);

        let has_parked = |member| lease.failures.get(member) == Some(&true);
        let has_not_tried = |member| !lease.failures.contains_key(member);
        if !members.is_empty() && members.iter().all(has_parked) {
            self.end(receipt.seq);
        } else if receipt.declined && members.iter().any(has_not_tried) {
            // The declined offer is used up, so the next need not wait for its term to end.
            lease.expires_at = now + REOFFER_DELAY;
        }
    }

    pub(super) fn end(&mut self, seq: u64) {
        self.outstanding.remove(&seq);
    }

    /// Returns the files that are to be offered again. Without members, there are none.
    pub(super) fn expired(&self, now: Instant) -> Vec<u64> {
        self.outstanding
            .iter()
            .filter(|(_, lease)| lease.expires_at <= now)
            .map(|(&seq, _)| seq)
            .take(self.members(now).len() * MAX_FILES_PER_MEMBER)
            .collect()
    }

    /// Returns how many more files may be offered.
    pub(super) fn capacity(&self, now: Instant) -> usize {
        let without_failures = self
            .outstanding
            .values()
            .filter(|lease| lease.failures.is_empty())
            .count();
        (self.members(now).len() * MAX_FILES_PER_MEMBER)
            .saturating_sub(without_failures)
            .min(MAX_OUTSTANDING.saturating_sub(self.outstanding.len()))
    }

    pub(super) fn outstanding(&self) -> impl ExactSizeIterator<Item = u64> {
        self.outstanding.keys().copied()
    }

    pub(super) fn is_outstanding(&self, seq: u64) -> bool {
        self.outstanding.contains_key(&seq)
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::ReceiptOutcome::*;

    use super::*;

    fn receipt(seq: u64, outcome: ReceiptOutcome, declined: bool) -> Receipt {
        Receipt {
            declined,
            ..Receipt::without_subject(seq, outcome, None)
        }
    }

    #[test]
    fn a_file_is_offered_until_every_member_has_parked_it() {
        let now = Instant::now();
        let first = "a".parse().unwrap();
        let second = "b".parse().unwrap();
        let mut leases = GroupLeases::new(Duration::from_secs(20), &[1].into(), now);
        leases.renew(&first, &[], now);
        leases.renew(&second, &[], now);

        leases.apply_receipt(&first, &receipt(1, Parked, false), true, now);
        assert!(leases.is_outstanding(1) && leases.expired(now).is_empty());
        leases.apply_receipt(&first, &receipt(1, Parked, true), true, now);
        assert_eq!(leases.expired(now + REOFFER_DELAY), [1]);

        leases.offer(1, now);
        leases.apply_receipt(&second, &receipt(1, Retrying, true), true, now);
        assert!(leases.is_outstanding(1) && leases.expired(now).is_empty());
        leases.apply_receipt(&second, &receipt(1, Parked, false), true, now);
        assert!(!leases.is_outstanding(1));
    }

    #[test]
    fn a_file_is_offered_again_when_no_member_renews_its_lease() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let member = &"a".parse().unwrap();
        let mut leases = GroupLeases::new(Duration::from_secs(20), &[1, 2].into(), start);
        assert_eq!(leases.capacity(at(0)), 0, "there is no member");
        assert!(leases.expired(at(99)).is_empty(), "there is no member");

        leases.renew(member, &[], at(0));
        for seq in 3..=6 {
            leases.offer(seq, at(0));
        }
        // A receipt of an earlier epoch ends the inherited lease 1, but not the new lease 3.
        leases.apply_receipt(member, &receipt(1, Saved, false), false, at(0));
        leases.apply_receipt(member, &receipt(3, Saved, false), false, at(0));
        leases.apply_receipt(member, &receipt(4, Parked, false), true, at(0));
        leases.apply_receipt(member, &receipt(5, Retrying, false), true, at(0));
        assert_eq!(Vec::from_iter(leases.outstanding()), [2, 3, 5, 6]);
        assert_eq!(leases.capacity(at(1)), MAX_FILES_PER_MEMBER - 3);

        leases.renew(member, &[6], at(15));
        assert!(leases.expired(at(19)).is_empty());
        assert_eq!(leases.expired(at(24)), [2]);
        assert_eq!(leases.expired(at(25)), [2, 3, 5]);
        assert_eq!(leases.members(at(35)), []);
    }
}
