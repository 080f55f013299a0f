//! A [`RowSink`] in memory, for tests. Like a webhook or a queue, it has no mapping, and cannot be
//! compared.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use towpath_runtime::lock;
use towpath_sql::JsonCell;
use towpath_sql::message::section::TableSection;
use towpath_sql::value::{Row, Value, cell};
use towpath_wire::StreamOffset;

use super::{
    AppliedEdits, BatchRow, BeforeCommit, EditsOrigin, RowAction, RowEdit, RowEdits, RowId,
    RowIntent, RowRefusal, RowSink, TableAltered,
};

/// The sink refuses every row that has this text.
pub(super) const REFUSED_TEXT: &str = "refused";

/// What outlives a sink. Clones share their contents.
#[derive(Clone, Default)]
pub(super) struct MemoryDestination(Arc<Mutex<MemoryContents>>);

#[derive(Clone, Default)]
struct MemoryContents {
    checkpoint: Option<MemoryCheckpoint>,
    /// By the index of their table, and their key as JSON.
    rows: BTreeMap<(usize, String), Row>,
}

#[derive(Clone)]
struct MemoryCheckpoint {
    offset: StreamOffset,
    /// The tables whose first load has not ended, each with its bookmark.
    loading: BTreeMap<String, Option<String>>,
}

pub(super) struct MemorySink {
    destination: MemoryDestination,
    headings: Vec<TableSection>,
    checkpoint: MemoryCheckpoint,
}

impl MemoryDestination {
    pub(super) fn open(&self, tables: &[u8], offset: &StreamOffset) -> Result<MemorySink> {
        let headings = TableSection::parse(tables)?;
        let checkpoint = lock(&self.0)
            .checkpoint
            .get_or_insert_with(|| MemoryCheckpoint::before_load(&headings, offset))
            .clone();
        Ok(MemorySink {
            destination: self.clone(),
            headings,
            checkpoint,
        })
    }

    pub(super) fn rows(&self) -> Vec<Row> {
        lock(&self.0).rows.values().cloned().collect()
    }
}

impl MemoryCheckpoint {
    fn before_load(headings: &[TableSection], offset: &StreamOffset) -> Self {
        Self {
            offset: offset.clone(),
            loading: headings
                .iter()
                .map(|heading| (heading.table.clone(), None))
                .collect(),
        }
    }

    fn after(&self, origin: EditsOrigin) -> Self {
        let mut next = self.clone();
        match origin {
            EditsOrigin::Batch(offset, _) => next.offset = offset.clone(),
            EditsOrigin::Page(table, None) => _ = next.loading.remove(table),
            EditsOrigin::Page(table, bookmark) => _ = next.loading.insert(table.into(), bookmark),
            EditsOrigin::Comparison(_) | EditsOrigin::Repair => {}
        }
        next
    }
}

impl MemorySink {
    /// The index of a section's table, if that has the heading that the sink was opened for.
    fn find(&self, section: &TableSection) -> Option<usize> {
        self.headings
            .iter()
            .position(|heading| heading.table == section.table && heading.has_same_heading(section))
    }

    /// Applies one part of a transaction to `contents`, and adds the result to `applied`.
    fn write(&self, edits: &RowEdits, contents: &mut MemoryContents, applied: &mut AppliedEdits) {
        edits.add_counts_to(&mut applied.counts);
        for (index, edit) in edits.list.iter().enumerate() {
            let id = (edit.table, JsonCell::from(edit.key.clone()).to_string());
            let has_changed = match &edit.action {
                RowAction::Put(row) if row.contains(&Value::Text(REFUSED_TEXT.into())) => {
                    self.refuse(edits, index, applied);
                    false
                }
                RowAction::Put(row) => contents.rows.insert(id, row.clone()).as_ref() != Some(row),
                RowAction::Remove(_) => contents.rows.remove(&id).is_some(),
                RowAction::Skip | RowAction::Keep | RowAction::Refuse(_) => false,
            };
            applied.written += u64::from(has_changed);
        }
    }

