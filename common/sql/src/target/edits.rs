//! From sections to what is to be done with each row. It touches no database.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, cause};

use super::{Mapped, Target};
use crate::{
    cell::{self, Cell},
    digest::fingerprint,
    engine::Shape,
    plan::MappingPlan,
    section::{Doubt, Section},
    value::Row,
    write::{BatchRow, Edits, RowAction, RowEdit, RowIntent},
};

/// A row as its source knows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RowId {
    pub table: String,
    pub key: Vec<Cell>,
}

impl RowId {
    pub fn fingerprint(&self) -> String {
        fingerprint(self)
    }
}

/// The tables, here or at the source, are not those that the target was made ready for.
#[derive(Debug, thiserror::Error)]
#[error("{}", cause!("altered", "{what} was altered", what = .0))]
pub struct Altered(pub(super) Cause);

impl Altered {
    pub fn share() -> Self {
        Self(cause!("the-share", "the share"))
    }

    fn source(table: &str) -> Self {
        Self(cause!("source-table", "the source's table {table}", table))
    }
}

/// The `seq` for [`Target::read`] of rows that were asked for, and are in no batch.
pub const ASKED_FOR: u64 = u64::MAX;

impl Target {
    /// Adds what the `tables` of a message say. `seq` is that of its mark.
    pub fn read(&self, edits: &mut Edits, tables: &[u8], seq: u64) -> Result<()> {
        for mut section in Section::parse(tables)? {
            let size = (section.rows.len() + section.gone.len()) as u64;
            let Some(table) = self
                .tables
                .iter()
                .position(|table| table.name() == section.table)
            else {
                anyhow::ensure!(
                    self.offered
                        .iter()
                        .any(|offered| offered.table == section.table)
                        || seq <= self.planned_at,
                    Altered::source(&section.table)
                );
                edits.count_of(seq, &section.table).left_out += size;
                continue;
            };
            let mapped = &self.tables[table];
            // An echo of a change that was made here could overwrite a later one.
            if mapped
                .shared_by
                .iter()
                .any(|share| section.trail.contains(share))
            {
                edits.count_of(seq, mapped.name()).left_out += size;
                continue;
            }
            let previous;
            let plan = if section.is_headed_like(&mapped.heading) {
                &mapped.plan
            } else {
                anyhow::ensure!(seq <= self.planned_at, Altered::source(&section.table));
                // Rows from before the table was altered are taken if they can be, and a comparison follows.
                edits.request_comparison(table, Doubt::Unexplained);
                let Some(plan) = mapped.widen(&mut section) else {
                    edits.count_of(seq, mapped.name()).superseded += size;
                    continue;
                };
                previous = plan;
                &previous
            };
            // Its load will bring these rows as they are then, and their parents before them.
            let progress = self.checkpoint.tables.get(mapped.name());
            if mapped.is_mirror
                && seq != ASKED_FOR
                && progress.is_some_and(|progress| progress.awaits_first_page())
            {
                edits.count_of(seq, mapped.name()).superseded += size;
                continue;
            }
            section
                .compare
                .into_iter()
                .for_each(|doubt| edits.request_comparison(table, doubt));
            let trail = edits.add_trail(section.trail.iter().chain([&self.share]))?;
            add(
                edits,
                mapped,
                plan,
                SectionOrigin { seq, table, trail },
                section,
            )
            .with_context(|| cause!("in-table", "table {table}", table = mapped.name()))?;
        }
        Ok(())
    }
}

impl Mapped {
    /// Gives an older section today's columns, with NULL in those that it lacks.
    fn widen(&self, section: &mut Section) -> Option<MappingPlan> {
        let lacking = self
            .heading
            .columns
            .iter()
            .filter(|column| section.columns.iter().all(|old| old.name != column.name));
        let lacking = Vec::from_iter(lacking.cloned());
        section
            .rows
            .iter_mut()
            .for_each(|row| row.extend(lacking.iter().map(|_| Cell::Null)));
        section.columns.extend(lacking);
        let index = |name: &String| {
            section
                .columns
                .iter()
                .position(|column| column.name == *name)
        };
        let indexes = self
            .heading
            .columns
            .iter()
            .map(|column| index(&column.name))
            .collect::<Option<Vec<_>>>()?;
        for row in &mut section.rows {
            *row = indexes
                .iter()
                .map(|&at| row.get_mut(at).map(Cell::take))
                .collect::<Option<_>>()?;
        }
        section.columns = indexes
            .iter()
            .map(|&at| section.columns[at].clone())
            .collect();
        self.projection
            .plan(section)
            .ok()
            .filter(|_| section.key == self.heading.key)
    }
}

