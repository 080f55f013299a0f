//! The first parts of a transaction that is too large for the memory. They wait in a temporary file until its last has come.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Write,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result};
use towpath_wire::cause;

use super::{Refusal, Target};
use crate::{
    section::Doubt,
    write::{Counts, EditParts, Edits},
};

#[derive(Default)]
pub struct Spill {
    file: Option<File>,
    size: u64,
    parts: Vec<SpilledPart>,
    /// What reading them has shown.
    pub(super) to_compare: BTreeMap<usize, Doubt>,
    pub(super) with_lossy_keys: BTreeSet<usize>,
    pub(super) refused: Vec<Refusal>,
    pub(super) counts: Counts,
}

struct SpilledPart {
    /// The `seq` of each of its batches, and where that lies in the file.
    batches: Vec<(u64, Range<u64>)>,
    /// Each table that it has edits for, with whether those remove rows.
    touches: BTreeSet<(usize, bool)>,
}

/// A whole transaction.
pub(super) struct WholeTransaction<'a> {
    pub(super) target: &'a Target,
    pub(super) spilled: &'a Spill,
    pub(super) last: &'a Edits,
}

impl Spill {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    fn append(&mut self, folder: &Path, tables: &[u8]) -> std::io::Result<Range<u64>> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(folder)?),
        };
        file.write_all(tables)?;
        self.size += tables.len() as u64;
        Ok(self.size - tables.len() as u64..self.size)
    }
}

impl Target {
    /// Adds a part: some batches, each with its `seq`, and the edits that they were read as.
    pub fn spill(
        &self,
        spill: &mut Spill,
        batches: &[(u64, impl AsRef<[u8]>)],
        edits: &Edits,
    ) -> Result<()> {
        let mut part = SpilledPart {
            batches: Vec::new(),
            touches: BTreeSet::new(),
        };
        for (seq, tables) in batches {
            let index = spill
                .append(&self.folder, tables.as_ref())
                .with_context(|| {
                    cause!("cannot-write-state", "cannot write to the state folder")
                })?;
            part.batches.push((*seq, index));
        }
        part.touches.extend(
            edits
                .list
                .iter()
                .map(|edit| (edit.table, edit.row(true).is_some())),
        );
        spill.parts.push(part);
        for (&table, &doubt) in &edits.to_compare {
            spill
                .to_compare
                .entry(table)
                .and_modify(|earlier| *earlier = doubt.min(*earlier))
                .or_insert(doubt);
        }
        spill.with_lossy_keys.extend(&edits.with_lossy_keys);
        edits.add_counts_to(&mut spill.counts);
        spill.refused.extend(self.unmapped(edits));
        super::apply::require_few_refusals(&spill.refused)
    }

    /// The edits of each part, one part at a time.
    pub fn unspill<'a>(&'a self, spill: &'a Spill) -> impl Iterator<Item = Result<Edits>> + 'a {
        spill.parts.iter().map(|part| self.read_part(spill, part))
    }

    fn read_part(&self, spill: &Spill, part: &SpilledPart) -> Result<Edits> {
        let mut edits = Edits::default();
        for (seq, index) in &part.batches {
            let mut tables = vec![0; (index.end - index.start) as usize];
            spill
                .file
                .as_ref()
                .context("nothing was kept")?
                .read_exact_at(&mut tables, index.start)?;
            self.read(&mut edits, &tables, *seq)?;
        }
        Ok(edits)
    }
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

    fn get(&self, part: usize) -> Result<Cow<'_, Edits>> {
        match self.spilled.parts.get(part) {
            Some(part) => self.target.read_part(self.spilled, part).map(Cow::Owned),
            None => Ok(Cow::Borrowed(self.last)),
        }
    }
}
