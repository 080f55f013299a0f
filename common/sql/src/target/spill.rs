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
    write::{Counts, Edits, Parts},
};

#[derive(Default)]
pub struct Spill {
    file: Option<File>,
    size: u64,
    parts: Vec<Part>,
    /// What reading them has shown.
    pub(super) doubted: BTreeMap<usize, Doubt>,
    pub(super) blurred: BTreeSet<usize>,
    pub(super) refused: Vec<Refusal>,
    pub(super) counts: Counts,
}

struct Part {
    /// The `seq` of each of its batches, and where that lies in the file.
    batches: Vec<(u64, Range<u64>)>,
    /// Each table that it has edits for, with whether those remove rows.
    touches: BTreeSet<(usize, bool)>,
}

/// A whole transaction.
pub(super) struct Whole<'a> {
    pub(super) target: &'a Target,
    pub(super) first: &'a Spill,
    pub(super) last: &'a Edits,
}

impl Spill {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    fn keep(&mut self, folder: &Path, tables: &[u8]) -> std::io::Result<Range<u64>> {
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
        let mut part = Part {
            batches: Vec::new(),
            touches: BTreeSet::new(),
        };
        for (seq, tables) in batches {
            let place = spill.keep(&self.folder, tables.as_ref()).with_context(|| {
                cause!("cannot-write-state", "cannot write to the state folder")
            })?;
            part.batches.push((*seq, place));
        }
        part.touches.extend(
            edits
                .list
                .iter()
                .map(|edit| (edit.table, edit.row(true).is_some())),
        );
        spill.parts.push(part);
        for (&table, &doubt) in &edits.doubted {
            spill
                .doubted
                .entry(table)
                .and_modify(|earlier| *earlier = doubt.min(*earlier))
                .or_insert(doubt);
        }
        spill.blurred.extend(&edits.blurred);
        edits.add_counts_to(&mut spill.counts);
        spill.refused.extend(self.unmapped(edits));
        super::apply::require_few(&spill.refused)
    }

    /// The edits of each part, one part at a time.
    pub fn unspill<'a>(&'a self, spill: &'a Spill) -> impl Iterator<Item = Result<Edits>> + 'a {
        spill.parts.iter().map(|part| self.read_part(spill, part))
    }

    fn read_part(&self, spill: &Spill, part: &Part) -> Result<Edits> {
        let mut edits = Edits::default();
        for (seq, place) in &part.batches {
            let mut tables = vec![0; (place.end - place.start) as usize];
            spill
                .file
                .as_ref()
                .context("nothing was kept")?
                .read_exact_at(&mut tables, place.start)?;
            self.read(&mut edits, &tables, *seq)?;
        }
        Ok(edits)
    }
}

impl Parts for Whole<'_> {
    fn count(&self) -> usize {
        self.first.parts.len() + 1
    }

    fn may_touch(&self, part: usize, table: usize, removes: bool) -> bool {
        self.first
            .parts
            .get(part)
            .is_none_or(|part| part.touches.contains(&(table, removes)))
    }

    fn get(&self, part: usize) -> Result<Cow<'_, Edits>> {
        match self.first.parts.get(part) {
            Some(part) => self.target.read_part(self.first, part).map(Cow::Owned),
            None => Ok(Cow::Borrowed(self.last)),
        }
    }
}
