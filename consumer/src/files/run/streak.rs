//! Spares a feed the asking when notices have brought every single change after its position.

use std::collections::BTreeSet;

use towpath_wire::Epoch;

use crate::files::standing::FileCheckpoint;

/// With so many behind a gap, it takes no more until an answer has closed that.
const MAX_PENDING: usize = 10_000;

/// The changes beyond the position that notices have brought, and that are taken on.
#[derive(Default)]
pub(super) struct ContiguousRange {
    epoch: Option<Epoch>,
    seqs: BTreeSet<u64>,
}

impl ContiguousRange {
    pub(super) fn note(&mut self, epoch: &Epoch, seqs: impl IntoIterator<Item = u64>) {
        if self.epoch.replace(epoch.clone()).as_ref() != Some(epoch) {
            self.seqs.clear();
        }
        self.seqs.extend(
            seqs.into_iter()
                .take(MAX_PENDING.saturating_sub(self.seqs.len())),
        );
    }

    /// Moves the position up to the first gap, whatever has left that: a filter, a loss or a newer version.
    pub(super) fn advance(&mut self, standing: &mut FileCheckpoint) {
        let is_following = standing.started && !standing.doubts && standing.terms.group.is_none();
        let position = standing
            .position
            .as_mut()
            .filter(|position| self.epoch.as_ref() == Some(&position.epoch));
        let Some(position) = position.filter(|_| is_following) else {
            return;
        };
        while let Some(&next) = self.seqs.first().filter(|next| **next <= position.seq + 1) {
            position.seq = position.seq.max(next);
            self.seqs.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::Position;

    use super::*;

    #[test]
    fn the_position_passes_only_what_has_come() {
        let (ours, other, mut streak) =
            (Epoch::random(), Epoch::random(), ContiguousRange::default());
        let position = Some(Position {
            epoch: ours.clone(),
            seq: 5,
            began: 0,
        });
        let mut standing = FileCheckpoint {
            position,
            started: true,
            ..FileCheckpoint::default()
        };
        let mut reach = |epoch: &Epoch, seqs: &[u64], doubts| {
            standing.doubts = doubts;
            streak.note(epoch, seqs.iter().copied());
            streak.advance(&mut standing);
            standing.position.as_ref().unwrap().seq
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
