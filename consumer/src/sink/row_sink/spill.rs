//! Keeps the first parts of a transaction that is too large for memory in a temporary file, until
//! its last part has come.
//!
//! The file has the batches as they came. They are decoded again each time that a part is needed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use towpath_platform::PositionedIo;
use towpath_sql::message::section::ComparisonReason;
use towpath_wire::cause;

use super::edits::{BatchRowCounts, RowEdits, keep_stricter};
use super::refusal::{RowRefusal, require_few_refusals};

/// All but the last part of one transaction.
#[derive(Default)]
pub(crate) struct TransactionSpill {
    file: Option<File>,
    size: u64,
    parts: Vec<SpilledPart>,
    /// [`RowEdits::to_compare`] of all the parts.
    pub(crate) to_compare: BTreeMap<usize, ComparisonReason>,
    /// [`RowEdits::with_lossy_keys`] of all the parts.
    pub(crate) with_lossy_keys: BTreeSet<usize>,
    /// The rows of all the parts that the mapping has refused.
    pub(crate) refused: Vec<RowRefusal>,
    pub(crate) counts: BatchRowCounts,
}

/// Some batches whose edits fit into memory together.
struct SpilledPart {
    /// The `seq` of each batch, and its bytes in the file.
    batches: Vec<(u64, Range<u64>)>,
    /// The index of each table that the part has edits for, with whether those are removals.
    touches: BTreeSet<(usize, bool)>,
}

impl TransactionSpill {
    pub(crate) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Adds a part: some batches, each with its `seq`, and the edits that they were decoded into.
    /// `unmapped` has the rows among those that the mapping has refused. The file is in `folder`.
    pub(crate) fn add_part(
        &mut self,

        folder: &Path,
        batches: &[(u64, impl AsRef<[u8]>)],
        edits: &RowEdits,
        unmapped: Vec<RowRefusal>,
    ) -> Result<()> {
        let mut ranges = Vec::new();
        for (seq, batch) in batches {
            let range = self.append(folder, batch.as_ref()).with_context(|| {
                cause!("cannot-write-state", "cannot write to the state folder")
            })?;
            ranges.push((*seq, range));
        }
        let mut touches = BTreeSet::new();
        for edit in &edits.list {
            touches.insert((edit.table, edit.row(true).is_some()));
        }
        self.parts.push(SpilledPart {
            batches: ranges,
            touches,
        });
        for (&table, &reason) in &edits.to_compare {
            keep_stricter(&mut self.to_compare, table, reason);
        }
        self.with_lossy_keys.extend(&edits.with_lossy_keys);
        edits.add_counts_to(&mut self.counts);
        self.refused.extend(unmapped);
        require_few_refusals(&self.refused)
    }

    /// Appends bytes to the file, which is created on the first call. Returns where they are.
    fn append(&mut self, folder: &Path, bytes: &[u8]) -> std::io::Result<Range<u64>> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(folder)?),
        };
        file.write_all(bytes)?;
        let start = self.size;
        self.size += bytes.len() as u64;
        Ok(start..self.size)
    }

    pub(crate) fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// Whether a part stores rows in this table or, with `is_removal`, removes rows from it.
    pub(crate) fn touches(&self, part: usize, table: usize, is_removal: bool) -> bool {
        self.parts[part].touches.contains(&(table, is_removal))
    }

    /// Reads the edits of one part. `decode` is that of the sink, and is given each of its batches.
    pub(crate) fn read_part(
        &self,
        part: usize,
        decode: impl Fn(&mut RowEdits, &[u8], u64) -> Result<()>,
    ) -> Result<RowEdits> {
        let mut edits = RowEdits::default();
        for (seq, range) in &self.parts[part].batches {
            let file = self.file.as_ref().context("nothing was kept")?;
            let mut batch = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut batch, range.start)?;
            decode(&mut edits, &batch, *seq)?;
        }
        Ok(edits)
    }
}
