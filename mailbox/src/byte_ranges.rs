//! A set of byte ranges: the parts of a letter that are still to be published, or to be received.

use serde::{Deserialize, Serialize};

/// Sorted ranges that do not touch. Each is its first byte and the one after its last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ByteRanges(pub(crate) Vec<(u64, u64)>);

impl ByteRanges {
    /// How many gaps a partly received letter may have.
    pub(crate) const MAX_RANGES: usize = 200;

    /// The whole of a letter of this size.
    pub(crate) fn all(size: u64) -> Self {
        Self(vec![(0, size)])
    }

    /// The ranges that a recipient has requested, or the whole letter if the request is invalid.
    pub(crate) fn requested(ranges: &[(u64, u64)], size: u64) -> Self {
        let bounds = ranges.iter().flat_map(|&(start, end)| [start, end]);
        let is_valid = ranges.len() <= Self::MAX_RANGES
            && bounds.is_sorted_by(|a, b| a < b)
            && ranges.last().is_some_and(|&(_, end)| end <= size);
        if is_valid {
            Self(ranges.to_vec())
        } else {
            Self::all(size)
        }
    }

    /// Removes the bytes `from..to`. Empty ranges go too, so an empty letter is complete after its
    /// one empty part.
    pub(crate) fn remove(&mut self, from: u64, to: u64) {
        if from < to {
            let before_and_after =
                |&(start, end): &(u64, u64)| [(start, end.min(from)), (start.max(to), end)];
            self.0 = self.0.iter().flat_map(before_and_after).collect();
        }
        self.0.retain(|(start, end)| start < end);
    }

    /// Cuts the ranges into parts, as offsets and lengths. An empty letter has one empty part.
    pub(crate) fn parts(&self, max_length: usize) -> impl Iterator<Item = (u64, usize)> {
        self.0.iter().flat_map(move |&(start, end)| {
            let offsets = (start..end.max(1)).step_by(max_length);
            offsets.map(move |offset| (offset, (end - offset).min(max_length as u64) as usize))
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
    fn the_parts_are_exactly_what_was_not_removed() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in 1..200 {
            let mut ranges = ByteRanges::all(size);
            let mut remaining = Vec::from_iter(0..size);
            for _ in 0..8 {
                let from = random.u64(..size);
                let to = from + random.u64(..20);
                ranges.remove(from, to);
                remaining.retain(|byte| !(from..to).contains(byte));
                let bytes = ranges
                    .parts(7)
                    .flat_map(|(offset, length)| offset..offset + length as u64);
                assert_eq!(Vec::from_iter(bytes), remaining);
                assert!(ranges.is_empty() || ByteRanges::requested(&ranges.0, size) == ranges);
            }
        }
        assert_eq!(Vec::from_iter(ByteRanges::all(0).parts(7)), [(0, 0)]);
        for invalid in [&[][..], &[(5, 2)], &[(0, 11)], &[(0, 5), (3, 8)]] {
            assert_eq!(ByteRanges::requested(invalid, 10), ByteRanges::all(10));
        }
    }

    #[test]
    fn a_request_for_too_many_ranges_gets_everything() {
        let gaps =
            Vec::from_iter((0..=ByteRanges::MAX_RANGES as u64).map(|gap| (2 * gap, 2 * gap + 1)));
        assert_eq!(ByteRanges::requested(&gaps[1..], 1000).0, gaps[1..]);
        assert_eq!(ByteRanges::requested(&gaps, 1000), ByteRanges::all(1000));
    }
}
