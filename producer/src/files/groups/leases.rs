//! Which files a group has been offered, and whose lease has run out. It reads no clock and does no IO.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use towpath_wire::{Name, Outcome, Receipt};

/// How many files are out at once for each member.
const MAX_FILES_PER_MEMBER: usize = 64;
/// Failing files make room for others, until this many are out in all.
const MAX_OUTSTANDING: usize = 10_000;

/// Keeps a file from going back and forth at full speed while only a broken member is free.
const REOFFER_DELAY: Duration = Duration::from_millis(500);

pub(super) struct GroupLeases {
    pub(super) term: Duration,
    /// Each with the end of its lease.
    members: BTreeMap<Name, Instant>,
    /// By `seq`.
    outstanding: BTreeMap<u64, FileLease>,
}

struct FileLease {
    until: Instant,
    /// The members that have failed with it, each with whether it has parked it.
    failures: BTreeMap<Name, bool>,
    /// It was offered in an earlier epoch too, so a receipt of that epoch can end it.
    inherited: bool,
}

impl GroupLeases {
    /// Members may have gone on with these while the producer was away, so they get a full term.
    pub(super) fn new(term: Duration, out: &BTreeSet<u64>, now: Instant) -> Self {
        let out = out.iter().map(|&seq| {
            (
                seq,
                FileLease {
                    until: now + term,
                    failures: BTreeMap::new(),
                    inherited: true,
                },
            )
        });
        Self {
            term,
            members: BTreeMap::new(),
            outstanding: out.collect(),
        }
    }

    pub(super) fn renew(&mut self, member: &Name, working: &[u64], now: Instant) {
        self.members.retain(|_, until| *until > now);
        self.members.insert(member.clone(), now + self.term);
        for seq in working {
            self.outstanding
                .entry(*seq)
                .and_modify(|lease| lease.until = lease.until.max(now + self.term));
        }
    }

    pub(super) fn members(&self, now: Instant) -> Vec<Name> {
        self.members
            .iter()
            .filter(|(_, until)| **until > now)
            .map(|(member, _)| member.clone())
            .collect()
    }

    /// An offer can be taken until its term ends, and the taker needs a moment to say so.
    pub(super) fn offer(&mut self, seq: u64, now: Instant) {
        let until = now + self.term + self.term / 4;
        self.outstanding
            .entry(seq)
            .or_insert(FileLease {
                until,
                failures: BTreeMap::new(),
                inherited: false,
            })
            .until = until;
    }

    /// A file that one member cannot do is given up only when every member has parked it.
    pub(super) fn apply_receipt(
        &mut self,
        member: &Name,
        receipt: &Receipt,
        of_this_epoch: bool,
        now: Instant,
    ) {
        let members = self.members(now);
        let Some(lease) = self
            .outstanding
            .get_mut(&receipt.seq)
            .filter(|lease| of_this_epoch || lease.inherited)
        else {
            return;
        };
        if matches!(
            receipt.outcome,
            Outcome::Saved | Outcome::Unchanged | Outcome::Superseded
        ) {
            return self.end(receipt.seq);
        }
        lease.failures.insert(
            member.clone(),
            matches!(receipt.outcome, Outcome::Parked | Outcome::Dropped),
        );
        if !members.is_empty()
            && members
                .iter()
                .all(|member| lease.failures.get(member) == Some(&true))
        {
            self.end(receipt.seq);
        } else if receipt.declined
            && members
                .iter()
                .any(|member| !lease.failures.contains_key(member))
        {
            // That offer is used up, so another need not wait for its end.
            lease.until = now + REOFFER_DELAY;
        }
    }

    pub(super) fn end(&mut self, seq: u64) {
        self.outstanding.remove(&seq);
    }

    /// What is to be offered again. With no member there is nobody to offer it to.
    pub(super) fn expired(&self, now: Instant) -> Vec<u64> {
        let lapsed = self
            .outstanding
            .iter()
            .filter(|(_, lease)| lease.until <= now)
            .map(|(&seq, _)| seq);
        lapsed
            .take(self.members(now).len() * MAX_FILES_PER_MEMBER)
            .collect()
    }

    /// How many more files may be offered.
    pub(super) fn capacity(&self, now: Instant) -> usize {
        let flowing = self
            .outstanding
            .values()
            .filter(|lease| lease.failures.is_empty())
            .count();
        (self.members(now).len() * MAX_FILES_PER_MEMBER)
            .saturating_sub(flowing)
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
    use towpath_wire::Outcome::*;

    use super::*;

    fn receipt(seq: u64, outcome: Outcome, declined: bool) -> Receipt {
        Receipt {
            declined,
            ..Receipt::bare(seq, outcome, None)
        }
    }

    #[test]
    fn a_file_goes_round_until_every_member_has_parked_it() {
        let (now, [first, second]) = (Instant::now(), ["a", "b"].map(|name| name.parse().unwrap()));
        let mut leases = GroupLeases::new(Duration::from_secs(20), &[1].into(), now);
        [&first, &second]
            .into_iter()
            .for_each(|member| leases.renew(member, &[], now));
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
    fn a_file_is_offered_again_when_nobody_vouches_for_it() {
        let (start, member) = (Instant::now(), &"a".parse().unwrap());
        let at = |second| start + Duration::from_secs(second);
        let mut leases = GroupLeases::new(Duration::from_secs(20), &[1, 2].into(), start);
        assert_eq!(
            (leases.capacity(at(0)), leases.expired(at(99))),
            (0, vec![]),
            "nobody is there"
        );

        leases.renew(member, &[], at(0));
        (3..=6).for_each(|seq| leases.offer(seq, at(0)));
        for (seq, outcome, of_this_epoch) in [
            (1, Saved, false),
            (3, Saved, false),
            (4, Parked, true),
            (5, Retrying, true),
        ] {
            leases.apply_receipt(member, &receipt(seq, outcome, false), of_this_epoch, at(0));
        }
        assert_eq!(Vec::from_iter(leases.outstanding()), [2, 3, 5, 6]);
        assert_eq!(leases.capacity(at(1)), MAX_FILES_PER_MEMBER - 3);

        leases.renew(member, &[6], at(15));
        assert_eq!(
            (
                leases.expired(at(19)),
                leases.expired(at(24)),
                leases.expired(at(25))
            ),
            (vec![], vec![2], vec![2, 3, 5])
        );
        assert_eq!(leases.members(at(35)), []);
    }
}