    fn refuse(&self, edits: &RowEdits, index: usize, applied: &mut AppliedEdits) {
        let edit = &edits.list[index];
        let table = self.headings[edit.table].table.clone();
        let mut seq = None;
        for version in edits.batch_rows.iter().filter(|row| row.edit == index) {
            applied
                .counts
                .entry((version.seq, table.clone()))
                .or_default()
                .stored -= 1;
            seq = Some(version.seq);
        }
        applied.refused.push(RowRefusal {
            label: table.clone(),
            row: RowId {
                table,
                key: edit.key.clone(),
            },
            reason: REFUSED_TEXT.into(),
            by_destination: true,
            seq,
        });
    }

    fn commit(&mut self, mut contents: MemoryContents, checkpoint: MemoryCheckpoint) {
        contents.checkpoint = Some(checkpoint.clone());
        *lock(&self.destination.0) = contents;
        self.checkpoint = checkpoint;
    }
}

#[async_trait]
impl RowSink for MemorySink {
    fn offset(&self) -> &StreamOffset {
        &self.checkpoint.offset
    }

    fn next_load(&self) -> Option<(String, Option<String>)> {
        self.checkpoint.loading.clone().pop_first()
    }

    fn table_names(&self) -> Vec<&str> {
        self.headings
            .iter()
            .map(|heading| heading.table.as_str())
            .collect()
    }

    fn is_ready_for(&self, tables: &[u8]) -> Result<bool> {
        let headings = TableSection::parse(tables)?;
        let are_known = headings.iter().all(|heading| self.find(heading).is_some());
        Ok(are_known && headings.len() == self.headings.len())
    }

    fn decode(&self, edits: &mut RowEdits, tables: &[u8], seq: u64) -> Result<()> {
        for section in TableSection::parse(tables)? {
            let table = self
                .find(&section)
                .ok_or_else(|| TableAltered::source(&section.table))?;
            let source = section.to_table();
            let key_indexes =
                Vec::from_iter(section.key.iter().filter_map(|name| source.find(name)));
            let trail = edits.add_trail(section.trail.iter())?;
            let count = edits.count_of(seq, &section.table);
            count.stored += section.rows.len() as u64;
            count.removed += section.gone.len() as u64;
            let mut add = |key, action, intent| {
                let edit = edits.push(RowEdit {
                    table,
                    trail,
                    key,
                    action,
                });
                edits.batch_rows.push(BatchRow { seq, edit, intent });
            };
            for cells in section.rows {
                let row = cell::read_all(cells.clone(), source.columns.iter())?;
                let key = key_indexes
                    .iter()
                    .map(|&index| cells[index].clone())
                    .collect();
                add(key, RowAction::Put(row), RowIntent::Store);
            }
            for key in section.gone {
                add(key, RowAction::Remove(Row::new()), RowIntent::Remove);
            }
        }
        Ok(())
    }

    async fn apply(
        &mut self,
        edits: &RowEdits,
        origin: EditsOrigin<'_>,
        before_commit: BeforeCommit<'_>,
    ) -> Result<AppliedEdits> {
        self.check_offset().await?;
        let mut contents = lock(&self.destination.0).clone();
        let mut applied = AppliedEdits {
            written: 0,
            refused: Vec::new(),
            counts: BTreeMap::new(),
        };
        if let Some(spill) = origin.spill() {
            for part in 0..spill.part_count() {
                let part = (self as &dyn RowSink).unspill(spill, part)?;
                self.write(&part, &mut contents, &mut applied);
            }
        }
        self.write(edits, &mut contents, &mut applied);
        before_commit(applied.clone()).await?;
        self.commit(contents, self.checkpoint.after(origin));
        Ok(applied)
    }

    /// No comparison can follow, so the rows are dropped and loaded again.
    async fn reset(&mut self, offset: &StreamOffset) -> Result<()> {
        self.check_offset().await?;
        let checkpoint = MemoryCheckpoint::before_load(&self.headings, offset);
        self.commit(MemoryContents::default(), checkpoint);
        Ok(())
    }

    async fn check_offset(&self) -> Result<()> {
        let stored = lock(&self.destination.0).checkpoint.clone();
        let is_unmoved = stored.is_some_and(|stored| stored.offset == self.checkpoint.offset);
        ensure!(is_unmoved, "the checkpoint has moved");
        Ok(())
    }
}
