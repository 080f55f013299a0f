use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, Filter, Hash, Name, RelPath, cause::beside};

/// Asks for the [`Digests`] of the files that match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    pub share: Name,
    #[serde(default)]
    pub filter: Filter,
    /// With this, the answer has an `inspection` in place of sums.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspect: Option<Inspect>,
}

/// Has the producer read its folder and compare that with its journal. It is asked again until that is done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inspect {
    /// Made up by the asker, and the same each time.
    pub ticket: String,
    /// The asker saves growing versions too.
    #[serde(default)]
    pub growing: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Digests {
    pub share: Name,
    pub files: u64,
    pub buckets: Buckets,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Inspection>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Inspection {
    pub done: bool,
    /// How many files have been read so far.
    #[serde(rename = "read")]
    pub read: u64,
    /// How many paths are other than the journal says, and have been for some time; and the first of them.
    pub unannounced: u64,
    pub paths: Vec<RelPath>,
    /// For people: why those are, and what else was left out. Then how many more such notes there are.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    #[serde(rename = "further_notes")]
    pub further_notes: u64,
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
        let file = blake3::Hasher::new()
            .update(path.as_bytes())
            .update(&content.0)
            .finalize();
        if let Some(sum) = self.0.get_mut(usize::from(Self::of(path))) {
            for (sum_byte, file_byte) in sum.0.iter_mut().zip(file.as_bytes()) {
                *sum_byte ^= file_byte;
            }
        }
    }

    pub fn differing(&self, other: &Self) -> BTreeSet<u8> {
        (0..=u8::MAX)
            .filter(|&n| self.0.get(usize::from(n)) != other.0.get(usize::from(n)))
            .collect()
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