/// Where a section's rows are from: their batch, and the places of their table and their trail.
struct SectionOrigin {
    seq: u64,
    table: usize,
    trail: usize,
}

fn add(
    edits: &mut Edits,
    mapped: &Mapped,
    plan: &MappingPlan,
    origin: SectionOrigin,
    section: Section,
) -> Result<()> {
    let SectionOrigin { seq, table, trail } = origin;
    let key = section
        .key
        .iter()
        .map(|name| plan.source.require(name))
        .collect::<Result<Vec<_>>>()?;
    let shape = Shape {
        table: "",
        columns: &plan.source.columns,
        key: &key,
    };
    let removal = |read: &Row| {
        plan.map_key(read)
            .map_or(RowAction::Skip, RowAction::Remove)
    };
    let note_blur = |edits: &mut Edits, read: &Row, action: &RowAction| {
        if matches!(action, RowAction::Put(row) | RowAction::Remove(row) if plan.has_lossy_key(read, row))
        {
            edits.with_lossy_keys.insert(table);
        }
    };
    edits.reserve(section.rows.len());
    let (size, gone) = (
        (section.rows.len() + section.gone.len()) as u64,
        section.gone.len() as u64,
    );
    let mut selected = 0;
    for cells in section.rows {
        let read = cell::read_all(cells, shape.columns.iter())?;
        let is_selected = plan.selects(&read);
        selected += u64::from(is_selected);
        let action = match is_selected {
            true => plan
                .map(&read)
                .map_or_else(RowAction::Refuse, RowAction::Put),
            false if mapped.is_mirror => removal(&read),
            false => RowAction::Skip,
        };
        note_blur(edits, &read, &action);
        let edit = edits.push(RowEdit {
            table,
            trail,
            key: shape.key_cells(&read),
            action,
        });
        edits.batch_rows.push(BatchRow {
            seq,
            edit,
            intent: if is_selected {
                RowIntent::Store
            } else {
                RowIntent::LeaveOut
            },
        });
    }
    for key in section.gone {
        let read = shape.read_key(key.clone())?;
        let action = if mapped.is_mirror {
            removal(&read)
        } else {
            RowAction::Keep
        };
        note_blur(edits, &read, &action);
        let edit = edits.push(RowEdit {
            table,
            trail,
            key,
            action,
        });
        edits.batch_rows.push(BatchRow {
            seq,
            edit,
            intent: if mapped.is_mirror {
                RowIntent::Remove
            } else {
                RowIntent::LeaveOut
            },
        });
    }
    let removed = if mapped.is_mirror { gone } else { 0 };
    let count = edits.count_of(seq, mapped.name());
    count.stored += selected;
    count.removed += removed;
    count.left_out += size - selected - removed;
    Ok(())
}

impl Target {
    pub(super) fn row_id(&self, table: usize, key: &[Cell]) -> RowId {
        RowId {
            table: self.tables[table].name().to_owned(),
            key: key.to_vec(),
        }
    }

    /// Whether the row's table is still followed, and its key still fits the source's key columns.
    pub fn can_ask_for(&self, row: &RowId) -> bool {
        self.index(&row.table).is_ok_and(|index| {
            let Mapped { heading, plan, .. } = &*self.tables[index];
            let key = heading.key.iter().filter_map(|name| plan.source.find(name));
            cell::read_all(row.key.clone(), key.map(|at| &plan.source.columns[at])).is_ok()
        })
    }

    /// Has the edits remove rows only from these tables.
    pub fn limit_removals(&self, edits: &mut Edits, tables: &HashSet<&str>) {
        for edit in &mut edits.list {
            if matches!(edit.action, RowAction::Remove(_))
                && !tables.contains(self.tables[edit.table].name())
            {
                edit.action = RowAction::Keep;
            }
        }
    }

    /// Each row that the edits store or remove or do not want, with whether they store it.
    pub fn settled_rows<'a>(
        &'a self,
        edits: &'a Edits,
    ) -> impl Iterator<Item = (RowId, bool)> + 'a {
        let settled = edits
            .list
            .iter()
            .filter(|edit| !matches!(edit.action, RowAction::Keep));
        settled.map(|edit| {
            (
                self.row_id(edit.table, &edit.key),
                matches!(edit.action, RowAction::Put(_)),
            )
        })
    }

    /// Each row that the edits are about, with whether it is only kept: nothing is known of it but that it is gone.
    pub fn rows<'a>(&'a self, edits: &'a Edits) -> impl Iterator<Item = (RowId, bool)> + 'a {
        edits.list.iter().map(|edit| {
            (
                self.row_id(edit.table, &edit.key),
                matches!(edit.action, RowAction::Keep),
            )
        })
    }
}
