//! Tries refused rows again: reads them from the source, and writes them together.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use towpath_messaging::RequestError;
use towpath_runtime::{Failure, NextAttempt};
use towpath_store::{Batch, Job};
use towpath_wire::{Cause, Receipt, ReceiptOutcome, cause};

use super::refused::{RefusedRows, fault_of};
use super::writer::RowWriter;
use crate::sink::database::target::RowId;

/// Tries the jobs that are due, and commits what has become of each.
pub(crate) async fn retry(
    writer: &mut RowWriter,
    refused: &RefusedRows,
    due: Vec<Job<RowId>>,
) -> Result<()> {
    let RefusedRows {
        store,
        jobs,
        receipts,
        ..
    } = refused;
    let is_followed = |job: &Job<RowId>| {
        writer
            .target
            .tables()
            .iter()
            .any(|table| table.name() == job.payload.table)
    };
    let (due, obsolete): (Vec<_>, Vec<_>) = due.into_iter().partition(is_followed);
    // An operator who requests another try may just have altered a table.
    writer.review_target().await?;
    let faults = match write_again(writer, &due).await {
        Err(error) if error.is::<RequestError>() => {
            let fault = Failure::Persistent(Cause::from_display(&error));
            due.iter()
                .map(|job| (job.key.clone(), fault.clone()))
                .collect()
        }
        faults => faults?,
    };

    let offset = writer.target.offset();
    let mut batch = Batch::default();
    jobs.finish(
        &mut batch,
        &Vec::from_iter(obsolete.iter().map(|job| job.id)),
    );
    let left_out = |job: &Job<RowId>| Receipt {
        skipped: true,
        ..receipts.for_row(&job.payload, offset, ReceiptOutcome::Unchanged)
    };
    let mut new_receipts = Vec::from_iter(obsolete.iter().map(left_out));
    for job in &due {
        let Some(fault) = faults.get(&job.key) else {
            jobs.finish(&mut batch, &[job.id]);
            continue;
        };
        let verdict = jobs.fail(&mut batch, job, fault, Duration::MAX);
        if verdict == NextAttempt::Park {
            let receipt = receipts.for_row(&job.payload, offset, ReceiptOutcome::Parked);
            new_receipts.push(receipts.with_reason(receipt, None, fault.reason()));
        }
    }
    receipts.add(&mut batch, offset, new_receipts);
    // Other rows may have been waiting for one that is now written, in a chain of any length.
    if faults.len() < due.len() {
        jobs.reset_attempts(&mut batch);
    }
    store.commit(batch).await?;
    writer.update_view();
    Ok(())
}

/// Returns the faults of the rows that have failed again, by their jobs' keys.
async fn write_again(
    writer: &mut RowWriter,
    jobs: &[Job<RowId>],
) -> Result<HashMap<String, Failure>> {
    let mut faults = HashMap::new();
    let mut rows = Vec::from_iter(jobs.iter().map(|job| job.payload.clone()));
    while !rows.is_empty() {
        let edits = writer.gather(&mut rows).await?;
        let applied = writer.write_refused(&edits).await?;
        for (row, is_kept) in writer.target.rows(&edits) {
            // Of such a row nothing is known, except that the source no longer has it.
            if is_kept {
                let why = cause!(
                    "refused-row-gone",
                    "it was refused, and the source no longer has it; run `towpath parked drop`"
                );
                faults.insert(row.fingerprint(), Failure::Permanent(why));
            }
        }
        for refusal in &applied.refused {
            faults.insert(refusal.row.fingerprint(), fault_of(refusal));
        }
    }
    Ok(faults)
}
