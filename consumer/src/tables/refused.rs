//! Keeps the rows that the sink has refused, as jobs.
//!
//! A job holds only the row's key, so every retry reads the row from the source again.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use towpath_runtime::Failure;
use towpath_store::{Batch, JobLane, JobScheduler, JobTable, NewJob, Store};
use towpath_wire::{Receipt, ReceiptOutcome, RowSource, cause};

use super::receipts::{PlannedWrite, RowReceipts};
use crate::sink::row_sink::{RowEdits, RowId, RowRefusal, RowSink, TransactionSpill};

const LANE: &str = "rows";
const MAX_RETRIED_TOGETHER: usize = 1000;
/// When this many are refused, something is wrong with the table and not with its rows.
const MAX_PARKED: u64 = 100_000;

pub(crate) struct RefusedRows {
    pub(crate) store: Store,
    pub(crate) feed_name: String,
    pub(crate) jobs: JobTable<RowId>,
    pub(crate) receipts: RowReceipts,
}

impl RefusedRows {
    /// A scheduler whose jobs do nothing. It only says which are due, as those are tried together.
    pub(crate) fn scheduler(&self) -> JobScheduler<RowId, ()> {
        let lanes = vec![JobLane::new(LANE, MAX_RETRIED_TOGETHER)];
        JobScheduler::new(self.jobs.clone(), lanes, |_| std::future::ready(Ok(())))
    }

    /// Adds a job and a receipt for each refusal. Fails if the feed has too many such jobs already.
    pub(crate) async fn add(
        &self,
        batch: &mut Batch,
        write: &PlannedWrite,
        refusals: &[RowRefusal],
    ) -> Result<()> {
        let Some(RowRefusal { label, reason, .. }) = refusals.first() else {
            return Ok(());
        };
        let backlog = self.jobs.backlog().await?;
        ensure!(
            backlog.jobs + backlog.parked < MAX_PARKED,
            cause!(
                "too-many-parked",
                "{count} rows are parked, and the next is {item}: {why}; fix the cause, and run `towpath parked retry`",
                count = MAX_PARKED,
                item = label,
                why = reason
            )
        );
        tracing::warn!(
            "{}: {} refused, such as {label}: {reason}",
            self.feed_name,
            refusals.len()
        );
        let jobs = refusals
            .iter()
            .map(|refusal| (job_for(refusal), failure_of(refusal)));
        self.jobs.add_failed(batch, &Vec::from_iter(jobs));
        let receipts = refusals
            .iter()
            .map(|refusal| self.refusal_receipt(write, refusal));
        self.receipts.add(batch, &write.offset, receipts);
        Ok(())
    }

    fn refusal_receipt(&self, write: &PlannedWrite, refusal: &RowRefusal) -> Receipt {
        let outcome = if refusal.by_destination {
            ReceiptOutcome::Retrying
        } else {
            ReceiptOutcome::Parked
        };
        let mut receipt = self.receipts.for_row(&refusal.row, &write.offset, outcome);
        receipt.from = Some(write.source);
        if write.source == RowSource::Batch {
            receipt.seq = refusal.seq.unwrap_or(receipt.seq);
        }
        self.receipts
            .with_reason(receipt, Some(&refusal.label), &refusal.reason)
    }

    /// Gives every parked row another try.
    pub(crate) async fn retry_parked(&self) -> Result<()> {
        let mut batch = Batch::default();
        self.jobs.unpark_all(&mut batch);
        self.store.commit(batch).await?;
        Ok(())
    }

    /// After a write: ends the jobs of the rows that it has stored, or replaced by a later version.
    pub(crate) async fn end_written(
        &self,
        sink: &dyn RowSink,
        spill: Option<&TransactionSpill>,
        edits: &RowEdits,
        refusals: &[RowRefusal],
        source: RowSource,
    ) -> Result<()> {
        let wrote_nothing = edits.is_empty() && spill.is_none_or(TransactionSpill::is_empty);
        if wrote_nothing || !self.jobs.has_jobs().await? {
            return Ok(());
        }
        let refused: HashSet<_> = refusals
            .iter()
            .map(|refusal| refusal.row.fingerprint())
            .collect();
        if let Some(spill) = spill {
            for part in 0..spill.part_count() {
                let part = sink.unspill(spill, part)?;
                self.end_jobs(sink, &part, &refused, source).await?;
            }
        }
        self.end_jobs(sink, edits, &refused, source).await
    }

    async fn end_jobs(
        &self,
        sink: &dyn RowSink,
        edits: &RowEdits,
        refused: &HashSet<String>,
        source: RowSource,
    ) -> Result<()> {
        let is_stored: HashMap<_, _> = sink
            .decided_rows(edits)
            .map(|(row, is_stored)| (row.fingerprint(), is_stored))
            .filter(|(key, _)| !refused.contains(key))
            .collect();
        let jobs = self.jobs.with_keys(is_stored.keys().cloned()).await?;
        let receipts = jobs.iter().map(|job| {
            // A row that a later batch has brought is counted in that batch's receipt.
            let outcome = if source == RowSource::Reread && is_stored[&job.key] {
                ReceiptOutcome::Saved
            } else {
                ReceiptOutcome::Superseded
            };
            self.receipts.for_row(&job.payload, sink.offset(), outcome)
        });
        let mut batch = Batch::default();
        self.receipts.add(&mut batch, sink.offset(), receipts);
        let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        self.jobs.finish(&mut batch, &ids);
        self.store.commit(batch).await?;
        Ok(())
    }
}

fn job_for(refusal: &RowRefusal) -> NewJob<RowId> {
    NewJob {
        lane: LANE,
        key: refusal.row.fingerprint(),
        label: refusal.label.clone(),
        head_start: Default::default(),
        bytes: 0,
        payload: refusal.row.clone(),
    }
}

/// What the destination has refused gets a few more tries. What the mapping has refused is parked.
pub(crate) fn failure_of(refusal: &RowRefusal) -> Failure {
    let reason = refusal.reason.truncated(1000);
    if refusal.by_destination {
        Failure::Persistent(reason)
    } else {
        Failure::Permanent(reason)
    }
}
