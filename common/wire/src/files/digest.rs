//! The messages with which a subscriber verifies that it has the same files as the producer.
//!
//! Both sides sum their files into buckets, and then list only the buckets that differ. That checks
//! the subscriber against the journal. An inspection checks the journal against the producer's
//! disk.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::{Cause, Filter, Hash, Name, RelPath};

/// Requests the digests of the files that match a filter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DigestRequest {
    pub share: Name,
    #[serde(default)]
    pub filter: Filter,
    /// If this is present, the response has an `inspection` instead of sums.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspect: Option<InspectionRequest>,
}

/// Asks the producer to read its folder and compare that with its journal. The subscriber repeats
/// the request until the inspection is done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InspectionRequest {
    /// Chosen by the subscriber, and the same in each repetition.
    pub ticket: String,
    /// The subscriber saves growing versions too.
    #[serde(default)]
    pub growing: bool,
}

/// The digests of a share's files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DigestResponse {
    pub share: Name,
    /// The number of files that match the filter.
    pub files: u64,
    pub buckets: DigestBuckets,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspection: Option<InspectionResult>,
}

/// The state of an inspection, and what it has found so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InspectionResult {
    pub done: bool,
    /// How many files have been read so far.
    #[serde(rename = "read")]
    pub files_read: u64,
    /// How many paths differ from the journal, and have done so for some time.
    pub unannounced: u64,
    /// The first few of those paths.
    pub paths: Vec<RelPath>,
    /// For people: why those paths differ, and what else was left out.
    #[serde(flatten, with = "beside::Notes")]
    pub notes: Vec<Cause>,
    /// How many more such notes there are.
    #[serde(rename = "further_notes")]
    pub omitted_notes: u64,
}

/// A set of files, summed into 256 buckets by path. The order in which files are added does not
/// matter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DigestBuckets(Vec<Hash>);

impl Default for DigestBuckets {
    fn default() -> Self {
        Self(vec![Hash::default(); 256])
    }
}

impl DigestBuckets {
    /// Returns the bucket that a path belongs to.
    pub fn bucket_of(path: &RelPath) -> u8 {
        Hash::of(path.as_bytes()).0[0]
    }

    /// Adds a file, given the hash of its content.
    pub fn add(&mut self, path: &RelPath, content: &Hash) {
        let file = blake3::Hasher::new()
            .update(path.as_bytes())
            .update(&content.0)
            .finalize();
        if let Some(sum) = self.0.get_mut(usize::from(Self::bucket_of(path))) {
            for (sum_byte, file_byte) in sum.0.iter_mut().zip(file.as_bytes()) {
                *sum_byte ^= file_byte;
            }
        }
    }

    /// Returns the buckets whose sums differ.
    pub fn differing(&self, other: &Self) -> BTreeSet<u8> {
        (0..=u8::MAX)
            .filter(|&n| self.0.get(usize::from(n)) != other.0.get(usize::from(n)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(files: &[(&str, &str)]) -> DigestBuckets {
        let mut buckets = DigestBuckets::default();
        for (path, content) in files {
            buckets.add(&RelPath::new(path).unwrap(), &Hash::of(content.as_bytes()));
        }
        buckets
    }

    #[test]
    fn only_the_bucket_of_a_changed_file_differs() {
        let before = sum(&[("a", "1"), ("b", "2")]);
        assert!(before.differing(&sum(&[("b", "2"), ("a", "1")])).is_empty());
        let of_b = BTreeSet::from([DigestBuckets::bucket_of(&RelPath::new("b").unwrap())]);
        assert_eq!(before.differing(&sum(&[("a", "1"), ("b", "3")])), of_b);
        assert_eq!(before.differing(&sum(&[("a", "1")])), of_b);
    }
}
