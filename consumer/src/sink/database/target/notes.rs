//! The notes that `towpath status` shows about a feed's tables.

use std::sync::Arc;

use super::mapped::MappedTable;
use super::progress::TableProgress;

/// Names the columns that are no longer written, and then the tables whose keys may merge.
pub(super) fn for_tables<'a>(
    tables: impl Iterator<Item = (&'a Arc<MappedTable>, &'a TableProgress)> + Clone,
) -> Vec<String> {
    let mut notes = Vec::new();
    for (mapped, progress) in tables.clone() {
        let table = &mapped.plan.target;
        for column in &progress.stale_columns {
            notes.push(format!(
                "{table}.{column} is no longer written, and keeps its last values; drop it if they are not needed"
            ));
        }
    }
    for (mapped, progress) in tables {
        if progress.has_lossy_keys {
            notes.push(format!(
                "several keys of the source could become one key of {}, as 007 and 7 do in a number, so it is compared after updates \
                 and deletes; a key column that takes the source's values as they are needs none of that",
                mapped.plan.target
            ));
        }
    }
    notes
}
