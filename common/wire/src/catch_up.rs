//! How a subscriber finds out what it has missed, and whether both sides agree.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attendance, Epoch, Filter, Hash, Items, Kind, Name, RelPath};

/// The point in a share's journal up to which a subscription has been told everything.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub epoch: Epoch,
    pub seq: u64,
    /// The journal's end when this subscriber began to list it. Removals up to there concern
    /// files that it never heard of, so it does not matter whether the producer still knows them.
    #[serde(default)]
    pub began: u64,
}

/// Says that everything up to `seq` has been announced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    pub share: Name,
    #[serde(default)]
    pub of: Kind,
    pub epoch: Epoch,
    pub seq: u64,
    /// Why the share is not being watched now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted: Option<String>,
}

/// Asks for one [`Page`] of the journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct List {
    pub share: Name,
    #[serde(default)]
    pub filter: Filter,
    /// Without it, the list starts at the beginning.
    #[serde(default)]
    pub after: Option<Position>,
    /// The highest `seq` that a notice of that position's epoch has brought. A journal that was
    /// restored from a backup may know the position and still have forgotten this.
    #[serde(default)]
    pub heard: u64,
    /// Leaves out later changes, whose notices are still on their way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upto: Option<u64>,
    /// Lists only the files in these buckets of a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<BTreeSet<u8>>,
    /// Whether small files should ride in the page.
    #[serde(default)]
    pub content: bool,
    /// The id of the `collect` subscription that asks. Held versions are listed too, and from now
    /// on they are kept for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<String>,
    /// A group's member asks. It is offered its files, so its page lists none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Attendance>,
}

impl List {
    /// Asks for everything that matches.
    pub fn new(share: Name, filter: Filter) -> Self {
        let (after, heard, upto, buckets, content, collector, member) = Default::default();
        Self { share, filter, after, heard, upto, buckets, content, collector, member }
    }
}

/// Everything that matches the filter between the position asked for and `next`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    pub share: Name,
    /// The position asked for means nothing to this journal, so the page starts at the beginning.
    pub reset: bool,
    pub next: Position,
    pub more: bool,
    /// The journal's end.
    pub head: u64,
    /// The producer has read its whole folder, so a file that it does not list is not there.
    pub whole: bool,
    /// What the share's download URLs now start with. It may change with the epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// The share holds versions, so its collectors' progress should say what they have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds: bool,
    /// For a group's member: how many changes the group has yet to get through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outstanding: Option<u64>,
    pub items: Items,
}

/// Asks for the [`Digests`] of the files that match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    pub share: Name,
    #[serde(default)]
    pub filter: Filter,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Digests {
    pub share: Name,
    pub files: u64,
    pub buckets: Buckets,
}

/// A set of files summed into 256 buckets by path, in whatever order they are added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Buckets(Vec<Hash>);

impl Default for Buckets {
    fn default() -> Self {
        Self(vec![Hash::default(); 256])
    }
}

impl Buckets {
    pub fn of(path: &RelPath) -> u8 {
        Hash::of(path.as_bytes()).0[0]
    }

    pub fn add(&mut self, path: &RelPath, content: &Hash) {
        let file = blake3::Hasher::new().update(path.as_bytes()).update(&content.0).finalize();
        if let Some(sum) = self.0.get_mut(usize::from(Self::of(path))) {
            sum.0.iter_mut().zip(file.as_bytes()).for_each(|(sum, byte)| *sum ^= byte);
        }
    }

    pub fn differing(&self, other: &Self) -> BTreeSet<u8> {
        (0..=u8::MAX).filter(|&n| self.0.get(usize::from(n)) != other.0.get(usize::from(n))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(files: &[(&str, &str)]) -> Buckets {
        let mut buckets = Buckets::default();
        for (path, content) in files {
            buckets.add(&RelPath::new(path).unwrap(), &Hash::of(content.as_bytes()));
        }
        buckets
    }

    #[test]
    fn only_the_bucket_of_a_changed_file_differs() {
        let before = sum(&[("a", "1"), ("b", "2")]);
        assert!(before.differing(&sum(&[("b", "2"), ("a", "1")])).is_empty());
        let of_b = BTreeSet::from([Buckets::of(&RelPath::new("b").unwrap())]);
        assert_eq!(before.differing(&sum(&[("a", "1"), ("b", "3")])), of_b);
        assert_eq!(before.differing(&sum(&[("a", "1")])), of_b);
    }
}
