//! The bytes of a letter that are still to be sent, or to come.

use serde::{Deserialize, Serialize};

/// In order and apart, each from its first byte to the one after its last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ByteRanges(pub(crate) Vec<(u64, u64)>);

impl ByteRanges {
    /// How many gaps a letter may have at its recipient.
    pub(crate) const MAX_RANGES: usize = 200;

    pub(crate) fn all(size: u64) -> Self {
        Self(vec![(0, size)])
    }

    /// What a recipient asks for. If that makes no sense, it is everything.
    pub(crate) fn requested(ranges: &[(u64, u64)], size: u64) -> Self {
        let is_sound = ranges.len() <= Self::MAX_RANGES
            && ranges
                .iter()
                .flat_map(|&(start, end)| [start, end])
                .is_sorted_by(|a, b| a < b)
            && ranges.last().is_some_and(|&(_, end)| end <= size);
        if is_sound {
            Self(ranges.to_vec())
        } else {
            Self::all(size)
        }
    }

    pub(crate) fn remove(&mut self, from: u64, to: u64) {
        let rests = self.0.iter().flat_map(|&(start, end)| match from < to {
            true => [(start, end.min(from)), (start.max(to), end)],
            false => [(start, end), (0, 0)],
        });
        self.0 = rests.filter(|(start, end)| start < end).collect();
    }

    /// As offsets and lengths. An empty letter has one piece.
    pub(crate) fn pieces(&self, length: usize) -> impl Iterator<Item = (u64, usize)> {
        self.0.iter().flat_map(move |&(start, end)| {
            let offsets = (start..end.max(1)).step_by(length);
            offsets.map(move |offset| (offset, (end - offset).min(length as u64) as usize))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_exactly_what_was_not_removed() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in 1..200 {
            let (mut ranges, mut left) = (ByteRanges::all(size), Vec::from_iter(0..size));
            for _ in 0..8 {
                let from = random.u64(..size);
                let to = from + random.u64(..20);
                ranges.remove(from, to);
                left.retain(|byte| !(from..to).contains(byte));
                let pieces = ranges
                    .pieces(7)
                    .flat_map(|(offset, length)| offset..offset + length as u64);
                assert_eq!(Vec::from_iter(pieces), left);
                assert!(ranges.is_empty() || ByteRanges::requested(&ranges.0, size) == ranges);
            }
        }
        assert_eq!(Vec::from_iter(ByteRanges::all(0).pieces(7)), [(0, 0)]);
        for senseless in [&[][..], &[(5, 2)], &[(0, 11)], &[(0, 5), (3, 8)]] {
            assert_eq!(ByteRanges::requested(senseless, 10), ByteRanges::all(10));
        }
    }

    #[test]
    fn whoever_asks_for_too_many_ranges_gets_everything() {
        let gaps =
            Vec::from_iter((0..=ByteRanges::MAX_RANGES as u64).map(|gap| (2 * gap, 2 * gap + 1)));
        assert_eq!(ByteRanges::requested(&gaps[1..], 1000).0, gaps[1..]);
        assert_eq!(ByteRanges::requested(&gaps, 1000), ByteRanges::all(1000));
    }
}
