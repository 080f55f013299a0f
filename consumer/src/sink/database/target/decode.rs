//! Turns the sections of a message into edits. Nothing here touches a database.

use anyhow::{Context, Result, ensure};
use towpath_sql::dialect::TableShape;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::message::section::{ComparisonReason, SectionColumn, TableSection};
use towpath_sql::value::Row;
use towpath_sql::value::cell::{self, JsonCell};
use towpath_wire::cause;

use super::checkpoint::FeedCheckpoint;
use super::mapped::MappedTable;
use super::tables::FollowedTables;
use crate::sink::row_sink::{
    BatchRow, REQUESTED_ROWS_SEQ, RowAction, RowEdit, RowEdits, RowIntent, TableAltered,
};

/// Decodes messages for one feed, as of its current checkpoint.
#[derive(Clone, Copy)]
pub(super) struct SectionDecoder<'a> {
    pub(super) tables: &'a FollowedTables,
    pub(super) checkpoint: &'a FeedCheckpoint,
}

/// Where the rows of a section come from.
struct SectionOrigin {
    /// The `seq` of their batch.
    seq: u64,
    /// The index of their table.
    table: usize,
    /// The index of their trail in the edits.
    trail: usize,
}

impl SectionDecoder<'_> {
    /// Adds the rows of a message's `tables` to the edits. `seq` is that of the message's offset.
    pub(super) fn decode(&self, edits: &mut RowEdits, tables: &[u8], seq: u64) -> Result<()> {
        for section in TableSection::parse(tables)? {
            self.decode_section(edits, section, seq)?;
        }
        Ok(())
    }

    fn decode_section(
        &self,
        edits: &mut RowEdits,
        mut section: TableSection,
        seq: u64,
    ) -> Result<()> {
        let row_count = (section.rows.len() + section.gone.len()) as u64;
        let predates_plan = seq <= self.tables.planned_at;
        let Some(table) = self.tables.find(&section.table) else {
            let is_offered = self
                .tables
                .offered
                .iter()
                .any(|offered| offered.table == section.table);
            ensure!(
                is_offered || predates_plan,
                TableAltered::source(&section.table)
            );
            edits.count_of(seq, &section.table).left_out += row_count;
            return Ok(());
        };
        let mapped = &self.tables.mapped[table];

        // A change that has passed through this node is an echo, and could overwrite a later one.
        let is_echo = mapped
            .shared_by
            .iter()
            .any(|share| section.trail.contains(share));
        if is_echo {
            edits.count_of(seq, mapped.name()).left_out += row_count;
            return Ok(());
        }

        let old_plan;
        let plan = if section.has_same_heading(&mapped.heading) {
            &mapped.plan
        } else {
            ensure!(predates_plan, TableAltered::source(&section.table));
            // These rows are from before the table was altered. They are applied if possible, and a
            // comparison follows in any case.
            edits.request_comparison(table, ComparisonReason::Unexplained);
            let Some(plan) = upgrade_section(mapped, &mut section) else {
                edits.count_of(seq, mapped.name()).superseded += row_count;
                return Ok(());
            };
            old_plan = plan;
            &old_plan
        };

        // The first load will bring these rows in their later state, and their parents before them.
        let progress = self.checkpoint.tables.get(mapped.name());
        let awaits_load = progress.is_some_and(|progress| progress.awaits_first_page());
        if mapped.is_mirror && seq != REQUESTED_ROWS_SEQ && awaits_load {
            edits.count_of(seq, mapped.name()).superseded += row_count;
            return Ok(());
        }

        if let Some(reason) = section.compare {
            edits.request_comparison(table, reason);
        }
        let trail = edits.add_trail(section.trail.iter().chain([&self.tables.share]))?;
        let origin = SectionOrigin { seq, table, trail };
        add_rows(edits, mapped, plan, origin, section)
            .with_context(|| cause!("in-table", "table {table}", table = mapped.name()))
    }
}

