//! Counts the rows of each batch and table that a transaction has stored, for the receipts.

use std::collections::HashMap;

use anyhow::Result;

use super::transaction::WholeTransaction;
use crate::sink::database::write::EditParts;
use crate::sink::row_sink::{BatchRowCounts, RowIntent, RowRefusal};

/// Counts a transaction's rows without the refused ones, and sets the `seq` of each refusal to the
/// last batch that brought its row.
pub(super) fn count_rows(
    transaction: &WholeTransaction,
    refused: &mut [RowRefusal],
) -> Result<BatchRowCounts> {
    let mut counts = transaction.spilled.counts.clone();
    transaction.last.add_counts_to(&mut counts);
    if refused.is_empty() {
        return Ok(counts);
    }
    let tables = transaction.decoder.tables;
    let refusal_indexes: HashMap<_, _> = refused
        .iter()
        .enumerate()
        .map(|(index, refusal)| (refusal.row.fingerprint(), index))
        .collect();
    for part in 0..transaction.count() {
        let edits = transaction.get(part)?;
        for batch_row in &edits.batch_rows {
            let edit = &edits.list[batch_row.edit];
            let row = tables.row_id(edit.table, &edit.key);
            let Some(&index) = refusal_indexes.get(&row.fingerprint()) else {
                continue;
            };
            let count = counts
                .entry((batch_row.seq, row.table.clone()))
                .or_default();
            match batch_row.intent {
                RowIntent::Store => count.stored -= 1,
                RowIntent::Remove => count.removed -= 1,
                RowIntent::LeaveOut => count.left_out -= 1,
            }
            // The version in an earlier batch was not stored either. It counts as superseded.
            if let Some(earlier_seq) = refused[index].seq.replace(batch_row.seq) {
                counts
                    .entry((earlier_seq, row.table))
                    .or_default()
                    .superseded += 1;
            }
        }
    }
    Ok(counts)
}
