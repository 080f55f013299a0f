//! Tries refused rows again: reads them from the source, and writes them together.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use towpath_messaging::RequestError;
use towpath_runtime::{Failure, NextAttempt};
use towpath_store::{Batch, Job};
use towpath_wire::{Cause, Receipt, ReceiptOutcome, cause};

use super::refused::{RefusedRows, failure_of};
use super::writer::RowWriter;
use crate::sink::row_sink::RowId;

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
    let followed = writer.target.table_names();
    let is_followed = |job: &Job<RowId>| followed.contains(&job.payload.table.as_str());
    let (due, obsolete): (Vec<_>, Vec<_>) = due.into_iter().partition(is_followed);
    // An operator who requests another try may just have altered a table.
    writer.review_target().await?;
    let failures = match write_again(writer, &due).await {
        Err(error) if error.is::<RequestError>() => {
            let failure = Failure::Persistent(Cause::from_display(&error));
            due.iter()
                .map(|job| (job.key.clone(), failure.clone()))
                .collect()
        }
        failures => failures?,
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
        let Some(failure) = failures.get(&job.key) else {
            jobs.finish(&mut batch, &[job.id]);
            continue;
        };
        let next_attempt = jobs.fail(&mut batch, job, failure, Duration::MAX);
        if next_attempt == NextAttempt::Park {
            let receipt = receipts.for_row(&job.payload, offset, ReceiptOutcome::Parked);
            new_receipts.push(receipts.with_reason(receipt, None, failure.reason()));
        }
    }
    receipts.add(&mut batch, offset, new_receipts);
    // Other rows may have been waiting for one that is now written, in a chain of any length.
    if failures.len() < due.len() {
        jobs.reset_attempts(&mut batch);
    }
    store.commit(batch).await?;
    writer.update_view();
    Ok(())
}

/// Returns the failures of the rows that have failed again, by their jobs' keys.
async fn write_again(
    writer: &mut RowWriter,
    jobs: &[Job<RowId>],
) -> Result<HashMap<String, Failure>> {
    let mut failures = HashMap::new();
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
                failures.insert(row.fingerprint(), Failure::Permanent(why));
            }
        }
        for refusal in &applied.refused {
            failures.insert(refusal.row.fingerprint(), failure_of(refusal));
        }
    }
    Ok(failures)
}
