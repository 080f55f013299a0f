//! Keeps the rows that the target has refused, as jobs.
//!
//! A job holds only the row's key, so every retry reads the row from the source again.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use towpath_sql::target::{Edits, Refusal, RowId, Spill, Target};
use towpath_store::{Batch, Fault, Jobs, Lane, NewJob, Scheduler, Store};
use towpath_wire::{Outcome, Receipt, RowSource, cause};

use super::receipts::{PlannedWrite, RowReceipts};

const LANE: &str = "rows";
const MAX_RETRIED_TOGETHER: usize = 1000;
/// When this many are refused, something is wrong with the table and not with its rows.
const MAX_PARKED: u64 = 100_000;

pub(crate) struct RefusedRows {
    pub(crate) store: Store,
    pub(crate) feed_name: String,
    pub(crate) jobs: Jobs<RowId>,
    pub(crate) receipts: RowReceipts,
}

impl RefusedRows {
    /// A scheduler whose jobs do nothing. It only says which are due, as those are tried together.
    pub(crate) fn scheduler(&self) -> Scheduler<RowId, ()> {
        let lanes = vec![Lane::new(LANE, MAX_RETRIED_TOGETHER)];
        Scheduler::new(self.jobs.clone(), lanes, |_| std::future::ready(Ok(())))
    }

    /// Adds a job and a receipt for each refusal. Fails if the feed has too many such jobs already.
    pub(crate) async fn add(
        &self,
        batch: &mut Batch,
        write: &PlannedWrite,
        refusals: &[Refusal],
    ) -> Result<()> {
        let Some(Refusal { label, reason, .. }) = refusals.first() else {
            return Ok(());
        };
        let backlog = self.jobs.backlog().await?;
        ensure!(
            backlog.jobs + backlog.parked < MAX_PARKED,
            cause!(
                "too-many-parked",
                "{count} rows are parked, and the next is {item}: {why}; mend the cause, and run `towpath parked retry`",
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
            .map(|refusal| (job_for(refusal), fault_of(refusal)));
        self.jobs.add_failed(batch, &Vec::from_iter(jobs));
        let receipts = refusals
            .iter()
            .map(|refusal| self.refusal_receipt(write, refusal));
        self.receipts.add(batch, &write.offset, receipts);
        Ok(())
    }

    fn refusal_receipt(&self, write: &PlannedWrite, refusal: &Refusal) -> Receipt {
        let outcome = if refusal.by_database {
            Outcome::Retrying
        } else {
            Outcome::Parked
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
        target: &Target,
        spill: Option<&Spill>,
        edits: &Edits,
        refusals: &[Refusal],
        source: RowSource,
    ) -> Result<()> {
        let wrote_nothing = edits.is_empty() && spill.is_none_or(Spill::is_empty);
        if wrote_nothing || !self.jobs.any().await? {
            return Ok(());
        }
        let refused: HashSet<_> = refusals
            .iter()
            .map(|refusal| refusal.row.fingerprint())
            .collect();
        if let Some(spill) = spill {
            for part in target.unspill(spill) {
                self.end_jobs(target, &part?, &refused, source).await?;
            }
        }
        self.end_jobs(target, edits, &refused, source).await
    }

    async fn end_jobs(
        &self,
        target: &Target,
        edits: &Edits,
        refused: &HashSet<String>,
        source: RowSource,
    ) -> Result<()> {
        let is_stored: HashMap<_, _> = target
            .settled_rows(edits)
            .map(|(row, is_stored)| (row.fingerprint(), is_stored))
            .filter(|(key, _)| !refused.contains(key))
            .collect();
        let jobs = self.jobs.with_keys(is_stored.keys().cloned()).await?;
        let receipts = jobs.iter().map(|job| {
            // A row that a later batch has brought is counted in that batch's receipt.
            let outcome = if source == RowSource::Reread && is_stored[&job.key] {
                Outcome::Saved
            } else {
                Outcome::Superseded
            };
            self.receipts
                .for_row(&job.payload, target.position(), outcome)
        });
        let mut batch = Batch::default();
        self.receipts.add(&mut batch, target.position(), receipts);
        let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        self.jobs.finish(&mut batch, &ids);
        self.store.commit(batch).await?;
        Ok(())
    }
}

fn job_for(refusal: &Refusal) -> NewJob<RowId> {
    NewJob {
        lane: LANE,
        key: refusal.row.fingerprint(),
        label: refusal.label.clone(),
        head_start: Default::default(),
        bytes: 0,
        payload: refusal.row.clone(),
    }
}

/// What the database has refused gets a few more tries. What the mapping has refused is parked.
pub(crate) fn fault_of(refusal: &Refusal) -> Fault {
    let reason = refusal.reason.shortened(1000);
    if refusal.by_database {
        Fault::Unlikely(reason)
    } else {
        Fault::Park(reason)
    }
}
