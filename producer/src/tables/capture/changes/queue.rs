//! Reads an entry table as a queue: all its entries are read, and deleted once they are journalled.
//!
//! Entries are deleted by the exact ids that were read, never up to a highest id. So an entry that
//! commits late, with a lower id, is simply still there for the next read.

use anyhow::Result;
use futures_util::TryStreamExt;
use towpath_sql::Database;
use towpath_sql::dialect::Dialect;
use towpath_sql::value::Value;

use super::change_source::{ChangeSet, ReadContext};
use super::entry_table::EntryTable;
use crate::tables::capture::trigger_sql;

pub(super) struct EntryQueue {
    entries: EntryTable,
    /// The ids of the last read, as ranges of consecutive numbers: the first and the last of each.
    read_ids: Vec<(i64, i64)>,
}

impl EntryQueue {
    /// The order column of `entries` must be a unique integer.
    pub(super) fn new(entries: EntryTable) -> Self {
        Self {
            entries,
            read_ids: Vec::new(),
        }
    }

    pub(super) async fn read(
        &mut self,
        db: &mut Database,
        context: ReadContext<'_>,
    ) -> Result<ChangeSet> {
        let dialect = db.dialect;
        let key = self.entries.key_indexes(context.table);
        let query = self.entries.select_in_order(dialect, context.table, None);
        let mut changes = ChangeSet::new(context.temp_dir);
        let mut ids = Vec::new();
        let mut rows = db.read(self.entries.shape(&key), query);
        while let Some(entry) = rows.try_next().await? {
            if let Value::Int(id) = entry[0] {
                add_id(&mut ids, id);
            }
            self.entries
                .decode_into(dialect, context.table, entry, &mut changes)?;
        }
        self.read_ids = ids;
        Ok(changes)
    }

    /// Returns the statements that delete the entries of the last read, and no others.
    pub(super) fn take_deletes(&mut self, dialect: &dyn Dialect) -> Vec<String> {
        let ids = std::mem::take(&mut self.read_ids);
        if ids.is_empty() {
            return Vec::new();
        }
        let id_column = dialect.quote(&self.entries.order_column().name);
        trigger_sql::for_dialect(dialect).delete_ranges(&self.entries.quoted_name, &id_column, &ids)
    }
}

/// Extends the last range if `id` follows it directly, and otherwise starts a new one.
fn add_id(ranges: &mut Vec<(i64, i64)>, id: i128) {
    let Ok(id) = i64::try_from(id) else {
        return;
    };
    match ranges.last_mut() {
        Some((_, last)) if last.checked_add(1) == Some(id) => *last = id,
        _ => ranges.push((id, id)),
    }
}
