//! Advances the checkpoint without a catch-up request, while sequence numbers arrive without gaps.

use std::collections::BTreeSet;

use towpath_wire::Epoch;

use crate::state::checkpoint::FileCheckpoint;

/// With this many numbers behind a gap, no more are remembered until a catch-up has closed it.
const MAX_PENDING: usize = 10_000;

/// The sequence numbers beyond the offset that notices have brought, and the feed has accepted.
#[derive(Default)]
pub(crate) struct ContiguousRange {
    epoch: Option<Epoch>,
    seqs: BTreeSet<u64>,
}

impl ContiguousRange {
    pub(crate) fn add(&mut self, epoch: &Epoch, seqs: impl IntoIterator<Item = u64>) {
        if self.epoch.as_ref() != Some(epoch) {
            self.epoch = Some(epoch.clone());
            self.seqs.clear();
        }
        let room = MAX_PENDING.saturating_sub(self.seqs.len());
        self.seqs.extend(seqs.into_iter().take(room));
    }

    /// Moves the offset up to the first gap. A gap may come from a filter, a lost notice or a newer
    /// version, and only the producer knows which.
    pub(crate) fn advance(&mut self, checkpoint: &mut FileCheckpoint) {
        if !checkpoint.is_fully_listed() || checkpoint.terms.group.is_some() {
            return;
        }
        let Some(offset) = &mut checkpoint.offset else {
            return;
        };
        if self.epoch.as_ref() != Some(&offset.epoch) {
            return;
        }
        while let Some(&next) = self.seqs.first()
            && next <= offset.seq + 1
        {
            offset.seq = offset.seq.max(next);
            self.seqs.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::JournalOffset;

    use super::*;

    #[test]
    fn the_offset_passes_only_what_has_arrived() {
        let ours = Epoch::random();
        let other = Epoch::random();
        let mut range = ContiguousRange::default();
        let offset = JournalOffset {
            epoch: ours.clone(),
            seq: 5,
            listing_start_seq: 0,
        };
        let mut checkpoint = FileCheckpoint {
            offset: Some(offset),
            first_listing_done: true,
            ..FileCheckpoint::default()
        };
        let mut reach = |epoch: &Epoch, seqs: &[u64], has_unconfirmed| {
            checkpoint.has_unconfirmed = has_unconfirmed;
            range.add(epoch, seqs.iter().copied());
            range.advance(&mut checkpoint);
            checkpoint.seq()
        };
        assert_eq!(reach(&ours, &[3, 7, 6, 9], false), 7);
        assert_eq!(reach(&ours, &[10, 10], false), 7, "8 may be lost");
        assert_eq!(reach(&ours, &[8, 12], false), 10);
        assert_eq!(
            reach(&other, &[11], false),
            10,
            "numbers of two epochs say nothing about each other"
        );
        assert_eq!(reach(&ours, &[11], true), 10, "a listing is under way");
        assert_eq!(reach(&ours, &[], false), 11);
    }
}
