//! Packs rows into the `tables` field of one message.

use anyhow::Result;
use towpath_sql::message::section::TableSection;
use towpath_sql::value::cell::JsonCell;
use towpath_wire::{ShareId, TableChangeCount};

/// The `tables` of one message as JSON, and how many rows each of its sections has.
#[derive(Default)]
pub(crate) struct PackedSections {
    pub(crate) tables: Vec<u8>,
    pub(crate) summary: Vec<TableChangeCount>,
}

/// Collects rows into the sections of one message.
#[derive(Default)]
pub(super) struct SectionPacker {
    sections: Vec<TableSection>,
    /// About how many bytes the sections take as JSON.
    pub(super) estimated_bytes: usize,
}

impl SectionPacker {
    /// The section for the next row of this table and trail. A new one is begun unless the last one
    /// fits.
    pub(super) fn section(
        &mut self,
        heading: &TableSection,
        trail: &[ShareId],
    ) -> &mut TableSection {
        if self
            .sections
            .last()
            .is_none_or(|last| last.table != heading.table || last.trail != trail)
        {
            self.estimated_bytes += 64 * (heading.columns.len() + 1);
            self.sections.push(TableSection {
                trail: trail.to_vec(),
                ..heading.clone()
            });
        }
        self.sections.last_mut().expect("there is one")
    }

    /// Adds the current state of a row.
    pub(super) fn put(&mut self, heading: &TableSection, trail: &[ShareId], row: Vec<JsonCell>) {
        self.estimated_bytes += estimated_bytes(&row);
        self.section(heading, trail).rows.push(row);
    }

    /// Adds the key of a row that no longer exists.
    pub(super) fn remove(&mut self, heading: &TableSection, trail: &[ShareId], key: Vec<JsonCell>) {
        self.estimated_bytes += estimated_bytes(&key);
        self.section(heading, trail).gone.push(key);
    }

    /// Encodes what was collected, and leaves the packer empty.
    pub(super) fn take(&mut self) -> Result<PackedSections> {
        let Self {
            sections,
            estimated_bytes,
        } = std::mem::take(self);
        let mut tables = Vec::with_capacity(estimated_bytes + estimated_bytes / 8);
        serde_json::to_writer(&mut tables, &sections)?;
        let summary = sections.into_iter().map(|section| TableChangeCount {
            table: section.table,
            relay_path: section.trail,
            rows: section.rows.len() as u64,
            deleted: section.gone.len() as u64,
        });
        Ok(PackedSections {
            tables,
            summary: summary.collect(),
        })
    }
}

/// About how many bytes these cells take as JSON.
pub(super) fn estimated_bytes(cells: &[JsonCell]) -> usize {
    let size = |cell: &JsonCell| {
        let tagged = cell.as_object().and_then(|object| object.values().next());
        let text = tagged.unwrap_or(cell).as_str();
        4 + text.map_or(8, str::len)
    };
    cells.iter().map(size).sum()
}