/// Gives a section from before an `ALTER TABLE` the current columns, with NULL in those that it
/// lacks.
///
/// Returns a plan for it, since its columns keep their old types. Returns `None` if its rows cannot
/// be mapped.
fn upgrade_section(mapped: &MappedTable, section: &mut TableSection) -> Option<MappingPlan> {
    let current = &mapped.heading.columns;
    let is_missing =
        |column: &&SectionColumn| section.columns.iter().all(|old| old.name != column.name);
    let missing = Vec::from_iter(current.iter().filter(is_missing).cloned());
    for row in &mut section.rows {
        row.extend(missing.iter().map(|_| JsonCell::Null));
    }
    section.columns.extend(missing);

    let index_in_section = |column: &SectionColumn| {
        section
            .columns
            .iter()
            .position(|old| old.name == column.name)
    };
    let indexes: Vec<usize> = current
        .iter()
        .map(index_in_section)
        .collect::<Option<_>>()?;
    for row in &mut section.rows {
        *row = indexes
            .iter()
            .map(|&index| row.get_mut(index).map(JsonCell::take))
            .collect::<Option<_>>()?;
    }
    section.columns = indexes
        .iter()
        .map(|&index| section.columns[index].clone())
        .collect();

    let plan = mapped.projection.plan(section).ok()?;
    (section.key == mapped.heading.key).then_some(plan)
}

/// Adds an edit for each row and each deleted key of a section, and counts them.
fn add_rows(
    edits: &mut RowEdits,
    mapped: &MappedTable,
    plan: &MappingPlan,
    origin: SectionOrigin,
    section: TableSection,
) -> Result<()> {
    let SectionOrigin { seq, table, trail } = origin;
    let key_indexes = section
        .key
        .iter()
        .map(|name| plan.source.require(name))
        .collect::<Result<Vec<_>>>()?;
    // No statement is made from this shape, so it needs no name.
    let shape = TableShape {
        table: "",
        columns: &plan.source.columns,
        key: &key_indexes,
    };
    let row_count = section.rows.len() as u64;
    let gone_count = section.gone.len() as u64;
    edits.reserve(section.rows.len());

    // A key that cannot be mapped has never been stored.
    let removal = |source_row: &Row| {
        plan.map_key(source_row)
            .map_or(RowAction::Skip, RowAction::Remove)
    };
    let mut add = |source_row: &Row, key: Vec<JsonCell>, action: RowAction, intent: RowIntent| {
        if let RowAction::Put(row) | RowAction::Remove(row) = &action
            && plan.has_lossy_key(source_row, row)
        {
            edits.with_lossy_keys.insert(table);
        }
        let edit = edits.push(RowEdit {
            table,
            trail,
            key,
            action,
        });
        edits.batch_rows.push(BatchRow { seq, edit, intent });
    };

    let mut selected = 0;
    for cells in section.rows {
        let source_row = cell::read_all(cells, shape.columns.iter())?;
        let key = shape.key_cells(&source_row);
        if plan.selects(&source_row) {
            selected += 1;
            let action = plan
                .map(&source_row)
                .map_or_else(RowAction::Refuse, RowAction::Put);
            add(&source_row, key, action, RowIntent::Store);
        } else if mapped.is_mirror {
            // An earlier version of the row may have passed the filter.
            add(&source_row, key, removal(&source_row), RowIntent::LeaveOut);
        } else {
            add(&source_row, key, RowAction::Skip, RowIntent::LeaveOut);
        }
    }
    for key in section.gone {
        let source_row = shape.read_key(key.clone())?;
        if mapped.is_mirror {
            add(&source_row, key, removal(&source_row), RowIntent::Remove);
        } else {
            add(&source_row, key, RowAction::Keep, RowIntent::LeaveOut);
        }
    }

    let removed = if mapped.is_mirror { gone_count } else { 0 };
    let count = edits.count_of(seq, mapped.name());
    count.stored += selected;
    count.removed += removed;
    count.left_out += row_count + gone_count - selected - removed;
    Ok(())
}
