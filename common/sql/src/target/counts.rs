//! How many rows of each batch and table a write has stored, for its receipts.

use std::collections::HashMap;

use anyhow::Result;

use super::{Refusal, Target, spill::Whole};
use crate::write::{Counts, Intent, Parts};

impl Target {
    /// Counts a transaction's rows without the refused ones, and gives each of those the batch that brought it last.
    pub(super) fn count(&self, whole: &Whole, refused: &mut [Refusal]) -> Result<Counts> {
        let mut counts = whole.first.counts.clone();
        whole.last.add_counts_to(&mut counts);
        if refused.is_empty() {
            return Ok(counts);
        }
        let places = refused
            .iter()
            .enumerate()
            .map(|(place, refusal)| (refusal.row.fingerprint(), place));
        let places: HashMap<_, _> = places.collect();
        for part in 0..whole.count() {
            let edits = whole.get(part)?;
            for change in &edits.changes {
                let edit = &edits.list[change.edit];
                let row = self.row_id(edit.table, &edit.key);
                let Some(&place) = places.get(&row.fingerprint()) else {
                    continue;
                };
                let count = counts.entry((change.seq, row.table.clone())).or_default();
                *match change.intent {
                    Intent::Store => &mut count.stored,
                    Intent::Remove => &mut count.removed,
                    Intent::LeaveOut => &mut count.left_out,
                } -= 1;
                // The version in an earlier batch was never stored either.
                if let Some(earlier) = refused[place].seq.replace(change.seq) {
                    counts.entry((earlier, row.table)).or_default().superseded += 1;
                }
            }
        }
        Ok(counts)
    }
}
