//! Keeps the first parts of a transaction that is too large for memory in a temporary file, until
//! its last part has come.
//!
//! The file has the batches as they came. They are decoded again each time that a part is needed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use towpath_platform::PositionedIo;
use towpath_sql::message::section::ComparisonReason;
use towpath_wire::cause;

use super::decode::SectionDecoder;
use super::refusal::{RowRefusal, require_few_refusals};
use super::tables::FollowedTables;
use crate::sink::database::write::{BatchRowCounts, EditParts, RowEdits, keep_stricter};

/// All but the last part of one transaction.
#[derive(Default)]
pub struct TransactionSpill {
    file: Option<File>,
    size: u64,
    parts: Vec<SpilledPart>,
    /// [`RowEdits::to_compare`] of all the parts.
    pub(super) to_compare: BTreeMap<usize, ComparisonReason>,
    /// [`RowEdits::with_lossy_keys`] of all the parts.
    pub(super) with_lossy_keys: BTreeSet<usize>,
    /// The rows of all the parts that the mapping has refused.
    pub(super) refused: Vec<RowRefusal>,
    pub(super) counts: BatchRowCounts,
}

/// Some batches whose edits fit into memory together.
struct SpilledPart {
    /// The `seq` of each batch, and its bytes in the file.
    batches: Vec<(u64, Range<u64>)>,
    /// The index of each table that the part has edits for, with whether those are removals.
    touches: BTreeSet<(usize, bool)>,
}

impl TransactionSpill {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Adds a part: some batches, each with its `seq`, and the edits that they were decoded into.
    pub(super) fn add_part(
        &mut self,
        tables: &FollowedTables,
        folder: &Path,
        batches: &[(u64, impl AsRef<[u8]>)],
        edits: &RowEdits,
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
        self.refused.extend(tables.unmapped(edits));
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

    /// The edits of each part, one part at a time.
    pub(super) fn read_parts<'a>(
        &'a self,
        decoder: SectionDecoder<'a>,
    ) -> impl Iterator<Item = Result<RowEdits>> + 'a {
        self.parts
            .iter()
            .map(move |part| self.read_part(decoder, part))
    }

    fn read_part(&self, decoder: SectionDecoder, part: &SpilledPart) -> Result<RowEdits> {
        let mut edits = RowEdits::default();
        for (seq, range) in &part.batches {
            let file = self.file.as_ref().context("nothing was kept")?;
            let mut batch = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut batch, range.start)?;
            decoder.decode(&mut edits, &batch, *seq)?;
        }
        Ok(edits)
    }
}

/// All the edits of a transaction: the spilled parts, and then the part in memory.
pub(super) struct WholeTransaction<'a> {
    pub(super) decoder: SectionDecoder<'a>,
    pub(super) spilled: &'a TransactionSpill,
    pub(super) last: &'a RowEdits,
}

impl EditParts for WholeTransaction<'_> {
    fn count(&self) -> usize {
        self.spilled.parts.len() + 1
    }

    fn may_touch(&self, part: usize, table: usize, is_removal: bool) -> bool {
        self.spilled
            .parts
            .get(part)
            .is_none_or(|part| part.touches.contains(&(table, is_removal)))
    }

    fn get(&self, part: usize) -> Result<Cow<'_, RowEdits>> {
        match self.spilled.parts.get(part) {
            Some(part) => self.spilled.read_part(self.decoder, part).map(Cow::Owned),
            None => Ok(Cow::Borrowed(self.last)),
        }
    }
}
