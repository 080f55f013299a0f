//! From sections to what is to be done with each row. It touches no database.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use towpath_wire::{LONGEST_TRAIL, ShareId};

use super::{Mapped, Target};
use crate::{
    cell::{self, Cell},
    digest::fingerprint,
    engine::Shape,
    plan::Plan,
    section::Section,
    value::Row,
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

/// The latest state of some rows.
#[derive(Default)]
pub struct Edits {
    pub(super) list: Vec<Edit>,
    places: HashMap<(usize, Vec<Cell>), usize>,
    /// As JSON.
    pub(super) trails: Vec<String>,
    /// The tables of which a section could not be used.
    pub(super) doubted: HashSet<usize>,
}

pub(super) struct Edit {
    /// Places among the target's tables, and among `trails`.
    pub(super) table: usize,
    pub(super) trail: usize,
    /// The source's. It is empty for a row that only the target has.
    pub(super) key: Vec<Cell>,
    pub(super) act: Act,
}

pub(super) enum Act {
    Put(Row),
    Remove(Row),
    /// It is not wanted, and could not be stored.
    Pass,
    /// The source no longer has it, and the subscription collects.
    Keep,
    Refuse(String),
}

/// A table's columns are not those that the target was made ready for.
#[derive(Debug, thiserror::Error)]
#[error("the source's table {0} was altered")]
pub struct Altered(String);

impl Target {
    /// Adds what the `tables` of a message say. `seq` is that of its mark.
    pub fn read(&self, edits: &mut Edits, tables: &[u8], seq: u64) -> Result<()> {
        for mut section in Section::parse(tables)? {
            let Some(table) = self.tables.iter().position(|table| table.name() == section.table) else {
                anyhow::ensure!(
                    self.offered.contains(&section.table) || seq <= self.planned_at,
                    Altered(section.table)
                );
                continue;
            };
            let mapped = &self.tables[table];
            // An echo of a change that was made here could overwrite a later one.
            if mapped.shared_by.iter().any(|share| section.trail.contains(share)) {
                continue;
            }
            let former;
            let plan = if section.is_headed_like(&mapped.heading) {
                &mapped.plan
            } else {
                anyhow::ensure!(seq <= self.planned_at, Altered(section.table));
                // Rows from before the table was altered are taken if they can be, and a comparison follows.
                edits.doubted.insert(table);
                let Some(plan) = mapped.widen(&mut section) else { continue };
                former = plan;
                &former
            };
            let trail = edits.trail(section.trail.iter().chain([&self.share]))?;
            edits
                .add(mapped, plan, table, trail, section)
                .with_context(|| format!("table {}", mapped.name()))?;
        }
        Ok(())
    }
}

impl Mapped {
    /// Gives an older section today's columns, with NULL in those that it lacks.
    fn widen(&self, section: &mut Section) -> Option<Plan> {
        let lacking = self
            .heading
            .columns
            .iter()
            .filter(|column| section.columns.iter().all(|old| old.name != column.name));
        let lacking = Vec::from_iter(lacking.cloned());
        section.rows.iter_mut().for_each(|row| row.extend(lacking.iter().map(|_| Cell::Null)));
        section.columns.extend(lacking);
        let place = |name: &String| section.columns.iter().position(|column| column.name == *name);
        let places =
            self.heading.columns.iter().map(|column| place(&column.name)).collect::<Option<Vec<_>>>()?;
        for row in &mut section.rows {
            *row = places.iter().map(|&at| row.get_mut(at).map(Cell::take)).collect::<Option<_>>()?;
        }
        section.columns = places.iter().map(|&at| section.columns[at].clone()).collect();
        self.lens.plan(section).ok().filter(|_| section.key == self.heading.key)
    }
}

impl Edits {
    pub(super) fn trail<'a>(&mut self, shares: impl Iterator<Item = &'a ShareId>) -> Result<usize> {
        let trail = serde_json::to_string(&Vec::from_iter(shares.take(LONGEST_TRAIL)))?;
        Ok(self.trails.iter().position(|known| *known == trail).unwrap_or_else(|| {
            self.trails.push(trail);
            self.trails.len() - 1
        }))
    }

    fn add(
        &mut self,
        mapped: &Mapped,
        plan: &Plan,
        table: usize,
        trail: usize,
        section: Section,
    ) -> Result<()> {
        let key = section.key.iter().map(|name| plan.source.require(name)).collect::<Result<Vec<_>>>()?;
        let shape = Shape { table: "", columns: &plan.source.columns, key: &key };
        let removal = |read: &Row| plan.map_key(read).map_or(Act::Pass, Act::Remove);
        self.places.reserve(section.rows.len());
        for cells in section.rows {
            let read = cell::read_all(cells, shape.columns.iter())?;
            let act = match plan.selects(&read) {
                true => plan.map(&read).map_or_else(Act::Refuse, Act::Put),
                false if mapped.is_mirror => removal(&read),
                false => Act::Pass,
            };
            self.push(Edit { table, trail, key: shape.key_cells(&read), act });
        }
        for key in section.gone {
            let act = if mapped.is_mirror { removal(&shape.read_key(key.clone())?) } else { Act::Keep };
            self.push(Edit { table, trail, key, act });
        }
        Ok(())
    }

    /// It takes the place of an earlier edit of its row, unless that is to be collected.
    fn push(&mut self, edit: Edit) {
        let place = *self.places.entry((edit.table, edit.key.clone())).or_insert(self.list.len());
        match self.list.get_mut(place) {
            None => self.list.push(edit),
            Some(Edit { act: Act::Put(_), .. }) if matches!(edit.act, Act::Keep | Act::Pass) => {}
            Some(Edit { act: Act::Refuse(_), .. }) if matches!(edit.act, Act::Keep) => {}
            Some(earlier) => *earlier = edit,
        }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}

impl Target {
    pub(super) fn id(&self, edit: &Edit) -> RowId {
        RowId { table: self.tables[edit.table].name().to_owned(), key: edit.key.clone() }
    }

    /// Each row that the edits are about, with whether it is only kept: nothing is known of it but that it is gone.
    pub fn rows<'a>(&'a self, edits: &'a Edits) -> impl Iterator<Item = (RowId, bool)> + 'a {
        edits.list.iter().map(|edit| (self.id(edit), matches!(edit.act, Act::Keep)))
    }
}
