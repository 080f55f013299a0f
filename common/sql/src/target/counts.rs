//! How many rows of each batch and table a write has stored, for its receipts.

use std::collections::HashMap;

use anyhow::Result;

use super::{Refusal, Target, spill::WholeTransaction};
use crate::write::{Counts, EditParts, RowIntent};

impl Target {
    /// Counts a transaction's rows without the refused ones, and gives each of those the batch that brought it last.
    pub(super) fn count(
        &self,
        whole: &WholeTransaction,
        refused: &mut [Refusal],
    ) -> Result<Counts> {
        let mut counts = whole.spilled.counts.clone();
        whole.last.add_counts_to(&mut counts);
        if refused.is_empty() {
            return Ok(counts);
        }
        let indexes = refused
            .iter()
            .enumerate()
            .map(|(index, refusal)| (refusal.row.fingerprint(), index));
        let indexes: HashMap<_, _> = indexes.collect();
        for part in 0..whole.count() {
            let edits = whole.get(part)?;
            for change in &edits.batch_rows {
                let edit = &edits.list[change.edit];
                let row = self.row_id(edit.table, &edit.key);
                let Some(&index) = indexes.get(&row.fingerprint()) else {
                    continue;
                };
                let count = counts.entry((change.seq, row.table.clone())).or_default();
                *match change.intent {
                    RowIntent::Store => &mut count.stored,
                    RowIntent::Remove => &mut count.removed,
                    RowIntent::LeaveOut => &mut count.left_out,
                } -= 1;
                // The version in an earlier batch was never stored either.
                if let Some(earlier) = refused[index].seq.replace(change.seq) {
                    counts.entry((earlier, row.table)).or_default().superseded += 1;
                }
            }
        }
        Ok(counts)
    }
}
